"""Finding a policy, where it may sit, and the order that each gives."""

import sys
from collections import Counter

import pytest

from fairgrant.core.model import Depth, FairShare, Policy, Refusal, find_policy, policies, register_policy
from tests.core.world import World

ENDLESS = 10**6
YARN = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.policies"


def staggered(start):
    return 10 + start.task % 7 * 1.37


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setattr(policies, "_registered", dict(policies._registered))
    return register_policy


class Backwards(Policy):
    name = "backwards"

    def key(self, contender, capacity):
        return (-contender.submitted,)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("drf", "drf"),
        (" FAIR ", "fair"),
        ("Fifo", "fifo"),
        (FairShare, "fair"),
        ("FairShare", "fair"),
        ("fairgrant.core.model.policies.FirstInFirstOut", "fifo"),
        ("fairgrant.core.model.policies:FairShare", "fair"),
        (f"{YARN}.DominantResourceFairnessPolicy", "drf"),
        (f"{YARN}.FairSharePolicy", "fair"),
        (f"{YARN}.FifoPolicy", "fifo"),
    ],
)
def test_a_policy_is_found_by_any_of_its_names(given, name):
    assert find_policy(given).name == name


@pytest.mark.parametrize("given", ["lottery", "", "this.Policy", Backwards, f"{__name__}.Backwards", int])
def test_only_a_registered_policy_is_found_and_nothing_is_imported(given):
    with pytest.raises(ValueError, match="not a registered policy; choose from drf, fair, fifo"):
        find_policy(given)
    assert "this" not in sys.modules


def test_a_registered_policy_decides_the_order_and_takes_no_name_from_another(register):
    register(Backwards, "newest", "drf")
    assert find_policy("NEWEST") is find_policy(f"{__name__}.Backwards") is Backwards
    assert find_policy("drf").name == "drf"
    world = World({"a": {"cpu": 1}}, {"default": {"policy": "Backwards"}})
    jobs = [world.submit(1, owner=owner, later=True) for owner in ("ana", "ben", "cy")]

    world.round()
    world.finish()

    assert [job.started_at for job in jobs] == [2, 1, 0]


@pytest.mark.parametrize(
    ("depths", "allowed"),
    [
        (Depth.ROOT, {"root"}),
        (Depth.INTERMEDIATE, {"lab", "empty"}),
        (Depth.LEAF, {"lab.x"}),
        (Depth.PARENT, {"root", "lab", "empty"}),
        (Depth.ANY, {"root", "lab", "empty", "lab.x"}),
    ],
)
def test_a_policy_sits_only_at_the_depths_that_it_declares(register, depths, allowed):
    register(type("Picky", (Backwards,), {"name": "picky", "depths": depths}))
    tree = {"root": {}, "lab": {}, "lab.x": {}, "empty": {"parent": True}}
    for path in tree:
        wanted = tree | {path: tree[path] | {"policy": "picky"}}
        if path in allowed:
            World({}, wanted)
        else:
            with pytest.raises(
                Refusal, match=f"the policy picky is for .* only, and (root.)?{path} would be"
            ):
                World({}, wanted)


def test_a_fifo_leaf_cannot_become_a_parent_and_the_old_tree_stays():
    world = World({}, {"lab": {"policy": "fifo"}})
    with pytest.raises(Refusal, match=r"fifo is for leaves only, and root\.lab would be a parent"):
        world.configure({"new": {}, "lab": {"policy": "fifo"}, "lab.x": {}})
    assert list(world.cluster.queues) == ["root", "root.default", "root.lab"]


def test_fair_shares_memory_alone_where_drf_would_share_the_cores():
    held = {}
    for policy in ("fair", "drf"):
        world = World({"a": {"cpu": 12, "memory": "100G"}}, {"root": {"policy": policy}, "other": {}})
        for queue, memory in (("default", "1G"), ("other", "2G")):
            world.submit(staggered, count=ENDLESS, queue=queue, resources={"cpu": 1, "memory": memory})
        world.advance(100)
        held[policy] = world.used("default"), world.used("other")
    assert held == {"fair": (8, 4), "drf": (6, 6)}


def test_fair_shares_the_resource_that_the_queue_names():
    queues = {"root": {"policy": "fair", "fair_resource": "gpu"}, "other": {}}
    world = World({"a": {"cpu": 20, "gpu": 8}}, queues)
    for queue, cpu in (("default", 4), ("other", 1)):
        world.submit(staggered, count=ENDLESS, queue=queue, resources={"cpu": cpu, "gpu": 1})
    world.advance(100)
    assert world.used("default", "gpu") == world.used("other", "gpu") == 4


