"""Every reason for a wait, with its numbers and its remedy."""

import random

import pytest

from fairgrant.core import commands
from fairgrant.core.schedule import why
from tests.core.chance import USERS, seeds
from tests.core.world import Run, World

FAILS = Run(1, exit_code=1)


def four_cores(queues=None, **rules):
    return World({"a": {"cpu": 4, "memory": "8G"}}, queues, **rules)


def test_a_job_with_nothing_left_to_start_gives_no_reason():
    world = four_cores()
    assert world.why(world.submit(count=4)) == {}


def test_a_hold():
    world = four_cores()
    assert world.why(world.submit(held=True)) == {
        "held": "The job is on hold. `fairgrant release 1` lets it start."
    }


def test_another_job():
    world = four_cores()
    failing, cancelled = world.submit(FAILS), world.submit()
    one, two = (world.submit(after_jobs=[job.id]) for job in (failing, cancelled))
    assert world.why(one) == {
        "dependency": "It runs after job 1, which has not ended. See `fairgrant why 1`."
    }

    world.do(commands.Cancel(cancelled.id))
    world.advance(2)

    assert world.why(one) == {
        "dependency_failed": "It runs after job 1, which failed. Run `fairgrant retry 1`, or cancel this job."
    }
    assert "job 2, which was cancelled" in world.why(two)["dependency_failed"]


def test_other_stages():
    world = four_cores()
    job = world.submit(stages=[{"name": "x"}, {"name": "y"}, {"name": "z", "after": ["x", "y"]}])
    assert world.why(job) == {"stage_dependency": "It runs once x, y have succeeded."}


def test_the_delay_before_a_retry():
    world = four_cores()
    job = world.submit(FAILS, count=2, retries=3)
    world.advance(3)
    assert world.why(job) == {"retry_delay": "2 tasks failed, and the next retry is in 2s."}


def test_max_running():
    world = four_cores()
    assert world.why(world.submit(count=3, max_running=2)) == {
        "max_running": "It is at its own max_running of 2. The next task starts when one ends."
    }


def test_a_backlog():
    world = World({"a": {"cpu": 1}})
    job = world.submit(0.01, count=10)
    world.advance(0.015)
    assert world.why(job) == {"backlog": "8 tasks will start in a moment, from the nodes' backlogs."}


@pytest.mark.parametrize(
    ("settings", "rules", "code", "start"),
    [
        ({"max_running_jobs": 1}, {}, "queue_job_limit", "Queue root is at its limit of 1 running job."),
        (
            {"max_running_jobs_per_user": 1},
            {},
            "user_job_limit",
            "ana is at the limit of 1 running job per user in root.",
        ),
        (
            {},
            {"max_running_jobs_by_user": {"*": 1}},
            "user_job_limit",
            "ana is at the limit of 1 running job per user across all queues.",
        ),
    ],
)
def test_a_limit_on_running_jobs(settings, rules, code, start):
    world = four_cores({"root": settings}, **rules)
    world.submit()
    assert world.why(world.submit()) == {
        code: f"{start} It starts when one ends, or when an admin raises the limit."
    }


def test_a_limit_of_no_jobs_promises_no_start():
    world = four_cores({"default": {"max_running_jobs": 0}})
    assert "Use another queue" in world.why(world.submit())["queue_job_limit"]


def test_a_queues_maximum():
    world = four_cores({"lab": {"max": {"cpu": "50%", "memory": "4G"}}, "lab.x": {}})
    too_large = world.submit(queue="lab.x", resources={"memory": "6G"})
    assert world.why(world.submit(queue="lab.x", count=3)) == {
        "queue_at_max": "Queue lab is at its maximum: it holds 2 cpu of 2 cpu, and a task needs 1 cpu. "
        "It starts as the queue's tasks end, or when an admin raises the maximum."
    }
    assert world.why(too_large) == {
        "exceeds_queue_max": "Queue lab has a maximum of 4 GiB memory, and a task needs 6 GiB memory. "
        "Ask for less, use another queue, or have an admin raise the maximum."
    }


def test_no_nodes():
    world = World()
    assert world.why(world.submit()) == {"no_nodes": "No node is ready. Start one with `fairgrant agent`."}


@pytest.mark.parametrize(
    ("job", "code", "words"),
    [
        ({"resources": {"cpu": 17}}, "no_node_fits", "for 17 cpu: the most on any is 16 cpu. Ask for less"),
        ({"resources": {"gpu": 1}}, "no_node_fits", "the most on any is 0 gpu"),
        ({"resources": {"cpu": 8, "memory": "4G"}}, "no_node_fits", "none has all of it at once"),
        (
            {"resources": {"memory": "4G"}, "require": {"os": "x"}},
            "no_node_fits",
            "No node with os=x is large",
        ),
        ({"require": {"os": "y"}}, "no_matching_label", "No node has the label os=y. Start an agent with"),
        (
            {"exclude": ["a", "b"]},
            "nodes_unavailable",
            "a is excluded, b is excluded. Submit without --exclude",
        ),
    ],
)
def test_no_node_suits(job, code, words):
    world = four_cores()
    world.add_node("b", {"os": "x"}, cpu=16, memory="2G")
    ((found, message),) = world.why(world.submit(**job)).items()
    assert found == code
    assert words in message


def test_the_nodes_that_suit_are_out_of_service():
    world = World({"a": {"cpu": 8}, "b": {"cpu": 8}, "small": {"cpu": 1}})
    world.do(commands.Drain("a"))
    world.lose("b")
    assert world.why(world.submit(resources={"cpu": 2})) == {
        "nodes_unavailable": "No node that could hold 2 cpu is available: a is drained, b is lost. "
        "Bring one back (`fairgrant nodes resume`), or add a node."
    }


