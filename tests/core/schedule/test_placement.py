"""Which node a task gets."""

from fairgrant.core import commands
from tests.core.world import World


def test_tasks_pack_onto_the_fullest_node_that_fits():
    world = World({"a": {"cpu": 8}, "b": {"cpu": 4}, "c": {"cpu": 8}})
    assert world.nodes_of(world.submit(count=3)) == {"b": 3}
    assert world.nodes_of(world.submit(count=2, resources={"cpu": 3})) == {"a": 2}
    assert world.nodes_of(world.submit(resources={"cpu": 8})) == {"c": 1}


def test_every_resource_must_fit_on_the_one_node():
    world = World({"a": {"cpu": 8, "memory": "2G"}, "b": {"cpu": 8, "memory": "8G", "licence": 1}})
    assert world.nodes_of(world.submit(count=9, resources={"cpu": 0.5, "licence": 1})) == {"b": 1}
    assert world.nodes_of(world.submit(count=9, resources={"memory": "3G"})) == {"b": 2}


def test_cpu_work_stays_off_gpu_nodes_while_others_have_room():
    world = World({"gpus": {"cpu": 2, "gpu": 1}, "plain": {"cpu": 8}})
    assert world.nodes_of(world.submit(count=8)) == {"plain": 8}
    assert world.nodes_of(world.submit()) == {"gpus": 1}


def test_fractions_of_a_gpu_fill_one_device_before_the_next_and_never_span_two():
    world = World({"a": {"cpu": 16, "gpu": 3}})
    for gpu in (0.5, 0.25, 1, 0.5):
        world.submit(resources={"gpu": gpu})
    assert [grant.devices for grant in world.node("a").grants.values()] == [(0,), (0,), (1,), (2,)]
    assert world.submit(resources={"gpu": 0.75}).grants == 0


def test_a_task_runs_only_where_all_its_labels_match():
    world = World(
        {"a": {"cpu": 1, "labels": {"os": "x"}}, "b": {"cpu": 1, "labels": {"os": "x", "ssd": "y"}}}
    )
    job = world.submit(count=2, require={"os": "x", "ssd": "y"})
    world.advance(10**4)
    assert world.nodes_of(job) == {"b": 1}


def test_an_excluded_node_is_never_used_and_is_left_to_later_jobs():
    world = World({"a": {"cpu": 1}, "b": {"cpu": 1}})
    job = world.submit(count=2, exclude=["a"])
    world.advance(10**4)
    assert world.nodes_of(job) == {"b": 1}
    assert world.nodes_of(world.submit()) == {"a": 1}


def test_a_preferred_node_beats_packing():
    world = World({"a": {"cpu": 1}, "b": {"cpu": 8}})
    assert world.nodes_of(world.submit(prefer=["b"])) == {"b": 1}


def test_a_task_waits_a_short_while_for_its_preferred_node_and_then_takes_any():
    world = World({"a": {"cpu": 1}, "b": {"cpu": 4}})
    world.submit(2, prefer=["a"])
    lucky, unlucky = world.submit(prefer=["a"]), world.submit(prefer=["a"], prefer_wait=30)
    assert world.submit(1).started_at == 0

    world.advance(100)

    assert (lucky.started_at, world.nodes_of(lucky)) == (2, {"a": 1})
    assert (unlucky.started_at, world.nodes_of(unlucky)) == (30, {"b": 1})


def test_nothing_waits_for_a_preferred_node_that_could_not_take_it():
    world = World({"small": {"cpu": 1}, "drained": {"cpu": 8}, "big": {"cpu": 8}})
    world.do(commands.Drain("drained"))
    for name in ("small", "drained", "unknown"):
        assert world.submit(prefer=[name], resources={"cpu": 2}).started_at == 0


def test_a_draining_node_finishes_its_tasks_and_takes_more_only_when_resumed():
    world = World({"a": {"cpu": 1}})
    job = world.submit(10, count=2)
    world.do(commands.Drain("a"))
    world.advance(100)
    assert (job.stages["main"].succeeded, job.grants, world.node("a").state) == (1, 0, "drained")
    world.do(commands.Resume("a"))
    assert world.finish() == 110
