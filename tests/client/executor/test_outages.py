"""What a call is promised when the server restarts, a connection drops, or its node is lost."""

import time

import pytest

from fairgrant import Client
from tests.client.executor.helpers import results, started
from tests.client.executor.work import same


@pytest.fixture
def cluster(request, make_cluster):
    return make_cluster(node_timeout=getattr(request, "param", "60s")).start()


def test_restarts_of_the_server_lose_no_call_and_repeat_none(cluster, executor, latch, make_latch):
    cluster.add_agent("a", cpu=4)
    pool, long = executor(4), make_latch()
    spanning, large = pool.submit(long.hold, 0), bytes(9 << 20)
    started(long, 1)

    def work(number, ballast):
        time.sleep(0.001)
        return latch.mark(number), ballast

    futures = []
    for round in range(2):
        if round:
            cluster.restart()
        numbers = range(len(futures), len(futures) + 1000)
        futures += [pool.submit(work, number, large if number % 500 == 60 else b"") for number in numbers]
        futures[-950].result(timeout=60)
    cluster.server.kill()
    long.open()
    during = pool.submit(same, "during")
    cluster.start()

    assert results([spanning, during]) == [0, "during"]
    assert results(futures) == [(n, large if n % 500 == 60 else b"") for n in range(2000)]
    assert (latch.values(), long.values()) == (list(range(2000)), [0])
    pool.shutdown()
    assert {each["state"] for each in pool.job.attempts()} <= {"succeeded", "cancelled"}


def test_dropped_connections_on_both_sides_lose_no_call_and_repeat_none(cluster, executor, latch):
    links = cluster.link(), cluster.link()
    cluster.add_agent("a", url=links[0].url)
    with Client(links[1].url, cluster.admin_token) as client, executor(2, client=client) as pool:
        futures = [pool.submit(lambda n: time.sleep(0.002) or latch.mark(n), n) for n in range(1000)]
        for round in range(10):
            futures[round * 90].result(timeout=60)
            links[round % 2].cut()
            time.sleep(0.06)  # How long the cut lasts; any length must do.
            links[round % 2].mend()
        assert results(futures) == latch.values() == list(range(1000))


@pytest.mark.parametrize("cluster", ["4s"], indirect=True)
def test_a_lost_nodes_call_runs_again_elsewhere_unless_rerun_is_off(cluster, executor, latch):
    link = cluster.link()
    cluster.add_agent("a", url=link.url)
    again, once = executor(1).submit(latch.hold, 0), executor(1, rerun=False).submit(latch.hold, 1)
    started(latch, 2)
    cluster.add_agent("b")

    link.cut()

    assert once.exception(timeout=60).code == "node_lost"
    started(latch, 3)
    latch.open()
    assert again.result(timeout=60) == 0
    assert sorted((start.value, start.node) for start in latch.starts()) == [(0, "a"), (0, "b"), (1, "a")]
    link.mend()
    cluster.wait_for_node("a")
