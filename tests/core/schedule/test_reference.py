"""From any state, a round grants what the plain scheduler would, in the same order."""

import copy
import random

from fairgrant.core import engine
from fairgrant.core.model import RoundsReservations
from tests.core import reference
from tests.core.chance import seeds, some_job, some_nodes, some_tree
from tests.core.turmoil import Turmoil
from tests.core.world import World


def decisions(changes):
    grants = [(it.request.id, it.node.name, it.devices, it.turn, it.ended_at) for it in changes.grants]
    return sorted(grants, key=repr), [(it.request.id, it.victim.id) for it in changes.preemptions]


class CheckedWorld(World):
    granted = 0

    def round(self):
        self.cluster.reservations = (
            RoundsReservations()
        )  # no round reads the last one's, which cannot be copied
        with reference.in_place_of_the_indexes():
            expected = decisions(engine.schedule(copy.deepcopy(self.cluster)))
        changes = super().round()
        assert decisions(changes) == expected
        self.granted += len(changes.grants)
        return changes


@seeds(25)
def test_in_random_trees(seed):
    rng = random.Random(seed)
    world = CheckedWorld(some_nodes(rng), some_tree(rng, job_limits=seed % 2))
    for _ in range(15):
        world.submit(**some_job(rng, world))
        world.advance(rng.choice([0, 1, 10]))
    assert world.granted


@seeds(4)
def test_among_gangs_copies_preemption_and_faults(seed):
    world = CheckedWorld()
    turmoil = Turmoil(world, seed)
    for _ in range(25):
        turmoil.step()
    assert world.granted
