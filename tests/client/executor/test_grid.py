"""Every pair of call count and worker count. EXECUTOR_GRID=all runs the whole grid, and not a few pairs."""

import itertools
import os
from collections import Counter
from concurrent.futures import as_completed

import pytest

from tests.client.executor.helpers import started
from tests.client.executor.work import same

SIZES = [2**power for power in range(8)]
FEW = [(1, 1), (1, 128), (128, 1), (8, 8), (128, 16), (32, 128)]
PAIRS = list(itertools.product(SIZES, SIZES)) if os.environ.get("EXECUTOR_GRID") == "all" else FEW


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    shared_cluster.add_agent("a", cpu=128)
    return shared_cluster


@pytest.mark.parametrize(("calls", "workers"), PAIRS)
def test_each_future_gets_its_own_value_once_from_as_many_processes_as_can_work(
    executor, latch, calls, workers
):
    callbacks = Counter()
    with executor(workers) as pool:
        futures = {pool.submit(latch.hold, number): number for number in range(calls)}
        for future in futures:
            future.add_done_callback(lambda done: callbacks.update([done.result()]))
        blocked = started(latch, min(calls, workers))
        assert len({start.pid for start in blocked}) == len(blocked) == min(calls, workers)
        latch.open()
        assert all(future.result() == futures[future] for future in as_completed(futures, timeout=60))

        kinds = [(number, number / 4, None)[number % 3] for number in range(calls + 2)]
        assert [(type(it), it) for it in pool.map(same, kinds)] == [(type(it), it) for it in kinds]

    assert latch.values() == sorted(callbacks.elements()) == list(range(calls))
    assert len({start.pid for start in latch.starts()}) == min(calls, workers)
    assert pool.job.refresh().state == "succeeded"
    assert pool.job.info["peak_grants"] <= workers
