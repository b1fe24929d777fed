"""Requests and grants for drivers, in the core."""

import pytest

from fairgrant import translate
from fairgrant.core import commands
from fairgrant.core.lifecycle import drivers
from fairgrant.core.model import Refusal, Wish
from tests.core.world import FOREVER, Run, World

ONE_CPU = translate.kind_of({"cpu": 1}, {})
TWO_NODES = {"a": {"cpu": 4}, "b": {"cpu": 4}}


def open_driver(world, queue="default", takes=10):
    job = world.do(commands.OpenDriver("ana", world.queue(queue).path, 0, 60))
    world.behave(job, takes)
    return job


def ask(world, job, *keys, type="main", **nodes):
    lists = {name: frozenset(names) for name, names in nodes.items()}
    world.do(commands.AddRequests(job.id, [Wish(key, type, ONE_CPU, **lists) for key in keys]))


def places(job):
    return {key: grant.node.name for key, grant in drivers.granted(job).items()}


def peaks(job):
    return {name: stage.peak_grants for name, stage in job.stages.items()}


def test_a_repeated_id_is_not_queued_twice_even_after_its_release():
    world = World(TWO_NODES)
    job = open_driver(world)
    ask(world, job, 1, 1, 2)
    ask(world, job, 2, type="other")
    world.do(commands.ReleaseRequests(job.id, [1, 1, 99]))
    ask(world, job, 1)
    assert (list(places(job)), world.used("default")) == ([2], 1)


def test_grants_are_kept_until_released_and_their_peaks_by_type_for_good():
    world = World()
    job = open_driver(world)
    ask(world, job, 1, 2, type="map")
    ask(world, job, 3, 4, type="reduce")
    assert peaks(job) == {"map": 0, "reduce": 0}
    world.add_node("a", cpu=8)
    world.advance(1000)
    assert (peaks(job), len(places(job))) == ({"map": 2, "reduce": 2}, 4)
    ask(world, job, 5, type="map")
    world.do(commands.ReleaseRequests(job.id, [1, 2, 3, 5]))
    assert list(places(job)) == [4]
    world.do(commands.CloseDriver(job.id, "succeeded"))
    assert (peaks(job), job.ending, world.used("default")) == ({"map": 3, "reduce": 2}, "succeeded", 0)


def test_a_request_released_while_it_waits_is_never_granted():
    world = World()
    job = open_driver(world)
    ask(world, job, 1)
    world.do(commands.ReleaseRequests(job.id, [1]))
    world.add_node("a", cpu=1)
    assert (job.peak_grants, job.stages["main"].requests, world.cluster.wanted) == (0, {}, {})


def test_preferred_and_excluded_nodes():
    world = World(TWO_NODES)
    job = open_driver(world)
    ask(world, job, 1, 2, 3, 4, 5, prefer="b")
    ask(world, job, 6, exclude="a")
    assert places(job) == dict.fromkeys([1, 2, 3, 4], "b")
    world.advance(3)
    assert (places(job)[5], 6 in places(job)) == ("a", False)


def test_handing_back_swaps_in_a_request_that_bans_the_node_once():
    world = World(TWO_NODES)
    job = open_driver(world)
    ask(world, job, 1, 2)
    for _ in range(2):
        world.do(commands.HandBack(job.id, 1, 3))
        assert places(job) == {2: "a", 3: "b"}
    with pytest.raises(Refusal, match="has been used"):
        world.do(commands.HandBack(job.id, 2, 3))
    world.do(commands.HandBack(job.id, 3, 4))
    assert (places(job), job.driver.requests[4].exclude) == ({2: "a"}, {"a", "b"})


def test_a_released_grant_holds_its_room_until_its_command_is_gone():
    world = World({"a": {"cpu": 1}})
    job = open_driver(world, takes=Run(FOREVER, stops_in=5))
    ask(world, job, 1, 2)
    world.do(commands.RunCommand(job.id, 1, None))
    world.do(commands.ReleaseRequests(job.id, [1]))
    assert world.run_until(lambda: places(job)) == 5
    assert (places(job), world.attempts[0].state) == ({2: "a"}, "cancelled")


