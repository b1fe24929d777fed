"""`backfill = "shortest"`: short work first, with ageing, and reservations that rest on time limits alone."""

import pytest

from tests.core.world import World


def world_with(policy="fifo", cpu=1, backfill="shortest"):
    return World({"a": {"cpu": cpu}}, {"root": {"backfill": backfill}, "default": {"policy": policy}})


def order_of(world, *jobs):
    world.finish()
    return sorted(jobs, key=lambda job: job.started_at)


@pytest.mark.parametrize("policy", ["fifo", "drf"])
def test_shorter_work_goes_first_but_not_before_a_higher_priority(policy):
    world = world_with(policy)
    world.submit(5)
    unknown, long = world.submit(1), world.submit(1, time_limit=900)
    sweep, short = world.submit(1, time_limit=10, count=50), world.submit(1, time_limit=60)
    urgent = world.submit(1, time_limit=5000, priority=1)
    assert order_of(world, unknown, long, sweep, short, urgent) == [urgent, short, sweep, long, unknown]


def test_a_users_earlier_runs_count_for_more_than_their_time_limit():
    world = world_with()
    quick = {"command": ["./quick"], "time_limit": 3600, "owner": "ben"}
    world.finish(world.submit(2, **quick))
    world.submit(5)
    honest, known = world.submit(1, time_limit=60), world.submit(2, **quick)
    assert order_of(world, honest, known) == [known, honest]


@pytest.mark.parametrize(("limit", "longest_wait"), [(100, 1000), (None, 86_400)])
def test_a_long_job_is_passed_for_a_bounded_time(limit, longest_wait):
    world = world_with()
    seconds = longest_wait / 50
    world.submit(seconds)
    long = world.submit(1, time_limit=limit, owner="ben")
    while long.started_at is None:
        world.submit(seconds, time_limit=seconds)
        world.advance(seconds)
    assert 0.5 * longest_wait < long.started_at <= longest_wait + 2 * seconds


def test_a_wrong_prediction_cannot_delay_a_reservation():
    world = world_with(cpu=2)
    usually_quick = {"command": ["./quick"], "time_limit": 1000, "owner": "ben"}
    world.finish(world.submit(5, **usually_quick))
    world.submit(100, time_limit=100)
    wide = world.submit(1, time_limit=1, resources={"cpu": 2})
    world.submit(1000, **usually_quick)
    assert world.run_until(lambda: wide.grants) == 105


def test_the_setting_reorders_jobs_that_already_wait():
    world = world_with(backfill="easy")
    world.submit(5)
    long, short = world.submit(1, time_limit=900), world.submit(1, time_limit=60)
    world.set_queue("root", backfill="shortest")
    assert order_of(world, long, short) == [short, long]


def test_like_work_gives_a_new_sweep_a_backlog_from_its_first_turn():
    world = world_with(backfill="easy")

    def first_backlog(program):
        job = world.submit(0.01, count=30, command=[program])
        (grant,) = job.stages["main"].grants.values()
        leased = len(grant.backlog)
        world.finish()
        return leased > 0

    assert [first_backlog(program) for program in ("./quick", "./quick", "./other")] == [False, True, False]
