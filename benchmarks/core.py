"""What a grant costs the core alone, on a full cluster with a long waiting line.

Every task's end has a round of its own, which is the worst case: a busy server takes many in one. Each job
that ends is replaced by its like, so the mix of sizes stays the same, and the time of a grant includes a
submit and a job's end.
"""

import gc
import random
import time
from collections import Counter

from benchmarks.support.measure import require
from fairgrant import translate
from fairgrant.api.queues import Configuration
from fairgrant.core import commands
from fairgrant.core.model import Offer, StageRules
from fairgrant.server.startup.process import COLLECTOR_THRESHOLDS
from fairgrant.simulator.machine import Run, Simulation

GIB = 2**30
SIZES = [(1, 2), (1, 8), (2, 4), (4, 16), (8, 16)]  # CPUs and GiB
LIMITS = (2, 4, 8, None)  # in mean run times
GRANTS = 10_000


def grant_timer(scale):
    """A function that gives a grant's seconds of CPU. Scale 1 is 100,000 jobs, 1,000 queues and nodes."""
    chance, simulation = random.Random(1), Simulation(0.0)
    cluster = simulation.cluster
    weights = {f"root.lab{n % 10}.team{n}": 1 + n // 10 % 2 for n in range(round(1000 * scale))}
    queues = Configuration.model_validate({"queues": {path: {"weight": it} for path, it in weights.items()}})
    simulation.apply(
        commands.Configure({path: translate.queue_rules(it) for path, it in queues.queues.items()})
    )
    for n in range(round(1000 * scale)):
        simulation.start_agent(f"node{n}", Offer({"cpu": 32_000, "memory": 128 * GIB}))
    # So that tasks end at the same rate, about 2,000 a second, at every scale.
    mean = 4.0 * scale
    rules = [
        StageRules(
            "main",
            translate.kind_of({"cpu": cpus, "memory": gib * GIB}, {}),
            time_limit=limit and limit * mean,
        )
        for cpus, gib in SIZES
        for limit in LIMITS
    ]

    def submit(queue, stage_rules):
        job = simulation.apply(commands.Submit(f"user-of-{queue.name}", queue.path, [(stage_rules, 1)]))
        simulation.behave(job, [lambda *_: Run(chance.uniform(0.1, 1.9) * mean)])

    for path in [*weights] * 130:
        submit(cluster.queues[path], chance.choice(rules))
    rounds = simulation.rounds()

    def serve(count):
        until = cluster.root.served + count
        while cluster.root.served < until:
            for job in next(rounds).jobs:
                if job.ending:
                    submit(job.queue, job.stages["main"].rules)

    def timer():
        first, began = cluster.root.served, time.process_time()
        serve(GRANTS)
        cost = (time.process_time() - began) / (cluster.root.served - first)
        _check(cluster, weights, scale)
        return cost

    gc.set_threshold(*COLLECTOR_THRESHOLDS)
    serve(1)
    return timer


def _check(cluster, weights, scale):
    require(sum(cluster.wanted.values()) >= 100_000 * scale, "the whole line to be waiting still")
    require(cluster.root.usage["cpu"] > 0.85 * cluster.nodes.capacity["cpu"], "a full cluster")
    held = Counter()
    for path, weight in weights.items():
        usage = cluster.queues[path].usage
        held[weight] += max(usage.get(name, 0) / total for name, total in cluster.nodes.capacity.items())
    require(
        1.7 < held[2] / held[1] < 2.3,
        f"queues of weight 2 to hold twice as much, not {held[2] / held[1]:.2f}",
    )
