"""The same work for each peer, timed in the peer's own process. This runs in the peers' environment.

Each offers `run(command, count)` and `call(count)`, which check the work and give the seconds that it took.
"""

import contextlib
import os
import sys
import tempfile
import time

from benchmarks.support import peers
from benchmarks.support.measure import require, seconds

SLOTS = 2


def nothing(number):
    return number


def spawn(_number, command):
    """The cheapest way that Python has to run a process."""
    return os.waitpid(os.posix_spawn(command[0], command, {}), 0)[1]


def measures(apply):
    """`apply(function, numbers, **keywords)` gives the function's value for each number."""

    def run(command, count):
        elapsed, statuses = seconds(lambda: apply(spawn, range(count), command=command))
        require(statuses == [0] * count, "each task to exit with 0")
        return elapsed

    def call(count):
        elapsed, values = seconds(lambda: apply(nothing, range(count)))
        require(values == list(range(count)), "each call to return its own number")
        return elapsed

    return {"run": run, "call": call}


def of_executor(pool):
    def apply(function, numbers):
        return [future.result() for future in [pool.submit(function, number) for number in numbers]]

    return measures(apply)["call"]


@contextlib.contextmanager
def _ray():
    import ray

    with tempfile.TemporaryDirectory() as folder:  # Ray's sockets need a short path.
        unprobed = {"num_gpus": 0, "resources": {"TPU": 0}, "include_dashboard": False}
        ray.init(
            num_cpus=SLOTS, _node_ip_address="127.0.0.1", _temp_dir=folder, log_to_driver=False, **unprobed
        )
        remote = {each: ray.remote(enable_task_events=False)(each) for each in (nothing, spawn)}
        try:
            yield measures(
                lambda function, numbers, **keywords: ray.get(
                    [remote[function].remote(number, **keywords) for number in numbers]
                )
            )
        finally:
            ray.shutdown()


@contextlib.contextmanager
def _dask():
    import dask
    from distributed import Client, LocalCluster

    # Tiny tasks go faster when all are sent to the workers at once, and nothing watches or moves them.
    settings = {
        "scheduler.worker-saturation": "inf",
        "scheduler.work-stealing": False,
        "worker.profile.enabled": False,
    }
    dask.config.set({f"distributed.{name}": value for name, value in settings.items()})
    options = {"n_workers": SLOTS, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        # Dask's `map` is nearly twice as fast as its `submit`, so it has that advantage.
        yield measures(
            lambda function, numbers, **keywords: client.gather(
                client.map(function, numbers, pure=False, **keywords)
            )
        )


class _Polled(Exception):
    """Leaves HyperQueue's own wait after one look, since it would sleep for a second before the next."""


@contextlib.contextmanager
def _hyperqueue():
    """With no journal, which only its `hq` program has, and with tasks' output thrown away."""
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig
    from hyperqueue.task.function import PythonEnv

    def perform(add_task, count):
        job, status = Job(), {}
        for number in range(count):
            add_task(job, number)

        def look(jobs):
            status.update(jobs[submitted.id])
            raise _Polled

        began = time.perf_counter()
        submitted = client.submit(job)
        while not status.get("completed"):
            # Seldom enough to leave it the cores, and often enough to add 1% at most to a long job.
            time.sleep(max((time.perf_counter() - began) / 100, 0.0001))
            with contextlib.suppress(Exception):
                client.connection.wait_for_jobs([submitted.id], look)
            require(status, "HyperQueue to tell of the job")
        elapsed = time.perf_counter() - began
        require(status["finished"] == count, "each task to succeed")
        client.forget(submitted)
        return elapsed

    quiet = {"stdout": None, "stderr": None}
    with tempfile.TemporaryDirectory() as folder, LocalCluster(folder, WorkerConfig(SLOTS)) as cluster:
        client = cluster.client(python_env=PythonEnv(sys.executable))
        yield {
            "run": lambda command, count: perform(lambda job, _: job.program(command, **quiet), count),
            "call": lambda count: perform(lambda job, n: job.function(nothing, args=(n,), **quiet), count),
        }


if __name__ == "__main__":
    # Through the module's real name, so that functions travel by reference, as they do for the others.
    from benchmarks.support import contenders

    peers.serve(getattr(contenders, f"_{sys.argv[1].lower()}")())
