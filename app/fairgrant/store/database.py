"""Opening a database: connections, migrations, and the lock that admits one server to SQLite."""

import fcntl
import secrets
import sqlite3
from importlib import resources
from pathlib import Path
from typing import IO, Any

import psutil
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from pydantic_core import from_json, to_json
from sqlalchemy import Connection, create_engine, event, func, inspect, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from fairgrant.store import lease
from fairgrant.store.errors import StoreError as StoreError
from fairgrant.store.tables import leader

_MIGRATION_LOCK = int.from_bytes(b"fairgran")
# A database whose host has vanished is noticed in about ten seconds, and not in a quarter of an hour.
_POSTGRESQL = {
    "client_encoding": "utf8",
    "connect_timeout": 10,
    "keepalives_idle": 5,
    "keepalives_interval": 1,
    "tcp_user_timeout": 10_000,
}
_OLDEST_SQLITE = (3, 34)
_LOCAL_FILE_SYSTEMS = {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
_SESSION_ENDED = "57P01"
_EXAMPLES = "write it like sqlite:////srv/fairgrant.db or postgresql://user@host/name"


class Database:
    def __init__(self, url: str) -> None:
        try:
            self.url = make_url(url.replace("postgres://", "postgresql://", 1))
        except (ArgumentError, ValueError):
            raise StoreError(f"the database URL cannot be read; {_EXAMPLES}") from None
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        if not self.is_sqlite and self.url.get_backend_name() != "postgresql":
            raise StoreError(f"{self.url.get_backend_name()} databases are not supported; {_EXAMPLES}")
        if self.is_sqlite and self.url.database in (None, "", ":memory:"):
            raise StoreError(f"a database in memory would lose everything; {_EXAMPLES}")
        if self.is_sqlite and sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise StoreError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and 3.34 or later is needed; use a Python "
                "that brings its own, as conda's and uv's do"
            )
        target = self.url if self.is_sqlite else self.url.set(drivername="postgresql+psycopg")
        # The index of a WAL is shared memory, which machines do not share, so a reader elsewhere would
        # corrupt the file. `unix-excl` keeps the index in this process, and locks all others out.
        self.is_exclusive = self.is_sqlite and not _is_local(Path(str(self)).resolve())
        if self.is_exclusive:
            target = target.set(
                database=Path(str(self)).resolve().as_uri(), query={"uri": "true", "vfs": "unix-excl"}
            )
        try:
            self.engine = create_engine(
                target,
                json_serializer=lambda value: to_json(value).decode(),
                json_deserializer=from_json,
                connect_args={"timeout": 30, "cached_statements": 512} if self.is_sqlite else _POSTGRESQL,
                pool_size=10,
                hide_parameters=True,
            )
        except ImportError:
            raise StoreError(
                "PostgreSQL needs its driver; install Fairgrant with the postgres extra"
            ) from None
        if self.is_sqlite:
            event.listen(self.engine, "connect", _configure_sqlite)
        self.cluster_id = ""
        self.lease: lease.Lease | None = None
        self._formats: list[str] = []  # the newest first
        self._lock_file: IO[str] | None = None
        self._writer: Connection | None = None
        self._reader: Connection | None = None

    def __str__(self) -> str:
        return str(self.url.database) if self.is_sqlite else self.url.render_as_string(hide_password=True)

    def open(self) -> None:
        """Become a server on this database, and bring its tables up to date.

        On SQLite there is no other. On PostgreSQL nothing can be committed from here on without the lease.
        """
        try:
            if self.is_sqlite:
                self._lock_sqlite()
            else:
                # Before any connection is made: a takeover finds a server's sessions by the lease's name.
                self.lease = lease.Lease(self.engine, secrets.token_hex(8))
                self._check_encoding()
            self._migrate(self.writer())
            if self.lease:
                self.lease.fence_commits()
        except (DBAPIError, OSError) as error:
            self.close()
            raise StoreError(self.describe(error)) from None
        except StoreError:
            self.close()
            raise

    def is_taken(self) -> bool:
        """Whether another server is scheduling. Ask before claiming the lease."""
        with self.engine.connect() as connection:
            return not self.is_sqlite and lease.is_held(connection)

    def has_current_format(self, connection: Connection) -> bool:
        """False for an older format. A newer one is refused."""
        found = MigrationContext.configure(connection).get_current_revision()
        if found is not None and found not in self._formats:
            raise StoreError(
                f"{self} was written by a newer version of Fairgrant (format {found}); "
                "upgrade Fairgrant, or restore a backup from this version"
            )
        return found == self._formats[0]

    def writer(self) -> Connection:
        """The scheduling loop's own connection."""
        if self._writer is None:
            self._writer = self.engine.connect()
        return self._writer

    def reader(self) -> Connection:
        """The event loop's own connection, since it must never wait for one from the pool."""
        if self._reader is None:
            self._reader = self.engine.connect()
        return self._reader

    def drop_writer(self) -> None:
        if self._writer is not None:
            self._writer.invalidate()
            self._writer.close()
            self._writer = None

    def close(self) -> None:
        self.drop_writer()
        if self._reader is not None:
            self._reader.close()
        if self.lease:
            self.lease.close()
        self.engine.dispose()
        if self._lock_file:
            self._lock_file.close()

    def describe(self, error: Exception) -> str:
        """One line on why the database failed, and what to do about it."""
        if isinstance(error, StoreError):
            return str(error)
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        if any(words in cause.lower() for words in ("disk is full", "no space left", "disk i/o error")):
            return f"the database's disk is full or failing ({cause}); free some space for {self}"
        if getattr(getattr(error, "orig", None), "sqlstate", None) == _SESSION_ENDED:
            return f"the session with {self} was ended, as by a takeover or a restart of the database"
        remedy = (
            "check the path and its permissions" if self.is_sqlite else "check that it is up, and the URL"
        )
        return f"the database {self} cannot be used ({cause}); {remedy}"

    def _check_encoding(self) -> None:
        with self.engine.connect() as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding != "UTF8":
            raise StoreError(
                f"the database {self} has the encoding {encoding}, which cannot hold every name and command; "
                "use one made with `createdb --encoding UTF8 --template template0 --locale C`"
            )

    def _lock_sqlite(self) -> None:
        path = Path(str(self.url.database)).resolve()
        self._lock_file = path.with_name(f"{path.name}.lock").open("a")
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(
                f"another server is using {self}; stop it, or give this one its own --data or --database. "
                "A standby needs PostgreSQL"
            ) from None
        except OSError as error:
            raise StoreError(
                f"{path.parent} has no file locks ({error.strerror}), which SQLite needs; mount it with them "
                "(`flock` on Lustre), or give --data a folder on a local disk"
            ) from None
        # Jobs' environments are in it. Not `touch` on an existing file: closing one drops SQLite's locks.
        if not path.exists():
            path.touch(mode=0o600)

    def _migrate(self, connection: Connection) -> None:
        config = Config(attributes={"connection": connection})
        config.set_main_option(
            "script_location", str(resources.files("fairgrant.migrations")).replace("%", "%%")
        )
        self._formats = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        with connection.begin():
            if self.is_sqlite:
                # The driver would otherwise commit each CREATE, and a crash would leave half a schema.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                # The timeout frees the lock if its holder freezes.
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '30s'")
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            if not self.has_current_format(connection):
                if (
                    not self.is_sqlite
                    and inspect(connection).has_table("lease")
                    and lease.is_held(connection)
                ):
                    raise StoreError(
                        f"an older version of Fairgrant is scheduling on {self}; stop every server, and "
                        "then start the new version"
                    )
                command.upgrade(config, "head")
            if connection.scalar(select(leader.c.id)) is None:
                first = {"id": 1, "cluster_id": secrets.token_hex(8), "epoch": 0, "counters": {}, "rules": {}}
                connection.execute(leader.insert().values(first))
            self.cluster_id = connection.execute(select(leader.c.cluster_id)).scalar_one()


def _is_local(path: Path) -> bool:
    """Whether it is on a kind of file system that no other machine can have mounted too."""
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((kinds[each] for each in (path, *path.parents) if each in kinds), "") in _LOCAL_FILE_SYSTEMS


def _configure_sqlite(connection: Any, _: Any) -> None:
    for pragma in (
        "journal_mode=WAL",
        "synchronous=FULL",
        "foreign_keys=ON",
        "cache_size=-4000",
        "secure_delete=ON",
    ):
        connection.execute(f"PRAGMA {pragma}")
