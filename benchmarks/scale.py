"""One server under the load of a large cluster: completions from many agents, and jobs from many clients."""

import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.loads.agents import simulated_agents
from benchmarks.loads.background import Background
from benchmarks.loads.clients import submitters
from benchmarks.support import observe
from benchmarks.support.measure import Figure, in_turns, ratios, require

AGENTS = 1000
CLIENTS = 32
QUEUES = [f"team{number}" for number in range(10)]
# A quarter of the default, or no node could be lost in so short a run.
NODE_TIMEOUT = "15s"
COMPLETIONS = "SELECT sum(succeeded) FROM stages"


def start(cluster):
    cluster.start()
    for path in QUEUES:
        cluster.put_queue(path)


@contextlib.contextmanager
def fleet(cluster, agents, slots):
    with Background(simulated_agents, cluster.port, cluster.agent_token, agents, slots) as load:
        yield load
    require(not load.result.refusals, f"no sync to be refused: {load.result.refusals[:1]}")


def successes(cluster):
    """How many tasks succeeded, once it is clear that none did so twice and that the jobs' counts agree."""
    won = "FROM attempts WHERE state = 'succeeded'"
    with observe.database_of(cluster) as database:
        attempts, tasks, counted = (
            database.exec_driver_sql(query).scalar()
            for query in (
                f"SELECT count(*) {won}",
                f"SELECT count(*) FROM (SELECT DISTINCT stage_id, task {won}) AS tasks",
                COMPLETIONS,
            )
        )
    require(
        attempts == tasks == counted, f"{attempts} successes to be of {tasks} tasks, counted as {counted}"
    )
    return tasks


def nodes_lost(cluster):
    """Counts those that have come back too."""
    query = "SELECT count(DISTINCT subject) FROM timeline WHERE kind = 'node' AND value IS NULL"
    with observe.database_of(cluster) as database:
        return database.exec_driver_sql(query).scalar()


def together(action, subjects):
    """A busy server is slow to answer, and would be slow once for each."""
    with ThreadPoolExecutor(len(subjects)) as pool:
        return list(pool.map(action, subjects))


def many_agents(cluster, options):
    """Ten queues have more work than can be done, so the rate is a steady one. Then it is all cancelled."""
    cluster.node_timeout = NODE_TIMEOUT
    start(cluster)
    agents = options.scaled(AGENTS)
    with fleet(cluster, agents, options.slots) as load:
        command = ["sleep", options.task_seconds]
        jobs = together(lambda path: cluster.submit(command, count=1_000_000, queue=path), QUEUES)
        time.sleep(observe.WINDOW_SECONDS)
        with observe.reading(cluster, jobs) as reader:
            readings = observe.windows(cluster, load, COMPLETIONS, options)
        together(lambda job: (cluster.act(job, "cancel"), cluster.wait(job)), jobs)
    first, last, tally, lost = readings[0], readings[-1], load.result, nodes_lost(cluster)
    stored = successes(cluster)
    # A task that ends as its job is cancelled counts as cancelled, and a lost node's results are dropped.
    require(last.done <= stored <= tally.succeeded, f"{stored} successes among the {tally.succeeded} run")
    syncs = sum(first.at < moment <= last.at for moment in tally.syncs)
    rates = [later.rate_since(earlier) for earlier, later in itertools.pairwise(readings)]
    name = f"{agents:,} agents of {options.slots} slots, tasks of {1000 * options.task_seconds:g} ms"
    return [
        Figure(name, "completions/s", rates, at_least=10_000),
        Figure(f"  nodes lost, with a timeout of {NODE_TIMEOUT}", "", [lost], at_most=0),
        Figure("  syncs", "a second", [syncs / (last.at - first.at)]),
        Figure("  syncs that went unanswered", "", [tally.unanswered]),
        Figure("  longest wait for news to be taken", "s", [tally.longest_wait]),
        *observe.costs(first, last, completion=last.done - first.done, sync=syncs),
        *observe.read_times(reader.result),
    ]


def idle_agents(cluster, options):
    """The cost of a sync that brings and takes nothing. A short timeout has each agent poll every 2 s."""
    cluster.node_timeout = "6s"
    with fleet(cluster.start(), options.scaled(AGENTS), options.slots) as load:
        first = observe.Reading.take(cluster, load, 0)
        with observe.profiled(cluster, options):
            time.sleep(options.rounds * observe.WINDOW_SECONDS)
        last = observe.Reading.take(cluster, load, 0)
    syncs = sum(first.at < moment <= last.at for moment in load.result.syncs)
    return [
        Figure(
            f"Held polls of {options.scaled(AGENTS):,} idle agents",
            "a second",
            [syncs / (last.at - first.at)],
        ),
        *observe.costs(first, last, sync=syncs),
    ]


def core_grants(_cluster, options):
    """The core alone, at full size and at a tenth of it. Any smaller has too few queues to judge fairness."""
    from benchmarks.core import grant_timer

    costs = in_turns(options.rounds, grant_timer(1), grant_timer(0.1))
    large, small = ([1 / cost for cost in samples] for samples in costs)
    return [
        Figure("The core with 100,000 jobs, 1,000 queues and nodes", "grants/s", large, at_least=2000),
        Figure("  with a tenth of each", "grants/s", small),
        Figure("  a grant's cost against that at a tenth", "times", ratios(*costs), at_most=2),
    ]


def many_clients(cluster, options):
    """Each client is a user of its own. There is no node, so the jobs pile up."""
    start(cluster)
    cluster.api.patch("/settings", json={"max_waiting_jobs": {"*": "unlimited"}}).raise_for_status()
    tokens = [cluster.add_user(f"user{number}") for number in range(options.scaled(CLIENTS))]
    jobs = [cluster.submit(["true"], queue=path) for path in QUEUES]
    with (
        Background(submitters, cluster.port, tokens, QUEUES) as load,
        observe.reading(cluster, jobs) as reader,
    ):
        readings = observe.windows(cluster, load, "SELECT count(*) FROM jobs", options)
    cluster.server.kill()
    with observe.database_of(cluster) as database:
        query = "SELECT idempotency_key, id FROM jobs WHERE idempotency_key IS NOT NULL"
        stored = dict(database.exec_driver_sql(query).all())
    require(stored == load.result, "the database to hold the very jobs that were accepted, after kill -9")
    first, last = readings[0], readings[-1]
    rates = [later.rate_since(earlier) for earlier, later in itertools.pairwise(readings)]
    return [
        Figure(f"Separate jobs over REST from {len(tokens)} clients", "submits/s", rates, at_least=1000),
        *observe.costs(first, last, submit=last.done - first.done),
        *observe.read_times(reader.result),
    ]
