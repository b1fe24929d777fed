"""The promises, with every kind of job and fault at once."""

from collections import Counter

import pytest

from tests.core.turmoil import Turmoil
from tests.core.world import World


def run(seed):
    world = World()
    turmoil = Turmoil(world, seed)
    world.watchers.append(lambda _: world.check_books())
    for _ in range(60):
        turmoil.step()
    turmoil.calm()
    world.finish(limit=100_000)
    return world, turmoil.jobs


@pytest.mark.parametrize("seed", range(12))
def test_all_work_ends_and_no_task_succeeds_twice_or_apart_from_its_gang(seed):
    world, jobs = run(seed)

    assert all(each.ended_at is not None for each in world.attempts)
    assert not any(node.grants for node in world.cluster.nodes.by_name.values())
    assert (world.cluster.wanted, world.cluster.root.pending, world.cluster.claims) == ({}, {}, [])
    won = Counter((each.grant.stage, each.task) for each in world.attempts if each.state == "succeeded")
    assert set(won.values()) == {1}
    for stage in (stage for job in jobs for stage in job.stages.values()):
        assert stage.finished == stage.size
        assert stage.succeeded == sum((stage, task) in won for task in range(stage.size))
        if stage.rules.kind.gang:
            assert stage.succeeded in (0, stage.size)
            sizes = Counter(
                (each.number, each.grant.granted_at) for each in world.attempts if each.grant.stage is stage
            )
            assert set(sizes.values()) <= {stage.size}


def test_the_same_events_give_the_same_history():
    def history(world):
        return [
            (each.id, each.grant.node.name, each.task, each.state, each.ended_at) for each in world.attempts
        ]

    assert history(run(100)[0]) == history(run(100)[0])
