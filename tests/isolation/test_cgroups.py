"""Limits that the kernel enforces. The real ones need TEST_CGROUP; see docs/internals/development.md."""

import contextlib
import os
import pwd
import signal
import sys
from pathlib import Path

import pytest

from fairgrant.agent.host import cgroups
from fairgrant.agent.runner import cgroup
from tests.agent.scripted import ScriptedServer
from tests.harness import is_alive, wait_until

MIB = 1 << 20


def pretend(root, own="/unit", controllers="cpu io memory pids"):
    (root / "proc/self").mkdir(parents=True)
    (root / "proc/self/cgroup").write_text(f"0::{own}\n")
    (root / "proc/self/mountinfo").write_text("30 20 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n")
    for folder in (root / "sys/fs/cgroup", root / "sys/fs/cgroup/unit"):
        folder.mkdir(parents=True)
        (folder / "cgroup.controllers").write_text(controllers)
        (folder / "cgroup.subtree_control").touch()
    (folder / "cgroup.type").touch()
    return folder


@pytest.mark.parametrize("own", ["/unit", "/unit/fairgrant-agent"])
def test_a_cgroup_that_is_only_writable_is_left_alone_unless_vouched_for(tmp_path, own):
    folder = pretend(tmp_path, own)
    with pytest.raises(cgroups.Unavailable, match="is not delegated"):
        cgroups.find(vouched_for=False, root=tmp_path)
    assert cgroups.find(vouched_for=True, root=tmp_path) == folder


@pytest.mark.parametrize(
    ("state", "cause"), [({"own": "/"}, "root cgroup"), ({"controllers": "pids"}, "controllers cpu, memory")]
)
def test_a_cgroup_that_cannot_serve_is_refused_with_the_cause(tmp_path, state, cause):
    pretend(tmp_path, **state)
    with pytest.raises(cgroups.Unavailable, match=cause):
        cgroups.find(vouched_for=True, root=tmp_path)


def test_only_what_was_asked_for_is_limited_and_never_below_the_kernels_least():
    assert cgroups.limits({"gpu": 1, "cpu": 0}, 9) == {"pids.max": "9"}
    assert cgroups.limits({"cpu": 0.001}, 9)["cpu.max"] == "1000 100000"


@contextlib.contextmanager
def delegated_node(folder, *arguments):
    """An agent in a cgroup that is marked as systemd marks one."""
    if not os.environ.get("TEST_CGROUP"):
        pytest.skip("TEST_CGROUP names no cgroup v2 that hands down cpu, memory and pids")
    unit = Path(os.environ["TEST_CGROUP"], f"test-{os.urandom(4).hex()}")
    unit.mkdir()
    os.setxattr(unit, "user.delegate", b"1")
    server = ScriptedServer(folder)
    server.unit = unit
    try:
        server.add_agent(*arguments, wrapper=["sh", "-c", f'echo 0 > {unit}/cgroup.procs; exec "$@"', "sh"])
        yield server
    finally:
        server.close()
        for each in [*filter(Path.is_dir, unit.iterdir()), unit]:
            cgroup.remove(str(each))


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with delegated_node(tmp_path_factory.mktemp("node"), "--max-processes=30") as server:
        yield server


def task_cgroups(node):
    return [each for each in node.unit.iterdir() if each.is_dir() and each.name != "fairgrant-agent"]


def test_a_task_has_a_cgroup_that_ends_with_its_turn(node):
    assert node.requests[0]["offer"]["enforcement"] == "cgroups"
    turn = node.start("cat /proc/self/cgroup", count=3)
    (place,) = {each["stdout"] for each in node.finish(turn)}
    assert f"{node.unit.name}/fairgrant-".encode() in place
    assert b"fairgrant-agent" not in place
    assert task_cgroups(node) == []


def test_memory_that_the_watchdog_cannot_see_is_limited(node):
    fill = "import os; f = os.memfd_create('m'); [os.write(f, bytes(1 << 20)) for _ in range({})]"
    small, large = (
        node.run([sys.executable, "-S", "-c", fill.format(size)], resources={"cpu": 1, "memory": 64 * MIB})
        for size in (8, 128)
    )
    assert small["exit_code"] == 0
    assert (large["reason"], large["signal"]) == ("memory_limit", signal.SIGKILL)


def test_a_task_gets_no_more_cpu_than_it_asked_for(node):
    result = node.run("while :; do :; done", resources={"cpu": 0.1}, time_limit=3, grace=0)
    assert result["cpu_seconds"] < 0.15 * result["seconds"]


def test_a_task_that_starts_too_many_processes_fails_and_is_told_why(node):
    result = node.run("for n in $(seq 40); do sleep 600 & done")
    assert result["exit_code"]
    assert "limit of 30 processes" in result["message"]
    assert task_cgroups(node) == []


def test_a_mapped_account_cannot_leave_its_cgroup(node):
    if os.geteuid():
        pytest.skip("running a task as another account needs root")
    turn = node.start(f"id -u; echo 0 > {node.unit}/fairgrant-agent/cgroup.procs", account="nobody", cwd="/")
    (result,) = node.finish(turn)
    assert int(result["stdout"]) == pwd.getpwnam("nobody").pw_uid
    assert b"Permission denied" in result["stderr"]


def test_a_command_that_cannot_start_is_explained(node):
    assert node.run(["/absent"])["reason"] == "bad_command"


def test_the_next_agent_kills_a_survivor_that_has_shed_its_environment(node):
    node.start("echo $$ $PPID > up; exec env -i sleep 600")
    task, runner = node.lines("up", 1)
    node.agent.freeze()
    os.kill(int(runner), signal.SIGKILL)
    node.agent.kill()
    assert is_alive(task)
    node.add_agent(
        wrapper=["sh", "-c", f'echo 0 > {node.unit}/fairgrant-agent/cgroup.procs; exec "$@"', "sh"]
    )
    wait_until(lambda: not is_alive(task), "the task to die")
    assert task_cgroups(node) == []
