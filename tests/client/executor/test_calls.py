"""What a call may be, and the ways in which one fails alone."""

import ctypes
import hashlib
import os
import random
import signal
import subprocess
import sys
import threading
import traceback

import pytest

from fairgrant import Executor, FairgrantError, WorkerLost
from tests.client.executor.helpers import results, started, teach_batching
from tests.client.executor.work import NeedsTwo, Unloadable, fail, same
from tests.harness import is_alive, wait_until


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    shared_cluster.add_agent("a", cpu=4)
    return shared_cluster


@pytest.fixture(scope="module")
def pool(cluster):
    with Executor(1, client=cluster.client, idle_timeout="1h") as pool:
        yield pool


def test_lambdas_closures_and_local_classes_travel(pool):
    offset = 5

    class Point:
        def __init__(self, x):
            self.x = x

    assert pool.submit(lambda x: x + offset, 1).result() == 6
    point = pool.submit(lambda p: Point(p.x * 2), Point(4)).result()
    assert (type(point), point.x) == (Point, 8)
    assert pool.submit(lambda: lambda: offset).result()() == 5


def test_values_larger_than_a_request_travel_both_ways(pool):
    data = random.Random(0).randbytes(70 << 20)
    digest = hashlib.sha256(pool.submit(same, data).result(timeout=120)).digest()
    assert digest == hashlib.sha256(data).digest()


def test_an_exception_arrives_with_its_remote_traceback(pool):
    error = pool.submit(fail, KeyError("absent")).exception()
    shown = "".join(traceback.format_exception(error))
    assert (type(error), error.args) == (KeyError, ("absent",))
    assert f"task 0 of job {pool.job.id} on a" in shown
    assert 'work.py", line' in shown
    assert "raise error" in shown


def test_awkward_exceptions_keep_what_they_can(pool):
    error = pool.submit(lambda: fail(NeedsTwo("db", 5432))).exception()
    assert (type(error), str(error), error.port) == (NeedsTwo, "db:5432 is down", 5432)
    assert pool.submit(sys.exit, 3).exception().code == 3
    assert pool.submit(open, "/absent").exception().filename == "/absent"

    error = pool.submit(lambda: fail(ValueError("held", threading.Lock()))).exception()
    assert (type(error), error.code) == (FairgrantError, "unpicklable")
    assert "ValueError: ('held'" in str(error)
    assert "raise error" in str(error.__cause__)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        ((same, threading.Lock()), TypeError, "The call cannot be pickled"),
        ((same, Unloadable()), ValueError, "The worker cannot unpickle the call"),
        ((lambda: threading.Lock(),), TypeError, "its result cannot be pickled"),
        ((Unloadable,), ValueError, "its result cannot be unpickled"),
        ((5,), TypeError, "not callable"),
        ((os._exit, 0), WorkerLost, "exited with code 0"),
        ((ctypes.string_at, 0), WorkerLost, "signal 11"),
        ((lambda: os.kill(os.getpid(), signal.SIGTERM),), WorkerLost, "signal 15"),
    ],
)
def test_a_bad_call_in_a_batch_fails_alone_and_the_rest_run_once(pool, latch, call, kind, words):
    teach_batching(pool)

    futures = [pool.submit(*call) if n == 20 else pool.submit(latch.mark, n) for n in range(41)]

    error = futures.pop(20).exception(timeout=60)
    assert type(error) is kind
    assert words in "".join(traceback.format_exception_only(error))
    assert results(futures) == latch.values() == [*range(20), *range(21, 41)]


def test_a_crash_is_seen_and_cleared_up_though_the_call_left_processes(pool, tmp_path):
    def crash():
        if not (pid := os.fork()):
            signal.pause()
        (tmp_path / "pid").write_text(str(pid))
        os.abort()

    assert pool.submit(crash).exception(timeout=60).code == "crashed"
    wait_until(lambda: not is_alive((tmp_path / "pid").read_text()))


def test_a_process_killed_while_idle_costs_no_call(pool):
    pid = pool.submit(os.getpid).result()
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))
    assert pool.submit(os.getpid).result(timeout=60) != pid


def test_a_call_that_holds_the_gil_parks_no_other(executor, latch):
    def seize():
        latch.mark(0)
        ctypes.PyDLL(None).pause()

    pool = executor(2)
    teach_batching(pool)
    _, *rest = [pool.submit(seize), *(pool.submit(same, n) for n in range(100))]
    started(latch, 1)
    assert results(rest) == list(range(100))


def test_a_call_past_the_memory_limit_fails_alone_and_says_so(executor):
    def hoard():
        held = b"x" * (400 << 20)
        signal.pause()
        return held

    pool = executor(1, resources={"memory": "128M"})
    hog, after = pool.submit(hoard), pool.submit(same, 1)
    with pytest.raises(WorkerLost, match="more memory than its limit of 128 MiB"):
        hog.result(timeout=60)
    assert after.result(timeout=60) == 1


def test_a_call_may_start_processes(pool):
    def nested():
        from concurrent.futures import ProcessPoolExecutor

        with ProcessPoolExecutor(1) as inner:
            return inner.submit(pow, 2, 3).result(), subprocess.run(["sh", "-c", "exit 4"]).returncode

    assert pool.submit(nested).result(timeout=60) == (8, 4)


def test_an_argument_may_be_changed_once_it_is_submitted(pool, latch):
    pool.submit(latch.hold, 0)
    numbers, futures = [], []
    for number in range(3):
        numbers.append(number)
        futures.append(pool.submit(same, numbers))
    latch.open()
    assert results(futures) == [[0], [0, 1], [0, 1, 2]]


def test_what_calls_write_in_a_shipped_folder_can_be_fetched(cluster, tmp_path):
    def write(name):
        with open(name, "w") as file:
            file.write(name)
        threading.Thread(target=threading.Event().wait).start()  # It keeps its process from exiting.

    (tmp_path / "project").mkdir()
    with Executor(2, cwd=tmp_path / "project", ship=True, client=cluster.client) as pool:
        list(pool.map(write, "abc", timeout=60))
    pool.job.fetch(tmp_path / "fetched")
    assert {path.name: path.read_text() for path in (tmp_path / "fetched").iterdir()} == {n: n for n in "abc"}
