"""Gangs in the core: placed, run, failed and retried as a whole."""

from collections import Counter

import pytest

from fairgrant.core import commands
from fairgrant.core.lifecycle import gangs
from tests.core.world import FOREVER, Run, World


def nodes(count, cpu, **amounts):
    return {f"n{number}": {"cpu": cpu, **amounts} for number in range(count)}


def gang(world, count, takes=FOREVER, **body):
    return world.submit(takes, count=count, gang=True, **body)


def hosts(job):
    members = gangs.members(job.stages["main"])
    return [members[rank].grant.node.name for rank in sorted(members)]


def fates(world, job, number=1):
    made = [each for each in world.attempts_of(job) if each.number == number]
    return [each.state for each in sorted(made, key=lambda each: each.task)]


def rank_does(rank, run, others=100, *, only_first=True):
    def takes(start):
        if only_first and start.number > 1:
            return 5
        return run if start.task == rank else others

    return takes


def test_a_gang_holds_nothing_until_all_of_it_fits():
    world = World(nodes(2, 2))
    world.submit(10)
    job = gang(world, 4, 5)
    assert job.grants == 0
    assert "needs 4 slots of 1 cpu at once, and there is room for 3" in world.why(job)["no_room"]
    assert "n0, n1" in world.why(job)["reservation"]

    assert world.finish(job) == 15
    assert {each.started_at for each in world.attempts_of(job)} == {10}


def test_ranks_are_contiguous_on_the_fewest_nodes_and_the_rest_goes_where_it_fits_best():
    world = World({"a": {"cpu": 2}, "b": {"cpu": 8}, "c": {"cpu": 3}, "d": {"cpu": 4}})
    assert hosts(gang(world, 11)) == ["b"] * 8 + ["c"] * 3


def test_a_stated_number_goes_on_each_node():
    world = World(nodes(3, 8))
    assert hosts(gang(world, 6, per_node=2)) == ["n0", "n0", "n1", "n1", "n2", "n2"]
    assert "could hold 6" in world.why(gang(world, 8, per_node=2))["gang_too_large"]
    assert "9 cpu" in world.why(gang(world, 9, per_node=9))["no_node_fits"]


def test_a_gang_without_gpus_keeps_off_gpu_nodes_even_if_that_takes_more_nodes():
    world = World({**nodes(2, 2), "gpus": {"cpu": 16, "gpu": 4}})
    assert set(hosts(gang(world, 4))) == {"n0", "n1"}
    job = gang(world, 2, resources={"cpu": 1, "gpu": 2})
    assert sorted(grant.devices for grant in job.stages["main"].grants.values()) == [(0, 1), (2, 3)]


def test_two_three_node_gangs_on_four_nodes_run_one_after_the_other():
    world = World(nodes(4, 1), {"a": {}, "b": {}})
    first, second = gang(world, 3, 10, queue="a", later=True), gang(world, 3, 10, queue="b")
    assert (first.grants, second.grants) == (3, 0)
    assert world.finish() == 20


def test_a_gang_that_can_never_fit_keeps_no_room_and_earns_no_share():
    world = World(nodes(2, 2), {"a": {}, "b": {"max": {"cpu": 2}}})
    huge, capped = gang(world, 5, queue="a"), gang(world, 3, queue="b")
    assert world.submit(count=4).grants == 4
    assert set(world.why(huge)) == {"gang_too_large"}
    assert "the gang needs 3 cpu" in world.why(capped)["exceeds_queue_max"]
    world.advance(1)
    assert world.queue("a").starved_since is None


@pytest.mark.parametrize("owner", ["ana", "ben"])
@pytest.mark.parametrize("limit", [None, 30])
@pytest.mark.parametrize("shape", [{"count": 8}, {"count": 4, "per_node": 2, "resources": {"cpu": 2}}])
def test_endless_small_tasks_do_not_starve_a_gang(owner, limit, shape):
    world = World(nodes(3, 4))
    world.submit(lambda start: 7 + start.task % 13, count=10**6, time_limit=limit)
    world.advance(25)
    job = world.submit(1, gang=True, owner=owner, **shape)
    world.run_until(lambda: job.grants, limit=30)
    world.check_books()


