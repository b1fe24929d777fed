"""Minimums, maximums, limits on jobs, and past usage."""

import pytest

from fairgrant.core import commands
from fairgrant.core.model import Refusal
from fairgrant.core.schedule import shares
from tests.core.world import World

ENDLESS = 10**6


def staggered(start):
    return 10 + start.task % 7 * 1.37


def busy(queues, cpu=12, **job):
    world = World({"a": {"cpu": cpu, "memory": "48G"}}, queues)
    for path in queues:
        if world.queue(path).is_leaf:
            world.submit(staggered, count=ENDLESS, queue=path, **job)
    world.advance(60)
    return world


def steady_shares(cluster):
    return shares.split(cluster.root, cluster.nodes.capacity, None)


def cores(world, split, *paths):
    found = split(world.cluster)
    return [found[world.queue(path)]["cpu"] / 1000 for path in paths]


@pytest.mark.parametrize(
    ("x", "y", "held"),
    [
        ({"min": {"cpu": 9}}, {}, [9, 3]),
        ({"min": {"cpu": 3}}, {}, [6, 6]),
        ({"min": {"cpu": "75%"}}, {"weight": 100}, [9, 3]),
        ({"min": {"cpu": 16}}, {"min": {"cpu": 8}}, [8, 4]),
        ({"max": {"cpu": 2}, "weight": 100}, {}, [2, 10]),
        ({"max": {"cpu": "25%"}}, {"max": {"cpu": 4}}, [3, 4]),
        ({"max": {"cpu": 0}}, {}, [0, 12]),
        ({"min": {"cpu": 9}, "max": {"cpu": "50%"}}, {"weight": 100}, [6, 6]),
    ],
)
def test_busy_queues_hold_the_shares_that_are_shown(x, y, held):
    world = busy({"x": x, "y": y})
    assert [world.used("x"), world.used("y")] == cores(world, shares.fair_shares, "x", "y") == held


def test_a_minimum_of_memory_does_not_hand_every_core_to_small_tasks():
    world = busy({"x": {"min": {"cpu": 8, "memory": "32G"}}, "y": {}}, resources={"cpu": 1, "memory": "100M"})
    assert (world.used("x"), world.used("y")) == (8, 4)


def test_a_parents_maximum_binds_its_children_together():
    world = busy({"lab": {"max": {"memory": "6G"}}, "lab.x": {}, "lab.y": {}}, resources={"memory": "1G"})
    assert (world.used("lab.x"), world.used("lab.y")) == (3, 3)


def test_percentages_follow_the_live_cluster_and_a_smaller_one_kills_nothing():
    world = World({"a": {"cpu": 4}}, {"default": {"max": {"cpu": "50%"}}})
    job = world.submit(count=100)
    assert job.grants == 2
    world.add_node("b", cpu=8)
    assert world.nodes_of(job) == {"a": 4, "b": 2}
    world.lose("b")
    assert (job.grants, world.queue("default").maximum) == (4, {"cpu": 2000})


def test_a_share_is_capped_by_demand_that_could_start_and_a_steady_share_is_not():
    world = World({"a": {"cpu": 12}}, {"small": {}, "stuck": {}, "idle": {}})
    world.submit(queue="small")
    world.submit(queue="stuck", count=100, resources={"cpu": 13})
    world.submit(queue="stuck", count=100, held=True)
    world.submit(count=100)
    paths = "default", "small", "stuck", "idle"
    assert cores(world, shares.fair_shares, *paths) == [11, 1, 0, 0]
    assert cores(world, steady_shares, *paths) == [3, 3, 3, 3]


def test_huge_weights_and_amounts_do_not_overflow():  # YARN-2534, YARN-8833, YARN-9173
    queues = {
        "x": {"weight": 1e9, "max": {"memory": "1000T"}},
        "y": {"weight": 1e-6},
        "default": {"weight": 0},
    }
    world = World({f"n{number}": {"memory": "900T"} for number in range(20)}, queues)
    steady = steady_shares(world.cluster)
    assert [steady[world.queue(path)]["memory"] / 2**40 for path in queues] == [1000, 17_000, 0]


