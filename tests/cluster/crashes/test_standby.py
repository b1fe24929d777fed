"""Several servers on one PostgreSQL. How long a takeover takes is for benchmarks/failover.py to say."""

import operator
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairgrant import Client, Executor
from tests.dashboard.visitor import Visitor, words
from tests.harness import wait_until
from tests.harness.sql import connect, freeze_in_a_commit


@pytest.fixture
def cluster(make_cluster, postgres):
    return make_cluster(database=postgres.create_database(), node_timeout="3s").start()


def both(cluster, standby):
    return f"{cluster.url},{standby.url}"


def test_a_standby_refuses_until_the_scheduler_is_killed_and_then_knows_all_that_it_did(cluster):
    first, standby = cluster.server, cluster.add_standby()
    cluster.add_agent("a", url=both(cluster, standby))
    token, revoked = cluster.add_user("ana"), cluster.add_user("ben")
    cluster.api.delete("/users/ben").raise_for_status()
    gate = cluster.gate()
    job = cluster.submit(gate.command(after="echo done"))
    gate.wait_for_starts(1)

    assert [cluster.status(standby.url, path) for path in ("/healthz", "/readyz")] == [200, 503]
    refused = cluster.api_for(token).get(f"{standby.url}/api/v1/jobs")
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert "standby" in refused.json()["detail"]
    with Visitor(standby.url) as visitor:
        page = visitor.get("jobs/1", headers={"Accept": "text/html"})
        assert (page.status_code, page.headers["Retry-After"]) == (503, "1")
        assert "is a standby" in words(page)
        assert visitor.get("static/any/base.css").status_code == 200
    assert (cluster.data / "url").read_text().strip() == first.url

    with Client(both(cluster, standby), token) as client:
        first.kill()
        assert client.submit(["true"]).wait().state == "succeeded"

    cluster.follow(standby)
    gate.open()
    assert cluster.wait(job)["state"] == "succeeded"
    assert (len(gate.starts()), cluster.logs(job)) == (1, b"done\n")
    assert cluster.api_for(revoked).get("/me").status_code == 401
    assert (cluster.data / "url").read_text().strip() == standby.url


def test_a_scheduler_frozen_in_a_commit_is_replaced_and_does_no_harm_when_it_wakes(make_cluster, postgres):
    # With this timeout a poll is held for long, so only the watchdog gets anyone away from the frozen server.
    cluster = make_cluster(database=postgres.create_database(), node_timeout="60s").start()
    first, standby = cluster.server, cluster.add_standby()
    urls, old = both(cluster, standby), cluster.api
    cluster.add_agent("a", url=urls, cpu=4)
    gate = cluster.gate()
    running = cluster.submit(gate.command(after="seq 50000"))
    gate.wait_for_starts(1)

    with (
        ThreadPoolExecutor() as threads,
        Client(urls, cluster.admin_token) as client,
        Executor(max_workers=1, client=client) as pool,
    ):
        assert pool.submit(operator.add, 1, 1).result() == 2
        followed = threads.submit(lambda: b"".join(client.job(running).follow()))
        in_doubt = freeze_in_a_commit(cluster, lambda: threads.submit(client.submit, ["true"], name="once"))
        late = [
            threads.submit(old.post, "/jobs", json={"command": ["true"], "name": "late"}),
            threads.submit(old.post, "/users", json={"name": "late"}),
        ]

        # Each of these is well under the caller's own timeout.
        assert in_doubt.result(25).wait().state == "succeeded"
        assert pool.submit(operator.add, 2, 2).result(25) == 4
        cluster.follow(standby)
        first.thaw()

        assert [each.result().status_code for each in late] == [503, 503]
        wait_until(lambda: "stands by" in first.output())
        gate.open()
        assert followed.result().split() == [b"%d" % number for number in range(1, 50_001)]

    names = Counter(job["name"] for job in cluster.items("/jobs"))
    assert (names["once"], names["late"]) == (1, 0)
    assert "late" not in [user["name"] for user in cluster.items("/users")]
    assert [attempt["state"] for attempt in cluster.attempts(running)] == ["succeeded"]
    assert [cluster.status(each.url, "/readyz") for each in (first, standby)] == [503, 200]

    assert standby.stop() == 0
    cluster.follow(first)
    assert cluster.wait(cluster.submit(["true"]))["state"] == "succeeded"
    assert "Traceback" not in first.output() + standby.output()


def test_no_node_is_lost_in_a_takeover_that_outlasts_the_node_timeout(cluster):
    standby = cluster.add_standby()
    cluster.add_agent("a", url=both(cluster, standby))
    gate = cluster.gate()
    job = cluster.submit(gate.command(), rerun=False)
    gate.wait_for_starts(1)

    cluster.server.freeze()
    cluster.follow(standby)

    assert cluster.wait(cluster.submit(["true"]))["state"] == "succeeded"
    gate.open()
    assert cluster.wait(job)["state"] == "succeeded"


def test_a_lone_server_that_restarts_does_not_wait_for_its_old_lease(cluster):
    cluster.server.kill()
    with connect(cluster.database) as database:
        database.exec_driver_sql("UPDATE lease SET expires_at = expires_at + 3600")
    assert cluster.start().job(cluster.submit(["true"]))["state"] == "waiting"


def test_servers_that_start_at_once_share_tables_and_tokens_and_one_schedules(make_cluster, postgres):
    cluster = make_cluster(database=postgres.create_database())
    cluster.admin_token = cluster.agent_token = None
    servers = [cluster.add_standby(wait=False) for _ in range(3)]

    def one_is_ready():
        assert all(each.running for each in servers)
        return Counter(cluster.status(each.url, "/readyz") for each in servers) == {200: 1, 503: 2}

    wait_until(one_is_ready)
    cluster.admin_token = (cluster.data / "admin.token").read_text().strip()
    while servers:
        leader = wait_until(lambda: [each for each in servers if cluster.status(each.url, "/readyz") == 200])[
            0
        ]
        cluster.follow(leader)
        assert cluster.get("/me")["name"] == "admin"
        leader.kill()
        servers.remove(leader)


def test_a_frozen_database_gets_503_and_is_ridden_out(cluster, postgres):
    cluster.add_agent("a")
    gate = cluster.gate()
    job = cluster.submit(gate.command(), rerun=False)
    gate.wait_for_starts(1)

    postgres.freeze()
    try:
        reply = cluster.api.post("/jobs", json={"command": ["true"]})
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
        assert not cluster.is_ready()
    finally:
        postgres.thaw()

    wait_until(cluster.is_ready)
    gate.open()
    assert cluster.wait(job)["state"] == "succeeded"


def test_a_takeover_does_not_bring_back_a_replaced_token(make_cluster, postgres):
    cluster, from_file = make_cluster(database=postgres.create_database()), {"FAIRGRANT_AGENT_TOKEN": None}
    standby = cluster.start(env=from_file).add_standby(env=from_file)
    path = cluster.data / "agent.token"
    old = path.read_text().strip()
    path.unlink()
    cluster.server.stop()
    cluster.follow(standby)
    assert cluster.api_for(old).get("/me").status_code == 401
    assert cluster.api_for(path.read_text().strip()).get("/me").status_code == 200
