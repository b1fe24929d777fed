"""Recordings of stored formats. A format is named after its last migration.

Each archive holds `data/`, the agents' state folders and `replies.json`, and for PostgreSQL `dump.sql`.
"""

import hashlib
import json
import re
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

from sqlalchemy import MetaData, select

from tests.harness import Postgres
from tests.harness.sql import connect

FOLDER = Path(__file__).with_name("formats")
PROJECT = Path(__file__).resolve().parents[2]
_ONLY_ON_POSTGRESQL = {"lease"}


def migrations():
    """The digest of each, by its file's name."""
    paths = sorted((PROJECT / "migrations" / "versions").glob("[0-9]*.py"))
    return {path.name: hashlib.sha256(path.read_text("utf-8").encode()).hexdigest() for path in paths}


def present():
    return max(migrations()).partition("_")[0]


def write_migrations(folder):
    (folder / "migrations.json").write_text(json.dumps(migrations(), indent=2) + "\n")


def database_of(cluster):
    return cluster.database or f"sqlite:///{cluster.data / 'fairgrant.db'}"


def rows(cluster):
    """Every table, as the database itself describes it, in the order of its key."""
    with connect(database_of(cluster)) as connection:
        found = MetaData()
        found.reflect(connection)
        return {
            name: [row._asdict() for row in connection.execute(select(table).order_by(*table.primary_key))]
            for name, table in found.tables.items()
        }


def pack(cluster, replies, archive):
    """The cluster's processes must have ended."""
    empty = {name for name, found in rows(cluster).items() if not found}
    empty -= set() if cluster.database else _ONLY_ON_POSTGRESQL
    assert not empty, f"these tables are empty, so scene.py must use them: {sorted(empty)}"

    folder = cluster.folder / "packed"
    leave_out = shutil.ignore_patterns("url", "lock", "*.lock", "fairgrant.db*")
    for source in (cluster.data, *cluster.folder.glob("state-*")):
        shutil.copytree(source, folder / source.name, ignore=leave_out)
    if cluster.database:
        _client("pg_dump", cluster, "--no-owner", "--no-privileges", "--file", folder / "dump.sql")
    else:
        with connect(database_of(cluster)) as connection:
            # Not a copy of the file, whose free pages hold what has been overwritten.
            connection.exec_driver_sql("VACUUM INTO ?", (str(folder / "data" / "fairgrant.db"),))
    (folder / "replies.json").write_text(json.dumps(replies, indent=1))

    _refuse_traces(cluster, folder)
    with tarfile.open(archive, "w:gz") as packed:
        for path in sorted(folder.iterdir()):
            packed.add(path, path.name, filter=_without_owner)


def _without_owner(info):
    return info.replace(uid=0, gid=0, uname="", gname="", deep=False)


def unpack(archive, cluster):
    """Into a cluster that has not been started. Returns the replies."""
    with tarfile.open(archive) as packed:
        packed.extractall(cluster.folder, filter="data")
    if cluster.database:
        _client("psql", cluster, "--no-psqlrc", "--set=ON_ERROR_STOP=1", "-f", cluster.folder / "dump.sql")
    return json.loads((cluster.folder / "replies.json").read_text())


def _client(program, cluster, *arguments):
    command = [Postgres.find_binaries() / program, "--dbname", cluster.database, *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def _refuse_traces(cluster, folder):
    paths = {cluster.folder, PROJECT, sys.prefix, sys.base_prefix, f"{Path.home()}/"}
    pattern = "|".join([*(re.escape(str(path)) for path in paths), rf"\b{re.escape(socket.gethostname())}\b"])
    # The rows stand for the database, since a dump has logs in hexadecimal.
    texts = {"the database": repr(rows(cluster))}
    for path in folder.rglob("*"):
        if path.is_file() and path.name != "fairgrant.db":
            texts[path.name] = path.read_text(errors="replace")
    for name, text in texts.items():
        assert not (match := re.search(pattern, text)), f"{name} holds {match[0]!r}, of this machine"