def test_a_gang_waits_its_turn_under_a_queues_maximum():
    world = World(nodes(1, 16), {"a": {"max": {"cpu": 4}}})
    world.submit(lambda start: 3 + start.task % 5, count=10**6, queue="a")
    job = gang(world, 4, 1, queue="a", owner="ben")
    world.watchers.append(lambda _: world.used("a") <= 4 or pytest.fail("past the maximum"))
    assert world.finish(job, limit=8)


def test_short_work_fills_the_gap_before_a_gang_and_long_work_does_not():
    world = World(nodes(2, 2), {"default": {"policy": "fifo"}})
    world.submit(100, time_limit=100)
    job = gang(world, 4, 5)
    long = world.submit(101, time_limit=101)
    short = gang(world, 3, 100, time_limit=100)
    assert (long.grants, short.grants) == (0, 3)
    assert world.run_until(lambda: job.grants) == 100


def test_no_member_succeeds_until_all_have_exited_but_each_frees_its_slot():
    world = World(nodes(1, 3))
    job = gang(world, 3, lambda start: 1 + start.task)
    world.advance(2.5)
    assert (fates(world, job), job.stages["main"].succeeded, job.grants) == (["running"] * 3, 0, 1)
    assert world.finish() == 3
    assert (job.ending, fates(world, job)) == ("succeeded", ["succeeded"] * 3)


def test_one_failure_stops_the_rest_and_fails_even_those_that_exited_0():
    world = World(nodes(2, 2))
    job = gang(world, 4, lambda start: {0: 1, 2: Run(5, exit_code=3)}.get(start.task, Run(100, stops_in=2)))
    world.advance(6)
    assert gangs.first_cause(job.stages["main"]) == "rank 2 on n1: exit code 3"
    assert world.finish() == 7
    assert (job.ending, job.stages["main"].failed) == ("failed", 4)
    assert fates(world, job) == ["cancelled", "cancelled", "failed", "cancelled"]
    assert world.attempts_of(job)[0].message == "rank 2 on n1: exit code 3"


def test_a_retry_is_a_new_incarnation_that_starts_once_the_last_member_has_gone_and_avoids_the_bad_node():
    world = World(nodes(3, 2))
    job = gang(world, 4, rank_does(0, Run(1, exit_code=1), Run(100, stops_in=4)), retries=1)
    assert world.finish() == 10
    second = [each for each in world.attempts_of(job) if each.number == 2]
    assert {(each.started_at, each.state) for each in second} == {(5, "succeeded")}
    assert Counter(each.grant.node.name for each in second) == {"n1": 2, "n2": 2}


def test_several_members_failing_together_use_one_retry():
    world = World(nodes(1, 4))
    job = gang(world, 4, lambda start: Run(1, exit_code=start.number < 3), retries=2)
    world.finish()
    assert (job.ending, len(world.attempts_of(job))) == ("succeeded", 12)


def test_a_lost_node_costs_no_retry_and_three_fail_the_gang():
    world = World(nodes(5, 1))
    job = gang(world, 2)
    for number in (1, 2, 3):
        world.lose(hosts(job)[1])
        world.advance(1)
        assert fates(world, job, number) == ["cancelled", "lost"]
    assert job.ending == "failed"


def test_a_member_that_has_exited_does_not_need_its_node_any_more():
    world = World(nodes(2, 1))
    job = gang(world, 2, rank_does(1, 1))
    world.advance(2)
    world.lose("n1")
    world.finish()
    assert fates(world, job) == ["succeeded"] * 2


