"""Bad nodes, and the bad commands that must not be taken for them."""

import random

import pytest

from fairgrant.core import commands
from fairgrant.core.model import EVERYONE
from tests.core.world import FOREVER, Run, World

FAILS = Run(0.01, exit_code=1)
CANNOT_LAUNCH = Run(0.001, exit_code=None, reason="launch_error")


def three_nodes(cpu=4):
    return World({name: {"cpu": cpu} for name in "abc"})


def bad_on(names, seconds=1, failure=FAILS):
    return lambda start: failure if start.node in names else seconds


def attempts_on(world, name, job=None):
    return [
        each for each in (world.attempts_of(job) if job else world.attempts) if each.grant.node.name == name
    ]


def quarantines(world):
    return {(name, user) for name, node in world.cluster.nodes.by_name.items() for user in node.quarantines}


def test_a_retry_waits_for_another_node_but_not_for_ever():
    for busy_for, node in ((5, "b"), (FOREVER, "a")):
        world = World({"a": {"cpu": 1}, "b": {"cpu": 1}})
        world.submit(busy_for, exclude=["a"])
        job = world.submit(lambda start: FAILS if start.number == 1 else 1, retries=1)
        world.finish(job)
        assert [each.grant.node.name for each in world.attempts_of(job)] == ["a", node]


@pytest.mark.parametrize("bad", "abc")
@pytest.mark.parametrize("cpu", [1, 4, 16])
@pytest.mark.parametrize("seconds", [0.1, 600])
def test_a_node_that_fails_every_task_is_quarantined_and_the_job_succeeds(bad, cpu, seconds):
    world = three_nodes(cpu)
    job = world.submit(bad_on(bad, seconds), count=300, retries=1)
    world.run_until(lambda: quarantines(world))
    assert quarantines(world) == {(bad, "ana")}
    assert "failed here" in world.node(bad).quarantines["ana"].evidence[-1]
    world.finish()
    assert job.ending == "succeeded"
    assert len(attempts_on(world, bad)) <= 60


def test_two_bad_nodes_do_not_use_up_one_retry():
    world = three_nodes()
    job = world.submit(bad_on("ab", 60), count=100, retries=1)
    world.finish()
    assert job.ending == "succeeded"


def test_a_job_without_retries_loses_few_tasks_to_a_bad_node():
    world = three_nodes()
    job = world.submit(bad_on("a", 600), count=100)
    world.finish()
    assert job.stages["main"].failed <= 25


@pytest.mark.parametrize("failure", [FAILS, Run(30, exit_code=1), CANNOT_LAUNCH])
def test_a_command_that_fails_everywhere_quarantines_nothing_and_is_not_held_up(failure):
    world = three_nodes()
    jobs = [world.submit(failure, count=120, retries=1, owner=owner) for owner in ("ana", "bo")]
    world.watchers.append(lambda _: quarantines(world) and pytest.fail("a node was quarantined"))
    took = world.finish()
    assert [job.stages["main"].failed for job in jobs] == [120, 120]
    assert took < 1.1 * len(world.attempts) * failure.seconds / 12 + 15


def test_a_failing_command_does_not_wait_for_a_busy_node_to_fail_too():
    world = three_nodes()
    world.submit(count=4, exclude=["a", "b"])
    assert world.finish(world.submit(FAILS, count=200)) < 5


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_a_flaky_command_keeps_every_node_at_work(seed, rate):
    world, luck = three_nodes(), random.Random(seed)
    job = world.submit(
        lambda _: FAILS if luck.random() < rate else luck.uniform(5, 15), count=600, retries=20
    )
    took = world.finish()
    assert (job.ending, quarantines(world)) == ("succeeded", set())
    assert took < 1.3 * 600 * 10 / 12


def test_a_run_of_bad_inputs_costs_their_node_little():
    world = three_nodes()
    world.submit(lambda start: FAILS if start.task < 6 else 600, count=18)
    assert (world.finish() < 630, quarantines(world)) == (True, set())


