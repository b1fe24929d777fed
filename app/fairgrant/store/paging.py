"""Pages of rows, by id, so that a page costs the same however deep it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, Connection, RowMapping, Select


@dataclass(frozen=True, slots=True)
class Window:
    limit: int = 100
    cursor: int | None = None

    def read(
        self,
        connection: Connection,
        query: Select[*tuple[Any, ...]],
        key: Column[Any],
        newest_first: bool = False,
    ) -> tuple[Sequence[RowMapping], str | None]:
        """The rows, and the cursor of the next page if there is one."""
        if self.cursor is not None:
            query = query.where(key < self.cursor if newest_first else key > self.cursor)
        query = query.order_by(key.desc() if newest_first else key).limit(self.limit + 1)
        rows = connection.execute(query).mappings().all()
        return rows[: self.limit], str(rows[self.limit - 1][key.name]) if len(rows) > self.limit else None
