"""Values that the server keeps for itself, each under a name."""

from typing import Any

from sqlalchemy import Connection, Text, select

from fairgrant.store.tables import Json, define, primary

ADMINS = "settings"  # those that differ from their defaults
TASK_KEY = "task_key"
LAST_BACKUP = "last_backup"

settings = define("settings", name=primary(Text), value=Json)


def get(connection: Connection, name: str) -> Any:
    return connection.scalar(select(settings.c.value).where(settings.c.name == name))


def put(connection: Connection, name: str, value: Any) -> None:
    """None removes it."""
    connection.execute(settings.delete().where(settings.c.name == name))
    if value is not None:
        connection.execute(settings.insert().values(name=name, value=value))
