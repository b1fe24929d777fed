"""Drivers over plain REST, and through silence, preemption, lost nodes and restarts."""

import threading

import pytest

from fairgrant import Client, Refused
from tests.harness import is_alive, wait_until
from tests.harness.cluster import checked


@pytest.fixture(scope="module")
def two_nodes(shared_cluster):
    shared_cluster.add_agents("a", "b", cpu=2)
    return shared_cluster


def post(cluster, path, **body):
    return checked(cluster.api.post(path, json=body)).json()


def take(driver, count):
    return [driver.poll(60) for _ in range(count)]


def test_every_call_may_be_repeated(two_nodes):
    cluster, gate = two_nodes, two_nodes.gate()

    def twice(path, **body):
        first, second = (post(cluster, f"/drivers/{job}{path}", **body) for _ in range(2))
        assert first == second
        return first

    opened = [cluster.api.post("/drivers", json={}, headers={"Idempotency-Key": "k"}) for _ in range(2)]
    (job,) = {reply.json()["id"] for reply in opened}
    wishes = [{"id": 70, "prefer": ["b"]}, {"id": 0, "type": "big", "resources": {"cpu": 3}}]
    state = twice("/requests", add=wishes)
    assert (state["waiting"], [(it["request"], it["node"]) for it in state["grants"]]) == ([0], [(70, "b")])
    state = twice("/requests/70/hand-back", replacement=71)
    assert [(it["request"], it["node"]) for it in state["grants"]] == [(71, "a")]
    assert twice("/requests/71/run", key="x", command=gate.command()) == {"stage": "main", "task": 0}
    version = cluster.get(f"/drivers/{job}")["version"]
    gate.open()
    assert cluster.get(f"/drivers/{job}", version=version, wait=30)["grants"][0]["task"] is None
    assert len(gate.starts()) == 1
    assert twice("/requests", release=[71, 0, 5])["grants"] == []
    assert twice("/close")["state"] == "succeeded"
    assert cluster.get(f"/drivers/{job}")["peak_grants"] == {"main": 1, "big": 0}


def test_a_driver_that_stops_its_heartbeat_loses_its_grants(two_nodes):
    cluster, gate, link = two_nodes, two_nodes.gate(), two_nodes.link()
    with Client(link.url, cluster.admin_token) as client, client.driver(heartbeat_timeout=2) as driver:
        request = driver.request()
        take(driver, 1)
        driver.run(request, gate.command())
        (start,) = gate.wait_for_starts(1)
        # Without a call from the program, the heartbeat goes on for longer than the timeout.
        assert cluster.get(f"/jobs/{driver.job.id}", wait=3.5)["state"] == "running"
        link.cut()
        assert cluster.wait(driver.job.id)["state"] == "failed"
        assert (cluster.items("/grants"), is_alive(start.pid)) == ([], False)
        link.mend()
        with pytest.raises(Refused, match="missed its heartbeat"):
            list(driver)
    assert "missed its heartbeat" in cluster.cli("show", driver.job.id).stdout
    with cluster.client.driver() as other:
        other.close("failed")
    shown = cluster.cli("show", other.job.id).stdout
    assert "closed it as failed" in shown
    assert "heartbeat" not in shown


def test_a_driver_is_preempted_down_to_its_share(two_nodes):
    cluster, gate = two_nodes, two_nodes.gate()
    cluster.put_queue("urgent", preempt_after=0.1)
    with cluster.client.driver() as driver:
        requests = [driver.request() for _ in range(4)]
        take(driver, 4)
        for request in requests:
            driver.run(request, gate.command())
        assert cluster.wait(cluster.submit(["true"], queue="urgent"))["state"] == "succeeded"
        events = {event.kind: event for event in take(driver, 2)}
        victim = events["revoked"].request
        assert (events["revoked"].cause, events["finished"].request) == ("preempted", victim)
        assert events["finished"].command.attempt["state"] == "preempted"
        assert driver.needed == driver.granted == {1, 2, 3, 4} - {victim.id}
        assert driver.run(victim, ["true"]) is None
        driver.flush()
        assert cluster.get(f"/drivers/{driver.job.id}")["revoked"] == []


def test_a_drain_takes_an_idle_grant_back(two_nodes):
    with two_nodes.client.driver() as driver:
        driver.request(prefer=["b"])
        take(driver, 1)
        assert two_nodes.client.drain_node("b")["state"] == "drained"
        two_nodes.client.resume_node("b")
        assert [(event.kind, event.cause) for event in driver] == [("revoked", "node_unavailable")]


def test_the_command_line_makes_sense_of_a_driver(two_nodes):
    cluster = two_nodes
    with cluster.client.driver("mine") as driver:
        job = driver.job.id
        assert "driver" in cluster.cli("show", job).stdout
        assert "there is no log" in cluster.cli("logs", job).stderr
        request = driver.request(type="map")
        driver.request(type="huge", resources={"cpu": 64})
        take(driver, 1)
        for word in ("one", "two"):
            driver.run(request, ["echo", word]).wait(60)
        shown = cluster.cli("show", job).stdout
        for words in ("1 waiting, 1 granted", "Why it waits", "64", "2 succeeded"):
            assert words in shown
        assert "Command" not in shown
        assert "no rerun" not in shown
        assert "mine" in cluster.cli("jobs").stdout
        assert "echo two" in cluster.cli("attempts", job).stdout
        assert cluster.cli("logs", job).stdout == "one\ntwo\n"
    assert cluster.cli("logs", "--follow", job).stdout == "one\ntwo\n"


def test_a_driver_rides_out_a_restart_of_the_server(make_cluster, database_url):
    cluster = make_cluster(database=database_url).start()
    cluster.add_agent("a", cpu=2)
    cluster.add_agent("b", cpu=1)
    gate = cluster.gate()
    with cluster.client.driver(heartbeat_timeout=5) as driver:
        busy, idle, lost = (driver.request(exclude=[node]) for node in "bba")
        waiting = driver.request(type="other", resources={"cpu": 0.5}, exclude=["b"])
        take(driver, 3)
        command = driver.run(busy, gate.command(after="echo kept"))
        gate.wait_for_starts(1)
        cluster.agents["b"].restart()
        path = f"/drivers/{driver.job.id}"
        before = wait_until(lambda: (state := cluster.get(path))["revoked"] and state)
        assert cluster.restart().get(path) == before

        cluster.server.kill()
        gate.open()
        restart = threading.Thread(target=cluster.start)
        restart.start()
        driver.release(idle)
        restart.join()
        events = {event.kind: event for event in take(driver, 3)}
        assert (events["revoked"].request, events["revoked"].cause) == (lost, "node_lost")
        assert (events["granted"].request, events["finished"].command) == (waiting, command)
        assert (command.logs(), len(gate.starts())) == (b"kept\n", 1)
        assert driver.run(busy, ["true"]).wait(60)["task"] == 1
    assert driver.job.state == "succeeded"
