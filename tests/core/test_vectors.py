"""Orders and shares that Hadoop's own tests, and the papers on DRF, pin down."""

import json

import pytest

from fairgrant.core.lifecycle import configure
from fairgrant.core.model import UNIT_WEIGHT, Cluster, Contender, QueueRules, find_policy
from fairgrant.core.schedule import shares
from tests.core.world import World

MIB = 2**20
UNLIMITED = 2**100

# Where the vectors follow a quirk of Hadoop's. docs/cluster/yarn.md says why each differs.
OUR_ORDERS = {
    "drf_minimum_on_other_resource_ignored": ["a", "b"],
    "drf_idle_with_cpu_minimum_not_needy": ["a", "b"],
    "fair_cpu_only_demand_counts_as_none": ["a", "b"],
}
OUR_SHARES = {
    "minimums_oversubscribed": {"root.a": 100 * 80 / 140, "root.b": 100 * 60 / 140, "root.c": 0},
    "minimum_of_64_bit_limit": {"root.a": 16e9 - 6.938894, "root.b": 6.938894},
    "zero_weight_minimums_sum_past_64_bits": {"root.a": 0, "root.b": 1000, "root.c": 0},
}


@pytest.fixture
def cases(shared_data):
    return lambda name: json.loads((shared_data / "vectors" / f"{name}.json").read_text())["cases"]


def inner(amounts):
    return {
        name.removesuffix("_mib"): amount * (MIB if name == "memory_mib" else 1000)
        for name, amount in amounts.items()
    }


def contender(item, capacity):
    return Contender(
        name=item["name"],
        usage=inner(item["usage"]),
        charged=inner(item["usage"]),
        demand=inner(item["demand"]) if "demand" in item else dict.fromkeys(capacity, UNLIMITED),
        weight=round(item.get("weight", 1) * UNIT_WEIGHT),
        minimum=inner(item.get("min", {})),
        priority=item.get("priority", 1),
        submitted=item.get("start", 0),
        served=item.get("start", 0),
    )


def test_every_order(cases):
    found, expected = {}, {}
    for case in cases("order"):
        name, capacity, policy = case["name"], inner(case["capacity"]), find_policy(case["policy"])()
        keys = {item["name"]: policy.key(contender(item, capacity), capacity) for item in case["items"]}
        found[name] = sorted(keys, key=keys.get)
        expected[name] = OUR_ORDERS[name] if "quirk" in case else case["expected"]
    assert found == expected
    assert found.keys() > OUR_ORDERS.keys()


def shares_of(case):
    cluster, capacity, policy = Cluster(), inner(case["capacity"]), find_policy(case["policy"])()
    tree = {
        path: QueueRules(
            weight=round(queue.get("weight", 1) * UNIT_WEIGHT),
            policy=policy,
            minimum=inner(queue.get("min", {})),
            maximum=inner(queue.get("max", {})),
        )
        for path, queue in {"root": {}, **case["queues"]}.items()
    }
    configure.apply(cluster, tree)
    for queue in cluster.root.walk():
        queue.settle(capacity)
    demands = {
        cluster.queues[path]: dict.fromkeys(capacity, UNLIMITED) | inner(queue.get("demand", {}))
        for path, queue in case["queues"].items()
        if queue.get("active", True)
    }
    split = shares.split(cluster.root, capacity, None if case["mode"] == "steady" else demands)
    return {queue.path: share for queue, share in split.items()}


def test_every_share(cases):
    found = [case for case in cases("shares") if case["kind"] == "share"]
    for case in found:
        expected, ours = case["expected"], shares_of(case)
        if "quirk" in case:
            expected = {path: {"memory_mib": share} for path, share in OUR_SHARES[case["name"]].items()}
        for path, share in expected.items():
            # Shares are whole bytes, and the vectors have six decimals of a MiB.
            assert ours[path] == pytest.approx(inner(share), abs=4, rel=0), (case["name"], path)
        for name, total in inner(case["capacity"]).items():
            assert sum(share[name] for path, share in ours.items() if path.count(".") == 1) <= total
    assert {case["name"] for case in found} > OUR_SHARES.keys()


def spelt(amounts):
    return {
        name.removesuffix("_mib"): f"{amount}M" if name == "memory_mib" else amount
        for name, amount in amounts.items()
    }


@pytest.mark.parametrize("turnover", [False, True])
def test_every_fill(cases, turnover):
    found = [case for case in cases("shares") if case["kind"] == "fill"]
    for case in found:
        settings = {path: {"weight": queue.get("weight", 1)} for path, queue in case["queues"].items()}
        world = World({"pool": spelt(case["capacity"])}, settings)
        leaves = {path: queue for path, queue in case["queues"].items() if "task" in queue}
        jobs = {}
        for path in sorted(leaves, key=lambda path: "running" not in leaves[path]):
            jobs[path] = world.submit(
                (lambda start: 5 + start.task % 7 * 0.37) if turnover else 1e9,
                queue=path,
                count=10**6 if turnover else leaves[path].get("tasks", 10**6),
                resources={"cpu": 0, **spelt(leaves[path]["task"])},
                later="running" not in leaves[path],
            )
            assert jobs[path].grants == leaves[path].get("running", 0)
        for _ in range(10):
            world.advance(7)
            assert {path: {"tasks": job.grants} for path, job in jobs.items()} == case["expected"], case[
                "name"
            ]
    assert found
