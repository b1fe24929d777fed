"""The few statements that every task waits for, run on the driver's own cursor.

SQLAlchemy's work around such a statement takes several times as long as the database's.
"""

from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json
from sqlalchemy import JSON, Boolean, Connection, Select
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError


def execute(connection: Connection, statement: str, values: Sequence[Any], **options: Any) -> Any:
    """The cursor. It is part of the connection's transaction, and fails with SQLAlchemy's errors."""
    dialect, pooled = connection.dialect, connection.connection
    try:
        return pooled.cursor().execute(statement, values, **options)
    except dialect.loaded_dbapi.Error as error:
        if dialect.is_disconnect(error, pooled, None):
            connection.invalidate()
        raise DBAPIError.instance(None, None, error, dialect.loaded_dbapi.Error, dialect=dialect) from error


class Lookup:
    """A query for a few rows by their key. On PostgreSQL the round trip outweighs what could be saved."""

    def __init__(self, query: Select[*tuple[Any, ...]]) -> None:
        compiled = query.compile(dialect=sqlite.dialect())
        self._query, self._text, self._parameters = query, compiled.string, compiled.positiontup or []
        columns = query.selected_columns
        self._names = [column.name for column in columns]
        self._readers: list[tuple[str, Any]] = [
            (column.name, from_json if isinstance(column.type, JSON) else bool)
            for column in columns
            if isinstance(column.type, JSON | Boolean)
        ]

    def rows(self, connection: Connection, **key: Any) -> Sequence[Any]:
        if connection.dialect.name != "sqlite":
            return connection.execute(self._query, key).mappings().all()
        found = execute(connection, self._text, [key[name] for name in self._parameters]).fetchall()
        rows = [dict(zip(self._names, values, strict=True)) for values in found]
        for row in rows:
            for name, read in self._readers:
                if row[name] is not None:
                    row[name] = read(row[name])
        return rows
