from tests.client.executor.work import same
from tests.harness import wait_until


def started(latch, count):
    wait_until(lambda: len(latch.starts()) >= count, f"{count} calls to start")
    return latch.starts()


def teach_batching(pool):
    """After many quick calls, the next ones travel in large batches."""
    assert list(pool.map(same, range(3000), timeout=60)) == list(range(3000))


def results(futures):
    return [future.result(timeout=60) for future in futures]