def test_a_blamed_member_is_the_one_that_failed_whoever_exits_first():
    world = World(nodes(1, 2))
    job = gang(world, 2, rank_does(1, Run(100, stops_in=3)))
    stage = job.stages["main"]
    world.do(commands.FailGang(job.id, "main", 1, "rendezvous_timeout", "it did not arrive"))
    world.do(commands.FailGang(job.id, "main", 0, "aborted", "too late"))
    assert gangs.first_cause(stage) == "rank 1: it did not arrive"
    world.finish()
    assert [(each.state, each.reason) for each in world.attempts_of(job)] == [
        ("cancelled", "gang_failed"),
        ("failed", "rendezvous_timeout"),
    ]


def test_outputs_are_published_only_when_every_member_has_one():
    world = World(nodes(1, 4))
    body = {"command": ["work", "{output}"], "output": "{index}"}
    good = gang(world, 2, rank_does(0, 1, 5), **body)
    bad = gang(world, 2, rank_does(0, 1, Run(5, exit_code=1)), **body)
    world.advance(4)
    assert not any(each.grant.publish_order for each in world.attempts)
    world.finish()
    assert all(each.grant.publish_order for each in world.attempts_of(good))
    assert not any(each.grant.publish_order for each in world.attempts_of(bad))
    assert (good.ending, bad.ending) == ("succeeded", "failed")


@pytest.mark.parametrize("moment", [0.5, 1.5, 3, 4.5], ids=["running", "one exited", "stopping", "delayed"])
def test_a_cancelled_gang_ends_whole_and_retry_brings_it_back_whole(moment):
    world = World(nodes(1, 3))
    runs = {0: 1, 1: Run(2, exit_code=1), 2: Run(100, stops_in=2)}
    job = gang(world, 3, lambda start: runs[start.task], retries=5)
    world.advance(moment)
    world.do(commands.Cancel(job.id))
    world.finish()
    assert (job.ending, job.stages["main"].cancelled) == ("cancelled", 3)

    world.behave(job, 1)
    world.retry(job)
    world.finish()
    assert job.ending == "succeeded"
    assert len({(each.number, each.started_at) for each in world.attempts if each.state == "succeeded"}) == 1


def test_a_gang_is_preempted_whole_and_comes_back_with_no_retry_used():
    world = World(nodes(2, 2), {"low": {}, "high": {"preempt_after": 1}})
    job = gang(world, 4, lambda start: FOREVER if start.number == 1 else 5, queue="low")
    urgent = world.submit(10, queue="high")
    world.finish(urgent, limit=12)
    assert fates(world, job) == ["preempted"] * 4
    world.finish()
    assert (job.ending, len(world.preemptions)) == ("succeeded", 4)


def test_a_lone_task_is_preempted_before_a_gang():
    world = World(nodes(1, 4), {"low": {}, "high": {"preempt_after": 1}})
    lone = world.submit(queue="low")
    world.advance(1000)
    gang(world, 3, queue="low")
    world.submit(queue="high")
    world.advance(5)
    assert [each.victim.stage.job for each in world.preemptions] == [lone]


@pytest.mark.parametrize(("members", "per_node", "victims"), [(4, None, 4), (4, 2, 4), (5, None, 0)])
def test_room_for_a_starved_gang_is_taken_whole_or_not_at_all(members, per_node, victims):
    world = World(nodes(2, 4), {"low": {}, "high": {"preempt_after": 1}})
    world.submit(lambda start: Run(FOREVER, stops_in=1 + start.task), count=100, queue="low")
    job = gang(world, members, queue="high", per_node=per_node)
    world.advance(60)
    assert (len(world.preemptions), job.grants) == (victims, victims)
    world.check_books()


def test_two_gangs_that_may_preempt_each_other_settle():
    world = World(nodes(1, 4), {"a": {"preempt_after": 1}, "b": {"preempt_after": 1}})
    larger, smaller = gang(world, 3, queue="a"), gang(world, 2, queue="b")
    world.advance(1000)
    assert (larger.grants, smaller.grants, len(world.preemptions)) == (0, 2, 3)
