"""A request that does not fit yet keeps its room, and other work uses the gap."""

import pytest

from fairgrant.core import commands
from fairgrant.core.schedule.starvation import PATIENCE_SECONDS
from tests.core.world import World

ENDLESS = 10**6


def staggered(start):
    """No two tasks end together, so room never comes free all at once by chance."""
    return 10 + start.task % 7 * 1.37


def gap(queues=None, **wide):
    """Two of four cores are taken until 100, and a task of four waits."""
    world = World({"a": {"cpu": 4}}, queues)
    world.submit(100, count=2, time_limit=100, owner="cy", queue=wide.get("queue"))
    return world, world.submit(10, resources={"cpu": 4}, **wide)


@pytest.mark.parametrize("time_limit", [None, 20, 3600])
@pytest.mark.parametrize("sender", [{}, {"owner": "ben"}, {"queue": "other"}], ids=["self", "user", "queue"])
def test_a_wide_task_starts_once_the_narrow_ones_that_were_running_end(sender, time_limit):
    world = World({"a": {"cpu": 4}}, {"other": {}})
    world.submit(staggered, count=ENDLESS, time_limit=time_limit)
    world.advance(50)
    running = [each for each in world.attempts if each.ended_at is None]

    wide = world.submit(1, resources={"cpu": 4}, **sender)

    world.finish(wide, limit=100)
    if time_limit != 20:
        assert wide.started_at == pytest.approx(max(each.ended_at for each in running))
    assert wide.started_at <= 50 + (20 if time_limit == 20 else 10 + 6 * 1.37)


def test_work_that_ends_before_the_reserved_start_runs_in_the_gap():
    world, wide = gap()
    too_long, unlimited, short = (world.submit(50, time_limit=limit) for limit in (101, None, 100))

    world.finish()

    assert (short.started_at, wide.started_at) == (0, 100)
    assert too_long.started_at == unlimited.started_at == 110


def test_work_that_leaves_the_reserved_room_alone_runs_however_long_it_is():
    world = World({"a": {"cpu": 6}})
    world.submit(100, resources={"cpu": 3}, time_limit=100)
    wide = world.submit(10, resources={"cpu": 4})

    beside = world.submit(count=5)

    assert beside.grants == 2
    world.finish(wide)
    assert wide.started_at == 100


def test_only_one_node_is_reserved_and_it_is_the_one_that_is_free_soonest():
    world = World({name: {"cpu": 2} for name in "abc"})
    for name, limit in (("a", 300), ("b", 100), ("c", 200)):
        world.submit(limit, time_limit=limit, prefer=[name])
    wide = world.submit(10, resources={"cpu": 2})

    assert world.nodes_of(world.submit(count=3)) == {"a": 1, "c": 1}
    world.finish(wide)
    assert wide.started_at == 100


def test_the_start_is_worked_out_afresh_when_a_task_ends_early():
    world = World({"a": {"cpu": 4}})
    world.submit(10, time_limit=1000)
    world.submit(100, time_limit=100)
    wide = world.submit(10, resources={"cpu": 4})
    assert "within 16m40s" in world.why(wide)["reservation"]
    world.advance(20)

    late = world.submit(500, time_limit=500)

    assert "within 1m20s" in world.why(wide)["reservation"]
    world.finish()
    assert (wide.started_at, late.started_at) == (100, 110)


def test_no_gap_is_known_behind_tasks_without_a_time_limit():
    world = World({"a": {"cpu": 4}})
    world.submit(100)
    wide = world.submit(10, resources={"cpu": 4})
    brief = world.submit(30, count=ENDLESS, time_limit=30)

    assert brief.grants == 0
    world.finish(wide)
    assert wide.started_at == 100


@pytest.mark.parametrize("event", [commands.Cancel, commands.Hold])
def test_a_reservation_goes_with_its_request(event):
    world, wide = gap()
    behind = world.submit(count=2)
    assert behind.grants == 0

    world.do(event(wide.id))

    assert behind.grants == 2


def test_a_request_that_fits_no_node_reserves_nothing():  # YARN-289
    world = World({"a": {"cpu": 4}, "b": {"cpu": 4}})
    world.submit(resources={"cpu": 5}, priority=9)
    assert world.submit(count=8).grants == 8


def test_a_request_that_its_queues_maximum_stops_reserves_no_node():  # YARN-2811
    world = World({"a": {"cpu": 8}}, {"capped": {"max": {"cpu": 4}, "weight": 100}})
    world.submit(queue="capped", resources={"cpu": 3}, count=2)
    world.submit(queue="capped", resources={"cpu": 6})

    assert world.submit(count=8).grants == 5
    assert world.used("capped") == 3


def test_a_job_that_a_limit_stops_reserves_nothing():  # YARN-3655 and YARN-4866, for our kind of limit
    world = World({"a": {"cpu": 4}}, {"one": {"max_running_jobs": 1}})
    first = world.submit(10, queue="one", count=8, max_running=2)
    second = world.submit(10, queue="one", resources={"cpu": 4}, priority=9)

    assert world.submit(20, count=2).grants == 2
    world.finish()
    assert second.started_at == first.ended_at == 40


