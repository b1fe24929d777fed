"""When copies are made, where they go, and what becomes of the race."""

import pytest

from fairgrant.core import commands
from tests.core.world import FOREVER, Run, World

TWO_NODES = {"a": {"cpu": 4}, "b": {"cpu": 4}}


def usually(seconds, **task_0):
    """Tasks take `seconds`, but for the attempts of task 0 named like `n1=FOREVER`."""
    return lambda start: task_0.get(f"n{start.number}", seconds) if start.task == 0 else seconds


def story(world, task=0):
    return [(each.grant.node.name, each.state) for each in world.attempts if each.task == task]


def test_nothing_is_copied_unless_the_stage_asks():
    world = World(TWO_NODES)
    world.submit(usually(10, n1=500), count=4)
    assert (world.finish(), world.copies) == (500, [])


def test_a_hung_task_is_copied_to_another_node_and_the_record_says_so():
    world = World(TWO_NODES)
    job = world.submit(usually(10, n1=FOREVER), count=4, speculate=True)
    assert (world.finish(), job.ending) == (25, "succeeded")
    assert story(world) == [("a", "superseded"), ("b", "succeeded")]
    (copy,) = world.copies
    assert (copy.cause, copy.age, copy.threshold, copy.outcome) == ("overdue", 15, 15, "won")
    assert (copy.original_node, copy.node, copy.slot_seconds, copy.saved_seconds) == ("a", "b", 10, 25)


def test_the_only_node_that_could_hold_a_copy_will_do():
    world = World({"a": {"cpu": 4, "gpu": 4}, "b": {"cpu": 4}})
    world.submit(usually(10, n1=FOREVER), count=4, speculate=True, resources={"gpu": 1})
    world.finish()
    assert story(world) == [("a", "superseded"), ("a", "succeeded")]


def test_a_copy_waits_for_another_node_and_is_withdrawn_when_its_task_ends():
    world = World(TWO_NODES)
    world.submit(count=4, exclude=["a"])
    job = world.submit(usually(10, n1=100), count=4, speculate=True)
    stage = job.stages["main"]
    world.advance(50)
    assert (stage.speculating, len(stage.copies), world.nodes_of(job)) == (1, 1, {"a": 1})
    world.finish(job)
    assert [(copy.outcome, copy.slot_seconds) for copy in world.copies] == [("withdrawn", 0)]
    assert (stage.speculating, stage.requests, world.cluster.copies, stage.peak_grants) == (0, {}, {}, 4)


def test_peak_grants_count_copies_by_stage_and_outlast_the_job():
    world = World(TWO_NODES)
    stages = [{"name": "map", "count": 2, "speculate": {"after": 5}}, {"name": "reduce", "count": 2}]
    job = world.submit(lambda start: 10 if start.task or start.number > 1 else 50, stages=stages)
    assert [stage.peak_grants for stage in job.stages.values()] == [2, 2]
    world.advance(6)
    assert [stage.speculating for stage in job.stages.values()] == [2, 0]
    world.finish()
    assert ([stage.peak_grants for stage in job.stages.values()], job.peak_grants) == ([4, 2], 6)


def test_the_loser_holds_its_grant_until_it_is_gone():
    world = World(TWO_NODES)
    job = world.submit(usually(10, n1=Run(FOREVER, stops_in=7)), count=4, speculate=True)
    world.advance(30)
    assert (job.stages["main"].succeeded, world.used("default"), job.ending) == (4, 1, None)
    assert world.finish() == 32


def test_an_original_that_ends_first_wins():
    world = World(TWO_NODES)
    world.submit(usually(10, n1=20), count=4, speculate=True)
    assert world.finish() == 20
    assert [(copy.outcome, copy.slot_seconds, copy.saved_seconds) for copy in world.copies] == [
        ("lost", 5, None)
    ]


@pytest.mark.parametrize("output", [{}, {"output": "o/{index}", "command": ["work", "{output}"]}])
def test_of_two_that_end_at_once_one_succeeds(output):
    world = World(TWO_NODES)
    job = world.submit(usually(10, n1=25), count=4, speculate=True, **output)
    world.finish()
    assert sorted(state for _, state in story(world)) == ["succeeded", "superseded"]
    assert job.stages["main"].succeeded == 4


