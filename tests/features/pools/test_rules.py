from itertools import pairwise

import pytest

from fairgrant.core import commands
from fairgrant.features.pools.rules import ENDED_KEPT
from tests.features.pools.virtual import REFUSAL, Killed, Site, raising


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path)
    made.set_pool(max_agents=10)
    return made


def queued(site, pool=""):
    site.pass_time(3)
    return len(site.having("queued", pool))


@pytest.mark.parametrize(
    ("job", "agents"),
    [
        ({"count": 1}, 1),
        ({"count": 9}, 3),
        ({"count": 3, "resources": {"cpu": 3}}, 3),
        ({"count": 9, "resources": {"cpu": 0.5}}, 2),
        ({"count": 1_000_000}, 10),
        ({"count": 100, "max_running": 5}, 2),
        ({"count": 4, "time_limit": "58m", "require": {"pool": "hpc"}}, 1),
        ({"count": 6, "gang": True, "resources": {"cpu": 2}}, 3),
        ({"count": 3, "gang": True, "per_node": 1}, 3),
        ({"count": 9, "held": True}, 0),
    ],
)
def test_it_asks_for_as_many_agents_as_the_work_could_use(site, job, agents):
    site.world.submit(**job)
    assert queued(site) == agents
    site.pass_time(600, step=10)
    assert len(site.tickets) == agents


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"resources": {"cpu": 5}}, "have 4 cpu, and a task needs 5 cpu"),
        ({"resources": {"memory": "1G"}}, "no stated memory"),
        ({"require": {"disk": "ssd"}}, "lack the label disk=ssd"),
        ({"time_limit": "1h"}, "up to 58m, and these need 1h"),
        ({"count": 41, "gang": True}, "10 agents could not hold the gang"),
    ],
)
def test_work_that_its_agents_could_not_run_starts_none_and_is_told_why(site, job, cause):
    job = site.world.submit(**job)
    assert queued(site) == 0
    assert cause in site.why(job)["pool_unsuited"]
    site.world.submit()
    assert queued(site) == 1


def test_blocked_work_counts_only_once_it_could_start(tmp_path):
    site = Site(tmp_path, queues={"capped": {"max": {"cpu": 6}}, "few": {"max_running_jobs": 2}})
    site.set_pool(max_agents=50)
    first = site.world.submit(held=True)
    site.world.submit(count=100, after_jobs=[first.id])
    assert queued(site) == 0
    site.world.submit(count=100, queue="capped")
    assert queued(site) == 2
    for _ in range(20):
        site.world.submit(queue="few", resources={"cpu": 4})
    assert queued(site) == 4
    site.start()
    assert queued(site) == 0


def test_a_maximum_that_is_a_part_of_an_empty_cluster_does_not_keep_it_empty(tmp_path):
    site = Site(tmp_path, queues={"half": {"max": {"cpu": "50%"}}})
    site.set_pool()
    site.starts_at_once = True
    job = site.world.submit(5, count=4, queue="half")
    site.pass_time(30)
    assert job.ending == "succeeded"


def test_agents_that_are_root_start_only_for_those_with_accounts(site):
    site.as_root, site.world.cluster.accounts = True, {"ben": "ben"}
    job = site.world.submit(owner="ana")
    assert queued(site) == 0
    assert "ana has no account" in site.why(job)["pool_unsuited"]
    site.set_pool(trust_everyone=True)
    assert queued(site) == 1


def test_work_that_other_nodes_take_starts_nothing_and_overflow_does(tmp_path):
    site = Site(tmp_path, {"own": {"cpu": 8}})
    site.set_pool()
    site.world.submit(count=8)
    assert queued(site) == 0
    job = site.world.submit(count=2)
    assert queued(site) == 1
    assert list(site.why(job))[:2] == ["pool_starting", "no_room"]


