"""Copying a whole database: to a SQLite file as it stands at one moment, and from one."""

import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import JSON, Connection, MetaData, func, select

from fairgrant.store.database import Database

# These belong to the database that holds them, and not to the cluster.
_LOCAL = ("alembic_version", "lease")
_ROWS_AT_ONCE = 500


def snapshot(source: Database, path: Path) -> None:
    """Writers are not held up. The file is the same whichever database it came from."""
    with source.engine.connect() as reader:
        if source.is_sqlite:
            # Not page by page, which would bring along what has been deleted.
            reader.exec_driver_sql("VACUUM INTO ?", (str(path),))
            return
        reader.execution_options(isolation_level="REPEATABLE READ")
        with closing(Database(f"sqlite:///{path}")) as target:
            target.open()
            with target.engine.begin() as writer:
                replace_rows(reader, writer)
    with closing(sqlite3.connect(path)) as file:
        file.execute("PRAGMA journal_mode=DELETE")


def replace_rows(reader: Connection, writer: Connection) -> None:
    """Both must be of the same format. Tables are found by looking, so that none can be forgotten."""
    sources, targets = _tables(reader), _tables(writer)
    tables = [table for table in targets.sorted_tables if table.name not in _LOCAL]
    for table in reversed(tables):
        writer.execute(table.delete())
    for table in tables:
        rows = reader.execute(select(sources.tables[table.name]).execution_options(yield_per=_ROWS_AT_ONCE))
        for some in rows.mappings().partitions():
            writer.execute(table.insert(), [dict(row) for row in some])
        if writer.dialect.name == "postgresql" and "id" in table.c:
            counter = writer.scalar(select(func.pg_get_serial_sequence(table.name, "id")))
            if counter and (last := writer.scalar(select(func.max(table.c.id)))):
                writer.execute(select(func.setval(counter, last)))


def _tables(connection: Connection) -> MetaData:
    found = MetaData()
    found.reflect(connection)
    for table in found.tables.values():
        for column in table.columns:
            if isinstance(column.type, JSON):
                column.type = JSON(none_as_null=True)
    return found