@pytest.mark.parametrize("rival", [{"cpu": 1}, {"cpu": 1, "memory": "1G"}])
def test_under_fair_work_that_names_no_memory_still_shares_evenly(rival):
    world = World({"a": {"cpu": 8, "memory": "8G"}}, {"root": {"policy": "fair"}, "other": {}})
    world.submit(staggered, count=ENDLESS)
    world.submit(staggered, count=ENDLESS, queue="other", resources=rival)
    world.advance(100)
    assert world.used("default") == world.used("other") == 4


def test_fifo_goes_by_priority_then_submit_whoever_the_user_is():
    world = World({"a": {"cpu": 1}}, {"default": {"policy": "fifo"}})
    senders = [("ana", 0), ("ana", 0), ("ben", 0), ("ana", 0), ("cy", 1)]
    jobs = [world.submit(1, count=2, owner=owner, priority=rank, later=True) for owner, rank in senders]
    world.round()
    world.finish()
    assert [(job.started_at, job.ended_at) for job in jobs] == [(2, 4), (4, 6), (6, 8), (8, 10), (0, 2)]


def test_every_job_of_a_fifo_queue_may_use_what_the_first_leaves():
    world = World({"a": {"cpu": 4}}, {"default": {"policy": "fifo"}})
    assert [world.submit(count=count).grants for count in (1, 2, 2)] == [1, 2, 1]


@pytest.mark.parametrize("policy", ["drf", "fair"])
def test_users_share_evenly_however_many_jobs_they_submit_and_at_whatever_priority(policy):
    world = World({"a": {"cpu": 12}}, {"default": {"policy": policy}})
    for _ in range(30):
        world.submit(staggered, count=ENDLESS, priority=1000)
    world.submit(staggered, count=ENDLESS, owner="ben", priority=-5)
    for _ in range(200):
        world.submit(staggered, owner="cy")

    world.advance(60)

    assert Counter(each.stage.job.owner for each in world.node("a").grants.values()) == {
        "ana": 4,
        "ben": 4,
        "cy": 4,
    }


def test_more_queues_than_slots_take_turns():
    world = World({"a": {"cpu": 1}}, {name: {} for name in "xyz"})
    jobs = [world.submit(1, count=ENDLESS, queue=name) for name in "xyz"]
    world.advance(29.5)
    assert [len(world.attempts_of(job)) for job in jobs] == [10, 10, 10]


@pytest.mark.parametrize(("filler", "sibling"), [("lab.x", "lab.y"), ("default", "default")])
def test_a_queue_or_user_that_fills_the_cores_does_not_starve_a_sibling_of_gpus(filler, sibling):
    world = World({"a": {"cpu": 10, "gpu": 10}}, {"lab.x": {}, "lab.y": {}, "rival": {}})
    world.submit(staggered, count=ENDLESS, queue=filler)
    gpus = [
        world.submit(staggered, count=ENDLESS, resources={"cpu": 0, "gpu": 1}, queue=queue, owner="ben")
        for queue in ("rival", sibling)
    ]

    world.advance(100)

    assert [job.grants for job in gpus] == [5, 5]


def test_weights_multiply_down_the_tree():
    queues = {"lab": {"weight": 3}, "lab.x": {"weight": 2}, "lab.y": {}}
    world = World({"a": {"cpu": 6}, "b": {"cpu": 6}}, queues)
    for queue in ("default", "lab.x", "lab.y"):
        world.submit(staggered, count=ENDLESS, queue=queue)
    world.advance(100)
    assert [world.used(path) for path in ("default", "lab.x", "lab.y")] == [3, 6, 3]


def test_a_queue_of_no_weight_gets_its_minimum_and_what_nobody_wants():  # YARN-1458
    world = World({"a": {"cpu": 8}}, {"spare": {"weight": 0, "min": {"cpu": 1}}})
    spare = world.submit(staggered, count=ENDLESS, queue="spare")
    assert spare.grants == 8
    world.submit(staggered, count=ENDLESS)
    world.advance(5000)
    assert spare.grants == 1


def test_a_queue_with_no_demand_holds_up_nobody():  # YARN-6769
    world = World({"a": {"cpu": 8}}, {"idle": {"weight": 1000, "min": {"cpu": 8}}})
    world.submit(queue="idle", held=True)
    assert world.submit(count=8).grants == 8