def test_pools_share_the_work_and_gpus_are_kept_for_what_needs_them(site):
    site.set_pool(max_agents=1)
    site.set_pool("more", max_agents=2)
    site.set_pool("cards", resources={"cpu": 8, "gpu": 2})
    site.world.submit(count=100)
    assert [queued(site, name) for name in ("hpc", "more", "cards")] == [1, 2, 0]
    site.world.submit(count=5, resources={"gpu": 0.6})
    assert queued(site, "cards") == 3


def test_agents_that_have_come_for_a_gang_are_counted(site):
    job = site.world.submit(10, count=3, gang=True, resources={"cpu": 4})
    assert queued(site) == 3
    site.start(2)
    site.pass_time(30)
    assert len(site.tickets) == 3
    site.start()
    site.pass_time(11)
    assert job.ending == "succeeded"


def test_only_so_many_wait_in_the_providers_queue(site):
    site.set_pool(max_queued=2)
    job = site.world.submit(count=100)
    assert queued(site) == 2
    assert site.why(job) == {"pool_starting": "It waits for agents of pool hpc. It has 2 queued in slurm."}
    for _ in range(8):
        site.start()
        site.pass_time(3)
    assert (len(site.having("running")), queued(site)) == (10, 0)
    assert "pool_at_limit" in site.why(job)


def test_queued_allocations_are_kept_a_while_and_then_cancelled_newest_first(site):
    site.world.submit(count=4)
    job = site.world.submit(count=8)
    assert queued(site) == 3
    site.world.do(commands.Cancel(job.id))
    site.pass_time(50)
    assert queued(site) == 3
    site.pass_time(45)
    assert [each.state for each in site.tickets.values()] == ["queued", "failed", "failed"]
    assert site.pool()["failure"] is None


def test_a_change_replaces_what_is_queued_but_a_new_limit_does_not(site):
    site.world.submit(count=8)
    assert queued(site) == 2
    site.set_pool(max_agents=5)
    assert (queued(site), len(site.tickets)) == (2, 2)
    site.set_pool(resources={"cpu": 8})
    site.pass_time(40)
    assert [each.order.resources for each in site.having("queued")] == [{"cpu": 8}]


def test_a_removed_pool_lets_its_tasks_finish_and_then_is_gone(site):
    job = site.world.submit(100, count=12)
    queued(site)
    site.start(1)
    site.autoscaler.pools["hpc"].removed = True
    site.pass_time(90)
    assert (len(site.having("queued")), site.pool()["state"]) == (0, "removing")
    site.pass_time(60)
    assert job.stages["main"].succeeded == 4
    assert (site.autoscaler.pools, site.having("running"), site.world.cluster.nodes.by_name) == ({}, [], {})
    asked = len(site.calls)
    site.pass_time(60)
    assert len(site.calls) == asked


def test_a_day_of_bursts_leaves_few_records_and_no_nodes_and_asks_little(site):
    site.starts_at_once = True
    for _ in range(6):
        job = site.world.submit(30, count=40)
        site.pass_time(200, step=2)
        assert job.ending == "succeeded"
    assert len(site.having("ended")) == 60
    assert (site.pool()["state"], len(site.pool()["allocations"])) == ("idle", ENDED_KEPT)
    assert site.world.cluster.nodes.by_name == {}
    asked = len(site.calls)
    site.pass_time(86_400, step=600)
    assert len(site.calls) == asked


def test_a_long_wait_in_the_queue_is_asked_about_twice_a_minute(site):
    site.world.submit()
    site.pass_time(600)
    assert 15 < len(site.times("survey")) < 35


def test_refusals_back_off_and_one_success_ends_it(site):
    site.before_submit = raising(REFUSAL, times=9)
    job = site.world.submit(count=12)
    site.pass_time(1500, step=5)
    assert [b - a for a, b in pairwise(site.times("submit"))] == [5, 10, 20, 40, 80, 160, 320, 600]
    assert site.pool()["failure"]["count"] == 9
    assert "no such account" in site.why(job)["pool_failing"]
    site.pass_time(400, step=5)
    assert queued(site) == 1
    site.start()
    assert (queued(site), site.pool()["failure"]) == (2, None)


