"""What live gangs keep beside the core's state: who their members are, and what they have posted."""

from collections.abc import Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Integer,
    LargeBinary,
    Row,
    Table,
    Text,
    bindparam,
    select,
)

from fairgrant.api.orders import Roster
from fairgrant.store.database import StoreError
from fairgrant.store.tables import Id, Json, define, leader, primary

# A stage's id and an attempt's number, which together name one incarnation.
Key = tuple[int, int]


def _table(name: str, **columns: Any) -> Table:
    return define(name, stage_id=primary(Id), attempt=primary(Integer), **columns)


# An incarnation has rows in the other two only if it has one here.
rosters = _table("gang_rosters", roster=Json)
positions = _table("gang_positions", channel=primary(Text), rank=primary(Integer), step=BigInteger)
values = _table(
    "gang_values",
    channel=primary(Text),
    step=primary(BigInteger),
    slot=primary(Text),
    rank=primary(Integer),
    operation=Text,
    encoding=Text,
    content=LargeBinary,
)


def _matching(table: Table, *columns: str) -> list[ColumnElement[bool]]:
    return [table.c[name] == bindparam(f"of_{name}") for name in ("stage_id", "attempt", *columns)]


_EPOCH = select(leader.c.epoch)
_ADVANCE = positions.update().where(*_matching(positions, "channel", "rank"))
_FREE = values.delete().where(*_matching(values, "channel", "step"))
_INSERTS = {table: table.insert().inline() for table in (rosters, positions, values)}


@dataclass(slots=True)
class Writes:
    """The changes that the next commit will make."""

    inserted: dict[Table, list[dict[str, Any]]] = field(default_factory=dict)
    advanced: list[dict[str, Any]] = field(default_factory=list)
    freed: list[dict[str, Any]] = field(default_factory=list)
    survivors: Set[Key] | None = None  # if given, every other incarnation's rows go

    def __bool__(self) -> bool:
        return bool(self.inserted or self.advanced or self.freed or self.survivors is not None)

    def insert(self, table: Table, key: Key, **row: Any) -> None:
        self.inserted.setdefault(table, []).append({"stage_id": key[0], "attempt": key[1], **row})

    def advance(self, key: Key, channel: str, rank: int, step: int) -> None:
        if step == 1:
            self.insert(positions, key, channel=channel, rank=rank, step=step)
        else:
            self.advanced.append({**_of(key), "of_channel": channel, "of_rank": rank, "step": step})

    def free(self, key: Key, channel: str, step: int) -> None:
        self.freed.append({**_of(key), "of_channel": channel, "of_step": step})


class Stored(NamedTuple):
    roster: Roster | None
    positions: list[Row[Any]]
    values: list[Row[Any]]


def commit(connection: Connection, writes: Writes, epoch: int) -> None:
    """Refuses writes that were decided on state from before the latest load."""
    with connection.begin():
        if connection.scalar(_EPOCH) != epoch:
            raise StoreError("the server has reloaded its state, or another has taken over")
        for table, rows in writes.inserted.items():
            connection.execute(_INSERTS[table], rows)
        for statement, parameters in ((_ADVANCE, writes.advanced), (_FREE, writes.freed)):
            if parameters:
                connection.execute(statement, parameters)
        if writes.survivors is not None:
            _sweep(connection, writes.survivors)


def load(connection: Connection, key: Key) -> Stored:
    def rows(table: Table) -> list[Row[Any]]:
        query = select(table).where(*_matching(table)).order_by(*table.primary_key)
        return list(connection.execute(query, _of(key)))

    return Stored(next((row.roster for row in rows(rosters)), None), rows(positions), rows(values))


def _sweep(connection: Connection, survivors: Set[Key]) -> None:
    stored = {(row[0], row[1]) for row in connection.execute(select(rosters.c.stage_id, rosters.c.attempt))}
    if ended := [_of(key) for key in stored - survivors]:
        for table in (values, positions, rosters):
            connection.execute(table.delete().where(*_matching(table)), ended)


def _of(key: Key) -> dict[str, Any]:
    return {"of_stage_id": key[0], "of_attempt": key[1]}
