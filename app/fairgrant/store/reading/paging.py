"""Pages of rows, by id, so that a page costs the same however deep it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Column, Connection, RowMapping, Select

from fairgrant.api.views import Page

Item = TypeVar("Item")
Query = Select[*tuple[Any, ...]]


@dataclass(frozen=True, slots=True)
class Window:
    limit: int = 100
    cursor: int | None = None

    def page(
        self,
        connection: Connection,
        query: Query,
        key: Column[Any],
        describe: Callable[[RowMapping], Item],
        newest_first: bool = False,
    ) -> Page[Item]:
        rows, cursor = self.read(connection, query, key, newest_first)
        return {"items": [describe(row) for row in rows], "next": cursor}

    def read(
        self, connection: Connection, query: Query, key: Column[Any], newest_first: bool = False
    ) -> tuple[Sequence[RowMapping], str | None]:
        """The rows, and the cursor of the next page if there is one."""
        if self.cursor is not None:
            query = query.where(key < self.cursor if newest_first else key > self.cursor)
        query = query.order_by(key.desc() if newest_first else key).limit(self.limit + 1)
        rows = connection.execute(query).mappings().all()
        return rows[: self.limit], str(rows[self.limit - 1][key.name]) if len(rows) > self.limit else None
