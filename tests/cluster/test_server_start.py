"""The server as a process: what it refuses gets one message that names the remedy, and nothing is lost."""

import contextlib
import os
import socket
import stat
import subprocess

import psutil
import pytest

from tests.harness import is_alive, wait_until
from tests.harness.sql import connect


def refusal(cluster, *arguments):
    done = cluster.cli(*arguments, check=False, timeout=60, env={"FAIRGRANT_URL": None})
    assert done.returncode != 0
    assert done.stdout == ""
    assert "Traceback" not in done.stderr, done.stderr
    messages = [line for line in done.stderr.splitlines() if line and not line.startswith(("Usage:", "Try "))]
    assert len(messages) == 1, done.stderr
    return messages[0]


def test_a_first_start_makes_private_tokens_binds_loopback_and_serves_its_own_account(make_cluster):
    cluster = make_cluster()
    data = cluster.home / ".local/share/fairgrant"
    server = cluster.spawn("server", "server", "--port", 0, env=cluster.bare_env())
    wait_until((data / "url").exists)
    cluster.spawn("agent", "agent", "--cpu", 1, "--gpu", 0, env=cluster.bare_env())

    done = cluster.cli("run", "--", "echo", "hello", env={"FAIRGRANT_URL": None, "FAIRGRANT_TOKEN": None})

    assert done.stdout == "hello\n"
    listening = [each for each in psutil.Process(server.pid).net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
    assert stat.S_IMODE(data.stat().st_mode) == 0o700
    tokens = {path: path.read_text() for path in (data / "admin.token", data / "agent.token")}
    assert {stat.S_IMODE(path.stat().st_mode) for path in tokens} == {0o600}
    assert len(set(tokens.values())) == 2

    server.kill()
    (data / "url").unlink()
    server.start()
    wait_until((data / "url").exists)
    assert {path: path.read_text() for path in tokens} == tokens


def test_sigterm_stops_the_server_cleanly_even_while_requests_are_held_open(cluster):
    cluster.add_agent("a")
    gate = cluster.gate()
    job = cluster.submit(gate.command(before="echo started"))
    with cluster.api.stream("GET", f"/jobs/{job}/logs", params={"follow": True}) as log:
        chunks = log.iter_bytes()
        assert next(chunks) == b"started\n"
        assert cluster.server.stop() == 0
    assert "Traceback" not in cluster.server.output()

    cluster.start()
    gate.open()
    assert cluster.wait(job)["state"] == "succeeded"
    assert len(gate.starts()) == 1


def test_a_changed_admin_token_replaces_the_old_one(cluster):
    old = cluster.admin_token
    cluster.admin_token = "a-new-token-that-is-long-enough"
    cluster.restart()
    assert cluster.api.get("/me").status_code == 200
    assert cluster.api_for(old).get("/me").status_code == 401


def test_a_port_in_use_is_named_with_the_flag_that_changes_it(make_cluster):
    cluster = make_cluster()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = refusal(cluster, *cluster.server_arguments(port=port))
    assert str(port) in message
    assert "--port" in message


@pytest.mark.parametrize(
    ("database_url", "same_data"),
    [("sqlite", True), ("sqlite", False), ("postgresql", False)],
    indirect=["database_url"],
)
def test_a_second_server_that_cannot_stand_by_is_refused_and_the_first_goes_on(
    make_cluster, database_url, same_data
):
    first = make_cluster(database=database_url).start()
    second = first if same_data else make_cluster(database=database_url)

    assert "another" in refusal(second, *second.server_arguments()).lower()

    assert first.job(first.submit(["true"]))["state"] == "waiting"
    assert (first.data / "url").read_text().strip() == first.url


def test_a_database_from_a_newer_version_is_refused_and_left_as_it_is(make_cluster, database_url):
    cluster = make_cluster(database=database_url).start()
    job = cluster.submit(["true"])
    cluster.server.kill()
    with connect(database_url) as database:
        version = database.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one()
        database.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")

        message = refusal(cluster, *cluster.server_arguments()).lower()

        database.exec_driver_sql(f"UPDATE alembic_version SET version_num = '{version}'")
    assert "newer" in message
    assert "upgrade" in message
    assert cluster.start().job(job)["state"] == "waiting"


def test_a_file_that_is_no_database_is_refused_and_left_as_it_is(make_cluster, tmp_path):
    path = tmp_path / "thesis.txt"
    path.write_text("Chapter one.\n" * 100)
    cluster = make_cluster(database=f"sqlite:///{path}")
    assert "thesis.txt" in refusal(cluster, *cluster.server_arguments())
    assert path.read_text() == "Chapter one.\n" * 100


def test_a_wrong_database_password_is_refused_without_being_shown(make_cluster, postgres):
    cluster = make_cluster(database=postgres.create_database().replace(postgres.password, "hunter2"))
    message = refusal(cluster, *cluster.server_arguments())
    assert "password" in message
    assert "hunter2" not in message


def test_a_database_that_does_not_answer_is_named(make_cluster):
    pytest.importorskip("psycopg")
    # Bound but not listening, so that the port is ours and refuses.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        cluster = make_cluster(database=f"postgresql://fairgrant@127.0.0.1:{port}/fairgrant")
        assert str(port) in refusal(cluster, *cluster.server_arguments())


@pytest.mark.parametrize(
    ("option", "value", "named"),
    [
        ("--database", "mysql:///fairgrant", "postgresql://"),
        ("--database", "not a url", "postgresql://"),
        ("--node-timeout", "soon", "--node-timeout"),
        ("--node-timeout", "0", "--node-timeout"),
        ("--port", "70000", "--port"),
        ("--data", "a-file/data", "a-file"),
    ],
)
def test_a_bad_option_is_named(make_cluster, option, value, named):
    cluster = make_cluster()
    (cluster.work / "a-file").touch()
    assert named in refusal(cluster, *cluster.server_arguments(), option, value)


@pytest.fixture
def small_disk(make_cluster):
    """A server whose data folder is a small tmpfs, and that folder as seen from outside its namespace."""
    cluster = make_cluster()
    disk = cluster.folder / "disk"
    disk.mkdir()
    mount = 'mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, disk]
    if (probe := subprocess.run([*wrapper, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"a mount namespace is not permitted here: {probe.stderr.strip()}")
    cluster.data = disk / "data"
    cluster.start(wrapper=wrapper)
    return cluster, cluster.server.path(disk)


def fill(path):
    with contextlib.suppress(OSError), path.open("wb", buffering=0) as filler:
        for _ in range(32 * 256):
            filler.write(bytes(4096))


def test_a_full_disk_is_named_and_work_goes_on_once_there_is_room(small_disk):
    cluster, disk = small_disk
    cluster.add_agent("a")
    gate = cluster.gate()
    running = cluster.submit(gate.command(after="seq 100000"))
    (start,) = gate.wait_for_starts(1)
    fill(disk / "filler")

    def post():
        job = {"command": ["true", "{item}"], "items": [os.urandom(50_000).hex() for _ in range(50)]}
        return cluster.api.post("/jobs", json={**job, "held": True})

    refused = post()
    assert refused.status_code == 503
    assert "full" in refused.json()["detail"]
    gate.open()
    wait_until(lambda: not is_alive(start.pid))
    assert "full" in cluster.server.output()

    (disk / "filler").unlink()
    wait_until(cluster.is_ready)
    assert cluster.wait(running)["state"] == "succeeded"
    assert cluster.logs(running).split() == [b"%d" % number for number in range(1, 100_001)]
    assert len(gate.starts()) == 1
    assert post().status_code == 201
    assert "Traceback" not in cluster.server.output()
