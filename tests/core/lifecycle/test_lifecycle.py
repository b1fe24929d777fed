"""Priorities, retries, time limits, dependencies, hold, cancel and retry."""

from collections import Counter
from itertools import pairwise
from random import Random

from fairgrant.core import commands
from tests.core.chance import seeds, some_job, some_nodes, some_tree
from tests.core.world import FOREVER, Run, World

FAILS = Run(1, exit_code=1)


def one_node(cpu=4):
    return World({"a": {"cpu": cpu}})


def counts(job, stage="main"):
    stage = job.stages[stage]
    return stage.succeeded, stage.failed, stage.cancelled


def fails_task(task):
    return lambda start: FAILS if start.task == task else 10


def test_higher_priority_goes_first_among_a_users_jobs_and_stops_nothing():
    world = one_node(1)
    low, high = world.submit(10, count=2), world.submit(10, count=2, priority=1)
    world.finish()
    assert [each.grant.stage.job for each in world.attempts] == [low, high, high, low]


def test_a_users_jobs_of_equal_priority_take_turns():
    world = one_node()
    sweep = world.submit(10, count=10**6)
    assert world.finish(world.submit(10, count=2)) == 20
    assert sweep.grants == 4


def test_a_million_tasks_are_one_request():
    job = one_node().submit(count=10**6)
    (request,) = job.stages["main"].requests.values()
    assert list(request.tasks.spans) == [(4, 10**6)]


def test_the_delay_before_a_retry_doubles_up_to_five_minutes():
    world = one_node()
    job = world.submit(FAILS, retries=11)
    world.finish()
    delays = [second.started_at - first.ended_at for first, second in pairwise(world.attempts)]
    assert delays == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert (job.ending, [each.number for each in world.attempts]) == ("failed", list(range(1, 13)))


def test_a_retry_goes_to_another_node():
    world = World({"a": {"cpu": 1}, "b": {"cpu": 8}})
    job = world.submit(lambda start: FAILS if start.node == "a" else 1, retries=1)
    world.finish()
    assert (job.ending, [each.grant.node.name for each in world.attempts]) == ("succeeded", ["a", "b"])


def test_a_failed_task_lets_its_siblings_finish():
    world = one_node(2)
    job = world.submit(fails_task(0), count=5)
    world.finish()
    assert (job.ending, counts(job)) == ("failed", (4, 1, 0))


def test_a_time_limit_is_per_attempt_and_passing_it_uses_a_retry():
    world = one_node()
    job = world.submit(time_limit=60, retries=1)
    assert world.finish() == 121
    assert (job.ending, [each.reason for each in world.attempts]) == ("failed", ["time_limit"] * 2)


def test_loss_uses_no_retries_and_a_task_fails_at_its_third():
    world = one_node()
    job = world.submit()
    for _ in range(3):
        assert job.grants == 1
        world.lose("a")
        world.add_node("a", cpu=4)
    assert (job.ending, [each.state for each in world.attempts]) == ("failed", ["lost"] * 3)


def test_a_task_that_may_not_run_again_fails_with_its_node():
    world = World({"a": {"cpu": 1}, "b": {"cpu": 8}})
    job = world.submit(rerun=False)
    world.lose("a")
    assert (job.ending, [each.reason for each in world.attempts]) == ("failed", ["node_lost"])


def test_max_running_holds_through_retries_and_leaves_the_rest_to_others():
    world = one_node(8)
    job = world.submit(lambda start: FAILS if start.number == 1 else 3, count=20, retries=1, max_running=3)
    assert world.submit(count=5).grants == 5
    world.add_node("b", cpu=8)
    world.finish(job)
    assert (job.peak_grants, counts(job)) == (3, (20, 0, 0))


DIAMOND = [
    {"name": "split"},
    {"name": "left", "after": ["split"], "count": 2},
    {"name": "right", "after": ["split"]},
    {"name": "join", "after": ["left", "right"]},
]


def test_a_stage_starts_when_all_that_it_follows_have_succeeded():
    world = one_node()
    world.submit(lambda start: 30 if start.stage == "right" else 10, stages=DIAMOND)
    world.finish()
    starts = {each.grant.stage.rules.name: each.started_at for each in world.attempts}
    assert starts == {"split": 0, "left": 10, "right": 10, "join": 40}


def test_stages_after_a_failed_one_are_cancelled_and_retry_runs_only_what_is_missing():
    world = one_node()
    job = world.submit(fails_task(1), stages=DIAMOND)
    world.finish()
    assert [stage.ending for stage in job.stages.values()] == [
        "succeeded",
        "failed",
        "succeeded",
        "cancelled",
    ]

    world.behave(job, 10)
    world.retry(job)
    world.finish()

    again = [(each.grant.stage.rules.name, each.task, each.number) for each in world.attempts[4:]]
    assert (job.ending, again) == ("succeeded", [("left", 1, 2), ("join", 0, 1)])


