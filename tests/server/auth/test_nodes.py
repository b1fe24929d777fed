"""What binds an agent to its node, and agents that are older than their server."""

import base64
import hmac
import sys

import pytest

from fairgrant.api import sync
from tests.harness import Cluster, wait_until
from tests.server.problems import problem


class BareAgent:
    """The least that an agent must say, written out by hand."""

    def __init__(self, cluster, name, identity, token=None):
        self.api, self.name, self.identity = cluster.api_for(token or cluster.agent_token), name, identity
        self.applied, self.sequence = 0, 0

    def sync(self, *turns, hold=False, **changes):
        self.sequence += 1
        offer = {"capacity": {"cpu": 1}, "labels": {"is": self.name}, "host": "h", "version": "0.1.0"}
        offer |= {"accounts": "shared", "enforcement": "watchdog"}
        body = {
            "protocol": sync.VERSION,
            "cluster": None,
            "agent": self.identity,
            "run": 1,
            "sequence": self.sequence,
        }
        body |= {"clock": 10.0, "applied": self.applied, "offer": offer, "state": "ready", "turns": turns}
        return self.api.post(f"/nodes/{self.name}/sync", json=body | {"launches": [], "hold": hold} | changes)

    def take_order(self):
        reply = wait_until(lambda: (found := self.sync(hold=True).json())["orders"] and found)
        self.applied, (order,) = reply["through"], reply["orders"]
        assert order.keys() >= {
            "kind",
            "number",
            "launch",
            "tasks",
            "items",
            "gpus",
            "backlog_seconds",
            "skip_existing",
        }
        assert reply.keys() >= {"cluster", "stale", "hold_seconds"}
        return order["number"], reply["launches"][order["launch"]]

    def push(self, turn, data, node=None):
        path = f"/nodes/{node or self.name}/logs/{turn}/0/stdout?offset=0"
        return self.api.put(path, content=data, headers={"Fairgrant-Agent": self.identity})

    def report(self, turn, **result):
        return self.sync(
            {"turn": turn, "closed": True, "results": [{"task": 0, "started": 9.0, "seconds": 1.0, **result}]}
        )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster.start()


def test_one_node_can_neither_report_for_another_nor_write_its_logs(cluster):
    honest, other = BareAgent(cluster, "a", "secret-of-a"), BareAgent(cluster, "b", "secret-of-b")
    assert (honest.sync().status_code, other.sync().status_code) == (200, 200)
    job = cluster.submit(["work"], require={"is": "a"})
    turn, launch = honest.take_order()
    assert (launch["job"], launch["execution"]["command"]) == (job, ["work"])

    assert other.report(turn, exit_code=9).status_code == 200, "under its own name, the turn is unknown"
    problem(BareAgent(cluster, "a", "secret-of-b").report(turn, exit_code=9), 409)
    for node in ("a", "b"):
        problem(other.push(turn, b"forged", node), 410)
    problem(other.api.put(f"/nodes/a/logs/{turn}/0/stdout", content=b"forged"), 410)
    assert "secret-of" not in cluster.api.get("/nodes").text + cluster.api.get("/grants").text
    assert (cluster.job(job)["state"], cluster.logs(job)) == ("running", b"")

    assert honest.push(turn, b"true").json() == {"size": 4}
    honest.report(turn, exit_code=0, stdout=4, stderr=base64.b64encode(b"inline").decode()).raise_for_status()
    assert cluster.wait(job)["state"] == "succeeded"
    assert (cluster.logs(job), cluster.logs(job, stream="stderr")) == (b"true", b"inline")


def test_an_agent_cannot_sign_a_tasks_token(cluster):
    forged = hmac.new(cluster.agent_token.encode(), b"task of job 1", "sha256").hexdigest()
    problem(cluster.api_for(f"fgtask_1_{forged}").get("/jobs/1/gang"), 401)


def test_a_nodes_own_token_serves_it_alone_and_reserves_its_name(cluster):
    token = cluster.cli("tokens", "add", "--node", "gpu1").stdout.strip()
    assert "token of its own" in problem(BareAgent(cluster, "gpu1", "x").sync(), 403)
    problem(BareAgent(cluster, "gpu1", "x").push(1, b"forged"), 403)
    misnamed = cluster.add_agent("gpu2", env={"FAIRGRANT_TOKEN": token}, wait=False)
    agent = cluster.add_agent("gpu1", "--label", "is=gpu1", env={"FAIRGRANT_TOKEN": token})
    assert (misnamed.wait(), "--name gpu1" in misnamed.output()) == (1, True)
    job = cluster.wait(cluster.submit(["seq", "9000"], require={"is": "gpu1"}))
    assert cluster.logs(job["id"]).endswith(b"\n9000\n")

    agent.stop()
    cluster.cli("tokens", "remove", cluster.client.tokens("agent")[-1]["id"])
    problem(BareAgent(cluster, "gpu1", "x", token).sync(), 401)
    assert BareAgent(cluster, "gpu1", "x").sync().status_code == 200
    problem(cluster.api.post("/users/admin/tokens", json={"node": "gpu1"}), 422)


def test_an_older_agent_finishes_its_task_gets_no_more_and_is_named(make_cluster):
    cluster = make_cluster().start()
    cluster.add_agent("a")
    gate = cluster.gate()
    running = cluster.submit(gate.command())
    gate.wait_for_starts(1)
    ahead = "from fairgrant.api import sync; sync.VERSION += 1; from fairgrant.cli import main; main()"
    usual, cluster.program = cluster.program, [sys.executable, "-c", ahead]
    cluster.agents["a"].freeze()
    cluster.restart()
    cluster.program = usual
    waiting = cluster.submit(["true"], rerun=False)
    cluster.agents["a"].thaw()
    gate.open()
    assert cluster.wait(running)["state"] == "succeeded"

    assert cluster.get("/nodes/a")["outdated"]
    assert "older than the server, so upgrade it" in cluster.cli("nodes").stdout
    assert "a; upgrade the agent" in cluster.cli("doctor", check=False).stdout
    assert "upgraded" in cluster.cli("why", waiting).stdout
    assert [each["reason"] for each in cluster.attempts(waiting)] == ["agent_outdated"]
    newer = BareAgent(cluster, "b", "b")
    assert f"the server {sync.VERSION + 1}" in problem(newer.sync(protocol=sync.VERSION + 2), 400)
    assert newer.sync(protocol=sync.VERSION + 1).json()["orders"]