def test_a_node_that_fails_one_job_is_set_aside_for_that_job_alone():
    world = three_nodes()
    sound = world.submit(1, count=600)
    sick = world.submit(bad_on("a"), count=300, retries=1)
    world.finish()
    assert (sick.ending, sound.ending) == ("succeeded", "succeeded")
    assert len(attempts_on(world, "a", sick)) < 20
    assert len(attempts_on(world, "a", sound)) > 200


def quarantined_for_ana(**node_a):
    world = World({"a": {"cpu": 4, **node_a}, "b": {"cpu": 4, **dict.fromkeys(node_a, 0)}})
    world.finish(world.submit(bad_on("a"), count=20, retries=1))
    assert quarantines(world) == {("a", "ana")}
    return world


def test_one_users_failures_quarantine_a_node_for_that_user_only():
    world = quarantined_for_ana()
    hers = world.submit(count=8)
    his = world.submit(count=4, owner="bo")
    assert (world.nodes_of(hers), world.nodes_of(his), world.node("a").state) == ({"b": 4}, {"a": 4}, "ready")


def test_two_users_failures_quarantine_it_for_everyone():
    world = quarantined_for_ana()
    world.finish(world.submit(bad_on("a"), count=20, retries=1, owner="bo"))
    assert world.node("a").state == "quarantined"
    assert {line.split(":")[0] for line in world.node("a").quarantines[EVERYONE].evidence} == {"ana", "bo"}
    assert world.nodes_of(world.submit(count=8, owner="cy")) == {"b": 4}


def test_the_agents_own_errors_quarantine_it_for_everyone_and_use_no_retry():
    world = three_nodes()
    job = world.submit(bad_on("a", failure=CANNOT_LAUNCH), count=50)
    world.finish()
    assert (job.ending, quarantines(world)) == ("succeeded", {("a", EVERYONE)})
    assert "could not launch" in world.node("a").quarantines[EVERYONE].evidence[0]


def test_running_out_of_memory_is_not_the_nodes_fault():
    world = three_nodes()
    world.submit(bad_on("a", failure=Run(1, None, "memory_limit")), count=50, retries=3)
    world.finish()
    assert quarantines(world) == set()


def test_work_that_can_run_nowhere_else_is_tried_on_a_node_quarantined_for_its_user():
    world = quarantined_for_ana(gpu=1)
    job = world.submit(5, resources={"gpu": 1})
    assert world.nodes_of(job) == {"a": 1}
    world.finish()
    assert quarantines(world) == set()


def test_a_job_that_was_seen_to_fail_there_waits_for_a_good_node_and_says_why():
    world = World({"a": {"cpu": 4}, "b": {"cpu": 4}})
    job = world.submit(bad_on("a"), count=100, retries=1)
    world.run_until(lambda: quarantines(world))
    world.lose("b")
    world.advance(60)
    assert "quarantined for ana" in " ".join(world.why(job).values())
    world.add_node("b", cpu=4)
    world.finish()
    assert job.ending == "succeeded"


def test_a_mended_node_comes_back_by_probation():
    world = quarantined_for_ana()
    world.advance(300)
    job = world.submit(1, count=8)
    assert world.nodes_of(job) == {"a": 4, "b": 4}
    world.finish()
    assert world.node("a").suspicions == {}


def test_a_node_that_fails_its_probation_is_out_for_twice_as_long():
    world = quarantined_for_ana()
    world.advance(300)
    world.finish(world.submit(bad_on("a"), count=5, retries=1))
    quarantine = world.node("a").quarantines["ana"]
    assert quarantine.until - quarantine.since == pytest.approx(600)


def test_resume_lifts_a_quarantine_at_once_for_a_running_job_too():
    world = three_nodes()
    job = world.submit(bad_on("a"), count=500, retries=1)
    world.run_until(lambda: quarantines(world))
    world.behave(job, 1)
    world.do(commands.Resume("a"))
    assert (quarantines(world), world.nodes_of(job)["a"]) == (set(), 4)


def test_a_gang_that_needs_every_node_is_not_stranded_by_its_failures_on_one():
    world = three_nodes(cpu=1)
    job = world.submit(
        lambda s: FAILS if s.node == "a" and s.number < 6 else 10, count=3, gang=True, retries=5
    )
    world.finish()
    assert job.ending == "succeeded"