def test_separate_hardware_has_separate_reservations():
    world = World({"cpus": {"cpu": 4}, "gpus": {"cpu": 2, "gpu": 2}})
    world.submit(100, resources={"cpu": 1, "gpu": 1})
    world.submit(50)
    both_gpus = world.submit(10, resources={"cpu": 1, "gpu": 2})
    all_cores = world.submit(10, resources={"cpu": 4})
    world.submit(staggered, count=ENDLESS)
    world.submit(staggered, count=ENDLESS, resources={"cpu": 1, "gpu": 1})

    world.finish(both_gpus, all_cores, limit=200)

    assert (all_cores.started_at, both_gpus.started_at) == (50, 100)


def test_without_backfill_nothing_in_the_queue_passes_even_on_another_node():
    world, wide = gap({"strict": {"backfill": "none", "policy": "fifo"}}, queue="strict")
    world.add_node("b", cpu=1)
    behind = world.submit(1, time_limit=1, queue="strict")
    elsewhere = world.submit(1, time_limit=1, count=3)

    assert (behind.grants, elsewhere.grants) == (0, 3)
    world.finish()
    assert behind.started_at == wide.started_at == 100


def test_without_backfill_a_queue_stays_out_of_the_gaps_of_others_too():
    queues = {"root": {"backfill": "none"}, "strict": {}, "easy": {"backfill": "easy"}}
    world = World({"a": {"cpu": 4}}, queues)
    for queue in ("strict", "easy"):
        world.submit(100, time_limit=100, queue=queue)
    wide = world.submit(10, resources={"cpu": 4})
    strict, easy = (world.submit(1, time_limit=1, queue=queue) for queue in ("strict", "easy"))

    world.finish()

    assert (easy.started_at, wide.started_at, strict.started_at) == (0, 100, 110)


def test_without_backfill_a_job_that_can_never_start_holds_up_nobody():
    world = World({"a": {"cpu": 4}}, {"default": {"backfill": "none", "policy": "fifo", "max": {"cpu": 2}}})
    world.submit(resources={"cpu": 3})
    world.submit(resources={"cpu": 1, "gpu": 1})
    world.submit(held=True)
    assert world.submit().grants == 1


def test_room_under_a_maximum_is_reserved_as_room_on_a_node_is():
    world = World({"a": {"cpu": 16}}, {"default": {"max": {"cpu": 4}}})
    world.submit(staggered, count=ENDLESS)
    world.advance(50)
    wide = world.submit(1, resources={"cpu": 4}, owner="ben")

    world.finish(wide, limit=20)


def test_a_request_that_needs_both_a_node_and_room_under_a_maximum_gets_both_at_once():
    world = World({"big": {"cpu": 4}, "small": {"cpu": 3}}, {"capped": {"max": {"cpu": 4}}})
    world.submit(staggered, count=ENDLESS, queue="capped", exclude=["big"])
    world.submit(lambda start: 23 + start.task % 5, count=ENDLESS, exclude=["small"])
    world.advance(50)
    wide = world.submit(1, resources={"cpu": 4}, queue="capped", owner="ben")

    world.finish(wide, limit=50)


def test_smaller_jobs_do_not_keep_taking_the_last_place_under_a_job_limit():
    world = World({"a": {"cpu": 4}, "b": {"cpu": 1}}, {"one": {"max_running_jobs": 1}})
    world.submit(staggered, count=ENDLESS, exclude=["b"])
    wide = world.submit(1, resources={"cpu": 4}, queue="one")
    small = [world.submit(3, queue="one") for _ in range(50)]

    assert f"That counts job {wide.id}, which is ahead" in world.why(small[0])["queue_job_limit"]
    world.finish(wide, limit=20)


def test_endless_preemption_does_not_starve_a_wide_task():
    world = World({"a": {"cpu": 4}}, {"urgent": {"preempt_after": 1, "min": {"cpu": 2}}})
    world.submit(staggered, count=ENDLESS, queue="urgent")
    world.advance(50)
    wide = world.submit(1, resources={"cpu": 4})

    world.finish(wide, limit=60)


def test_a_line_that_its_siblings_minimum_always_outranks_is_served_in_the_end():
    queues = {"lab": {}, "lab.owed": {"min": {"cpu": 4}}, "lab.plain": {}, "big": {"weight": 3}}
    world = World({"a": {"cpu": 8, "memory": "8G"}}, queues)
    for queue in ("lab.owed", "big"):
        world.submit(staggered, count=ENDLESS, queue=queue)
    plain = world.submit(1, queue="lab.plain")

    world.finish(plain, limit=PATIENCE_SECONDS * 1.5)


def test_patience_does_not_let_a_crowd_of_users_outweigh_another_queue():
    world = World({"a": {"cpu": 10}}, {"crowd": {}, "big": {"weight": 9}})
    big = world.submit(staggered, count=ENDLESS, queue="big")
    for user in range(150):
        world.submit(staggered, count=ENDLESS, queue="crowd", owner=f"u{user}", later=True)

    world.advance(3 * PATIENCE_SECONDS)

    assert len(world.attempts_of(big)) / len(world.attempts) > 0.85


def test_the_example_in_the_page_on_rounds():
    world = World({"a": {"cpu": 8}})
    world.submit(80, resources={"cpu": 6}, time_limit=100, owner="ana")
    ben = world.submit(10, resources={"cpu": 8}, owner="ben", later=True)
    cy = world.submit(10, owner="cy", later=True)
    dee = world.submit(10, time_limit=60, owner="dee")

    assert [job.state for job in (ben, cy, dee)] == ["waiting", "waiting", "running"]
    assert f"job {ben.id}" in world.why(cy)["reserved"]
    world.finish()
    assert ben.started_at == 80
