"""A starved queue takes room back, at the least cost, and then it stops."""

from collections import Counter

import pytest

from fairgrant.core import commands
from tests.core.world import FOREVER, Run, World

ENDLESS = 10**6


def cluster_of(*cpus, **queues):
    """Every queue preempts after 10 s."""
    nodes = {name: {"cpu": cpu, "memory": "16G"} for name, cpu in zip("abcd", cpus, strict=False)}
    return World(nodes, {"root": {"preempt_after": 10}, "late": {}, **queues})


def churn(start):
    return 100 + start.task % 13 * 7


def victims(world):
    return [each.victim.stage.job for each in world.preemptions]


def test_nothing_is_preempted_unless_it_is_turned_on():
    world = World({"a": {"cpu": 4}}, {"late": {"min": {"cpu": 4}}})
    world.submit(count=4)
    late = world.submit(queue="late")

    world.advance(10**6)

    assert (world.preemptions, late.grants) == ([], 0)
    assert world.queue("late").starved_since < 1


def test_a_starved_queue_waits_its_time_then_takes_its_share_and_no_retry_is_charged():
    world = cluster_of(4)
    hog = world.submit(Run(1000, stops_in=5), count=4, retries=0)
    world.advance(101)
    late = world.submit(50, count=4, queue="late")

    world.advance(9.9)
    assert not world.preemptions
    world.advance(1)
    assert [each.cause for each in world.preemptions] == ["fair_share"] * 2
    assert (hog.grants, late.grants) == (4, 0)
    assert "being preempted" in world.why(late)["reservation"]

    world.finish()
    assert late.started_at == world.preemptions[0].at + 5
    assert Counter(each.state for each in world.attempts_of(hog)) == {"succeeded": 4, "preempted": 2}


def test_preemption_never_uses_up_a_task():
    world = cluster_of(1, late={"min": {"cpu": 1}})
    hog = world.submit(100, retries=0)
    for _ in range(6):
        world.finish(world.submit(1, queue="late"))

    world.finish()

    assert (len(world.preemptions), hog.ending) == (6, "succeeded")


def test_the_wait_starts_again_after_a_break_in_starvation():
    world = cluster_of(2)
    world.submit(count=2)
    late = world.submit(queue="late")
    world.advance(8)
    world.do(commands.Hold(late.id))
    world.advance(1)
    world.do(commands.Hold(late.id, held=False))

    world.advance(30)

    assert [each.at for each in world.preemptions] == [19]


@pytest.mark.parametrize(
    ("settings", "held", "causes"),
    [
        ({}, 4, {"fair_share"}),
        ({"weight": 3}, 6, {"fair_share"}),
        ({"preempt_threshold": 0.5}, 2, {"fair_share"}),
        ({"preempt_threshold": 0}, 0, set()),
        ({"preempt_threshold": 0, "min": {"cpu": 3}}, 3, {"minimum"}),
        ({"min": {"cpu": "75%"}}, 6, {"minimum"}),
        ({"max": {"cpu": 1}}, 1, {"fair_share"}),
        ({"weight": 0}, 0, set()),
    ],
)
def test_a_queue_takes_what_it_is_owed_and_no_more(settings, held, causes):
    world = cluster_of(8, late=settings)
    world.submit(count=100)
    late = world.submit(count=100, queue="late")

    world.advance(100)

    assert (late.grants, len(world.preemptions)) == (held, held)
    assert {each.cause for each in world.preemptions} == causes


def test_a_queue_that_needs_one_core_evicts_one_task_the_one_with_least_work_done():
    world = cluster_of(4, 4)
    jobs = []
    for _ in range(8):
        jobs.append(world.submit())
        world.advance(60)
    late = world.submit(queue="late")

    world.advance(100)

    assert (victims(world), late.grants) == ([jobs[-1]], 1)
    assert world.preemptions[0].lost_seconds == 70


def test_a_queue_that_needs_more_than_eviction_could_free_evicts_nothing():
    world = cluster_of(4, 4, kept={"protected": True})
    for node in "ab":
        world.submit(queue="kept", prefer=[node])
    world.submit(count=6)
    world.submit(queue="late", resources={"cpu": 4})

    world.advance(1000)

    assert not world.preemptions


def test_one_large_victim_is_taken_before_two_small_ones_and_none_that_is_not_needed():
    world = cluster_of(8)
    large = world.submit(resources={"cpu": 2})
    world.advance(100)
    world.submit(count=6)
    world.submit(queue="late", resources={"cpu": 2})

    world.advance(100)

    assert victims(world) == [large]


