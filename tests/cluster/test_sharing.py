"""Fair shares, limits and preemption on a live cluster."""

from collections import Counter

import pytest

from tests.harness import is_alive, wait_until


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    """Twelve slots on two nodes."""
    shared_cluster.add_agents("a", "b", cpu=6)
    return shared_cluster


@pytest.fixture(autouse=True)
def _idle_afterwards(cluster):
    yield
    cluster.cancel_all()
    cluster.api.put("/configuration", json={"queues": {"default": {}}}).raise_for_status()


def held(cluster, *paths):
    used = {queue["path"]: queue["used"].get("cpu", 0) for queue in cluster.items("/queues")}
    return [used[f"root.{path}"] for path in paths]


def assert_settles(cluster, job, observe, expected):
    """`observe` reaches `expected`, and is still there nearly whenever it is seen as `job` goes on."""
    wait_until(lambda: observe() == expected, f"{expected}")
    goal = cluster.job(job)["tasks"]["succeeded"] + 20
    seen = []
    wait_until(lambda: seen.append(observe()) or cluster.job(job)["tasks"]["succeeded"] >= goal)
    assert seen.count(expected) >= 0.8 * len(seen), seen


def test_three_busy_queues_of_weights_1_2_3_hold_2_4_6(cluster):
    paths = ["one", "two", "three"]
    jobs = []
    for weight, path in enumerate(paths, 1):
        cluster.put_queue(path, weight=weight)
        jobs.append(cluster.submit(["sleep", "0.2"], count=100_000, queue=path))

    assert_settles(cluster, jobs[0], lambda: held(cluster, *paths), [2, 4, 6])
    assert [cluster.get(f"/queues/{path}")["fair_share"]["cpu"] for path in paths] == [2, 4, 6]


def test_a_queue_that_arrives_at_a_full_cluster_has_its_share_within_a_few_task_lengths(cluster):
    cluster.put_queue("late")
    first = cluster.submit(["sleep", "0.2"], count=100_000)
    wait_until(lambda: cluster.job(first)["tasks"]["succeeded"] >= 48)
    assert held(cluster, "default") == [12]

    late = cluster.submit(["sleep", "0.2"], count=100_000, queue="late")

    assert_settles(cluster, late, lambda: held(cluster, "default", "late"), [6, 6])
    # Tasks are the clock, so that a slow machine changes nothing: a second is five on each of six slots.
    arrived = cluster.job(late)["submitted_at"]
    had_share = sorted(grant["granted_at"] for grant in cluster.items("/grants", job=late, all=True))[5]
    meanwhile = [each for each in cluster.attempts(first) if arrived < each["started_at"] < had_share]
    assert len(meanwhile) <= 5 * 6


def test_two_users_of_one_queue_share_evenly_however_many_jobs_each_has(cluster):
    ana, ben = (cluster.api_for(cluster.add_user(name)) for name in ("ana", "ben"))
    for _ in range(10):
        cluster.submit(["sleep", "0.2"], count=100_000, priority=100, api=ana)
    job = cluster.submit(["sleep", "0.2"], count=100_000, api=ben)

    def by_user():
        return {user: used["cpu"] for user, used in cluster.get("/queues/default")["used_by_user"].items()}

    assert_settles(cluster, job, by_user, {"ana": 6, "ben": 6})


def test_dominant_resource_fairness_settles_at_3_and_2(make_cluster):
    cluster = make_cluster().start()
    cluster.add_agent("a", cpu=9, memory="18G")
    shapes = {"memory": {"cpu": 1, "memory": "4G"}, "cpu": {"cpu": 3, "memory": "1G"}}
    for path, resources in shapes.items():
        cluster.put_queue(path)
        job = cluster.submit(["sleep", "0.2"], count=100_000, queue=path, resources=resources)

    assert_settles(cluster, job, lambda: held(cluster, "memory", "cpu"), [3 * 1, 2 * 3])


def test_no_node_passes_its_capacity_and_no_queue_its_maximum(cluster):
    cluster.put_queue("capped", max={"cpu": 3})
    for path, cpu, count in (("capped", 1, 60), ("default", 1, 150), ("default", 4, 15)):
        record = f"$FAIRGRANT_NODE {path} >> ledger"
        script = f"echo {cpu} {record}; sleep 0.05; echo -{cpu} {record}"
        cluster.submit(["sh", "-c", script], count=count, queue=path, resources={"cpu": cpu})
    jobs = [job["id"] for job in cluster.get("/jobs", limit=3)["items"]]
    assert {cluster.wait(job)["state"] for job in jobs} == {"succeeded"}

    now, peak = Counter(), Counter()
    for line in (cluster.work / "ledger").read_text().splitlines():
        change, node, path = line.split()
        now.update({node: int(change), path: int(change)})
        peak |= now
    assert 4 <= max(peak["a"], peak["b"]) <= 6
    assert 1 <= peak["capped"] <= 3


def test_lowering_a_maximum_kills_nothing_and_raising_it_takes_effect_at_once(cluster):
    cluster.put_queue("capped", max={"cpu": 4})
    gate = cluster.gate()
    job = cluster.submit(gate.command(), count=8, queue="capped")
    gate.wait_for_starts(4)

    cluster.put_queue("capped", max={"cpu": 1})
    cluster.wait(cluster.submit(["true"], count=8))
    assert [is_alive(start.pid) for start in gate.starts()] == [True] * 4
    assert "maximum" in cluster.get(f"/jobs/{job}/why")["reasons"][0]["message"]

    cluster.put_queue("capped", max={"cpu": "50%"})
    cluster.wait_for_tasks(job, running=6, waiting=2)
    gate.open()
    cluster.wait(job)
    assert [attempt["state"] for attempt in cluster.attempts(job)] == ["succeeded"] * 8


def test_a_starved_queue_takes_one_slot_with_a_warning_and_no_retry_is_charged(cluster):
    cluster.put_queue("urgent", min={"cpu": 1}, preempt_after="0.5s")
    gate = cluster.gate()
    warned = "trap 'echo warned; exit 1' TERM"
    victim = cluster.submit(["sh", "-c", f"{warned}; {gate.mark}; {gate.block} & wait"], count=12, retries=0)
    gate.wait_for_starts(12)

    urgent = cluster.submit(["true"], queue="urgent")

    assert cluster.wait(urgent)["state"] == "succeeded"
    (preempted,) = cluster.attempts(victim, state="preempted")
    assert cluster.logs(victim, task=preempted["task"], attempt=1) == b"warned\n"
    (record,) = cluster.items("/preemptions", job=victim)
    assert (record["for_queue"], record["for_job"], record["cause"]) == ("root.urgent", urgent, "minimum")
    gate.open()
    assert cluster.wait(victim)["state"] == "succeeded"
    assert len(gate.starts()) == 13


def test_a_wide_task_is_not_starved_by_endless_narrow_ones(cluster):
    narrow = cluster.submit(["sh", "-c", "sleep 0.$(({index} % 3 + 1))"], count=100_000)
    wait_until(lambda: cluster.job(narrow)["tasks"]["succeeded"] >= 12)

    assert cluster.wait(cluster.submit(["true"], resources={"cpu": 6}))["state"] == "succeeded"
