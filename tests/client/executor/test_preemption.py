"""What a call is promised when its worker is preempted or killed."""

import os
import signal

import pytest

from fairgrant import WorkerLost
from tests.client.executor.helpers import results, started, teach_batching
from tests.client.executor.work import same


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    shared_cluster.add_agent("a", cpu=1)
    shared_cluster.put_queue("urgent", min={"cpu": 1}, preempt_after="0.1s")
    return shared_cluster


@pytest.mark.parametrize("rerun", [True, False])
def test_preemption_touches_only_the_call_that_was_running(cluster, executor, latch, rerun):
    pool = executor(1, rerun=rerun)
    teach_batching(pool)
    futures = [pool.submit(latch.hold if n == 5 else latch.mark, n) for n in range(10)]
    started(latch, 6)

    assert cluster.wait(cluster.submit(["true"], queue="urgent"))["state"] == "succeeded"
    latch.open()

    victim = futures.pop(5)
    assert results(futures) == [0, 1, 2, 3, 4, 6, 7, 8, 9]
    if rerun:
        assert victim.result(timeout=60) == 5
    else:
        with pytest.raises(WorkerLost, match="on a, was preempted") as raised:
            victim.result(timeout=60)
        assert raised.value.code == "preempted"
    assert latch.values() == sorted([*range(10), *[5] * rerun])


def test_a_call_that_ends_within_the_grace_period_keeps_its_result(cluster, executor, latch):
    def patient():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        latch.mark(0)
        return signal.sigwait([signal.SIGTERM])

    future = executor(1).submit(patient)
    started(latch, 1)
    cluster.submit(["true"], queue="urgent")
    assert future.result(timeout=60) == signal.SIGTERM
    assert latch.values() == [0]


def test_a_call_that_kills_its_whole_worker_fails_and_its_batch_does_not(executor):
    pool = executor(1)
    teach_batching(pool)

    def vandal():
        os.kill(os.getppid(), signal.SIGKILL)
        signal.pause()

    futures = [pool.submit(vandal) if n == 5 else pool.submit(same, n) for n in range(10)]

    assert futures.pop(5).exception(timeout=60).code == "crashed"
    assert results(futures) == [0, 1, 2, 3, 4, 6, 7, 8, 9]
