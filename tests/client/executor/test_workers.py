"""How workers start, and how the pool takes and returns grants."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import BrokenExecutor
from pathlib import Path

import pytest

from fairgrant import Refused
from tests.client.executor.helpers import results, started
from tests.client.executor.work import fail, same
from tests.harness import is_alive, wait_until


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    shared_cluster.add_agent("a", cpu=2, gpu=2)
    shared_cluster.add_agent("b", cpu=1)
    return shared_cluster


@pytest.fixture
def program(cluster, tmp_path):
    """Start a user's script, which finds the cluster through its environment."""
    children = []

    def start(source):
        (tmp_path / "main.py").write_text(textwrap.dedent(source))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, tmp_path / "main.py"]
        children.append(subprocess.Popen(command, env=cluster.env(), cwd=cluster.work, **pipes))
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.communicate()


def grants(cluster, pool):
    return cluster.items("/grants", job=pool.job.id)


def test_a_script_uses_its_own_functions_modules_and_initializer(cluster, program, tmp_path):
    (tmp_path / "mine.py").write_text("def triple(x):\n    return 3 * x\n")
    child = program("""
        import os, mine
        from fairgrant import Executor

        model, cache, scale = None, {}, 1

        def load(size):
            global model
            model, cache["size"] = f"model {size}", size

        def work(x):
            return model, cache["size"], scale * mine.triple(x), os.getcwd()

        pool = Executor(1, initializer=load, initargs=[7])
        print(*pool.submit(work, 1).result())
        scale = 10
        pool.submit(os._exit, 1).exception()
        # Never shut down: the interpreter waits for it on the way out.
        pool.submit(work, 1).add_done_callback(lambda future: print(*future.result()))
    """)
    out, err = child.communicate(timeout=60)
    assert (out, err) == (f"model 7 7 3 {cluster.work}\nmodel 7 7 30 {cluster.work}\n", "")
    assert cluster.items("/jobs")[0]["state"] == "succeeded"


def test_a_class_that_comes_back_from_a_worker_is_left_as_it_was(program):
    child = program("""
        from fairgrant import Executor

        class Scaled:
            def value(self):
                return scale

        scale = 1
        with Executor(1) as pool:
            returned = pool.submit(Scaled).result()
            scale = 2
            print(type(returned) is Scaled, returned.value(), pool.submit(returned.value).result())
    """)
    assert child.communicate(timeout=60) == ("True 2 2\n", "")


def test_the_example_runs(cluster):
    example = Path(__file__).parents[3] / "examples" / "executor.py"
    done = subprocess.run([sys.executable, example], env=cluster.env(), capture_output=True, text=True)
    assert "78,498 primes below 1,000,000" in done.stdout, done.stderr


def test_resources_and_devices_are_set_before_the_worker_starts(executor, latch, tmp_path):
    def look(number):
        latch.hold(number)
        at_start = dict(
            each.split("=", 1) for each in Path("/proc/self/environ").read_text().split("\0")[:-1]
        )
        return [at_start[name] for name in ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "MODE", "PWD")]

    pool = executor(4, resources={"gpu": 1}, env={"MODE": "fast"}, cwd=tmp_path)
    futures = [pool.submit(look, number) for number in range(2)]
    started(latch, 2)
    latch.open()
    assert sorted(results(futures)) == [[device, "1", "fast", str(tmp_path)] for device in "01"]


def test_the_pool_grows_with_demand_and_returns_what_it_does_not_use(cluster, executor, latch):
    pool = executor(50, idle_timeout=0.2)
    assert not grants(cluster, pool)

    futures = [pool.submit(latch.hold, number) for number in range(10)]
    pids = [start.pid for start in started(latch, 3)]
    latch.open()
    assert results(futures) == list(range(10)), "it works with the 3 that there is room for"

    wait_until(lambda: not grants(cluster, pool) and not cluster.items("/requests", job=pool.job.id))
    assert not any(map(is_alive, pids))
    assert pool.submit(same, 1).result(timeout=60) == 1


def test_a_trickle_of_calls_keeps_only_the_worker_that_it_needs(cluster, executor, latch):
    pool = executor(3, idle_timeout=0.5)
    futures = [pool.submit(latch.hold, number) for number in range(3)]
    started(latch, 3)
    latch.open()
    results(futures)
    wait_until(lambda: pool.submit(same, True).result() and len(grants(cluster, pool)) == 1)


def test_a_busy_pool_lets_a_waiting_job_have_its_share(cluster, executor, latch):
    pool = executor(3, yield_after=0.1)
    futures = [pool.submit(lambda n: (latch.mark(n), time.sleep(0.25)), n) for n in range(2000)]
    wait_until(lambda: len(grants(cluster, pool)) == 3)
    cluster.put_queue("other")

    assert cluster.wait(cluster.submit(["true"], queue="other"), timeout=120)["state"] == "succeeded"

    wait_until(lambda: len(grants(cluster, pool)) == 3)
    pool.shutdown(cancel_futures=True)
    assert latch.values() == [n for n, future in enumerate(futures) if not future.cancelled()]
    assert futures[-1].cancelled()


