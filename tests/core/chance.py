"""Random clusters, trees and jobs. A seed gives the same ones every time."""

import os

import pytest

from tests.core.world import World

USERS = ("ana", "ben", "cy")


def seeds(count):
    """Run a test once for each seed. SEEDS=20 searches twenty times as far."""
    return pytest.mark.parametrize("seed", range(count * int(os.environ.get("SEEDS", 1))))


def some_nodes(rng):
    return {
        f"n{number}": {
            "cpu": rng.choice([2, 4, 6, 8]),
            "memory": f"{rng.choice([8, 16, 32])}G",
            "gpu": rng.choice([0, 0, 2]),
            "labels": {"rack": rng.choice("xy")},
        }
        for number in range(rng.randint(1, 4))
    }


def some_tree(rng, *, job_limits=False, weights=(0, 0.5, 1, 1, 2, 5), leaf_policies=("drf", "fair", "fifo")):
    tree = {"root": {"policy": rng.choice(["drf", "drf", "fair"])}}

    def grow(parent, depth):
        for name in "abc"[: rng.randint(2 if depth == 1 else 1, 3)]:
            path, is_leaf = f"{parent}.{name}", depth == 3 or rng.random() < 0.7
            settings = tree[path] = {
                "weight": rng.choice(weights),
                "policy": rng.choice(leaf_policies if is_leaf else ("drf", "fair")),
            }
            if rng.random() < 0.3:
                settings["min"] = rng.choice([{"cpu": 1}, {"cpu": "25%"}, {"memory": "4G"}, {"gpu": 1}])
            if rng.random() < 0.3:
                settings["max"] = rng.choice([{"cpu": 4}, {"cpu": "50%"}, {"memory": "12G"}, {"gpu": 1}])
            if is_leaf and rng.random() < 0.15:
                settings["backfill"] = "none"
            if job_limits and rng.random() < 0.3:
                settings[rng.choice(["max_running_jobs", "max_running_jobs_per_user"])] = rng.randint(1, 3)
            if not is_leaf:
                grow(path, depth + 1)

    grow("root", 1)
    return tree


def some_shape(rng):
    shape = {"cpu": rng.choice([0.5, 1, 1, 1, 2, 3, 4, 6])}
    if rng.random() < 0.5:
        shape["memory"] = f"{rng.choice([1, 2, 4, 8, 12])}G"
    if rng.random() < 0.15:
        shape["gpu"] = rng.choice([0.5, 1, 2])
    return shape


def some_job(rng, world, **fixed):
    """The arguments of `World.submit`, for tasks of 5 to 40 seconds."""
    lengths = [rng.uniform(5, 40) for _ in range(7)]
    job = {
        "takes": lambda start: lengths[start.task % 7],
        "queue": rng.choice([path for path, queue in world.cluster.queues.items() if queue.is_leaf]),
        "owner": rng.choice(USERS),
        "priority": rng.choice([0, 0, 5]),
        "count": rng.randint(1, 12),
        "resources": some_shape(rng),
        "time_limit": rng.choice([None, None, 41, 300]),
    }
    if rng.random() < 0.15:
        job["require"] = {"rack": rng.choice("xy")}
    if rng.random() < 0.15:
        job["exclude"] = [rng.choice(list(world.cluster.nodes.by_name))]
    if rng.random() < 0.15:
        job["max_running"] = rng.randint(1, 3)
    return job | fixed


def some_world(rng, **options):
    return World(some_nodes(rng), some_tree(rng, **options))
