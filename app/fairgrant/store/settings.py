"""Values that the server keeps for itself, each under a name."""

from typing import Any

from sqlalchemy import Column, Connection, Table, Text, select

from fairgrant.store.tables import Json, metadata

ADMINS = "settings"  # those that differ from their defaults
TASK_KEY = "task_key"
LAST_BACKUP = "last_backup"

settings = Table(
    "settings", metadata, Column("name", Text, primary_key=True), Column("value", Json, nullable=False)
)


def get(connection: Connection, name: str) -> Any:
    return connection.scalar(select(settings.c.value).where(settings.c.name == name))


def put(connection: Connection, name: str, value: Any) -> None:
    """None removes it."""
    connection.execute(settings.delete().where(settings.c.name == name))
    if value is not None:
        connection.execute(settings.insert().values(name=name, value=value))
