"""Who may use a node whose agent is root."""

import pytest

from fairgrant import translate
from fairgrant.core import commands
from fairgrant.core.lifecycle import accounts
from fairgrant.core.model import Wish
from fairgrant.core.schedule import offers, shares
from tests.core.world import Run, World

ROOT = {"cpu": 2, "accounts": "mapped"}
REFUSED = Run(0, exit_code=1, reason="no_account")


def world_with(nodes, queues=None, **mapping):
    world = World(nodes, queues)
    world.do(commands.SetAccounts(mapping))
    return world


def test_only_admins_and_mapped_users_get_the_node_and_the_rest_are_told_the_remedy():
    world = world_with({"a": {**ROOT, "cpu": 4}}, boss=None, ana="ana")
    jobs = {owner: world.submit(owner=owner) for owner in ("cy", "boss", "ana")}
    assert {owner: job.grants for owner, job in jobs.items()} == {"cy": 0, "boss": 1, "ana": 1}
    assert list(world.why(jobs["cy"])) == ["unmapped_user"]
    assert "fairgrant users set cy --account" in world.why(jobs["cy"])["unmapped_user"]

    world.do(commands.SetAccounts({"cy": "c"}))
    assert [job.grants for job in jobs.values()] == [1, 1, 1]


def test_a_cluster_without_users_bars_nobody():
    assert World({"a": ROOT}).submit(owner="cy").grants == 1


@pytest.mark.parametrize("mode", ["trusting", "shared"])
def test_an_unmapped_user_has_the_other_nodes_and_hears_of_both_causes(mode):
    world = world_with({"a": ROOT, "b": {"cpu": 2, "accounts": mode}})
    job = world.submit(owner="cy", count=3)
    assert world.nodes_of(job) == {"b": 2}
    assert {"unmapped_user", "no_room"} <= set(world.why(job))


def test_unmapped_work_earns_no_share_and_preempts_and_blocks_nobody():
    world = world_with({"a": ROOT}, {"x": {"preempt_after": 1, "backfill": "none"}, "y": {}}, ana="ana")
    running = world.submit(owner="ana", queue="y", count=2, takes=50)
    world.submit(owner="cy", queue="x", count=2, gang=True)
    world.advance(10)
    assert world.preemptions == []
    assert shares.fair_shares(world.cluster)[world.queue("x")].get("cpu", 0) == 0
    assert world.finish(running, world.submit(owner="ana", queue="y", takes=1)) == 51
    assert world.finish(world.submit(owner="ana", queue="x", takes=1)) == 52


def test_a_round_does_not_look_at_each_of_an_unmapped_users_jobs(monkeypatch):
    world = world_with({"a": ROOT})
    for _ in range(50):
        world.submit(owner="cy", later=True)
    examined, examine = [], offers.examine
    monkeypatch.setattr(offers, "examine", lambda *given: examined.append(1) or examine(*given))
    world.round()
    assert len(examined) == 1


@pytest.mark.parametrize("fields", [{"rerun": False}, {"gang": True, "count": 2}])
def test_a_node_that_lacks_the_account_is_tried_now_and_then_at_no_cost_to_the_task(fields):
    world = world_with({"a": ROOT}, ana="ana")
    job = world.submit(REFUSED, retries=0, **fields)
    world.advance(5.5 * accounts.RETRY_SECONDS)
    assert list(world.why(job)) == ["no_account"]
    assert max(each.number for each in world.attempts_of(job)) == 6

    world.behave(job, lambda start: REFUSED if start.node == "a" else 1)
    world.add_node("b", **ROOT)
    world.advance(1)
    assert job.ending == "succeeded"


@pytest.mark.parametrize(
    "remedy",
    [
        lambda world: world.do(commands.SetAccounts({"ana": "other"})),
        lambda world: world.do(commands.Resume("a")),
        lambda world: world.add_node("a", **ROOT),
    ],
)
def test_that_node_is_tried_at_once_after_a_remedy(remedy):
    world = world_with({"a": ROOT}, ana="ana")
    job = world.submit(REFUSED)
    world.advance(1)
    world.behave(job, 5)
    world.do(commands.SetAccounts({"ana": "ana", "ben": "ben"}))
    assert job.grants == 0
    remedy(world)
    assert job.grants == 1


def test_a_driver_loses_its_idle_grants_with_its_account():
    world = world_with({"a": ROOT}, ana="ana")
    job = world.do(commands.OpenDriver("ana", world.queue("default").path, 0, 60))
    world.do(commands.AddRequests(job.id, [Wish(1, "main", translate.kind_of({"cpu": 1}, {}))]))
    assert job.grants == 1
    world.do(commands.SetAccounts({}))
    assert (job.grants, job.driver.revoked) == (0, {1: "node_unavailable"})
