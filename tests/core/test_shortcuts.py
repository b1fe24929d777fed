"""What spares a round from looking at everything must not change what it decides."""

import math
import random
from collections import Counter

import pytest

from fairgrant.core import outlooks, placement, scheduler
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
                    assert not isinstance(scheduler.examine(cluster, request, cluster.reservations), dict)

    rng = random.Random(seed)
    world = some_world(rng)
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
        assert limits == {(k, it): n for k, counts in cluster.root.limits.items() for it, n in counts.items()}
        for request in waiting:
            kind, suitable = request.kind, nodes.suitable(request.kind)
            fitting = [it for it in nodes.by_name.values() if it.place and it.room.fits(kind.shape)]
            assert list(nodes.with_room(kind)) == sorted(fitting, key=lambda it: it.place)
            willing = {it for it in suitable if not placement.objection(cluster, request, it)}
            assert placement.usable_set(cluster, request) == willing
            starts = [
                outlooks.outlook(
                    it.room, ((g, g.shape, g.devices) for g in it.grants.values()), kind.unit
                ).start
                for it in outlooks.soonest(nodes, kind)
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
    examined, real = [], scheduler.examine
    monkeypatch.setattr(scheduler, "examine", lambda *given: examined.append(given) or real(*given))
    world.advance(100)
    assert tiny.stages["main"].succeeded >= 10
    assert len(examined) < 100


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