def test_work_goes_to_another_pool_while_one_fails(site):
    site.set_pool("other")
    site.before_submit = raising(REFUSAL, times=1)
    site.world.submit()
    assert (queued(site, "hpc"), queued(site, "other")) == (0, 1)


def test_allocations_whose_agents_never_come_are_cancelled_and_count_as_one_failure(site):
    site.world.submit(count=12)
    queued(site)
    for each in site.tickets.values():
        each.order.log.write_text("starting\nno route to head\n")
    site.start(arrives=False)
    site.pass_time(290)
    assert len(site.tickets) == len(site.having("running")) == 3
    site.pass_time(60)
    failure = site.pool()["failure"]
    assert "its agent did not arrive within 5m" in failure["message"]
    assert (failure["count"], failure["log"]) == (1, "starting\nno route to head")
    assert (len(site.having("running")), queued(site)) == (0, 1)


def test_agents_that_cannot_run_what_they_came_for_back_off(site):
    site.world.submit(resources={"cpu": 4})
    site.set_pool(max_agents=1, idle_timeout=1)
    for _ in range(200):
        site.start(cpu=2)
        site.pass_time(3, step=3)
    assert "went unused" in site.pool()["allocations"][-1]["detail"]
    assert len(site.tickets) < 10


def test_the_tasks_of_an_allocation_that_dies_run_again_without_waiting_for_the_node_timeout(site):
    job = site.world.submit(100)
    queued(site)
    site.start()
    site.pass_time(2)
    site.tickets["1"].state = "failed"
    site.starts_at_once = True
    site.pass_time(125)
    assert job.ending == "succeeded"
    assert "without its agent leaving" in site.pool()["allocations"][-1]["detail"]


@pytest.mark.parametrize("moment", ["before_submit", "after_submit"])
def test_a_crash_around_a_submission_neither_doubles_nor_loses_it(site, moment):
    setattr(site, moment, raising(Killed(), times=1))
    site.world.submit(count=4)
    site.pass_time(120)
    assert list(site.tickets) == ["1"]
    assert [each["id"] for each in site.pool()["allocations"] if each["state"] == "queued"] == ["1"]


def test_a_submission_that_was_taken_though_it_seemed_to_fail_is_cancelled(site):
    site.after_submit = raising(REFUSAL, times=1)
    site.world.submit()
    site.pass_time(10)
    assert [each.state for each in site.tickets.values()] == ["failed", "queued"]


def test_jobs_that_are_not_this_clusters_are_left_alone(site, tmp_path):
    other = Site(tmp_path)
    other.mark, other.tickets, other._ids = "0ddba110", site.tickets, site._ids
    other.set_pool()
    for each in (other, site):
        each.world.submit()
        each.pass_time(10)
    assert len(site.having("queued")) == 2


def test_a_provider_that_is_down_is_shown_and_nothing_is_given_up_or_added(site):
    site.world.submit()
    assert queued(site) == 1
    site.before_survey = raising(REFUSAL, times=5)
    site.pass_time(10)
    site.world.submit(count=8)
    site.pass_time(30)
    assert (site.pool()["state"], len(site.tickets)) == ("failing", 1)
    site.pass_time(200)
    assert (site.pool()["state"], len(site.tickets)) == ("active", 3)


def test_nodes_that_were_to_end_are_forgotten_a_while_after(site):
    world = site.world
    for name, ends_at in {"left": 86_400, "lost": 1000, "drained": 1000, "lasting": None}.items():
        world.add_node(name, cpu=1).ends_at = ends_at
        world.cluster.changes.nodes[name] = None
    world.do(commands.Drain("drained"))
    world.lose("lost")
    for name in ("left", "drained", "lasting"):
        world.sync(name, state="leaving")
    for seconds, remaining in ((500, 4), (500, 3), (1000, 2)):
        world.advance(seconds)
        world.do(commands.ForgetDeparted())
        assert len(world.cluster.nodes.by_name) == remaining
    assert set(world.cluster.nodes.by_name) == {"drained", "lasting"}
