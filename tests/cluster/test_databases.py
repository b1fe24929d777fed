"""Databases as sites have them: an old SQLite, a network file system, PostgreSQL in another encoding."""

import subprocess
import sys

import httpx
import pytest

from tests.cluster.test_server_start import refusal

# The command on a SQLite that gives its version as the first argument, and has none of 3.35's SQL.
_OLD_SQLITE = """
import re, sqlite3, sys
from sqlalchemy import Engine, event
from fairgrant.cli import main

for module in (sqlite3, sqlite3.dbapi2):
    module.sqlite_version = sys.argv[1]
    module.sqlite_version_info = tuple(map(int, sys.argv[1].split(".")))

@event.listens_for(Engine, "before_cursor_execute")
def refuse(connection, cursor, statement, *rest):
    assert not re.search("RETURNING|DROP COLUMN|MATERIALIZED|->>|(RIGHT|FULL)( OUTER)? JOIN", statement)

main(sys.argv[2:])
"""


def test_the_sqlite_of_rhel_9_serves_jobs_tokens_and_sign_in_links(make_cluster):
    cluster = make_cluster(program=[sys.executable, "-c", _OLD_SQLITE, "3.34.1"]).start()
    job = cluster.submit(["true"], api=cluster.api_for(cluster.add_user("ana")))
    link = cluster.client.sign_in_link()

    assert cluster.act(job, "cancel")["state"] == "cancelled"
    assert [httpx.get(link, trust_env=False).status_code for _ in range(2)] == [303, 403]


def test_an_older_sqlite_is_refused_by_its_version(make_cluster):
    cluster = make_cluster(program=[sys.executable, "-c", _OLD_SQLITE, "3.26.0"])
    assert "SQLite 3.26.0, and 3.34 or later" in refusal(cluster, *cluster.server_arguments())


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_postgresql_in_another_encoding_is_refused_by_name(make_cluster, postgres, encoding):
    cluster = make_cluster(database=postgres.create_database(encoding))
    assert f"has the encoding {encoding}" in refusal(cluster, *cluster.server_arguments())


def test_on_a_file_system_that_may_be_shared_sqlite_shares_no_memory_and_admits_nobody_else(make_cluster):
    """ramfs stands for NFS, GPFS and Lustre: it is not among the kinds that are known to be local."""
    cluster = make_cluster()
    disk = cluster.folder / "home #1"
    disk.mkdir()
    mount = 'mount -t ramfs ramfs "$0" && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, disk]
    if (probe := subprocess.run([*wrapper, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"a mount namespace is not permitted here: {probe.stderr.strip()}")
    cluster.data = disk / "data"
    cluster.start(wrapper=wrapper).add_agent("a")

    assert cluster.wait(cluster.submit(["true"]))["state"] == "succeeded"
    assert cluster.client.whatif()["baseline"]["jobs"] == 1
    cluster.cli("backup", "copy.tar.gz")
    data = cluster.server.path(cluster.data)
    assert not list(data.glob("*-shm"))
    read = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('SELECT * FROM jobs')"
    enter = ["nsenter", "--user", "--mount", "--preserve-credentials", "--target", str(cluster.server.pid)]
    other = subprocess.run(
        [*enter, sys.executable, "-c", read, cluster.data / "fairgrant.db"], capture_output=True, text=True
    )
    assert "database is locked" in other.stderr