def test_a_preferred_node():
    world = World({"a": {"cpu": 1}, "b": {"cpu": 1}})
    assert world.why(world.submit(count=2, prefer=["a"])) == {
        "preferred_node": "It waits up to 3s more for a preferred node (a), then takes any."
    }


@pytest.mark.parametrize(
    ("time_limit", "when", "remedy"),
    [
        (100, "within 1m40s", "A task with a --time-limit under 1m40s could run in the gap."),
        (None, "when enough tasks there end", "Tasks in its way have no time limit, so no gap is known"),
    ],
)
def test_a_reservation_from_both_sides(time_limit, when, remedy):
    world = four_cores()
    world.submit(time_limit=time_limit)
    wide, narrow = world.submit(resources={"cpu": 4}), world.submit()
    assert world.why(wide) == {
        "no_room": "No node that it can use has 4 cpu free. It starts as running tasks end.",
        "reservation": f"It is next in line: room is reserved for it on a, and is free {when}.",
    }
    assert f"The free room on a is under a reservation for job 2. {remedy}" in world.why(narrow)["reserved"]


def test_a_reservation_under_a_maximum():
    world = four_cores({"default": {"max": {"cpu": 3}}})
    world.submit()
    world.submit(resources={"cpu": 3})
    assert (
        "under the maximum of default is under a reservation for job 2"
        in (world.why(world.submit())["reserved"])
    )


def test_without_backfill_no_gap_is_offered():
    world = four_cores({"default": {"backfill": "none"}})
    world.submit(time_limit=100)
    world.submit(resources={"cpu": 4})
    reasons = world.why(world.submit(time_limit=1))
    assert reasons["no_backfill"].startswith("Job 2 is first in default, whose backfill is none")
    assert "--time-limit" not in reasons["reserved"]


def test_the_queue_that_is_ahead_and_by_what_share():
    world = four_cores({"x": {"weight": 3}, "owed": {"min": {"cpu": 2}}})
    job = world.submit(count=9)
    world.submit(count=9, queue="x")
    assert world.why(job)["behind_queue"] == (
        "Queue x is ahead and holds 0 cpu against a share of 3 cpu; "
        "default holds 4 cpu against a share of 1 cpu. An admin can raise the weight or the minimum."
    )
    world.submit(count=9, queue="owed")
    assert world.why(job)["behind_queue"].startswith(
        "Queue owed (first of 2) is ahead and holds 0 cpu against a share of 2 cpu, below its minimum; "
        "default holds 4 cpu against a share of 0.5 cpu."
    )


def test_the_user_who_is_ahead():
    world = four_cores({"root": {"half_life": 100}})
    job = world.submit(count=9, resources={"memory": "4G"})
    world.submit(owner="ben", resources={"cpu": 3})
    assert world.why(job)["behind_user"] == (
        "User ben is ahead and holds 0 cpu against a share of 2 cpu; "
        "ana holds 8 GiB memory against a share of 8 GiB memory. "
        "Past usage counts too. Users of a queue share evenly."
    )


def test_the_jobs_that_are_ahead():
    world = four_cores()
    world.submit(count=4)
    job = world.submit()
    world.submit(priority=1)
    world.submit(priority=2)
    message = world.why(job)["behind_jobs"]
    assert message.startswith("2 jobs in the same line go first")
    assert message.endswith("starting with job 4. A higher --priority would pass them.")


@pytest.mark.parametrize(
    "other",
    [
        {"queue": "capped", "count": 2},
        {"queue": "shut"},
        {"queue": "x", "resources": {"gpu": 1}, "count": 2},
        {"priority": 9, "resources": {"memory": "6G"}},
    ],
)
def test_work_that_could_not_take_the_room_is_not_called_ahead(other):
    queues = {"capped": {"max": {"cpu": 1}}, "shut": {"max_running_jobs": 0}, "x": {}}
    world = four_cores(queues | {"default": {"max": {"memory": "4G"}}})
    world.add_node("g", cpu=1, gpu=1)
    world.submit(**other)
    world.submit(count=4, exclude=["g"], max_running=world.node("a").room.free["cpu"] // 1000)
    world.submit(exclude=["g"], owner="ben")

    reasons = world.why(world.submit(exclude=["g"]))

    assert reasons.keys() == {"no_room", "behind_user"}


def test_a_starved_queue_says_when_it_preempts_or_why_it_cannot():
    world = four_cores({"late": {"preempt_after": 60}})
    world.submit(count=4, rerun=False)
    world.advance(1)
    job = world.submit(queue="late")
    world.advance(15)
    assert (
        "Queue late is below its share, and it preempts other queues' tasks in 4" in world.why(job)["starved"]
    )
    world.advance(60)
    assert "no preemption would make room" in world.why(job)["starved"]


@seeds(30)
def test_asking_changes_no_placement(seed):
    def placements(is_asked):
        rng = random.Random(seed)
        world = World({f"n{number}": {"cpu": 4} for number in range(4)})
        for _ in range(25):
            lengths = [rng.uniform(5, 40) for _ in range(3)]
            size = {"cpu": rng.choice([1, 1, 2, 4])}
            world.submit(
                lambda start, at=lengths: at[start.task], count=3, resources=size, owner=rng.choice(USERS)
            )
            for job in world.cluster.jobs.values() if is_asked else ():
                why.explain(world.cluster, job)
            world.advance(rng.choice([0, 1, 10]))
        world.finish()
        return [
            (each.grant.stage.id, each.task, each.grant.node.name, each.started_at) for each in world.attempts
        ]

    assert placements(is_asked=True) == placements(is_asked=False)
