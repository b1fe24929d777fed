"""What holds for any tree, any nodes and any jobs. The checks do their own counting."""

import itertools
from collections import Counter
from fractions import Fraction
from random import Random

import pytest

from fairgrant.core import commands
from fairgrant.core.model import Contender, find_policy, ratio
from fairgrant.core.schedule import shares
from tests.core.chance import seeds, some_job, some_nodes, some_tree, some_world
from tests.core.world import FOREVER, Run, World


def exact_order(policy, each, capacity):
    """The documented order, in fractions."""
    if policy == "fifo":
        return each.submitted, each.name
    needy = each.usage["memory"] < each.minimum.get("memory", 0)
    need = Fraction(each.usage["memory"], each.minimum["memory"]) if needy else 1
    names = ["memory"] if policy == "fair" else capacity
    parts = [Fraction(each.usage[name], capacity[name] * (each.weight or 1)) for name in names]
    return need, not each.weight, sorted(parts, reverse=True), each.served, each.name


@pytest.mark.parametrize("policy", ["drf", "fair", "fifo"])
def test_the_order_is_total_and_transitive_over_a_full_grid(policy):  # YARN-4743, YARN-8436
    capacity = {"cpu": 3000, "memory": 2**62}
    grid = []
    for number, (name, start, cpu, memory, weight, floor) in enumerate(
        itertools.product("AB", (1, 2), (0, 1000), (0, 2**60, 2**60 + 1), (0, 1, 3, 10**15), (0, 2**61))
    ):
        usage, minimum = {"cpu": cpu, "memory": memory}, {"memory": floor} if floor else {}
        grid.append(
            Contender(
                f"{name}{number}", usage, capacity, usage, weight, minimum, submitted=start, served=start
            )
        )
    keys = [find_policy(policy)().key(each, capacity) for each in grid]

    after = [{j for j, other in enumerate(keys) if key < other} for key in keys]
    for i, j in itertools.combinations(range(len(grid)), 2):
        assert (j in after[i]) != (i in after[j])
    assert all(after[j] < later for later in after for j in later)
    ranked = [each for _, each in sorted(zip(keys, grid, strict=True))]
    assert ranked == sorted(grid, key=lambda each: exact_order(policy, each, capacity))


def test_ratios_compare_exactly_as_fractions_do():
    rng = Random(0)
    for _ in range(2000):
        top, bottom = rng.getrandbits(100), rng.getrandbits(120) + 2
        pairs = (top, bottom), (top * 3 + rng.randint(0, 1), bottom * 3 + rng.randint(-1, 1))
        first, second = (Fraction(*pair) for pair in pairs)
        one, two = (ratio(*pair) for pair in pairs)
        assert (one < two, one == two) == (first < second, first == second)


