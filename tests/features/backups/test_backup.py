"""Backups taken under load, restored to either database."""

import gzip
import io
import os
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import sqlalchemy

from fairgrant import Client
from tests.dashboard.visitor import Visitor
from tests.harness import wait_until
from tests.harness.sql import connect


def expected_log(task):
    return b"%d\n" % task + b"".join(b"%d\n" % line for line in range(1, 3001 if task % 5 == 0 else 4))


SWEEP = ["sh", "-c", "echo {index}; if [ $(({index} % 5)) = 0 ]; then seq 3000; else seq 3; fi"]


@pytest.mark.parametrize(("source", "target"), [("sqlite", "postgresql"), ("postgresql", "sqlite")])
def test_a_backup_taken_under_load_restores_whole(make_cluster, postgres, source, target):
    def database(kind):
        return postgres.create_database() if kind == "postgresql" else None

    old = make_cluster(database=database(source)).start()
    old.add_agent("a", cpu=3)
    token = old.add_user("ana", groups=["bio"])
    old.put_queue("bio", weight=3)
    old.client.set_settings(keep_jobs="90d")
    old.client.submit(["true"]).wait().remove()
    ended = old.wait(old.submit(SWEEP, count=6, queue="bio", env={"K": "é"}, api=old.api_for(token)))
    gate = old.gate()
    running = old.submit(gate.command(before="echo attempt $FAIRGRANT_ATTEMPT; seq 5000"))
    gate.wait_for_starts(1)
    load, stop = [], Event()

    def keep_busy():
        while not stop.is_set():
            load.append(old.submit(SWEEP, count=10))
            old.wait(load[max(len(load) - 3, 0)])

    with ThreadPoolExecutor() as pool:
        busy = pool.submit(keep_busy)
        try:
            wait_until(lambda: len(load) >= 5)
            acknowledged = list(load)
            old.client.backup(old.work / "b.tar.gz")
        finally:
            stop.set()
        busy.result()
    assert (old.work / "b.tar.gz").stat().st_mode & 0o777 == 0o600
    audit, settings, attempts = old.client.audit(), old.client.settings(), old.attempts(ended["id"])
    old.server.kill()

    new = make_cluster(database=database(target))
    where = ["--data", new.data, *(["--database", new.database] if new.database else [])]
    assert (
        "Restored" in old.cli("restore", old.work / "b.tar.gz", *where, "--no-hold", "--keep-tokens").stderr
    )
    new.url = old.url
    new.start()
    assert [each.name for each in (new.data / "logs").iterdir()] != [
        each.name for each in (old.data / "logs").iterdir()
    ]
    assert (new.job(ended["id"]), new.attempts(ended["id"])) == (ended, attempts)
    assert (new.client.audit(), new.client.settings()) == (audit, settings)
    assert new.api_for(token).get("/me").json()["groups"] == ["bio"]
    assert new.get("/queues/bio")["weight"] == 3

    # The old agent finds a new cluster at the old address, drops its work and joins.
    gate.wait_for_starts(2)
    gate.open()
    assert new.wait(running)["state"] == "succeeded"
    assert [each["state"] for each in new.attempts(running)] == ["lost", "succeeded"]
    assert new.logs(running).startswith(b"attempt 2\n1\n")
    restored = {job["id"] for job in new.items("/jobs")}
    assert restored >= set(acknowledged)
    for job in restored - {running}:
        count = new.wait(job)["tasks"]["succeeded"]
        assert count == (6 if job == ended["id"] else 10)
        assert [new.logs(job, task=task) for task in range(count)] == list(map(expected_log, range(count)))
    assert new.client.report(by="user")[0]["jobs"] == len(restored), (
        "the deleted job is counted, and ana's is not"
    )
    new.add_user("ben")
    new.put_queue("ml")

    refused = old.cli("restore", old.work / "b.tar.gz", *where, check=False)
    assert (refused.returncode, "Traceback" in refused.stderr) == (1, False)
    assert new.get("/users/ben")["name"] == "ben"
    assert not [*old.data.glob(".backup-*"), *new.data.glob(".restore-*")]


