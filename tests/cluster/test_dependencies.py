"""What a job waits for is stored, so neither a restart nor a removal changes it."""

from fairgrant.api import sync
from tests.harness import wait_until


def test_a_child_is_not_retried_as_if_its_removed_parent_had_succeeded(cluster):
    cluster.add_agent("a")
    parent = cluster.wait(cluster.submit(["false"]))["id"]
    strict = cluster.submit(["touch", "ran"], after_jobs=[parent])
    lenient = cluster.submit(["true"], after_outcomes={parent: "any"}, held=True)
    for child in (strict, lenient):
        cluster.act(child, "cancel")
        cluster.wait(child)
    cluster.client.job(parent).remove()
    assert cluster.api.post(f"/jobs/{strict}/retry").json()["code"] == "dependency_removed"
    assert cluster.wait(cluster.act(lenient, "retry")["id"])["state"] == "succeeded"
    assert not (cluster.work / "ran").exists()


def test_a_failure_that_released_a_job_still_counts_after_a_retry_and_a_restart(cluster):
    cluster.add_agent("a")
    parent = cluster.submit(["test", "-e", "mended"])
    first = {"name": "first", "command": ["true"], "require": {"is": "b"}}
    stages = [first, {"name": "second", "command": ["true"], "after": ["first"]}]
    child = cluster.submit(stages=stages, after_outcomes={parent: "failure"})
    cluster.wait(parent)
    (cluster.work / "mended").touch()
    assert cluster.wait(cluster.act(parent, "retry")["id"])["state"] == "succeeded"
    cluster.restart().add_agent("b", "--label", "is=b")
    assert cluster.wait(child, timeout=20)["state"] == "succeeded"


def test_a_restart_remembers_how_long_a_stages_tasks_take(cluster):
    agent = cluster.add_agent("a", cpu=1)
    job = cluster.submit(["sleep", "1"], count=100)
    wait_until(lambda: cluster.job(job)["tasks"]["succeeded"])
    agent.stop()
    cluster.restart()
    offer = {"capacity": {"cpu": 1}, "labels": {}, "host": "h", "version": "0"}
    offer |= {"accounts": "shared", "enforcement": "watchdog"}
    body = {"protocol": sync.VERSION, "cluster": None, "agent": "x", "run": 1, "sequence": 1, "applied": 0}
    body |= {"offer": offer, "state": "ready", "turns": [], "launches": [], "hold": False}
    reply = cluster.api.post("/nodes/brief/sync", json=body | {"clock": 0, "ends_at": 0.9})
    assert reply.json()["orders"] == [], "a node with less time left than a task takes gets none"
