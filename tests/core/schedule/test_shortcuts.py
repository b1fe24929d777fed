"""What spares a round from looking at everything must not change what it decides."""

import math
import random
from collections import Counter

import pytest

from fairgrant.core.model import availability
from fairgrant.core.schedule import offers, placement
from fairgrant.core.schedule.reservations import Reservations
from tests.core.chance import seeds, some_job, some_world
from tests.core.turmoil import Turmoil
from tests.core.world import World


@seeds(15)
def test_a_round_leaves_nothing_that_could_start(seed):
    def check(_):
        cluster = world.cluster
        for job in cluster.jobs.values():
            for request in job.stages["main"].requests.values():
                if request.wanted and job.queue.backfill != "none":
                    assert not isinstance(
                        offers.examine(cluster, request, Reservations(cluster, cluster.reservations)), dict
                    )

    rng = random.Random(seed)
    world = some_world(rng, job_limits=seed % 2)
    world.watchers.append(check)
    for _ in range(25):
        world.submit(**some_job(rng, world))
        world.advance(rng.choice([0, 1, 10]))


@seeds(4)
def test_the_indexes_agree_with_a_search_from_scratch(seed):
    def check(_):
        cluster, nodes = world.cluster, world.cluster.nodes
        stages = [stage for job in cluster.jobs.values() for stage in job.stages.values()]
        waiting = [request for stage in stages for request in stage.requests.values() if request.wanted]
        limits = Counter((it.kind, it.stage.rules.time_limit or math.inf) for it in waiting)
        assert limits == {
            (k, it): n for k, counts in cluster.root.waiting.items() for it, n in counts.items()
        }
        for request in waiting:
            kind, suitable = request.kind, nodes.suitable(request.kind)
            fitting = [it for it in nodes.by_name.values() if it.place and it.room.fits(kind.shape)]
            assert list(nodes.with_room(kind)) == sorted(fitting, key=lambda it: it.place)
            willing = {it for it in suitable if not placement.objection(cluster, request, it)}
            assert placement.usable_set(cluster, request) == willing
            starts = [
                availability.first_fit(
                    it.room, availability.in_leaving_order(it.grants.values()), kind.unit
                ).start
                for it in nodes.soonest(kind)
            ]
            assert (starts, len(starts)) == (sorted(starts), len(suitable))

    world = World()
    turmoil = Turmoil(world, seed)
    world.watchers.append(check)
    for _ in range(40):
        turmoil.step()


@pytest.mark.parametrize("time_limit", [None, 1000])
def test_a_hole_is_filled_without_a_look_at_the_queues_that_cannot_use_it(time_limit, monkeypatch):
    queues = {f"team{n}": {} for n in range(100)}
    world = World({"a": {"cpu": 3}, "b": {"cpu": 3}}, queues | {"tiny": {}})
    for queue in queues:
        world.submit(queue=queue, count=5, resources={"cpu": 2}, time_limit=time_limit)
    tiny = world.submit(10, queue="tiny", count=50)
    examined, real = [], offers.examine
    monkeypatch.setattr(offers, "examine", lambda *given: examined.append(given) or real(*given))
    world.advance(100)
    assert tiny.stages["main"].succeeded >= 10
    assert len(examined) < 100


def test_a_users_wide_kinds_are_passed_together(monkeypatch):
    world = World({"a": {"cpu": 11}})
    for cpus in range(10, 1, -1):
        world.submit(count=2, resources={"cpu": cpus}, later=True)
    world.advance(0)
    narrow = world.submit(10, count=50, max_running=1, time_limit=20)
    world.advance(10)
    examined, real = [], offers.examine
    monkeypatch.setattr(offers, "examine", lambda *given: examined.append(given) or real(*given))
    world.advance(100)
    assert narrow.stages["main"].succeeded == 11
    assert len(examined) < 40


def test_holes_are_shared_by_weight_among_the_queues_that_can_use_them():
    small = {"lab.light": {}, "lab.heavy": {"weight": 2}}
    world = World(
        {f"n{n}": {"cpu": 5} for n in range(12)}, small | {"lab.wide": {"weight": 1000}, "other": {}}
    )
    world.submit(queue="lab.wide", count=100, resources={"cpu": 4}, later=True)
    for queue in small:
        world.submit(10, queue=queue, count=1000, later=True)
    world.advance(0)
    world.advance(35)
    assert [world.used(queue) for queue in ("lab.wide", *small)] == [48, 4, 8]


@pytest.mark.parametrize(
    ("settings", "rules"),
    [
        ({"max": {"cpu": 3}}, {}),
        ({"max_running_jobs": 1}, {}),
        ({}, {"max_running_jobs_by_user": {"*": 1}}),
    ],
)
def test_queues_at_their_own_limits_are_not_tried_again_and_again(settings, rules, monkeypatch):
    queues = {f"team{n}": settings for n in range(50)}
    world = World({"a": {"cpu": 200}}, queues | {"free": {}}, **rules)
    for queue in queues:
        for cpus in (2, 3, 1):
            world.submit(1000, queue=queue, owner=queue, resources={"cpu": cpus}, later=True)
    busy = world.submit(1, queue="free", count=100, max_running=4, resources={"cpu": 10})
    examined, real = [], offers.examine
    monkeypatch.setattr(offers, "examine", lambda *given: examined.append(given) or real(*given))
    assert world.finish(busy) == 25
    assert len(examined) < 200
    assert world.finish() <= 3000


def test_a_user_at_their_limit_is_served_when_their_job_in_another_queue_ends():
    world = World({"a": {"cpu": 4}}, {"one": {}, "two": {}}, max_running_jobs_by_user={"*": 1})
    world.submit(10, queue="one")
    later = world.submit(10, queue="two")
    world.submit(100, queue="one", owner="ben", count=2, max_running=1)
    assert world.finish(later) == 20


def test_a_resting_queue_still_says_what_its_room_is_kept_for():
    world = World({"a": {"cpu": 9}}, {"small": {"max": {"cpu": 3}}, "first": {"max": {"cpu": 0.5}}})
    world.submit(queue="small", resources={"cpu": 2})
    wide = world.submit(queue="small", resources={"cpu": 3})
    narrow = world.submit(queue="small")
    world.submit(queue="first", resources={"cpu": 0.5}, count=2)
    world.advance(1)
    assert world.queue("small").at_limit
    assert f"job {wide.id}" in world.why(narrow)["reserved"]