@pytest.mark.parametrize(
    ("queues", "rules", "started"),
    [
        ({"lab.x": {"max_running_jobs": 1}}, {}, [1, 0, 0, 1, 1]),
        ({"lab": {"max_running_jobs": 2}}, {}, [1, 1, 0, 0, 1]),
        ({"lab.x": {"max_running_jobs_per_user": 1}}, {}, [1, 0, 1, 1, 1]),
        ({"lab": {"max_running_jobs_per_user": 1}}, {}, [1, 0, 1, 0, 1]),
        ({}, {"max_running_jobs_by_user": {"*": 1}}, [1, 0, 1, 0, 0]),
        ({}, {"max_running_jobs_by_user": {"*": 0, "ana": 3}}, [1, 1, 0, 1, 0]),
    ],
)
def test_limits_on_running_jobs(queues, rules, started):
    world = World({"a": {"cpu": 8}}, {"lab.x": {}, "lab.y": {}} | queues, **rules)
    senders = [("ana", "lab.x"), ("ana", "lab.x"), ("ben", "lab.x"), ("ana", "lab.y"), ("ana", "default")]
    assert [world.submit(owner=owner, queue=queue).grants for owner, queue in senders] == started


def test_jobs_behind_a_limit_start_in_order_and_one_that_cannot_run_takes_no_place():
    world = World({"a": {"cpu": 8}}, {"default": {"max_running_jobs": 1}})
    world.submit(held=True)
    world.submit(resources={"cpu": 9})
    jobs = [world.submit(10, count=2, max_running=1) for _ in range(3)]
    world.finish(*jobs)
    assert [job.started_at for job in jobs] == [0, 20, 40]


def test_a_held_job_gives_up_its_place_once_its_tasks_have_ended():
    world = World({"a": {"cpu": 1}}, {"default": {"max_running_jobs": 1}})
    first, second = world.submit(10, count=2), world.submit(10)
    world.do(commands.Hold(first.id))
    assert world.finish(second) == 20


def test_a_task_larger_than_any_queue_above_it_allows_is_refused():
    world = World({}, {"lab": {"max_task": {"memory": "4G"}}, "lab.x": {"max_task": {"memory": "8G"}}})
    world.submit(queue="lab.x", resources={"memory": "4G"})
    with pytest.raises(Refusal, match=r"root\.lab takes tasks of at most 4 GiB memory; ask for less"):
        world.submit(queue="lab.x", resources={"memory": "5G"})


def test_a_change_of_weight_acts_on_the_work_that_is_waiting():
    world = busy({"x": {}, "y": {}})
    world.set_queue("y", weight=5)
    world.advance(30)
    assert (world.used("x"), world.used("y")) == (2, 10)


@pytest.mark.parametrize("newcomer", [{"queue": "other"}, {"owner": "ben"}], ids=["queues", "users"])
def test_with_a_half_life_past_usage_counts_and_fades(newcomer):
    world = World({"a": {"cpu": 12}}, {"root": {"half_life": 100}, "other": {}})
    heavy = world.submit(staggered, count=ENDLESS)
    world.advance(500)
    light = world.submit(staggered, count=ENDLESS, **newcomer)

    world.advance(20)
    assert light.grants >= 10
    world.advance(600)
    assert heavy.grants == light.grants == 6


def test_past_usage_halves_in_a_half_life_and_is_forgotten_when_turned_off():
    world = World({"a": {"cpu": 4}}, {"root": {"half_life": 3000}})
    world.finish(world.submit(3000, count=4))

    def remembered():
        past = world.cluster.root.pasts["default"]
        return past.average["cpu"] * 0.5 ** ((world.now - past.at) / 3000)

    assert remembered() == pytest.approx(2000)
    world.advance(3000)
    assert remembered() == pytest.approx(1000)
    world.set_queue("root")
    assert not world.cluster.root.pasts


def test_past_usage_leaves_no_room_idle():
    world = World({"a": {"cpu": 4}}, {"root": {"half_life": "7d"}})
    world.finish(world.submit(1000, count=4))
    assert world.submit(count=4).grants == 4


def test_past_usage_follows_a_user_whose_queue_comes_and_goes():
    world = World(
        {"a": {"cpu": 4}}, {"root": {"half_life": 1000}}, placement=[{"rule": "user", "create": True}]
    )
    world.finish(world.submit(1000, count=4))
    ana, ben = (world.submit(count=4, owner=owner, later=True) for owner in ("ana", "ben"))
    world.round()
    assert (ana.grants, ben.grants) == (1, 3)
