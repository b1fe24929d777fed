"""No-op calls, timed in the same way for every contender. Peers run this module in their own environment."""

import statistics
import sys
from contextlib import contextmanager

from benchmarks import peers
from benchmarks.measure import require, seconds

SLOTS = 2


def nothing(number):
    return number


def measures(submit_all, gather):
    """`submit_all(numbers)` gives a future for each, and `gather` gives their values."""

    def rate(calls):
        elapsed, values = seconds(lambda: gather(submit_all(range(calls))))
        require(values == list(range(calls)), "each call to return its own number")
        return calls / elapsed

    def latency(calls):
        return 1000 * statistics.median(1 / rate(1) for _ in range(calls))

    return {"rate": rate, "latency": latency}


def of_executor(pool):
    return measures(
        lambda numbers: [pool.submit(nothing, number) for number in numbers],
        lambda futures: [future.result() for future in futures],
    )


@contextmanager
def _ray():
    with peers.ray_cluster(SLOTS) as ray:
        remote = ray.remote(nothing)
        yield measures(lambda numbers: [remote.remote(number) for number in numbers], ray.get)


@contextmanager
def _dask():
    with peers.dask_cluster(SLOTS) as client:
        # Dask's `map` is nearly twice as fast as its `submit`, so it has that advantage.
        yield measures(lambda numbers: client.map(nothing, numbers, pure=False), client.gather)


if __name__ == "__main__":
    # Through the module's real name, so that `nothing` travels by reference, as it does for the others.
    from benchmarks import calls

    peers.serve({"ray": calls._ray, "dask": calls._dask}[sys.argv[1]]())