def test_a_busy_worker_leaves_a_draining_node_between_calls(cluster, executor):
    pool = executor(1, yield_after=0.4, resources={"gpu": 1})
    futures = [pool.submit(time.sleep, 0.05) for _ in range(10_000)]
    futures[0].result(timeout=60)
    try:
        cluster.client.drain_node("a")
        cluster.wait_for_node("a", "drained")
    finally:
        cluster.client.resume_node("a")
    pool.shutdown(cancel_futures=True)
    assert all(future.cancelled() or not future.exception() for future in futures)


@pytest.mark.parametrize(
    ("number", "timeout", "state"), [(signal.SIGKILL, 3, "failed"), (signal.SIGINT, 600, "cancelled")]
)
def test_a_program_that_is_killed_or_interrupted_leaves_nothing_running(
    cluster, program, number, timeout, state
):
    child = program(f"""
        import os, signal
        from fairgrant import Executor

        with Executor(1, heartbeat_timeout={timeout}) as pool:
            pid = pool.submit(os.getpid).result()
            endless = pool.submit(signal.pause)
            print(pool.job.id, pid, flush=True)
            endless.result()
    """)
    job, pid = map(int, child.stdout.readline().split())
    child.send_signal(number)
    child.wait(60)

    assert cluster.wait(job)["state"] == state
    assert not is_alive(pid)
    assert not cluster.items("/grants", job=job)


def test_cancelling_the_job_breaks_the_executor(executor, latch):
    pool = executor(1)
    futures = [pool.submit(latch.hold, number) for number in range(3)]
    started(latch, 1)
    pool.job.cancel()
    for future in futures:
        with pytest.raises(BrokenExecutor, match=f"job {pool.job.id} was cancelled"):
            future.result(timeout=60)
    with pytest.raises(BrokenExecutor):
        pool.submit(same, 0)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"initializer": fail, "initargs": [OSError("no model")]}, "initializer failed: OSError: no model"),
        ({"initializer": os._exit, "initargs": [9]}, "the initializer exited with code 9"),
        ({"python": "/absent/python"}, "cannot run '/absent/python'"),
        ({"cwd": "/absent"}, "cannot enter the working folder '/absent'"),
        ({"env": {"A=": "b"}}, "env"),
    ],
)
def test_workers_that_cannot_start_break_the_executor_and_say_why(executor, options, words):
    pool = executor(1, **options)
    with pytest.raises(BrokenExecutor, match=words):
        pool.submit(same, 0).result(timeout=60)
    assert pool.job.wait(60).state == "failed"


def test_another_version_of_python_is_named_before_anything_is_loaded(executor, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 99, 0)")
    touch = (tmp_path / "loaded").touch
    pool = executor(1, env={"PYTHONPATH": str(tmp_path)}, initializer=touch)
    ours = f"{sys.version_info[0]}.{sys.version_info[1]}"
    with pytest.raises(BrokenExecutor, match=rf"the client has Python {ours} and .* is Python 3\.99"):
        pool.submit(touch).result(timeout=60)
    assert not (tmp_path / "loaded").exists()


def test_a_node_where_workers_cannot_start_is_avoided(executor, latch, caplog):
    pool = executor(3, initializer=lambda: os.environ["FAIRGRANT_NODE"] == "a" or fail(OSError("no disk")))
    futures = [pool.submit(latch.hold, number) for number in range(5)]
    wait_until(lambda: "avoids b from now on" in caplog.text)
    latch.open()
    assert results(futures) == list(range(5))
    assert {start.node for start in latch.starts()} == {"a"}


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"max_workers": 0}, ValueError, "max_workers must be from 1"),
        ({"initializer": "load"}, TypeError, "must be a callable"),
        ({"idle_timeout": "soon"}, ValueError, "idle_timeout: 'soon' is not a duration"),
        ({"queue": "absent"}, Refused, "absent"),
        ({"resources": {"cpus": 2}}, Refused, "called 'cpu'"),
        ({"exclude": "node1"}, Refused, "exclude"),
    ],
)
def test_bad_options_are_refused_at_once_and_leave_no_live_job(cluster, executor, options, kind, words):
    with pytest.raises(kind, match=words):
        executor(**options)
    wait_until(lambda: not cluster.items("/jobs", state=["waiting", "running"]))


def test_the_commands_show_an_executors_job(cluster, executor):
    with executor(1, name="sums") as pool:
        pool.submit(print, "from a call").result()

    assert cluster.cli("logs", pool.job.id).stdout == "from a call\n"
    assert "sums  succeeded" in cluster.cli("show", pool.job.id).stdout
    assert "1/1" in next(line for line in cluster.cli("jobs").stdout.splitlines() if "sums" in line)
