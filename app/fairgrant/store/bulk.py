"""Writing many rows with one statement.

`executemany` takes the interpreter's lock anew for each row, and so waits for the busy event loop each time.
SQLite is given the rows as a list of values, and PostgreSQL as one JSON document.
"""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any, Literal, NamedTuple

from pydantic_core import to_json
from sqlalchemy import JSON, Connection, LargeBinary, Table
from sqlalchemy.dialects import postgresql

from fairgrant.store.direct import execute

Row = dict[str, Any]

# Statements for 1, 2, 4 and so on up to this many rows stay prepared.
_MOST_ROWS = 256


class _Write(NamedTuple):
    verb: Literal["insert", "update", "delete"]
    table: Table
    keys: tuple[str, ...] = ()
    added: tuple[str, ...] = ()


def insert(connection: Connection, table: Table, rows: Sequence[Row]) -> None:
    """Here and below, all rows have the same names in the same order."""
    if rows:
        _run(connection, _Write("insert", table), rows)


def update(
    connection: Connection,
    table: Table,
    rows: Sequence[Row],
    keys: tuple[str, ...] = ("id",),
    added: tuple[str, ...] = (),
) -> int:
    """Says how many rows matched on `keys`. The values named in `added` are added to those stored."""
    return _run(connection, _Write("update", table, keys, added), rows) if rows else 0


def delete(connection: Connection, table: Table, keys: Sequence[Row]) -> None:
    if keys:
        _run(connection, _Write("delete", table), keys)


def _run(connection: Connection, write: _Write, rows: Sequence[Row]) -> int:
    names = tuple(rows[0])
    if connection.dialect.name != "sqlite":
        document = to_json(rows, bytes_mode="hex", inf_nan_mode="strings").decode()
        # A plan kept from when the table was small would scan it whole.
        cursor = execute(connection, _statement(write, names, 0), [document], prepare=write.verb == "insert")
        return int(cursor.rowcount)
    done = written = 0
    while left := len(rows) - done:
        count = min(2 ** (left.bit_length() - 1), _MOST_ROWS)
        values = list(chain.from_iterable(map(dict.values, rows[done : done + count])))
        for column in _json_columns(write.table, names):
            values[column] = [it if it is None else to_json(it).decode() for it in values[column]]
        written += execute(connection, _statement(write, names, count), values).rowcount
        done += count
    return written


@cache
def _json_columns(table: Table, names: tuple[str, ...]) -> list[slice]:
    """Where their values stand, once the rows have been laid end to end."""
    places = (place for place, name in enumerate(names) if isinstance(table.c[name].type, JSON))
    return [slice(place, None, len(names)) for place in places]


@cache
def _statement(write: _Write, names: tuple[str, ...], count: int) -> str:
    """For SQLite, with that count of rows, or else for PostgreSQL."""
    verb, table, keys, added = write
    given, target = _listed(names, count) if count else _from_document(table, names), f'"{table.name}"'
    if verb == "insert":
        return f"INSERT INTO {target} ({_quoted(names)}) {given}"
    if verb == "delete":
        return f"DELETE FROM {target} WHERE ({_quoted(names)}) IN ({given})"
    settings = ", ".join(
        f'"{name}" = given."{name}"' + (f' + {target}."{name}"' if name in added else "")
        for name in names
        if name not in keys
    )
    matches = " AND ".join(f'{target}."{name}" = given."{name}"' for name in keys)
    return f"UPDATE {target} SET {settings} FROM ({given}) AS given WHERE {matches}"


def _listed(names: tuple[str, ...], count: int) -> str:
    named = ", ".join(f'column{place} AS "{name}"' for place, name in enumerate(names, 1))
    row = f"({', '.join('?' * len(names))})"
    return f"SELECT {named} FROM (VALUES {', '.join([row] * count)})"


def _from_document(table: Table, names: tuple[str, ...]) -> str:
    dialect = postgresql.dialect()  # type: ignore[no-untyped-call]
    values, types = [], []
    for name in names:
        kind = table.c[name].type
        is_bytes = isinstance(kind, LargeBinary)
        values.append(f"""decode("{name}", 'hex') AS "{name}\"""" if is_bytes else f'"{name}"')
        types.append(f'"{name}" {"text" if is_bytes else kind.compile(dialect)}')
    return f"SELECT {', '.join(values)} FROM json_to_recordset(%s::json) AS document({', '.join(types)})"


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
