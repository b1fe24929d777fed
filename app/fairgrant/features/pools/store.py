"""Pools, and the allocations that they have asked for."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Boolean, Column, Connection, Double, Table, Text

from fairgrant.store.tables import Json, define, primary

Row = Mapping[str, Any]

pools = define("pools", name=primary(Text), settings=Json, removed=Boolean, backoff=Json)

allocations = define(
    "allocations",
    node=primary(Text),
    pool=Text,
    provider=Text,
    edition=Text,
    state=Text,
    failed=Boolean,
    provider_id=Column(Text),
    detail=Column(Text),
    output=Column(Text),
    submitted_at=Double,
    started_at=Column(Double),
    ended_at=Column(Double),
)


def put(connection: Connection, table: Table, rows: Mapping[str, Row | None]) -> None:
    """By key. None removes a row."""
    (key,) = table.primary_key
    if rows:
        connection.execute(table.delete().where(key.in_(rows)))
    if kept := [row for row in rows.values() if row]:
        connection.execute(table.insert(), kept)
