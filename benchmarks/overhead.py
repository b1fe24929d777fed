"""What a task costs on two slots, beside the peers. All stay up and warm, and take turns."""

import contextlib
import multiprocessing
import statistics
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.support import contenders, observe
from benchmarks.support.measure import Figure, in_turns, ratios, require, seconds
from benchmarks.support.peers import Peer
from fairgrant import Executor

PEERS = ("Ray", "Dask", "HyperQueue")
TASKS, CALLS, QUEUES = 5000, 3000, 100
TRUE = ["/bin/true"]


@contextlib.contextmanager
def _beside_peers(cluster):
    cluster.start().add_agent("a", cpu=contenders.SLOTS)
    with contextlib.ExitStack() as stack:
        yield {
            name: stack.enter_context(Peer("benchmarks.support.contenders", name, cluster.folder))
            for name in PEERS
        }


def _runners(cluster, peers):
    """By name, functions of a command and a count, each seen to start as many processes as it is asked to."""
    runners = {"Fairgrant": partial(_run, cluster), "xargs -P2": _xargs}
    runners |= {name: partial(peer.measure, "run") for name, peer in peers.items()}
    for name, run in runners.items():
        marks = cluster.work / name
        run(["/bin/sh", "-c", 'echo $$ >> "$0"', str(marks)], 50)
        require(len(marks.read_text().split()) == 50, f"{name} to run each task once")
    return runners


def _run(cluster, command, count):
    elapsed, job = seconds(lambda: cluster.client.submit(command, count=count).wait())
    _require_each_task_ran_once(cluster, job.id, count)
    return elapsed


def _xargs(command, count):
    return seconds(
        lambda: subprocess.run(["xargs", "-P2", "-n1", *command], input=b"x\n" * count, check=True)
    )[0]


def _require_each_task_ran_once(cluster, job, count):
    found = sorted((each["task"], each["state"], each["exit_code"]) for each in cluster.attempts(job))
    require(found == [(task, "succeeded", 0) for task in range(count)], "one successful attempt of each task")


def _rates(rounds, timers, counts):
    """Samples by name. A timer takes a count and gives seconds; a tenth of the work warms it up."""
    for name, timer in timers.items():
        timer(counts[name] // 10 + 1)
    table = [
        {name: counts[name] / timer(counts[name]) for name, timer in timers.items()} for _ in range(rounds)
    ]
    return {name: [row[name] for row in table] for name in timers}


def _latencies(rounds, timers):
    def when_idle(timer):
        time.sleep(0.02)  # or what the contender before left running would be charged to this one
        return 1000 * timer(1)

    return dict(
        zip(timers, in_turns(rounds, *(partial(when_idle, each) for each in timers.values())), strict=True)
    )


def _figures(title, unit, samples):
    return [
        Figure(title if name == "Fairgrant" else f"  {name}", unit, each) for name, each in samples.items()
    ]


def _against(rates, rivals, **targets):
    """Fairgrant's speed against that of the best of the rivals, round by round."""
    best = max(rivals, key=lambda name: statistics.median(rates[name]))
    among = f", the best of {len(rivals)}" if len(rivals) > 1 else ""
    return Figure(
        f"  speed against {best}{among}", "times", ratios(rates["Fairgrant"], rates[best]), **targets
    )


def many_tasks(cluster, options):
    count = options.scaled(TASKS)
    with _beside_peers(cluster) as peers, observe.profiled(cluster, options):
        timers = {name: partial(run, TRUE) for name, run in _runners(cluster, peers).items()}
        rates = _rates(options.rounds, timers, dict.fromkeys(timers, count))
    return [
        *_figures(f"{count:,} `/bin/true` on 2 slots", "tasks/s", rates),
        _against(rates, ["xargs -P2"], at_least=1.1, aim=1.5),
        _against(rates, PEERS, at_least=2),
        *observe.reads_during(cluster, lambda: cluster.client.submit(TRUE, count=count).wait()),
    ]


def one_task(cluster, options):
    with _beside_peers(cluster) as peers, observe.profiled(cluster, options):
        timers = {name: partial(run, TRUE) for name, run in _runners(cluster, peers).items()}
        times = _latencies(options.scaled(25) * options.rounds, timers)
    rates = {name: [1 / each for each in samples] for name, samples in times.items()}
    return [
        *_figures("One task on an idle cluster, submit to result", "ms", times),
        _against(rates, ["Dask"], at_least=1),
        _against(rates, ["Ray", "HyperQueue"], aim=1),
        *observe.reads_during(cluster, lambda: cluster.client.submit(TRUE).wait()),
    ]


def no_op_calls(cluster, options):
    count = options.scaled(CALLS)
    with (
        ProcessPoolExecutor(contenders.SLOTS, multiprocessing.get_context("spawn")) as local,
        _beside_peers(cluster) as peers,
        Executor(contenders.SLOTS, client=cluster.client, idle_timeout="1h") as pool,
    ):
        timers = {
            "Fairgrant": contenders.of_executor(pool),
            "ProcessPoolExecutor": contenders.of_executor(local),
        }
        timers |= {name: partial(peer.measure, "call") for name, peer in peers.items()}
        # HyperQueue starts an interpreter for each call, so it gets few.
        rates = _rates(
            options.rounds, timers, {**dict.fromkeys(timers, count), "HyperQueue": count // 100 + 2}
        )
        del timers["HyperQueue"]
        times = _latencies(options.scaled(15) * options.rounds, timers)
        reads = observe.reads_during(cluster, lambda: timers["Fairgrant"](count))
    return [
        *_figures(f"Executor, {count:,} no-op calls on 2 workers", "calls/s", rates),
        _against(rates, ["Ray", "Dask"], at_least=2),
        _against(rates, ["ProcessPoolExecutor"], aim=1),
        *reads,
        *_figures("One call to an idle worker", "ms", times),
    ]


def many_queues(cluster, rounds):
    """The clock runs from when the node is resumed, so that every queue is busy from the first task."""

    def ours():
        cluster.api.post("/nodes/a/drain").raise_for_status()
        jobs = [cluster.submit(TRUE, count=TASKS // QUEUES, queue=path) for path in paths]
        last = cluster.submit(TRUE, after_jobs=jobs)
        elapsed, _ = seconds(lambda: (cluster.api.post("/nodes/a/resume"), cluster.wait(last)))
        for job in jobs:
            _require_each_task_ran_once(cluster, job, TASKS // QUEUES)
        return TASKS / elapsed

    cluster.start().add_agent("a", cpu=contenders.SLOTS)
    paths = [f"team{number // 10}.group{number % 10}" for number in range(QUEUES)]
    for path in paths:
        cluster.put_queue(path)
    mine, theirs = in_turns(rounds, ours, lambda: TASKS / _xargs(TRUE, TASKS))
    rates = {"Fairgrant": mine, "xargs -P2": theirs}
    return [
        *_figures(f"{TASKS:,} `/bin/true` in {QUEUES} queues", "tasks/s", rates),
        _against(rates, ["xargs -P2"], at_least=0.9),
    ]