def test_victims_are_all_on_the_one_node_where_they_make_the_request_fit():  # YARN-4752
    world = cluster_of(2, 2, 4, 4)
    world.submit(count=12)
    late = world.submit(queue="late", resources={"cpu": 3}, exclude=["c"])

    world.advance(100)

    assert [each.victim.node.name for each in world.preemptions] == ["d"] * 3
    assert world.nodes_of(late) == {"d": 1}


def test_only_what_is_short_is_freed():
    world = cluster_of(8)
    hungry = world.submit(count=4, resources={"cpu": 0.5, "memory": "4G"})
    world.advance(100)
    world.submit(count=4)
    world.submit(queue="late", resources={"cpu": 1, "memory": "4G"})

    world.advance(100)

    assert victims(world) == [hungry]


def test_a_task_larger_than_the_deficit_still_preempts():
    world = cluster_of(8, late={"min": {"cpu": 1}, "preempt_threshold": 0})
    world.submit(count=8)
    late = world.submit(queue="late", resources={"cpu": 3})

    world.advance(100)

    assert (late.grants, len(world.preemptions)) == (1, 3)


def test_no_victim_is_pushed_below_its_own_share():  # YARN-7290
    world = cluster_of(6, modest={})
    world.submit(count=4)
    world.advance(100)
    modest = world.submit(count=2, queue="modest")
    world.submit(count=6, queue="late")

    world.advance(1000)

    assert [world.used(path) for path in ("default", "modest", "late")] == [2, 2, 2]
    assert modest not in victims(world)


def test_a_victim_whose_loss_would_take_it_below_its_share_is_spared():
    world = cluster_of(4)
    world.submit(resources={"cpu": 4})
    world.submit(queue="late")

    world.advance(1000)

    assert not world.preemptions


def test_the_freed_room_is_held_for_the_starved_queue():  # YARN-6432
    world = cluster_of(8, other={"weight": 0.5, "preempt_threshold": 0})
    world.submit(lambda start: Run(FOREVER, stops_in=1 + start.task), count=100)
    late = world.submit(queue="late", resources={"cpu": 3})
    world.run_until(lambda: world.preemptions)
    other = world.submit(1, count=100, queue="other", time_limit=1)

    world.run_until(lambda: late.grants, limit=10)

    assert (len(world.preemptions), other.started_at) == (3, None)


def test_room_held_for_a_job_that_is_cancelled_goes_back():
    world = cluster_of(4)
    hog = world.submit(Run(FOREVER, stops_in=5), count=4)
    late = world.submit(queue="late", resources={"cpu": 2})
    world.run_until(lambda: world.preemptions)

    world.do(commands.Cancel(late.id))
    world.advance(6)

    assert (hog.grants, len(world.preemptions), world.cluster.claims) == (4, 2, [])


def test_losing_the_node_of_a_claim_moves_it_to_another():
    world = cluster_of(4, 4)
    world.submit(Run(FOREVER, stops_in=5), count=8)
    late = world.submit(queue="late")
    world.run_until(lambda: world.preemptions)

    world.lose(world.preemptions[0].victim.node.name)

    world.run_until(lambda: late.grants, limit=10)


def test_a_reservation_does_not_keep_a_starved_queue_from_its_minimum():  # YARN-6210
    world = cluster_of(4, late={"min": {"cpu": 2}}, wide={"preempt_threshold": 0})
    world.submit(count=3)
    world.submit(queue="wide", resources={"cpu": 4})
    world.submit(count=3)
    world.advance(5000)

    late = world.submit(queue="late", count=2)
    world.advance(11)

    assert late.grants == 2


@pytest.mark.parametrize("hog", [{"queue": "kept.child"}, {"rerun": False}], ids=["protected", "no rerun"])
def test_protected_queues_and_tasks_that_cannot_run_again_are_never_victims(hog):
    world = cluster_of(4, **{"kept": {"protected": True}, "kept.child": {"protected": False}})
    world.submit(count=4, **hog)
    world.submit(queue="late")

    world.advance(1000)

    assert not world.preemptions


def test_a_protected_queue_may_still_preempt():
    world = cluster_of(4, late={"protected": True})
    world.submit(count=4)
    late = world.submit(queue="late")
    world.run_until(lambda: late.grants, limit=11)


def test_a_child_over_its_share_yields_though_its_parent_is_under():  # YARN-6151
    world = cluster_of(8, **{"kept": {"protected": True}, "lab.x": {}, "lab.y": {}, "lab": {"weight": 1.5}})
    world.submit(count=4, queue="kept")
    world.submit(count=4, queue="lab.x")
    starved = world.submit(count=4, queue="lab.y")

    world.advance(100)

    assert starved.grants == 1