def test_a_copy_takes_only_room_that_no_first_attempt_wants():
    world = World({"a": {"cpu": 2}, "b": {"cpu": 2}})
    job = world.submit(usually(10, n1=FOREVER), count=4, speculate=True)
    world.advance(5)
    world.submit(10, count=9, owner="bo")
    world.finish(job)
    assert [each.started_at for each in world.attempts if each.copy] == [40]


def test_a_copy_counts_against_its_queue():
    world = World(TWO_NODES, {"small": {"max": {"cpu": 2}}})
    world.submit(usually(10, n1=FOREVER), count=4, speculate=True, queue="small")
    world.advance(31)
    assert world.used("small") == 2
    world = World(TWO_NODES, {"small": {"max": {"cpu": 1}}})
    world.submit(100, speculate={"after": 5}, queue="small")
    assert (world.finish(), [copy.outcome for copy in world.copies]) == (100, ["withdrawn"])


def test_a_copy_is_preempted_first_however_often_and_is_then_made_again():
    world = World({"a": {"cpu": 3}}, {"ours": {}, "theirs": {"preempt_after": 1}})
    world.submit(speculate={"after": 10, "max_per_task": 1}, queue="ours")
    world.advance(50)
    world.submit(queue="ours")
    for _ in range(3):
        world.finish(world.submit(5, queue="theirs"))
    assert [each.victim.request.purpose for each in world.preemptions] == ["copy"] * 3
    assert [copy.outcome for copy in world.copies] == ["dropped"] * 3 + ["running"]


def test_a_hung_copy_is_replaced_on_a_node_not_yet_tried():
    world = World({**TWO_NODES, "c": {"cpu": 4}})
    world.submit(usually(10, n1=FOREVER, n2=FOREVER), count=4, speculate=True)
    assert world.finish() == 45
    assert story(world) == [("a", "superseded"), ("b", "superseded"), ("c", "succeeded")]
    assert [copy.outcome for copy in world.copies] == ["dropped", "won"]


def test_a_task_that_always_hangs_fails_at_its_time_limit_after_its_retries():
    world = World(TWO_NODES)
    job = world.submit(
        lambda s: 10 if s.task else FOREVER, count=4, speculate=True, time_limit=100, retries=1
    )
    world.finish()
    assert (job.ending, len(world.copies)) == ("failed", 4)


def test_a_copy_that_fails_costs_no_retry_and_leaves_the_original():
    world = World(TWO_NODES)
    job = world.submit(usually(10, n1=50, n2=Run(1, 1), n3=Run(1, 1)), count=4, speculate=True)
    assert (world.finish(), job.ending) == (50, "succeeded")
    assert [copy.outcome for copy in world.copies] == ["failed", "failed"]


@pytest.mark.parametrize("fate", ["fails", "is lost"])
def test_a_copy_carries_on_without_its_original(fate):
    world = World(TWO_NODES)
    job = world.submit(usually(10, n1=Run(20, 1)), count=4, speculate=True)
    world.advance(17)
    if fate == "is lost":
        world.lose("a")
    assert (world.finish(), job.ending, len(story(world))) == (25, "succeeded", 2)


def test_a_cancel_ends_both_attempts_and_a_hold_stops_copies():
    world = World(TWO_NODES)
    job = world.submit(usually(10, n1=FOREVER, n2=FOREVER), count=4, speculate=True)
    world.do(commands.Hold(job.id))
    world.advance(100)
    assert world.copies == []
    world.do(commands.Hold(job.id, held=False))
    world.do(commands.Cancel(job.id))
    world.finish()
    assert (story(world), job.stages["main"].cancelled) == ([("a", "cancelled"), ("b", "cancelled")], 1)


@pytest.mark.parametrize(
    ("seconds", "settings", "copied_at"),
    [(10, {"threshold": 4}, 40), (0.3, {}, 1), (0.3, {"min_age": 7}, 7), (10, {"after": 3}, 3)],
)
def test_settings_move_the_moment_of_the_copy(seconds, settings, copied_at):
    world = World(TWO_NODES)
    world.submit(usually(seconds, n1=FOREVER), count=4, speculate=settings or True)
    world.finish()
    assert world.copies[0].requested_at == copied_at