def test_a_download_that_is_dropped_counts_for_nothing_and_later_logs_are_left_out(shared_cluster, tmp_path):
    cluster = shared_cluster
    (folder,) = (cluster.data / "logs").iterdir()
    (folder / "0").mkdir()
    # No turn has been given out, so the second stands for a log begun after the snapshot.
    (folder / "0/0-0.stdout").write_bytes(os.urandom(40 << 20))
    (folder / "0/1-0.stdout").write_bytes(b"later")

    with cluster.api.stream("POST", "/backup") as reply:
        next(reply.iter_bytes())
    wait_until(lambda: not list(cluster.data.glob(".backup-*")))
    assert any("none has been taken" in each["message"] for each in cluster.items("/doctor"))

    (folder / "0/0-0.stdout").write_bytes(b"earlier")
    cluster.client.backup(tmp_path / "whole")
    with tarfile.open(tmp_path / "whole") as archive:
        assert archive.getnames() == ["fairgrant.db", "logs/0/0-0.stdout"]


def test_a_damaged_or_foreign_file_is_refused_and_the_good_one_still_restores(shared_cluster, tmp_path):
    cluster = shared_cluster
    job = cluster.submit(["true"])
    cluster.cli("backup", tmp_path / "good")
    assert "cannot write" in cluster.cli("backup", tmp_path / "absent" / "b", check=False).stderr
    good = (tmp_path / "good").read_bytes()
    escaping = io.BytesIO()
    with tarfile.open(fileobj=escaping, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("../../escaped"))
    bad = {
        "cut short": good[:-6],
        "damaged": good[:-8] + bytes([good[-8] ^ 1]) + good[-7:],
        "not a backup": gzip.compress(escaping.getvalue()),
    }
    for words, content in bad.items():
        (tmp_path / "bad").write_bytes(content)
        assert (
            words in cluster.cli("restore", tmp_path / "bad", "--data", tmp_path / "new", check=False).stderr
        )
    assert not [*(tmp_path / "new").iterdir(), *tmp_path.glob("escaped")]

    cluster.cli("restore", tmp_path / "good", "--data", tmp_path / "new", "--hold")
    with connect(f"sqlite:///{tmp_path}/new/fairgrant.db") as database:
        assert database.execute(sqlalchemy.text("SELECT id, held FROM jobs")).all() == [(job, 1)]


def test_a_restore_repeats_nothing_by_itself_and_revives_no_credential(make_cluster, database_url):
    old = make_cluster().start()
    old.add_agent("a", cpu=1)
    gate, tokens = old.gate(), [old.add_user("ana"), old.add_user("ben"), old.admin_token]
    secret, browser = old.client.webhook_secret("ben"), Visitor(old.url)
    browser.get(Client(old.url, tokens[0]).sign_in_link())
    once = old.submit(gate.command(), count=2, rerun=False)
    gate.wait_for_starts(1)
    plain = old.submit(["true"])
    with (old.work / "b").open("wb") as file:
        old.cli("backup", "-", capture_output=False, stdout=file)
    assert not (old.work / "-").exists()
    later = old.submit(["true"])
    gate.open()
    assert [old.wait(job)["state"] for job in (once, plain)] == ["succeeded"] * 2
    old.client.remove_user("ana")
    old.server.kill()
    shutil.rmtree(old.data)

    new = make_cluster(database=database_url)
    with (old.work / "b").open("rb") as file:
        said = old.cli("restore", "-", "--data", new.data, "--database", database_url, stdin=file).stderr
    assert f"`fairgrant retry`: {once}." in said
    new.url, new.agent_token = old.url, old.agent_token
    new.start()
    assert [new.api_for(token).get("/me").status_code for token in tokens] == [401] * 3
    assert browser.get("jobs").url.path == "/sign-in"
    assert new.client.webhook_secret("ben") != secret
    assert new.wait(fresh := new.submit(["true"]))["state"] == "succeeded"
    assert fresh > later
    assert (new.job(plain)["held"], new.attempts(plain)) == (True, [])

    new.client.job(once).release()
    assert new.wait(once)["tasks"].items() >= {"failed": 1, "cancelled": 1}.items()
    assert len(gate.starts()) == 2
    new.act(once, "retry")
    assert new.wait(once)["state"] == "succeeded"
