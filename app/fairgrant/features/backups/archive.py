"""Backups: a gzipped tar of a SQLite file, the logs and shipped files, the same from either database."""

import gzip
import json
import os
import re
import shutil
import sqlite3
import tarfile
import tempfile
import zlib
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

from fairgrant.features.backups import copying, restoring
from fairgrant.server.http import tar
from fairgrant.store.database import Database, StoreError
from fairgrant.store.tables import jobs, users

DATABASE = "fairgrant.db"
SCRATCH_PREFIX = ".backup-"
_LOG = re.compile(r"logs/[0-9]{1,19}/([0-9]{1,19})-[0-9]{1,19}\.std(?:out|err)")
_SHIPPED = re.compile(r"shipped/[\w.~%-]{1,40}-[0-9a-f]{16}/(?:files|lists)/[0-9a-f]{64}", re.ASCII)
_PIECE_BYTES = 1 << 20


def archive(snapshot: Path, logs: Path, shipped: Path) -> Generator[bytes, None, None]:
    """No file is pruned meanwhile, so read after the snapshot they hold all that it speaks of."""
    with closing(sqlite3.connect(snapshot)) as file:
        last_turn = json.loads(file.execute("SELECT counters FROM leader").fetchone()[0]).get("order", 0)
    files = {DATABASE: snapshot}
    for path in logs.glob("*/*"):
        name = f"logs/{path.relative_to(logs)}"
        # The restored cluster gives out later turns anew, and their logs must start empty.
        if (match := _LOG.fullmatch(name)) and int(match[1]) <= last_turn:
            files[name] = path
    for path in shipped.glob("*/*/*"):
        if _SHIPPED.fullmatch(name := f"shipped/{path.relative_to(shipped)}"):
            files[name] = path
    packer = zlib.compressobj(1, wbits=31)
    yield from map(packer.compress, tar.stream(map(_member, files, files.values())))
    yield packer.flush()


def _member(name: str, path: Path) -> tuple[tarfile.TarInfo, Path]:
    info = tarfile.TarInfo(name)
    info.size, info.mode = path.stat().st_size, 0o600
    return info, path


@dataclass(frozen=True, slots=True)
class Restored:
    jobs: int
    live_jobs: int
    log_files: int
    not_rerun: list[int]  # jobs with unfinished tasks that only a retry will start


def restore(backup: Path, data: Path, url: str | None, *, hold: bool, keep_tokens: bool) -> Restored:
    """Into a database that has never served. Raises StoreError; the database is then still empty."""
    with ExitStack() as stack:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        target = stack.enter_context(closing(Database(url or f"sqlite:///{data / DATABASE}")))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".restore-", dir=data)))
        log_files = _unpack(backup, scratch)
        source = stack.enter_context(closing(Database(f"sqlite:///{scratch / DATABASE}")))
        try:
            source.open()
        except StoreError as error:
            raise StoreError(str(error).replace(str(source), f"the database in {backup}")) from None
        not_rerun = restoring.guard_against_repeats(source)
        target.open()
        # `open` has fenced this connection's engine, as for a server, so the rows go through another.
        plain = stack.enter_context(closing(Database(url))) if url and not target.is_sqlite else target
        try:
            with source.engine.connect() as reader, plain.engine.begin() as writer:
                if writer.scalar(select(users.c.name).limit(1)) or target.is_taken():
                    raise StoreError(
                        f"{target} already holds a cluster; restore into a new --data folder or an empty "
                        "--database, or move the old one aside"
                    )
                copying.replace_rows(reader, writer)
                cluster_id = restoring.renew(writer, hold=hold, keep_tokens=keep_tokens)
                for name in ("logs", "shipped"):
                    (data / name).mkdir(mode=0o700, exist_ok=True)
                    (scratch / name).rename(data / name / cluster_id)
                os.sync()
                count = select(func.count(), func.count(jobs.c.ended_at)).select_from(jobs)
                every, ended = writer.execute(count).one()
        except DBAPIError as error:
            raise StoreError(target.describe(error)) from None
    return Restored(every, every - ended, log_files, not_rerun)


def _unpack(backup: Path, folder: Path) -> int:
    """Returns the number of log files."""
    for name in ("logs", "shipped"):
        (folder / name).mkdir(mode=0o700)
    count = 0
    foreign = StoreError(
        f"{backup} is not a backup of Fairgrant's; give a file that `fairgrant backup` wrote"
    )
    try:
        with gzip.open(backup) as stream, tarfile.open(fileobj=stream, mode="r|") as members:
            while member := members.next():
                is_log = bool(_LOG.fullmatch(member.name))
                content = members.extractfile(member) if member.isfile() else None
                if content is None or not (
                    is_log or member.name == DATABASE or _SHIPPED.fullmatch(member.name)
                ):
                    raise foreign
                (folder / member.name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with (folder / member.name).open("wb") as file:
                    shutil.copyfileobj(content, file, _PIECE_BYTES)
                count += is_log
            # The checksum comes at the very end.
            while stream.read(_PIECE_BYTES):
                pass
    except (gzip.BadGzipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise StoreError(
            f"{backup} is damaged, cut short or not a backup ({error}); use another copy"
        ) from None
    if not (folder / DATABASE).exists():
        raise foreign
    return count
