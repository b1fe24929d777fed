"""Pools, and the allocations that they have asked for."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Boolean, Column, Connection, Double, RowMapping, Table, Text, select

from fairgrant.server.auth import users
from fairgrant.store.tables import Json, metadata, tokens

Row = Mapping[str, Any]

pools = Table(
    "pools",
    metadata,
    Column("name", Text, primary_key=True),
    Column("settings", Json, nullable=False),
    Column("removed", Boolean, nullable=False),
    Column("backoff", Json, nullable=False),
)

allocations = Table(
    "allocations",
    metadata,
    Column("node", Text, primary_key=True),
    Column("pool", Text, nullable=False),
    Column("provider", Text, nullable=False),
    Column("edition", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("failed", Boolean, nullable=False),
    Column("provider_id", Text),
    Column("detail", Text),
    Column("output", Text),
    Column("submitted_at", Double, nullable=False),
    Column("started_at", Double),
    Column("ended_at", Double),
)


def read(connection: Connection) -> tuple[Sequence[RowMapping], Sequence[RowMapping]]:
    oldest_first = select(allocations).order_by(allocations.c.submitted_at, allocations.c.node)
    return connection.execute(select(pools)).mappings().all(), connection.execute(
        oldest_first
    ).mappings().all()


def put(connection: Connection, table: Table, rows: Mapping[str, Row | None]) -> None:
    """By key. None removes a row."""
    (key,) = table.primary_key
    if rows:
        connection.execute(table.delete().where(key.in_(rows)))
    if kept := [row for row in rows.values() if row]:
        connection.execute(table.insert(), kept)


def add_token(connection: Connection, pool: str, node: str, secret: str) -> None:
    row = {"owner": "agent", "digest": users.digest(secret), "built_in": False, "created_at": time.time()}
    connection.execute(tokens.insert().values(**row, node=node, label=f"pool {pool}"))


def revoke_tokens(connection: Connection, nodes: Iterable[str]) -> None:
    connection.execute(tokens.delete().where(tokens.c.node.in_(nodes)))