@seeds(10)
def test_a_division_is_one_level_between_floors_and_ceilings(seed):
    rng = Random(seed)
    for _ in range(100):
        total = rng.choice([0, 10, 1000, 2**63])
        sizes = [0, 3, total // 7, total // 2, total]
        stakes = [
            shares.Stake(rng.choice([0, 1, 2, 10**9]), rng.choice([0, *sizes]), rng.choice(sizes))
            for _ in range(rng.randint(1, 5))
        ]
        parts = list(zip(shares.divide(total, stakes), stakes, strict=True))
        floors = sum(min(each.floor, each.ceiling) for each in stakes)
        most = sum(each.ceiling if each.weight else min(each.floor, each.ceiling) for each in stakes)
        assert min(total, most) - len(stakes) <= sum(part for part, _ in parts) <= total
        for part, stake in parts:
            assert (min(stake.floor, stake.ceiling) if floors <= total else 0) <= part <= stake.ceiling
        for (rich, one), (poor, other) in itertools.permutations(parts, 2):
            if rich > one.floor and poor < other.ceiling:
                assert rich * other.weight <= (poor + 1) * one.weight


def could_use(world, request):
    return [
        node
        for node in world.cluster.nodes.by_name.values()
        if node.name not in request.exclude
        and dict(request.kind.labels).items() <= node.offer.labels.items()
        and all(node.offer.capacity.get(name, 0) >= amount for name, amount in request.kind.shape)
    ]


def under_maximums(request, alone=False):
    return all(
        amount + (0 if alone else queue.usage.get(name, 0)) <= queue.maximum.get(name, FOREVER)
        for queue in request.stage.job.queue.queues
        for name, amount in request.kind.shape
    )


def begun(world, queue, owner=None):
    jobs = (job for job in world.cluster.jobs.values() if job.started_at is not None)
    return sum(queue in job.queue.queues and owner in (None, job.owner) for job in jobs)


def job_limits(world, job):
    """Each limit on running jobs that bears on this one, with the count against it."""
    for queue in job.queue.queues:
        yield begun(world, queue), queue.rules.max_running_jobs or FOREVER
        yield begun(world, queue, job.owner), queue.rules.max_running_jobs_per_user or FOREVER
    by_user = world.cluster.rules.max_running_jobs_by_user
    yield begun(world, world.cluster.root, job.owner), by_user.get("*", FOREVER)


def eager(world):
    """The requests that nothing but a lack of room may stop."""
    for job in world.cluster.jobs.values():
        if job.started_at is None and any(count >= limit for count, limit in job_limits(world, job)):
            continue
        for stage in job.stages.values():
            if len(stage.grants) < (stage.rules.max_running or FOREVER):
                for request in stage.requests.values():
                    if request.tasks and could_use(world, request) and under_maximums(request, alone=True):
                        yield request


def fits_now(world, request):
    nodes = could_use(world, request)
    return under_maximums(request) and any(node.room.fits(request.kind.shape) for node in nodes)


def run_busily(seed, check, preempt=False, **fixed):
    """Jobs come, run and are cancelled; `check` sees the world after every round."""
    rng = Random(seed)
    tree = some_tree(rng, job_limits=True)
    if preempt:
        tree["root"]["preempt_after"] = 3
    world = World(some_nodes(rng), tree, max_running_jobs_by_user={"*": rng.choice([2, 100])})
    world.watchers.append(lambda _: check(world))
    for _ in range(14):
        world.submit(**some_job(rng, world, **fixed))
        world.advance(rng.choice([0, 1, 10]))
        if rng.random() < 0.1 and world.cluster.jobs:
            world.do(commands.Cancel(rng.choice(list(world.cluster.jobs))))
    world.run_until(lambda: not any(job.grants for job in world.cluster.jobs.values()))
    assert not list(eager(world))


@seeds(24)
def test_no_limit_is_passed(seed):
    def check(world):
        world.check_books()
        for queue in world.cluster.queues.values():
            assert all(queue.usage.get(name, 0) <= most for name, most in queue.maximum.items())
        for job in world.cluster.jobs.values():
            assert all(count <= limit for count, limit in job_limits(world, job))
            for stage in job.stages.values():
                assert len(stage.grants) <= (stage.rules.max_running or FOREVER)
                assert all(each.node in could_use(world, each.request) for each in stage.grants.values())
        fair = shares.fair_shares(world.cluster)
        for queue, name in itertools.product(fair, world.cluster.nodes.capacity):
            whole = fair[queue.parent] if queue.parent else world.cluster.nodes.capacity
            siblings = queue.parent.children.values() if queue.parent else [queue]
            assert sum(fair[each][name] for each in siblings) <= whole[name]
            assert fair[queue][name] <= queue.usage.get(name, 0) + queue.pending.get(name, 0)

    run_busily(seed, check, preempt=seed % 2)


@seeds(24)
def test_room_idles_only_for_a_request_that_does_not_fit_yet(seed):
    def check(world):
        waiting = list(eager(world))
        blocked = [request for request in waiting if not fits_now(world, request)]
        for request in waiting:
            if request not in blocked:
                assert blocked
                assert world.why(request.stage.job).keys() & {
                    "reserved",
                    "no_backfill",
                    "queue_job_limit",
                    "user_job_limit",
                }

    run_busily(seed, check)


@seeds(10)
def test_nothing_idles_at_all_while_tasks_are_of_one_size(seed):
    def check(world):
        assert not any(fits_now(world, request) for request in eager(world))

    run_busily(seed, check, resources={"cpu": 1, "memory": "3G"}, require={}, exclude=[])


@seeds(10)
def test_every_job_that_waits_says_why(seed):
    def check(world):
        assert all(
            world.why(job) for job in world.cluster.jobs.values() if not (job.grants or job.cancelling)
        )

    run_busily(seed, check, preempt=seed % 2)


@seeds(10)
def test_splitting_a_job_gains_its_owner_nothing(seed):
    def tasks_done(pieces):
        rng = Random(seed)
        world = some_world(rng, leaf_policies=("drf", "fair"))
        for _ in range(4):
            world.submit(**some_job(rng, world, count=10**6))
        job = some_job(rng, world, owner="zed", takes=20, count=6000 // pieces, max_running=None)
        for piece in range(pieces):
            world.submit(**job | {"priority": piece % 3 * 100})
        world.advance(400)
        return Counter(each.grant.stage.job.owner for each in world.attempts)["zed"]

    assert tasks_done(12) <= tasks_done(1)


@seeds(30)
def test_preemption_settles_while_tasks_never_end(seed):
    rng = Random(seed)
    tree = some_tree(rng)
    tree["root"] |= {"preempt_after": 2, "half_life": rng.choice([None, None, 60])}
    world = World(some_nodes(rng), tree)
    run = Run(FOREVER, stops_in=rng.choice([0, 3]))
    for _ in range(6):
        world.submit(**some_job(rng, world, takes=run, count=rng.choice([1, 3, 100]), time_limit=None))
        world.advance(rng.choice([0, 20]))
    world.advance(100)
    so_far = len(world.preemptions)

    world.advance(300)

    assert len(world.preemptions) == so_far
    assert not world.cluster.claims
    for each in world.preemptions:
        granted = (other.grant for other in world.attempts_of(each.request.stage.job))
        assert any(grant.granted_at >= each.at for grant in granted), "a victim was taken for nothing"


@seeds(10)
def test_preemption_settles_while_tasks_of_one_size_come_and_go(seed):
    rng = Random(seed)
    tree = some_tree(rng)
    tree["root"]["preempt_after"] = 2
    world = World(some_nodes(rng), tree)
    alike = {"resources": {"cpu": 1, "memory": "3G"}, "require": {}, "exclude": [], "max_running": None}
    for _ in range(5):
        world.submit(**some_job(rng, world, count=10**6, **alike))
    world.advance(150)
    so_far = len(world.preemptions)

    world.advance(300)

    assert len(world.preemptions) == so_far


@seeds(70)
def test_a_job_that_fits_starts_eventually_whatever_endless_work_surrounds_it(seed):
    rng = Random(seed)
    tree = some_tree(rng, weights=(0.5, 1, 2, 5), leaf_policies=("drf", "fair"))
    tree["root"] |= {"preempt_after": rng.choice([None, None, 5]), "half_life": rng.choice([None, None, 300])}
    world = World(some_nodes(rng), tree)
    for _ in range(rng.randint(2, 6)):
        world.submit(**some_job(rng, world, count=10**6))
    world.advance(30)
    jobs = [world.submit(**some_job(rng, world, owner=owner, count=1)) for owner in ("yan", "zed")]

    for job in jobs:
        if any(request.stage.job is job for request in eager(world)):
            world.run_until(lambda job=job: job.started_at is not None, limit=5000)
