"""Limits, stops, and that no process outlives its attempt."""

import os
import signal
import sys

import psutil
import pytest

from tests.agent.scripted import WAIT
from tests.harness import is_alive, wait_until

MIB = 1 << 20
# A background child, a setsid child and a double-forked one, which write their ids as the script does.
FAMILY = (
    "sleep 600 & echo $! >> pids; setsid sleep 600 & echo $! >> pids; "
    "(setsid sleep 600 & echo $! >> pids); echo $$ >> pids"
)


def python(script):
    return [sys.executable, "-S", "-c", f"import os, time\n{script}"]


def test_what_a_command_leaves_behind_is_gone_before_its_result(node):
    assert node.run(FAMILY)["exit_code"] == 0
    assert not any(map(is_alive, node.lines("pids", 4)))


def test_a_stop_ends_background_and_setsid_children(node):
    turn = node.start(f"{FAMILY}; wait", count=3)
    pids = node.lines("pids", 4)
    node.order("stop", turn=turn)
    (result,) = node.finish(turn)
    assert (result["reason"], result["signal"]) == ("stopped", signal.SIGTERM)
    assert not any(map(is_alive, pids))


def test_a_child_gets_its_grace_even_though_its_parent_dies_at_once(node):
    saver = "import signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, [15]); print(file=open('up', 'w'))\n"
    saver += "signal.sigwait([15]); time.sleep(0.3); print('saved')"
    turn = node.start(["sh", "-c", '"$@"; :', "-", *python(saver)])
    node.lines("up", 1)
    node.order("stop", turn=turn)
    assert node.finish(turn)[0]["stdout"] == b"saved\n"


def test_a_task_that_ignores_sigterm_is_killed_after_its_grace(node):
    turn = node.start(f"trap '' TERM; {FAMILY}; wait", grace=0.1)
    pids = node.lines("pids", 4)
    node.order("stop", turn=turn)
    assert node.finish(turn)[0]["signal"] == signal.SIGKILL
    assert not any(map(is_alive, pids))


def test_a_time_limit_is_enforced_and_named(node):
    result = node.run("sleep 600", time_limit=0.2)
    assert result["reason"] == "time_limit"
    assert "200ms" in result["message"]
    assert result["seconds"] >= 0.2


@pytest.mark.parametrize("forks", ["", "os.fork(); os.fork()"], ids=["one process", "four"])
def test_300_mb_under_a_100_mb_limit_names_memory_and_the_limit(node, forks):
    script = f"{forks}\nheld = b'x' * ({75 if forks else 300} << 20); time.sleep(600)"
    result = node.run(python(script), resources={"memory": 100 * MIB})
    assert result["reason"] == "memory_limit"
    assert "memory" in result["message"]
    assert "100 MiB" in result["message"]
    assert result["peak_memory"] > 100 * MIB


def test_pages_shared_by_forked_workers_count_once(node):
    script = "held = b'x' * (60 << 20); os.fork(); os.fork(); time.sleep(0.5)"
    result = node.run(python(script), resources={"memory": 100 * MIB})
    assert (result["exit_code"], result.get("reason")) == (0, None)
    assert 60 * MIB < result["peak_memory"] < 100 * MIB


def test_a_manual_kill_is_not_called_a_memory_limit(node):
    turn = node.start("echo $$ >> pids; exec sleep 600", resources={"memory": 100 * MIB})
    os.kill(int(node.lines("pids", 1)[0]), signal.SIGKILL)
    (result,) = node.finish(turn)
    assert (result["signal"], result.get("reason")) == (signal.SIGKILL, None)


def test_cpu_time_and_peak_memory_are_the_tasks_own(node):
    busy = node.run(python("held = b'x' * (50 << 20)\nwhile time.process_time() < 0.2: pass"))
    assert busy["cpu_seconds"] >= 0.19
    assert 50 * MIB < busy["peak_memory"] < 80 * MIB
    idle = node.run(["sleep", "0.2"])
    assert idle["cpu_seconds"] < 0.1
    assert idle.get("peak_memory", 0) < 4 * MIB


def test_a_task_that_signals_its_own_group_harms_nothing_else(node):
    other = node.start(WAIT)
    assert node.run("kill -9 0")["signal"] == signal.SIGKILL
    node.release()
    assert node.finish(other)[0]["exit_code"] == 0


def test_a_killed_runners_orphans_are_killed_and_its_neighbours_are_not(node):
    other = node.start(WAIT)
    turn = node.start(f"{FAMILY}; wait")
    pids = node.lines("pids", 4)
    psutil.Process(int(pids[-1])).parent().kill()
    (result,) = node.finish(turn)
    assert result["reason"] == "launch_error"
    assert not any(map(is_alive, pids))
    node.release()
    assert node.finish(other)[0]["exit_code"] == 0


def test_a_killed_agent_leaves_no_process(server):
    agent = server.add_agent()
    server.start(f"trap '' TERM; {FAMILY}; wait")
    pids = server.lines("pids", 4) + [process.pid for process in agent.descendants()]
    agent.kill()
    wait_until(lambda: not any(map(is_alive, pids)))


def test_tasks_that_outlived_both_agent_and_runner_die_at_the_next_start(server):
    agent = server.add_agent()
    server.start(f"{FAMILY}; wait")
    pids = server.lines("pids", 4)
    runner = psutil.Process(int(pids[-1])).parent()
    agent.freeze()
    wait_until(lambda: psutil.Process(agent.pid).status() == psutil.STATUS_STOPPED)
    runner.kill()
    agent.kill()
    assert all(map(is_alive, pids))
    server.add_agent()
    wait_until(lambda: not any(map(is_alive, pids)))


def test_a_backlog_runs_in_order_and_closes_at_its_first_failure(node):
    results = node.finish(node.start("[ {index} != 200 ]", count=300))
    assert [(each["task"], each["exit_code"]) for each in results] == [(n, n == 200) for n in range(201)]


@pytest.mark.parametrize("recalled", [False, True], ids=["by its time", "by a recall"])
def test_a_backlog_goes_back_while_its_first_task_still_runs(node, recalled):
    turn = node.start(WAIT, count=5, backlog_seconds=600 if recalled else 0.05)
    if recalled:
        node.order("recall", turn=turn)
    wait_until(lambda: node.reports.get(turn, {}).get("closed"))
    assert node.running(turn)["task"] == 0
    node.release()
    assert [result["exit_code"] for result in node.finish(turn)] == [0]


def test_results_come_in_while_a_backlog_goes_on(node):
    turn = node.start(f"[ {{index}} != 2 ] || {WAIT}", count=4)
    wait_until(lambda: node.running(turn).get("task") == 2)
    assert list(node.results[turn]) == [0, 1]
    node.release()
    assert len(node.finish(turn)) == 4
