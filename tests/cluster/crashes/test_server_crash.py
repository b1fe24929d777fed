"""Promises 1 and 2: what was acknowledged, and what is running, survive kill -9 of the server."""

import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.harness import is_alive, wait_until


@pytest.fixture
def cluster(make_cluster, database_url):
    return make_cluster(database=database_url).start()


def test_no_acknowledged_submit_is_lost_and_no_repeated_one_is_doubled(cluster):
    numbers = itertools.count()
    acknowledged, unanswered = {}, []

    def post(api, name):
        job = {"name": name, "command": ["sh", "-c", f"echo {name} >> ran"], "cwd": str(cluster.work)}
        return api.post("/jobs", json=job, headers={"Idempotency-Key": name}).raise_for_status().json()["id"]

    def submit_until_the_server_dies(api):
        while (number := next(numbers)) < 5000:
            name = f"job-{number}"
            try:
                acknowledged[name] = post(api, name)
            except httpx.TransportError:
                unanswered.append(name)
                return

    with ThreadPoolExecutor(4) as pool:
        clients = [
            pool.submit(submit_until_the_server_dies, cluster.api_for(cluster.admin_token)) for _ in range(4)
        ]
        wait_until(lambda: len(acknowledged) >= 200)
        cluster.server.kill()
    for client in clients:
        client.result()
    cluster.start()

    assert acknowledged.items() <= {job["name"]: job["id"] for job in cluster.items("/jobs")}.items()
    assert post(cluster.api, "job-0") == acknowledged["job-0"]
    acknowledged.update({name: post(cluster.api, name) for name in unanswered})
    cluster.add_agent("a")
    assert {cluster.wait(job)["state"] for job in acknowledged.values()} == {"succeeded"}
    assert sorted((cluster.work / "ran").read_text().split()) == sorted(acknowledged)


def test_every_kind_of_acknowledged_change_survives(cluster):
    cluster.add_agent("a")
    failed = cluster.submit(["sh", "-c", "echo oh >&2; exit 3"])
    cluster.wait(failed)
    cluster.api.post("/nodes/a/drain").raise_for_status()
    cluster.put_queue("lab.bio", weight=2.5, max={"cpu": "50%"}, preempt_after="5m", submitters=["ana"])
    token = cluster.add_user("ana", groups=["bio"])
    held = cluster.submit(["echo", "{item}"], items=["x", "y z"], queue="lab.bio", priority=4, env={"K": "v"})
    cluster.act(held, "hold")
    cancelled = cluster.submit(["true"])
    cluster.act(cancelled, "cancel")
    blocked = cluster.submit(["true"], after_jobs=[failed])
    paths = [
        "/jobs",
        "/configuration",
        "/users",
        "/requests",
        f"/jobs/{failed}/attempts",
        f"/jobs/{held}/spec",
    ]
    before = {path: cluster.get(path) for path in paths}

    cluster.restart()

    assert {path: cluster.get(path) for path in paths} == before
    assert cluster.api_for(token).get("/me").json()["name"] == "ana"
    assert cluster.logs(failed, stream="stderr") == b"oh\n"
    assert cluster.get("/nodes/a")["state"] == "drained"
    assert "dependency_failed" in [
        reason["code"] for reason in cluster.get(f"/jobs/{blocked}/why")["reasons"]
    ]
    cluster.api.post("/nodes/a/resume").raise_for_status()
    cluster.act(held, "release")
    assert cluster.wait(held)["state"] == "succeeded"
    assert cluster.logs(held, task=1) == b"y z\n"
    assert cluster.submit(["true"]) > blocked


