"""A server over time: after a crash, through a million tasks, and with nothing to do."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import scale
from benchmarks.support import observe, stored
from benchmarks.support.measure import Figure, require
from tests.harness import wait_until

LIVE_JOBS, PAST_ATTEMPTS = 100_000, 1_000_000
TASKS, JOBS_IN_A_QUEUE = 1_000_000, 10
# Longer than a held poll, and than spare runners stay.
IDLE_SECONDS = 25


def restart(cluster, options):
    """From kill -9, amid the work of 100 agents, to the first grant of the next server."""

    def ask(query):
        with observe.database_of(cluster) as database:
            return database.exec_driver_sql(query).scalar()

    def once():
        killed_at = time.time()
        cluster.server.kill()
        newer = f"FROM grants WHERE id > {ask('SELECT max(id) FROM grants')}"
        cluster.start()
        # Timed here, since a grant's own time is from before its commit.
        wait_until(lambda: ask(f"SELECT count(*) {newer}"), "a grant")
        return time.time() - killed_at

    live, past = options.scaled(LIVE_JOBS), 1000 * options.scaled(PAST_ATTEMPTS / 1000)
    stored.fill(cluster, past)
    jobs = stored.add_waiting(cluster, live, ["sleep", "1"], count=1000)
    with scale.fleet(cluster.start(), agents=100, slots=2):
        times = [once() for _ in range(options.rounds // 2 + 1)]
        before = ask(scale.COMPLETIONS)
        with observe.reading(cluster, jobs) as reader, observe.profiled(cluster, options):
            time.sleep(2 * observe.WINDOW_SECONDS)
        require(ask(scale.COMPLETIONS) > before, "tasks to succeed after the restart")
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{cluster.server.pid}/status").read_text())
    require(ask("SELECT count(*) FROM jobs WHERE ended_at IS NULL") == live, "every job to be live")
    require(ask("SELECT count(*) FROM attempts") > past, "the past to be stored")
    return [
        Figure(f"Restart with {live:,} jobs and {past:,} attempts", "s", times, at_most=10),
        Figure("  the server's peak memory", "MB", [int(peak[1]) * 1024 / 1e6], at_most=1000),
        *observe.read_times(reader.result),
    ]


def million_tasks(cluster, options):
    """Ten queues each run ten jobs, one after another, of 1 ms tasks on 50 agents.

    Flat is taken to mean that the rate falls by a fifth at most, and that memory grows by a tenth at most.
    """

    def submit(path):
        return cluster.submit(["sleep", "0.001"], count=size, queue=path)

    def work_through(path, job):
        for number in range(JOBS_IN_A_QUEUE):
            ended = cluster.wait(submit(path) if number else job, timeout=180)
            require(ended["state"] == "succeeded", "each job to succeed")

    jobs = JOBS_IN_A_QUEUE * len(scale.QUEUES)
    size = options.scaled(TASKS / jobs)
    total, readings = size * jobs, []
    scale.start(cluster)
    firsts = [submit(path) for path in scale.QUEUES]
    with (
        observe.database_of(cluster) as database,
        observe.reading(cluster, firsts) as reader,
        ThreadPoolExecutor(len(firsts)) as pool,
        scale.fleet(cluster, agents=50, slots=2) as load,
        observe.profiled(cluster, options),
    ):
        queues = [pool.submit(work_through, *pair) for pair in zip(scale.QUEUES, firsts, strict=True)]
        while not readings or (readings[-1].done < total and not all(queue.done() for queue in queues)):
            done = int(database.exec_driver_sql(scale.COMPLETIONS).scalar())
            readings.append(observe.Reading.take(cluster, load, done))
            time.sleep(0.2)
        for queue in queues:
            queue.result()
    require(scale.successes(cluster) == load.result.succeeded == total, "each task to run and succeed once")
    a, b, c, d = (
        next((each for each in readings if each.done >= total * part), readings[-1])
        for part in (0.05, 0.3, 0.7, 0.95)
    )
    require(a.at < b.at and c.at < d.at, "a run long enough to have parts; raise --scale")
    early, late = b.rate_since(a), d.rate_since(c)
    return [
        Figure(f"{total:,} tasks through one server", "tasks/s", [readings[-1].rate_since(readings[0])]),
        Figure("  from 5% to 30% of the way", "tasks/s", [early]),
        Figure("  from 70% to 95%", "tasks/s", [late]),
        Figure("  late against early", "times", [late / early], at_least=0.8),
        Figure("  the server's memory at 30%", "MB", [b.server_megabytes]),
        Figure("  at 95%", "MB", [d.server_megabytes]),
        Figure("  late against early", "times", [d.server_megabytes / b.server_megabytes], at_most=1.1),
        *observe.costs(a, d, completion=d.done - a.done),
        *observe.read_times(reader.result),
    ]


def idle(cluster, _options):
    """A server and a real agent, from just after eight tasks have run at once."""

    def total(measure, process):
        return sum(measure(each.pid) for each in (process, *process.descendants()))

    def cpu_seconds():
        return [total(observe.cpu_seconds, process) for process in (cluster.server, agent)]

    agent, gate = cluster.start().add_agent("a", cpu=8), cluster.gate()
    job = cluster.submit(gate.command(), count=8)
    cluster.wait_for_tasks(job, running=8)
    gate.open()
    require(cluster.wait(job)["state"] == "succeeded", "the tasks to succeed")
    warm, before = total(observe.megabytes, agent), cpu_seconds()
    time.sleep(IDLE_SECONDS)
    ours = [100 * (now - then) / IDLE_SECONDS for now, then in zip(cpu_seconds(), before, strict=True)]
    require(cluster.get("/nodes/a")["state"] == "ready", "the node to stay ready")
    return [
        Figure("Idle server", "% of a core", ours[:1], at_most=1),
        Figure("  memory", "MB", [observe.megabytes(cluster.server.pid)]),
        Figure("Idle agent with its runners", "% of a core", ours[1:], at_most=1),
        Figure("  memory", "MB", [total(observe.megabytes, agent)], at_most=100),
        Figure("  memory just after 8 tasks at once", "MB", [warm]),
    ]
