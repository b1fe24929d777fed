"""Promises 3 and 6: a lost node leaves nothing behind, and each task still succeeds at most once."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import is_alive, wait_until

# Long enough that a busy test machine loses no node by accident.
NODE_TIMEOUT = "4s"


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(node_timeout=NODE_TIMEOUT).start()


def history(cluster, job, **filters):
    return [(attempt["node"], attempt["state"]) for attempt in cluster.attempts(job, **filters)]


def test_a_killed_agent_leaves_no_process_and_its_tasks_run_elsewhere(make_cluster, database_url):
    cluster = make_cluster(database=database_url, node_timeout=NODE_TIMEOUT).start()
    agent = cluster.add_agent("a", cpu=3)
    gate, single_gate = cluster.gate(), cluster.gate()
    orphan = "(setsid sleep 600 >/dev/null 2>&1 & echo $! >> orphans)"
    job = cluster.submit(
        gate.command(before=f"trap '' TERM; {orphan}", after="echo $FAIRGRANT_NODE"), count=2
    )
    single = cluster.submit(single_gate.command(), rerun=False)
    starts = gate.wait_for_starts(2) + single_gate.wait_for_starts(1)
    cluster.wait_for_tasks(job, running=2)
    pids = {process.pid for process in agent.descendants()} | {start.pid for start in starts}
    pids |= set(map(int, (cluster.work / "orphans").read_text().split()))
    cluster.add_agent("b", cpu=3)

    agent.kill()

    wait_until(lambda: not any(map(is_alive, pids)), "the agent's processes to go")
    cluster.wait_for_node("a", "lost")
    gate.open()
    assert cluster.wait(job)["state"] == "succeeded"
    for task in (0, 1):
        assert history(cluster, job, task=task) == [("a", "lost"), ("b", "succeeded")]
        assert cluster.logs(job, task=task) == b"b\n"
    assert cluster.wait(single)["state"] == "failed"
    assert [attempt["reason"] for attempt in cluster.attempts(single)] == ["node_lost"]
    assert len(single_gate.starts()) == 1
    assert not any(cluster.get("/queues/default")["used"].values())


def test_a_killed_agent_that_restarts_runs_its_task_again_without_waiting_for_the_timeout(make_cluster):
    cluster = make_cluster(node_timeout="1h").start()
    agent = cluster.add_agent("a", cpu=1)
    gate = cluster.gate()
    job = cluster.submit(gate.command())
    cluster.wait_for_tasks(job, running=1)
    gate.wait_for_starts(1)

    agent.restart()

    first, second = gate.wait_for_starts(2)
    assert not is_alive(first.pid)
    assert second.attempt == 2
    gate.open()
    assert cluster.wait(job)["state"] == "succeeded"
    assert history(cluster, job) == [("a", "lost"), ("a", "succeeded")]


def test_an_agent_cut_off_past_the_timeout_has_its_result_refused_and_its_stale_attempt_stopped(cluster):
    link = cluster.link()
    cluster.add_agent("a", url=link.url)
    ending, endless = cluster.gate(), cluster.gate()
    # On node a, one task succeeds during the cut and the other would never end.
    script = f"[ {{index}}$FAIRGRANT_NODE != 1a ] || {endless.block}; echo $FAIRGRANT_NODE | tee {{output}}"
    job = cluster.submit(ending.command(after=script), count=2, output="out-{index}")
    stale = {start.task: start.pid for start in ending.wait_for_starts(2)}
    cluster.wait_for_tasks(job, running=2)
    cluster.add_agent("b")

    link.cut()
    cluster.wait_for_node("a", "lost")
    ending.open()
    assert cluster.wait(job)["state"] == "succeeded"
    wait_until(lambda: not is_alive(stale[0]))
    assert is_alive(stale[1]), "an agent never stops work because the server is silent"
    link.mend()

    is_gone = ["sh", "-c", f"! kill -0 {stale[1]}"]
    assert cluster.wait(cluster.submit(is_gone, exclude=["b"]))["state"] == "succeeded"
    for task in (0, 1):
        assert history(cluster, job, task=task) == [("a", "lost"), ("b", "succeeded")]
        assert cluster.logs(job, task=task) == (cluster.work / f"out-{task}").read_bytes() == b"b\n"
    assert sorted(path.name for path in cluster.work.iterdir()) == ["out-0", "out-1"]


def test_a_short_cut_costs_nothing(make_cluster):
    cluster = make_cluster(node_timeout="1h").start()
    link = cluster.link()
    cluster.add_agent("a", url=link.url)
    gate = cluster.gate()
    job = cluster.submit(gate.command(after="echo kept"), rerun=False)
    (start,) = gate.wait_for_starts(1)

    link.cut()
    gate.open()
    wait_until(lambda: not is_alive(start.pid))
    link.mend()

    cluster.wait(job)
    assert history(cluster, job) == [("a", "succeeded")]
    assert cluster.logs(job) == b"kept\n"


def test_losing_a_node_during_fifty_tasks_reruns_only_its_unfinished_ones_once_each(cluster):
    doomed, _ = cluster.add_agents("a", "b")
    gate = cluster.gate()
    script = f"{gate.mark}; sleep 0.3; [ {{index}} -lt 20 ] || {gate.block}"
    job = cluster.submit(["sh", "-c", script], count=50)
    cluster.wait_for_tasks(job, running=4, succeeded=20)
    gate.wait_for_starts(24)
    unfinished = [attempt["task"] for attempt in cluster.attempts(job, node="a", state="running")]
    assert len(unfinished) == 2
    assert cluster.attempts(job, node="a", state="succeeded")

    doomed.kill()
    cluster.wait_for_node("a", "lost")
    gate.open()

    assert cluster.wait(job)["tasks"]["succeeded"] == 50
    assert Counter(start.task for start in gate.starts()) == Counter([*range(50), *unfinished])
    assert sorted(attempt["task"] for attempt in cluster.attempts(job, state="succeeded")) == list(range(50))
    assert sorted(attempt["task"] for attempt in cluster.attempts(job, state="lost")) == sorted(unfinished)


def test_an_agent_whose_clock_is_thirteen_hours_off_completes_work_with_right_times(cluster, libfaketime):
    skew = {"LD_PRELOAD": libfaketime, "FAKETIME": "+13h", "FAKETIME_DONT_FAKE_MONOTONIC": 1}
    cluster.add_agent("a", env=skew)
    submitted = datetime.now(UTC)

    job = cluster.wait(cluster.submit(["sh", "-c", "date +%s; sleep 0.5"], time_limit="10m"))

    ended = datetime.now(UTC)
    assert job["state"] == "succeeded"
    assert int(cluster.logs(job["id"])) - submitted.timestamp() > 12.9 * 3600, "the clock was not shifted"
    (attempt,) = cluster.attempts(job["id"])
    start, end = (datetime.fromisoformat(attempt[name]) for name in ("started_at", "ended_at"))
    # An age crosses the network, so it is off by one request's delay.
    slack = timedelta(seconds=5)
    assert submitted - slack <= start <= end <= ended + slack
    assert (end - start).total_seconds() >= 0.49
    assert submitted - slack <= datetime.fromisoformat(job["ended_at"]) <= ended + slack
