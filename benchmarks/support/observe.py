"""Watching a server from outside: its database, its processes and its answers to reads."""

import contextlib
import shutil
import signal
import statistics
import subprocess
import time
from dataclasses import dataclass

import psutil

from benchmarks.loads.background import Background
from benchmarks.loads.clients import reader
from benchmarks.support.measure import Figure, require
from tests.harness import sql

WINDOW_SECONDS = 4


def database_of(cluster):
    return sql.connect(cluster.database or f"sqlite:///{cluster.data}/fairgrant.db")


def cpu_seconds(pid):
    """With that of the children that it has waited for."""
    return sum(psutil.Process(pid).cpu_times()[:4])


def megabytes(pid):
    return psutil.Process(pid).memory_info().rss / 1e6


@dataclass(frozen=True)
class Reading:
    at: float
    done: int
    server_cpu: float
    load_cpu: float
    server_megabytes: float

    @classmethod
    def take(cls, cluster, load, done):
        server = cluster.server.pid
        return cls(time.monotonic(), done, cpu_seconds(server), cpu_seconds(load.pid), megabytes(server))

    def rate_since(self, earlier):
        return (self.done - earlier.done) / (self.at - earlier.at)


def windows(cluster, load, query, options):
    """Readings at the edges of a window for each round. `query` counts the work done, in the database."""
    readings = []
    with database_of(cluster) as database, profiled(cluster, options):
        for number in range(options.rounds + 1):
            time.sleep(WINDOW_SECONDS if number else 0)
            readings.append(Reading.take(cluster, load, int(database.exec_driver_sql(query).scalar())))
    require(readings[-1].done > readings[0].done, "some work to be done")
    return readings


def costs(first, last, **counts):
    """The server's whole CPU time between two readings, divided by each count in turn."""
    used, elapsed = last.server_cpu - first.server_cpu, last.at - first.at
    return [
        *(Figure(f"  server CPU for each {name}", "µs", [1e6 * used / n]) for name, n in counts.items()),
        Figure("  server", "% of a core", [100 * used / elapsed]),
        Figure("  load", "% of a core", [100 * (last.load_cpu - first.load_cpu) / elapsed]),
    ]


def reading(cluster, jobs):
    """For a `with` block, and then for `read_times`."""
    return Background(reader, cluster.port, cluster.admin_token, jobs)


def reads_during(cluster, work):
    """Repeats the work beside a reader. Peers have no reader, so this is apart from the timed rounds."""
    with reading(cluster, [job["id"] for job in cluster.get("/jobs", limit=10)["items"]]) as load:
        until = time.monotonic() + WINDOW_SECONDS
        while time.monotonic() < until:
            work()
    return read_times(load.result)


def read_times(reads):
    times = [milliseconds for _, milliseconds in reads]
    require(len(times) > 1, "some reads")
    slowest, _ = max(reads, key=lambda read: read[1])
    percentile = statistics.quantiles(times, n=100, method="inclusive")[-1]
    return [
        Figure("  reads, 99th percentile", "ms", [percentile], at_most=250),
        Figure(f"    all {len(times):,}; slowest `{slowest.partition('?')[0]}`", "ms", times),
    ]


@contextlib.contextmanager
def profiled(cluster, options):
    """Samples the server's stacks, if a profile was asked for."""
    if not options.profile:
        yield
        return
    require(shutil.which("py-spy"), "py-spy on the PATH; pip install py-spy")
    command = ["py-spy", "record", "--nonblocking", "--format", "raw", "--output", options.profile]
    with subprocess.Popen([*command, "--pid", str(cluster.server.pid)], stdout=subprocess.DEVNULL) as spy:
        try:
            yield
        finally:
            spy.send_signal(signal.SIGINT)