def test_a_job_after_a_failed_job_waits_until_a_retry_succeeds():
    world = one_node()
    first = world.submit(FAILS)
    early = world.submit(1, after_jobs=[first.id])
    world.advance(100)
    late = world.submit(1, after_jobs=[first.id])
    assert early.state == late.state == "waiting"

    world.behave(first, 10)
    world.retry(first)
    world.finish()

    assert early.started_at == late.started_at == 110
    assert not world.cluster.dependants


def test_a_hold_lets_running_tasks_finish_and_starts_no_more_until_release():
    world = one_node(2)
    job = world.submit(10, count=4)
    world.do(commands.Hold(job.id))
    world.advance(100)
    assert (counts(job), job.grants) == ((2, 0, 0), 0)
    world.do(commands.Hold(job.id, held=False))
    assert world.finish() == 110


def test_a_hold_takes_back_the_backlogs_of_short_tasks():
    world = one_node(2)
    job = world.submit(0.001, count=10_000)
    world.advance(0.1)
    done = counts(job)[0]
    world.do(commands.Hold(job.id))
    world.advance(10)
    assert counts(job)[0] <= done + 2


def test_a_cancelled_job_keeps_its_room_and_its_state_until_its_processes_are_gone():
    world = one_node(2)
    job = world.submit(Run(FOREVER, stops_in=5), count=10**6)
    world.do(commands.Cancel(job.id))
    following = world.submit(1)
    assert (job.state, job.cancelling) == ("running", True)
    world.finish()
    assert (job.ending, job.ended_at, counts(job)) == ("cancelled", 5, (0, 0, 10**6))
    assert following.started_at == 5


def test_a_cancel_ends_a_job_whatever_it_waits_for():
    world = one_node()
    delayed = world.submit(FAILS, retries=9)
    jobs = [world.submit(held=True), world.submit(after_jobs=[delayed.id], stages=DIAMOND), delayed]
    world.advance(1.5)
    for job in jobs:
        world.do(commands.Cancel(job.id))
    world.advance(100)
    assert ({job.ending for job in jobs}, len(world.attempts)) == ({"cancelled"}, 1)


def test_retry_reopens_the_failed_tasks_of_a_job_that_still_runs():
    world = one_node(2)
    job = world.submit(fails_task(0), count=4)
    world.advance(2)
    world.behave(job, 10)
    world.retry(job)
    world.finish()
    assert (job.ending, len(world.attempts)) == ("succeeded", 5)


@seeds(20)
def test_through_any_events_each_task_succeeds_once_and_nothing_is_left_behind(seed):
    rng = Random(seed)
    nodes, tree = some_nodes(rng), some_tree(rng, job_limits=True)
    tree["root"]["preempt_after"] = 2
    world, jobs = World(nodes, tree), []
    world.watchers.append(lambda _: world.check_books())
    runs = [Run(0.01), Run(0.01), Run(9, stops_in=2), Run(30), FAILS]

    def submit(_):
        job = some_job(rng, world, takes=lambda _: rng.choice(runs), retries=rng.randint(0, 2))
        jobs.append(world.submit(**job, after_jobs=[each.id for each in jobs[-1:] if rng.random() < 0.2]))

    def restart(_):
        name = rng.choice(list(nodes))
        world.add_node(name, **nodes[name])

    def reshape(_):
        path = rng.choice(list(tree))
        world.set_queue(path, **tree[path] | {"weight": rng.choice([0, 1, 3]), "half_life": 30})

    def retry(job):
        if job.ending:
            job.awaited.clear()
        if not job.cancelling and job.ending != "succeeded":
            world.retry(job)

    events = [
        *[submit] * 3,
        restart,
        reshape,
        lambda job: world.do(rng.choice([commands.Drain, commands.Resume])(rng.choice(list(nodes)))),
        lambda job: job.ending or world.do(commands.Hold(job.id, held=not job.held)),
        lambda job: job.ending or world.do(commands.Cancel(job.id)),
        retry,
    ]
    submit(None)
    for _ in range(60):
        rng.choice(events)(rng.choice(jobs))
        world.advance(rng.choice([0, 0.005, 1, 8]))
    for job in list(world.cluster.jobs.values()):
        world.do(commands.Cancel(job.id))
    world.finish()
    world.round()

    for job in jobs:
        wins = Counter(each.task for each in world.attempts_of(job) if each.state == "succeeded")
        assert set(wins.values()) <= {1}
        assert (counts(job)[0], sum(counts(job))) == (len(wins), job.stages["main"].size)
    root = world.cluster.root
    assert not any([root.usage, root.pending, root.refresh(), *root.admitted.values()])
    assert not any([world.cluster.wanted, world.cluster.claims, world.cluster.dependants])