def test_failing_commands_keep_their_grant_and_accuse_no_node():
    world = World(TWO_NODES)
    job = open_driver(world, takes=lambda start: Run(1, exit_code=int(start.node == "a")))
    ask(world, job, 1, exclude="b")
    ask(world, job, 2, exclude="a")
    for _ in range(100):
        for key in (1, 2):
            world.do(commands.RunCommand(job.id, key, None))
        world.advance(1)
    ask(world, job, 3, prefer="a")
    assert (places(job), world.node("a").quarantines) == ({1: "a", 2: "b", 3: "a"}, {})
    assert (job.stages["main"].failed, job.stages["main"].succeeded) == (100, 100)


def test_a_driver_shares_by_weight_like_any_job():
    world = World({}, {"ours": {"weight": 3}, "theirs": {}})
    ask(world, open_driver(world, "ours"), *range(20))
    world.submit(count=20, queue="theirs")
    world.add_node("a", cpu=8)
    assert (world.used("ours"), world.used("theirs")) == (6, 2)


def test_preemption_takes_idle_grants_first_and_does_not_ask_again_for_them():
    world = World({"a": {"cpu": 4}}, {"ours": {}, "theirs": {"preempt_after": 5}})
    job = open_driver(world, "ours", takes=FOREVER)
    ask(world, job, 1, 2, 3, 4)
    for key in (1, 2, 3):
        world.do(commands.RunCommand(job.id, key, None))
        world.advance(1)
    world.finish(world.submit(10, count=2, queue="theirs"))
    assert (job.driver.revoked, list(places(job))) == ({4: "preempted", 3: "preempted"}, [1, 2])
    assert [each.state for each in world.attempts_of(job)] == ["running", "running", "preempted"]
    with pytest.raises(Refusal, match="holds no grant"):
        world.do(commands.RunCommand(job.id, 4, None))
    world.do(commands.ReleaseRequests(job.id, [3, 4]))
    assert job.driver.revoked == {}
    world.check_books()


def test_a_starved_driver_preempts():
    world = World({"a": {"cpu": 4}}, {"ours": {"preempt_after": 5}, "theirs": {}})
    world.submit(count=4, queue="theirs")
    job = open_driver(world, "ours")
    ask(world, job, 1, 2, 3)
    world.advance(6)
    assert list(places(job)) == [1, 2]


def test_a_lost_node_revokes_its_grants():
    world = World(TWO_NODES)
    job = open_driver(world)
    ask(world, job, 1, 2)
    world.do(commands.RunCommand(job.id, 1, None))
    world.lose("a")
    assert (job.driver.revoked, places(job)) == ({1: "node_lost", 2: "node_lost"}, {})
    assert [each.state for each in world.attempts] == ["lost"]


@pytest.mark.parametrize(
    "event", [lambda world: world.do(commands.Drain("a")), lambda world: world.sync("a", state="draining")]
)
def test_a_draining_node_lets_commands_finish_and_then_takes_its_grants_back(event):
    world = World(TWO_NODES)
    job = open_driver(world)
    ask(world, job, 1, 2)
    world.do(commands.RunCommand(job.id, 1, None))
    event(world)
    assert job.driver.revoked == {2: "node_unavailable"}
    assert world.run_until(lambda: world.node("a").state == "drained") == 10
    assert (list(job.driver.revoked), world.attempts[0].state) == ([2, 1], "succeeded")
    world.check_books()


def test_a_cancelled_driver_takes_no_more_requests_and_ends_once_its_commands_have():
    world = World(TWO_NODES)
    job = open_driver(world, takes=Run(FOREVER, stops_in=2))
    after = world.submit(after_jobs=[job.id])
    ask(world, job, *range(10))
    world.do(commands.RunCommand(job.id, 0, None))
    world.do(commands.Cancel(job.id))
    with pytest.raises(Refusal, match="is ending"):
        ask(world, job, 11)
    assert (world.finish(job), job.ending, world.used("default")) == (2, "cancelled", 0)
    assert "dependency_failed" in world.why(after)


def test_a_request_that_replaces_a_grant_waits_as_long_for_a_preferred_node():
    world = World({name: {"cpu": 1} for name in "abc"})
    job = open_driver(world)
    wishes = [
        Wish(key, "main", translate.kind_of({"cpu": 1}, {}), frozenset("ab"), prefer_wait=60)
        for key in (1, 2)
    ]
    world.do(commands.AddRequests(job.id, wishes))
    world.do(commands.HandBack(job.id, 1, 3))
    assert world.run_until(lambda: 3 in places(job)) == 60
