import contextlib
import itertools

import pytest

from fairgrant import Executor
from tests.client.executor.work import Latch


@pytest.fixture
def executor(cluster):
    """`executor(max_workers, ...)` on the test's cluster. None outlasts the test, whatever its calls do."""
    pools = []

    def make(*arguments, **options):
        pools.append(Executor(*arguments, **{"client": cluster.client, **options}))
        return pools[-1]

    yield make
    for pool in pools:
        cluster.act(pool.job.id, "cancel")
        pool.shutdown()


@pytest.fixture
def make_latch(tmp_path, executor):
    """It depends on `executor` so that latches open before pools are shut down."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def make():
            latch = Latch(tmp_path / f"latch-{next(numbers)}")
            stack.callback(latch.open)
            return latch

        yield make


@pytest.fixture
def latch(make_latch):
    return make_latch()
