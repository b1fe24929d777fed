"""The lease that says which of several servers on one PostgreSQL schedules.

It is judged on the database's clock. Its statements commit by themselves, so a frozen server never holds its
row locked. Safety does not rest on time: every commit first checks that the lease is still its server's.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Double, Engine, Text, event, text
from sqlalchemy.exc import SQLAlchemyError

from fairgrant.store.errors import Deposed
from fairgrant.store.tables import Id, define, primary

SECONDS = 5.0

# Not in the leader row, which each commit holds locked.
table = define(
    "lease",
    id=primary(Id),
    holder=Text,  # also the `application_name` of that server's sessions
    expires_at=Double,
)

_NOW = "extract(epoch FROM clock_timestamp())"
_SESSIONS = "pg_stat_activity WHERE datname = current_database()"
# A holder with no session has died or stopped, so nobody need wait for its lease to run out.
_IS_HELD = f"lease.expires_at > {_NOW} AND lease.holder IN (SELECT application_name FROM {_SESSIONS})"
_HOLDER = text(f"SELECT holder, {_IS_HELD} AS is_held FROM lease")
_CLAIM = text(
    f"INSERT INTO lease VALUES (1, :name, {_NOW} + :seconds) ON CONFLICT (id) "
    "DO UPDATE SET holder = :name, expires_at = excluded.expires_at "
    f"WHERE lease.holder = :name OR (lease.holder = :former AND NOT ({_IS_HELD}))"
)
_RENEW = text(f"UPDATE lease SET expires_at = {_NOW} + :seconds WHERE holder = :name")
_IS_OURS = "EXISTS (SELECT FROM lease WHERE holder = :name)"
_FENCE = text(f"SELECT {_IS_OURS}")
# A server may freeze in a transaction, and its locks last as long as its session.
_EVICT = text(
    f"SELECT pg_terminate_backend(pid) FROM {_SESSIONS} AND application_name <> :name AND {_IS_OURS} "
    "AND starts_with(application_name, :prefix) "
    "AND (application_name = :former OR xact_start < clock_timestamp() - make_interval(secs => :seconds / 2))"
)
_PREFIX = "fairgrant server "


def is_held(connection: Connection) -> bool:
    return any(row.is_held for row in connection.execute(_HOLDER))


class Lease:
    """One server's claim. Only `is_fresh` may be used from several threads."""

    def __init__(self, engine: Engine, server_id: str) -> None:
        self._engine = engine
        self._name = _PREFIX + server_id
        self._values = {"name": self._name, "prefix": _PREFIX, "seconds": SECONDS, "former": ""}
        self._connection: Connection | None = None
        self._fresh_until = 0.0
        event.listen(engine, "do_connect", self._name_session)

    @property
    def is_fresh(self) -> bool:
        """False by the time that the lease runs out, whether or not the database can be asked."""
        return time.monotonic() < self._fresh_until

    def fence_commits(self) -> None:
        event.listen(self._engine, "commit", self._fence)

    def claim(self) -> bool:
        """Take the lease if it is free, and end the sessions of the server that had it."""
        began = time.monotonic()
        with self._session() as session:
            found = session.execute(_HOLDER).first()
            if found and found.is_held and found.holder != self._name:
                return False
            values = self._values | {"former": found.holder if found else ""}
            if not session.execute(_CLAIM, values, execution_options={"preserve_rowcount": True}).rowcount:
                return False
            session.execute(_EVICT, values)
        self._fresh_until = began + SECONDS
        return True

    def renew(self) -> bool:
        """False if another server has held the lease since it was claimed."""
        began = time.monotonic()
        with self._session() as session:
            if not session.execute(_RENEW, self._values).rowcount:
                return False
            session.execute(_EVICT, self._values)
        self._fresh_until = began + SECONDS
        return True

    def release(self) -> None:
        self._fresh_until = 0.0
        with self._session() as session:
            session.execute(_RENEW, self._values | {"seconds": 0})

    def close(self) -> None:
        if self._connection is not None:
            self._connection.invalidate()
            self._connection.close()
            self._connection = None

    @contextmanager
    def _session(self) -> Iterator[Connection]:
        try:
            if self._connection is None:
                self._connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
                # A slow disk must not cost the lease, and a crash of the database frees it anyway.
                self._connection.exec_driver_sql("SET synchronous_commit = off")
            yield self._connection
        except SQLAlchemyError:
            self.close()
            # The pool's other connections have most likely gone the same way.
            self._engine.dispose()
            raise

    def _name_session(self, _dialect: Any, _record: Any, _arguments: Any, options: dict[str, Any]) -> None:
        options["application_name"] = self._name

    def _fence(self, connection: Connection) -> None:
        """A takeover between this check and the commit ends the session, and the transaction with it."""
        if not connection.scalar(_FENCE, self._values):
            connection.connection.rollback()
            raise Deposed
