"""Start and end estimates are ranges that hold, or are absent."""

import gzip

import pytest

from fairgrant import simulate
from fairgrant.core import commands
from fairgrant.core.model import Kind, Wish
from fairgrant.simulator import snapshot
from fairgrant.simulator.forecast import Forecast, forecast
from tests.core.turmoil import Turmoil
from tests.core.world import Run, World


def foresee(world, job, **options):
    return forecast(snapshot.take(world.cluster), job.id, **options)


def holds(span, moment, within):
    return span[0] <= moment <= span[1] and span[1] - span[0] <= within


def test_behind_work_of_unknown_length_there_is_no_estimate():
    world = World({"a": {"cpu": 1}})
    world.submit()
    assert foresee(world, world.submit(1, time_limit=10)) == Forecast()


def test_a_generous_time_limit_gives_a_range_that_starts_now_and_not_a_promise_of_hours():
    world = World({"a": {"cpu": 1}})
    world.submit(120, time_limit="9h")
    start, end = foresee(world, world.submit(1))
    assert (start[0], start[1] >= 9 * 3600, end) == (0, True, None)


def test_a_users_habits_narrow_the_range():
    world = World({"a": {"cpu": 1}})
    for _ in range(25):
        world.finish(world.submit(120, time_limit="9h"))
    world.submit(120, time_limit="9h")
    job = world.submit(120, time_limit="9h")
    start, end = foresee(world, job)
    world.finish()
    assert holds(start, job.started_at, within=60)
    assert holds(end, job.ended_at, within=120)


def test_progress_gives_an_end_to_work_that_is_new():
    world = World({"a": {"cpu": 1}})
    job = world.submit(Run(1000, reports_every=10))
    world.advance(400)
    assert holds(foresee(world, job).end, 1000, within=700)


def test_a_sweep_of_a_million_tasks_has_an_end_and_does_not_hide_a_newcomers_early_start():
    world = World({"a": {"cpu": 4}}, {"a": {}, "b": {}})
    sweep = world.submit(10, count=10**6, queue="a")
    world.advance(105)
    assert holds(foresee(world, sweep).end, 2.5e6, within=2.5e6)
    assert holds(foresee(world, world.submit(1, queue="b")).start, 110, within=10)


def test_stages_dependencies_and_gangs_are_followed():
    world = World({"a": {"cpu": 2}, "b": {"cpu": 2}})
    stages = [{"name": "one", "time_limit": 100}, {"name": "two", "after": ["one"], "time_limit": 100}]
    first = world.submit(100, stages=stages)
    gang = world.submit(50, count=4, gang=True, time_limit=50, after_jobs=[first.id])
    start, end = foresee(world, gang)
    assert (start[1], end[1]) == (200 * 1.25 + 1, 250 * 1.25 + 1)
    world.do(commands.Hold(first.id))
    assert foresee(world, gang) == Forecast()


def test_a_drivers_grant_may_last_for_ever():
    world = World({"a": {"cpu": 1}})
    driver = world.do(commands.OpenDriver("ana", "root.default", 0, 60))
    world.do(commands.AddRequests(driver.id, [Wish(1, "main", Kind((("cpu", 1000),)))]))
    assert foresee(world, world.submit(1, time_limit=1)) == Forecast()


def test_a_forecast_that_runs_out_of_time_says_nothing():
    world = World({"a": {"cpu": 1}})
    job = world.submit(1, time_limit=5)
    assert foresee(world, job).end
    assert foresee(world, job, out_of_time=lambda: True) == Forecast()


@pytest.mark.parametrize("seed", [0, 2])
def test_any_state_can_be_forecast_and_is_left_as_it_was(seed):
    def history(with_forecasts):
        world = World()
        turmoil, made = Turmoil(world, seed), []
        for _ in range(40):
            turmoil.step()
            made += [foresee(world, job) for job in turmoil.jobs[-2:] if with_forecasts]
        assert all(span[0] <= span[1] for each in made for span in each if span)
        return [(each.grant.node.name, each.task, each.started_at) for each in world.attempts], made

    attempts, made = history(True)
    assert any(each.end for each in made)
    assert attempts == history(False)[0]


def test_most_starts_in_the_first_months_of_the_kth_log_fall_inside_their_range(shared_data, log):
    lines = gzip.decompress((shared_data / "traces/KTH-SP2-1996-2.swf.gz").read_bytes()).splitlines()
    score = simulate(log(b"\n".join(lines[:3500])), policy="fifo", estimate_every=5)["estimates"]
    assert score["coverage"] >= 0.8
    assert score["mean_width"] < score["naive_width"]
