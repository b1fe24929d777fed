"""The contract of `concurrent.futures`, and what batching must not change about it."""

import asyncio
import concurrent.futures
import gc
import random
import threading
from concurrent.futures import FIRST_COMPLETED, FIRST_EXCEPTION, CancelledError, wait

import pytest

from fairgrant import Executor
from tests.client.executor.helpers import results, started, teach_batching
from tests.client.executor.work import fail, same
from tests.harness import wait_until


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    shared_cluster.add_agent("a", cpu=4)
    return shared_cluster


def test_submit_map_and_wait_behave_as_the_standard_librarys(executor, latch):
    pool = executor(2)
    assert isinstance(pool, concurrent.futures.Executor)
    assert pool.submit(dict, fn=1, self=2).result() == {"fn": 1, "self": 2}
    assert list(pool.map(pow, [2, 3, 4], [5, 2], chunksize=2)) == [32, 9]

    slow, quick = pool.submit(latch.hold, 0), pool.submit(same, 1)
    assert wait([slow, quick], return_when=FIRST_COMPLETED) == ({quick}, {slow})
    bad = pool.submit(fail, KeyError("k"))
    assert wait([slow, bad], return_when=FIRST_EXCEPTION) == ({bad}, {slow})
    with pytest.raises(TimeoutError):
        list(pool.map(latch.hold, range(1, 50), timeout=0.1))
    latch.open()
    pool.shutdown()
    assert latch.values() == [0, 1], "the rest of a map that timed out is cancelled"


def test_it_works_with_asyncio(executor, latch):
    pool = executor(1)

    async def main():
        loop = asyncio.get_running_loop()
        squares = await asyncio.gather(*(loop.run_in_executor(pool, pow, n, 2) for n in range(20)))
        blocker = loop.run_in_executor(pool, latch.hold, 0)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(loop.run_in_executor(pool, latch.mark, 1), 0.05)
        await asyncio.sleep(0)
        latch.open()
        await blocker
        return squares

    assert asyncio.run(main()) == [n * n for n in range(20)]
    pool.shutdown()
    assert latch.values() == [0]


def test_no_call_stays_behind_a_long_one_while_another_worker_could_be_had(executor, latch):
    pool = executor(4)
    teach_batching(pool)

    mixed = [pool.submit(latch.hold if n in (1, 2, 3) else same, n) for n in range(400)]

    assert len({start.pid for start in started(latch, 3)}) == 3
    assert results(mixed[:1] + mixed[4:]) == [0, *range(4, 400)]


def test_calls_batched_behind_a_long_one_are_not_running_and_can_be_cancelled(executor, latch):
    pool = executor(1)
    teach_batching(pool)

    before, long, *behind = [pool.submit(latch.hold if n == 1 else latch.mark, n) for n in range(50)]
    started(latch, 2)

    assert long.running()
    assert not long.cancel()
    assert not any(future.running() for future in behind)
    assert all(future.cancel() and future.cancel() for future in behind[1:])
    assert before.result(timeout=60) == 0
    assert wait(behind[1:], timeout=0).not_done == set()
    latch.open()
    pool.shutdown()
    assert latch.values() == [0, 1, 2]
    with pytest.raises(CancelledError):
        behind[-1].result()


def test_a_call_runs_exactly_when_cancel_says_that_it_is_too_late(executor, latch):
    pool, choose = executor(2), random.Random(1)
    teach_batching(pool)
    futures, cancelled = [], set()
    for _ in range(30):
        fresh = [pool.submit(latch.mark, number) for number in range(len(futures), len(futures) + 100)]
        futures += fresh
        fresh[0].result(timeout=60)
        cancelled |= {future for future in choose.sample(fresh, 30) if future.cancel()}
    pool.shutdown()

    ran = [number for number, future in enumerate(futures) if future not in cancelled]
    assert latch.values() == ran == [future.result() for future in futures if not future.cancelled()]


def test_a_callback_may_submit_cancel_and_raise(executor, latch, make_latch):
    pool, other, seen, done = executor(1), make_latch(), [], threading.Event()
    first, _, last = pool.submit(latch.hold, 0), pool.submit(other.hold, 1), pool.submit(same, 2)

    def callback(_):
        seen.extend([last.cancel(), pool.submit(same, 3)])
        done.set()
        raise SystemExit

    first.add_done_callback(callback)
    latch.open()
    assert done.wait(60)
    other.open()
    assert (seen[0], seen[1].result(timeout=60)) == (True, 3)


def test_threads_may_share_an_executor(executor):
    pool = executor(3)
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        sums = threads.map(lambda base: sum(pool.map(same, range(base, base + 500))), range(8))
        assert list(sums) == [sum(range(base, base + 500)) for base in range(8)]


def test_shutdown_finishes_the_queue_or_cancels_it(executor, latch):
    finishing, cancelling = executor(1), executor(1)
    kept = [finishing.submit(latch.hold, n) for n in range(3)]
    running, *dropped = [cancelling.submit(latch.hold, n) for n in range(3, 6)]
    started(latch, 2)

    finishing.shutdown(wait=False)
    cancelling.shutdown(wait=False, cancel_futures=True)

    assert all(future.cancelled() for future in dropped)
    with pytest.raises(RuntimeError, match="after shutdown"):
        finishing.submit(same, 0)
    latch.open()
    for pool in (finishing, cancelling):
        pool.shutdown()
        assert pool.job.refresh().state == "succeeded"
        assert pool.job.tasks["succeeded"] == 1
    assert [future.result(timeout=0) for future in (*kept, running)] == latch.values() == [0, 1, 2, 3]


def test_a_dropped_executor_finishes_its_calls_and_leaves_no_job_or_thread(cluster):
    pool = Executor(1, client=cluster.client)
    future, job = pool.submit(same, 7), pool.job
    del pool
    gc.collect()

    assert future.result(timeout=60) == 7
    assert job.wait(60).state == "succeeded"
    ours = (f"fairgrant-executor-{job.id}-", f"fairgrant-driver-{job.id}")
    wait_until(lambda: not [thread for thread in threading.enumerate() if thread.name.startswith(ours)])
