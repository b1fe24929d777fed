"""Estimate pi with no framework, until the gang agrees that the estimate has settled.

fairgrant run --gang --count 4 -- python collectives.py
"""

import random

from fairgrant import gang

with gang.join() as group:
    with group.step() as step:
        seed = step.broadcast(random.randrange(10**9))
    points = random.Random(seed + group.rank)
    inside = drawn = 0
    estimate, previous = 0.0, 1.0
    while abs(estimate - previous) > 1e-3:
        inside += sum(points.random() ** 2 + points.random() ** 2 < 1 for _ in range(50_000))
        drawn += 50_000
        with group.step() as step:
            total = step.allreduce({"inside": inside, "drawn": drawn}, op="sum")
        estimate, previous = 4 * total["inside"] / total["drawn"], estimate
    print(f"rank {group.rank} of {group.size}: pi is about {estimate}")
