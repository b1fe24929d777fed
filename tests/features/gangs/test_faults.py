"""A gang ends whole and forms again, whatever befalls one member. benchmarks/gang.py times the ending."""

import os
import signal

from tests.features.gangs.programs import first_failure, results, submit, wait_for_no_rows
from tests.harness import is_alive, wait_until


def stubborn_gang(cluster, gate, **fields):
    """Its first incarnation ignores SIGTERM and never ends by itself. The next one says who it is."""
    source = f"""
        with gang.join() as group, group.step() as step:
            ports = step.allgather(group.members[rank].port)
            if group.incarnation == 1:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                os.execlp("sh", "sh", "-c", {f"{gate.mark}; {gate.block}"!r})
            say([group.incarnation, step.id, ports == [member.port for member in group.members]])
    """
    job = submit(cluster, source, 4, per_node=2, grace=0.5, **fields)
    return job, {start.task: start for start in gate.wait_for_starts(4)}


def assert_it_forms_again(cluster, job, starts):
    wait_until(lambda: not any(is_alive(start.pid) for start in starts.values()), "every member to end")
    assert results(cluster, job) == [[2, 0, True]] * 4
    wait_for_no_rows(cluster)
    first = sorted((each for each in cluster.attempts(job) if each["number"] == 1), key=lambda it: it["task"])
    return [(each["state"], each["reason"]) for each in first]


def test_killing_one_member_ends_all_and_a_retry_forms_a_new_incarnation(pair):
    job, starts = stubborn_gang(pair, pair.gate(), retries=1)

    os.kill(starts[2].pid, signal.SIGKILL)

    bystander = ("cancelled", "gang_failed")
    assert assert_it_forms_again(pair, job, starts) == [
        bystander,
        bystander,
        ("failed", "signal"),
        bystander,
    ]


def test_losing_a_node_ends_the_members_elsewhere_and_the_gang_forms_on_another(make_cluster):
    cluster = make_cluster(node_timeout="4s").start()
    link = cluster.link()
    cluster.add_agent("a")
    cluster.add_agent("b", url=link.url)
    job, starts = stubborn_gang(cluster, cluster.gate())
    cluster.add_agent("c")

    link.cut()

    reachable = {rank: start for rank, start in starts.items() if start.node == "a"}
    fates = assert_it_forms_again(cluster, job, reachable)
    assert fates == [("cancelled", "gang_failed")] * 2 + [("lost", "node_lost")] * 2
    assert is_alive(starts[3].pid)
    link.mend()
    wait_until(lambda: not is_alive(starts[3].pid), "the member that was cut off to be stopped")


def test_preempting_one_member_ends_all_and_the_gang_forms_again(pair):
    pair.put_queue("urgent", min={"cpu": 3}, preempt_after="0.1s")
    job, starts = stubborn_gang(pair, pair.gate(), resources={"cpu": 3})

    assert pair.wait(pair.submit(["true"], queue="urgent", resources={"cpu": 3}))["state"] == "succeeded"

    assert assert_it_forms_again(pair, job, starts) == [("preempted", "preempted")] * 4


def test_of_two_gangs_of_three_nodes_that_reach_four_one_runs_and_the_other_holds_nothing(cluster):
    gate = cluster.gate()
    first, second = (cluster.submit(gate.command(), gang=True, count=3, per_node=1) for _ in range(2))
    cluster.add_agents("a", "b", "c", "d", cpu=1)

    assert len({start.node for start in gate.wait_for_starts(3)}) == 3
    assert [len(cluster.items("/grants", job=job)) for job in (first, second)] == [3, 0]

    gate.open()
    assert [cluster.wait(job)["state"] for job in (first, second)] == ["succeeded"] * 2


def test_a_failed_gang_forms_again_when_its_job_is_retried(pair):
    source = """
        with gang.join() as group, group.step() as step:
            assert step.allreduce(1) == 2 and (group.incarnation, rank) != (1, 1)
            step.barrier()
            say(group.incarnation)
    """
    job = submit(pair, source, 2)
    assert first_failure(pair, job)[:2] == (1, "aborted")
    pair.act(job, "retry")
    assert results(pair, job) == [2, 2]


def test_run_follows_rank_0_as_it_prints_and_exits_as_the_first_to_fail_did(pair):
    gate = pair.gate()
    script = f"echo rank $RANK; [ $RANK = 2 ] || sleep 600; {gate.block}; exit 7"
    run = pair.spawn("run", "run", "--gang", "--count", 3, "--", "sh", "-c", script)
    wait_until(lambda: "rank 0" in run.output(), "the first line")

    gate.open()

    assert run.wait() == 7
    assert "Rank 2 failed on a: exit code 7" in run.output()
    assert run.output().count("rank 0") == 1