def test_the_quantile_and_the_cap_hold_copies_back():
    world = World({"a": {"cpu": 10}, "b": {"cpu": 10}})
    takes = lambda start: 10 if start.task < 4 or start.number > 1 else 100  # noqa: E731
    world.submit(takes, count=10, speculate={"quantile": 0.5})
    assert (world.finish(), world.copies) == (100, [])
    world.submit(takes, count=10, speculate={"max_copies": 2})
    world.finish()
    assert [copy.requested_at - 100 for copy in world.copies] == [15, 15, 25, 25, 35, 35]


def test_two_tasks_are_enough_and_a_lone_one_needs_a_stated_age():
    world = World(TWO_NODES)
    world.submit(usually(10, n1=FOREVER), count=2, speculate=True)
    assert world.finish() == 25
    world.submit(usually(10, n1=100), speculate=True)
    assert world.finish() == 125
    world.submit(usually(10, n1=100), speculate={"after": 30})
    assert (world.finish(), world.copies[-1].cause) == (165, "small_stage")


def reporting(seconds, **rest):
    return Run(seconds, reports_every=1, **rest)


@pytest.mark.parametrize(
    ("first", "cause"), [(reporting(100), "slow"), (reporting(10, stalls_after=2), "stalled")]
)
def test_progress_brings_a_copy_sooner(first, cause):
    world = World(TWO_NODES)
    world.submit(usually(reporting(10), n1=first), count=4, speculate=True)
    assert (world.finish(), world.copies[0].cause) == (20, cause)


def test_the_saving_is_estimated_from_progress():
    world = World(TWO_NODES)
    world.submit(usually(reporting(10), n1=reporting(100)), count=4, speculate=True)
    world.finish()
    assert world.copies[0].saved_seconds == pytest.approx(80, rel=0.1)


def test_a_hopeless_copy_is_dropped_and_only_a_stall_earns_another():
    world = World(TWO_NODES)
    long = reporting(100)
    world.submit(
        usually(reporting(10), n1=reporting(100, stalls_after=50), n2=long, n3=long), count=4, speculate=True
    )
    assert world.finish() == 155
    assert [(copy.cause, copy.outcome) for copy in world.copies] == [("slow", "dropped"), ("stalled", "won")]
    assert world.copies[0].slot_seconds == 2.5


def test_a_pause_that_finished_tasks_also_made_is_no_stall():
    world = World(TWO_NODES)
    world.submit(lambda start: Run(20 + start.task, reports_every=11), count=8, speculate=True)
    world.finish()
    assert world.copies == []


def test_a_slow_node_is_noticed_and_gets_no_copies_unless_all_are_slow():
    world = World({"a": {"cpu": 2}, "b": {"cpu": 2}, "c": {"cpu": 2}})
    world.submit(lambda start: 50 if start.node == "b" else 10, count=60)
    world.finish()
    assert [world.node(name).slow for name in "abc"] == [False, True, False]
    for exclude, node in (([], "c"), (["a", "c"], "b")):
        world.submit(usually(10, n1=FOREVER), speculate={"after": 5}, exclude=exclude)
        world.finish()
        assert world.copies[-1].node == node


def test_long_tasks_do_not_make_their_nodes_look_slow():
    world = World({"a": {"cpu": 16}, "b": {"cpu": 16}})
    world.submit(lambda start: 60 + start.task if start.task % 5 == 0 else 10, count=32)
    world.finish()
    assert not world.node("a").slow
    assert not world.node("b").slow


def test_a_wide_stage_is_copied_hardly_later_than_a_narrow_one():
    world = World({f"n{number}": {"cpu": 50} for number in range(10)})
    world.submit(lambda s: FOREVER if s.number == 1 and s.task < 200 else 10, count=500, speculate=True)
    assert (world.finish(), len(world.copies)) == (pytest.approx(25, abs=0.1), 200)