def test_siblings_take_room_from_each_other_under_their_parents_maximum():
    world = cluster_of(16, **{"lab": {"max": {"cpu": 4}}, "lab.x": {}, "lab.y": {}})
    world.submit(count=8, queue="lab.x")
    world.submit(count=8, queue="lab.y")

    world.advance(100)

    assert (world.used("lab.x"), world.used("lab.y"), len(world.preemptions)) == (2, 2, 2)


def test_it_fires_under_drf_and_does_not_thrash():  # YARN-3453, YARN-6193
    world = World({"a": {"cpu": 9, "memory": "18G"}}, {"root": {"preempt_after": 10}, "late": {}})
    cores = world.submit(count=100, resources={"cpu": 3, "memory": "1G"})
    memory = world.submit(count=100, resources={"cpu": 1, "memory": "4G"}, queue="late")

    world.advance(10_000)

    assert (memory.grants, cores.grants, len(world.preemptions)) == (3, 2, 1)


@pytest.mark.parametrize("takes", [FOREVER, churn], ids=["still", "churn"])
def test_steady_demand_in_three_queues_stops_the_evictions(takes):
    world = cluster_of(5, 5, x={"min": {"cpu": 4}}, y={"min": {"cpu": 4}})
    for queue in ("default", "x", "y"):
        world.submit(takes, count=ENDLESS, queue=queue)

    world.advance(5000)

    assert [world.used(path) for path in ("default", "x", "y")] == [2, 4, 4]
    assert len(world.preemptions) == 8


def test_a_share_that_is_no_whole_number_of_tasks_starts_no_fight():
    world = cluster_of(4, other={})
    for queue in ("default", "late", "other"):
        world.submit(count=100, queue=queue)

    world.advance(5000)

    assert min(world.used(path) for path in ("default", "late", "other")) >= 1
    assert len(world.preemptions) == 2


def test_the_later_jobs_of_a_fifo_queue_are_no_easy_victims():
    world = cluster_of(4, default={"policy": "fifo"})
    for _ in range(4):
        world.submit()
    world.submit(count=4, queue="late")

    world.advance(1000)

    assert (world.used("default"), len(world.preemptions)) == (2, 2)


@pytest.mark.parametrize(
    "job", [{"held": True}, {"require": {"rack": "z"}}, {"resources": {"cpu": 5}}, {"queue": "shut"}]
)
def test_work_that_could_not_start_anyway_evicts_nothing(job):
    world = cluster_of(4, shut={"max_running_jobs": 0})
    world.submit(count=4)
    world.submit(**{"queue": "late", **job})

    world.advance(1000)

    assert not world.preemptions


def test_room_is_made_for_no_more_jobs_than_a_shared_limit_lets_start():
    world = cluster_of(8, **{"lab": {"max_running_jobs": 1}, "lab.x": {}, "lab.y": {}})
    world.submit(Run(FOREVER, stops_in=5), count=8)
    for queue in ("lab.x", "lab.y"):
        world.submit(queue=queue)

    world.advance(1000)

    assert (world.used("lab"), len(world.preemptions)) == (1, 1)


def test_fractions_of_gpus_are_freed_on_one_device():
    world = World({"a": {"cpu": 16, "gpu": 2}}, {"late": {"preempt_after": 10}})
    world.submit(count=4, resources={"cpu": 1, "gpu": 0.5})
    late = world.submit(queue="late", resources={"cpu": 1, "gpu": 1})

    world.advance(100)

    first, second = (each.victim.devices for each in world.preemptions)
    assert (first, late.grants) == (second, 1)


def test_a_queue_that_past_usage_ranks_last_does_not_keep_preempting():
    world = cluster_of(12, root={"preempt_after": 10, "half_life": 2000})
    world.submit(churn, count=ENDLESS)
    world.advance(6000)
    late = world.submit(churn, count=ENDLESS, queue="late")

    world.advance(2000)

    assert 6 <= len(world.preemptions) < 12
    assert late.grants > 6


def test_a_queue_does_not_preempt_for_room_that_the_order_would_take_from_it_again():  # YARN-3453
    world = World({"a": {"cpu": 22, "memory": "63G"}}, {"late": {"preempt_after": 1}})
    world.submit(churn, count=ENDLESS)
    world.submit(churn, count=ENDLESS, queue="late", resources={"cpu": 1, "memory": "9G"})

    world.advance(3000)

    assert len(world.preemptions) <= 6


def test_a_large_reclaim_takes_the_youngest_tasks_wherever_they_are():
    world = cluster_of(8, 8, 8, 8)
    jobs = []
    for number in range(32):
        jobs.append(world.submit(prefer=["abcd"[number % 4]]))
        world.advance(1)
    world.submit(count=10, queue="late")

    world.advance(100)

    assert victims(world) == jobs[:-11:-1]