def test_running_tasks_finish_once_with_their_whole_logs(cluster):
    cluster.add_agent("a", cpu=4)
    during, after = cluster.gate(), cluster.gate()
    jobs = {
        gate: cluster.submit(
            gate.command(before="seq 1 30000", after="seq 30001 60000; echo end >&2"), count=2
        )
        for gate in (during, after)
    }
    for gate, job in jobs.items():
        gate.wait_for_starts(2)
        wait_until(lambda job=job: cluster.logs(job), "a part of the log to arrive")

    cluster.server.kill()
    during.open()
    wait_until(lambda: not any(is_alive(start.pid) for start in during.starts()))
    cluster.start()
    assert cluster.wait(jobs[during])["state"] == "succeeded"
    assert cluster.job(jobs[after])["tasks"]["running"] == 2
    assert cluster.get("/nodes/a")["used"]["cpu"] == 2
    after.open()

    whole = "".join(f"{number}\n" for number in range(1, 60001)).encode()
    for gate, job in jobs.items():
        assert cluster.wait(job)["state"] == "succeeded"
        assert len(gate.starts()) == len(cluster.attempts(job)) == 2
        for task in (0, 1):
            assert cluster.logs(job, task=task) == whole
            assert cluster.logs(job, task=task, stream="stderr") == b"end\n"


def test_short_tasks_run_exactly_once_through_a_crash_in_mid_flow(cluster):
    cluster.add_agents("a", "b", cpu=1)
    gate = cluster.gate()
    # The last task holds the job open, so the crash comes before its end on a machine of any speed.
    script = f"{gate.mark}; echo {{index}}; [ {{index}} != 1999 ] || {gate.block}"
    job = cluster.submit(["sh", "-c", script], count=2000)
    wait_until(lambda: cluster.job(job)["tasks"]["succeeded"] >= 200)

    cluster.restart()
    gate.open()

    assert cluster.wait(job)["tasks"]["succeeded"] == 2000
    once_each = Counter(range(2000))
    assert Counter(start.task for start in gate.starts()) == once_each
    assert Counter(attempt["task"] for attempt in cluster.attempts(job)) == once_each
    for task in range(0, 2000, 37):
        assert cluster.logs(job, task=task) == b"%d\n" % task


def test_a_server_that_was_down_or_frozen_past_the_node_timeout_blames_no_node(make_cluster):
    cluster = make_cluster(node_timeout="4s").start()
    cluster.add_agent("a")
    gate = cluster.gate()
    job = cluster.submit(gate.command())
    cluster.wait_for_tasks(job, running=1)

    cluster.server.freeze()
    time.sleep(5)  # the outage itself
    cluster.server.thaw()
    assert cluster.wait(cluster.submit(["true"]))["state"] == "succeeded"
    cluster.server.kill()
    time.sleep(4)
    cluster.start()
    gate.open()

    cluster.wait(job)
    assert [attempt["state"] for attempt in cluster.attempts(job)] == ["succeeded"]


def test_a_crash_of_postgresql_under_a_live_server_is_ridden_out(make_cluster, postgres):
    cluster = make_cluster(database=postgres.create_database()).start()
    cluster.add_agent("a")
    gate = cluster.gate()
    running = cluster.submit(gate.command(after="echo done"), count=2)
    gate.wait_for_starts(2)

    def post():
        return cluster.api.post("/jobs", json={"command": ["true"]}, headers={"Idempotency-Key": "once"})

    postgres.crash()
    try:
        for reply in (post(), cluster.api.get("/jobs")):
            assert reply.status_code == 503, reply.text
            assert int(reply.headers["Retry-After"]) >= 1
        wait_until(lambda: not cluster.is_ready(), "the server to admit that it is not scheduling")
        assert cluster.api.get(f"{cluster.url}/healthz").status_code == 200
        gate.open()
    finally:
        postgres.start()
    wait_until(cluster.is_ready)

    assert cluster.wait(post().raise_for_status().json()["id"])["state"] == "succeeded"
    assert cluster.wait(running)["state"] == "succeeded"
    assert len(cluster.items("/jobs")) == len(gate.starts()) == 2
    assert cluster.logs(running, task=1) == b"done\n"
    assert "Traceback" not in cluster.server.output()
    assert postgres.password not in cluster.server.output()
