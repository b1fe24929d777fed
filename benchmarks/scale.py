"""What a grant costs the core alone, on a large cluster and on one a tenth of its size."""

import gc
import random
import time

from benchmarks.measure import Figure, in_turns, ratios, require
from fairgrant.core import configure, lifecycle
from fairgrant.core.nodes import Offer
from fairgrant.core.resources import Kind, shape_of
from fairgrant.core.settings import QueueRules, StageRules
from fairgrant.simulator.machine import Run, Simulation

GRANTS = 3000
GIB = 2**30
SIZES = [{"cpu": 1000}, {"cpu": 2000, "memory": 4 * GIB}, {"cpu": 4000, "memory": 8 * GIB}]


def busy_cluster(size):
    """`size` nodes and queues, and a hundred times as many jobs. Gives a measure of grants a second."""
    draw, simulation = random.Random(size), Simulation(0)
    cluster = simulation.cluster
    paths = [f"root.t{number // 25}.g{number}" for number in range(size)]
    configure.apply(cluster, {path: QueueRules(weight=draw.choice([1, 2, 3]) * 10**6) for path in paths})
    for number in range(size):
        simulation.add_node(f"n{number}", Offer({"cpu": 16_000, "memory": 64 * GIB}))
    rules = [StageRules("main", Kind(shape_of(each)), time_limit=100) for each in SIZES]
    for number in range(100 * size):
        queue, owner = cluster.queues[paths[number % size]], f"user{draw.randrange(4)}"
        job = lifecycle.submit(cluster, owner, queue, [(draw.choice(rules), 10)])
        # Tasks end on a beat of 0.1 s, so that a round takes in a batch of them as the server's would.
        simulation.behave(job, [lambda *_: Run(draw.randrange(100, 600) / 10)])
    rounds = simulation.rounds()

    def rate():
        started, first = time.process_time(), cluster.counters.attempt
        while cluster.counters.attempt < first + GRANTS:
            next(rounds)
        require(cluster.root.usage["cpu"] > 0.9 * cluster.nodes.capacity["cpu"], "the cluster to be full")
        return (cluster.counters.attempt - first) / (time.process_time() - started)

    return rate


def grants(cluster, rounds):
    gc.set_threshold(20_000)
    large, small = in_turns(rounds, busy_cluster(1000), busy_cluster(100))
    return [
        Figure("Core, 1,000 nodes and queues", "grants/s", large, at_least=2000),
        Figure("  at a tenth of the size", "grants/s", small),
        Figure("  ratio of cost", "times", ratios(small, large), at_most=2),
    ]
