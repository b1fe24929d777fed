"""Policies from other packages, and past usage, on a real server that is restarted."""

import re
from pathlib import Path

import pytest

from tests.harness import wait_until

MANUAL = Path(__file__).parents[2] / "docs/cluster/queues.md"


@pytest.fixture
def installed(tmp_path):
    """The environment of a server with the manual's example installed, beside a policy that is broken."""
    (source,) = re.findall(
        r"```python\n(from fairgrant.policies import .*?Policy.*?)```", MANUAL.read_text(), re.S
    )
    (tmp_path / "lab_policies.py").write_text(source)
    record = tmp_path / "lab_policies-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: lab-policies\nVersion: 1.0\n")
    entries = "smallest = lab_policies:SmallestFirst\nbroken = lab_policies:Missing"
    (record / "entry_points.txt").write_text(f"[fairgrant.policies]\n{entries}\n")
    return {"PYTHONPATH": tmp_path}


def test_a_policy_from_an_entry_point_orders_the_work(make_cluster, installed):
    cluster = make_cluster().start(env=installed)
    assert "skipping the policy broken" in cluster.server.output()
    assert cluster.put_queue("default", policy="lab_policies.SmallestFirst")["policy"] == "smallest"
    assert "is for leaves only" in cluster.api.put("/queues/root", json={"policy": "smallest"}).text
    users = [cluster.api_for(cluster.add_user(name)) for name in ("ana", "ben", "cy")]
    jobs = [
        cluster.submit(["true"], resources={"cpu": cpu}, api=api)
        for cpu, api in zip((4, 3, 3.5), users, strict=True)
    ]

    cluster.server.kill()
    refused = cluster.spawn("bare", *cluster.server_arguments())
    wait_until(lambda: not refused.running)
    assert "queue root.default: 'smallest' is not a registered policy" in refused.output()
    cluster.start(env=installed).add_agent("a", cpu=4)

    assert sorted(jobs, key=lambda job: cluster.wait(job)["started_at"]) == [jobs[1], jobs[2], jobs[0]]


@pytest.mark.parametrize("between", ["queues", "users"])
def test_past_usage_survives_a_restart(cluster, between):
    cluster.add_agent("a", cpu=1)
    cluster.put_queue("root", half_life="1h")
    cluster.put_queue("other")
    # Without a past, the tie would go to the first by name and by submit.
    heavy = {"api": cluster.api_for(cluster.add_user("ana"))}
    light = {"api": cluster.api_for(cluster.add_user("ben"))} if between == "users" else {"queue": "other"}
    cluster.wait(cluster.submit(["sleep", "0.5"], **heavy))
    cluster.api.post("/nodes/a/drain").raise_for_status()
    jobs = [cluster.submit(["true"], **sender) for sender in (heavy, light)]

    cluster.restart()
    cluster.api.post("/nodes/a/resume").raise_for_status()

    assert sorted(jobs, key=lambda job: cluster.wait(job)["started_at"]) == jobs[::-1]
