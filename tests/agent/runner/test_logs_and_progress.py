import os
import random
import shutil
import subprocess

import psutil
import pytest

from fairgrant.agent.runner import capture, progress
from fairgrant.api.limits import LOG_INLINE_BYTES, LOG_TAIL_BYTES, MIB
from tests.agent.scripted import WAIT, problem
from tests.harness import wait_until


def peak_memory(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


@pytest.mark.parametrize("size", [0, 1, LOG_INLINE_BYTES, LOG_INLINE_BYTES + 1, 5 * MIB])
def test_logs_arrive_byte_for_byte_and_leave_no_spool(node, size):
    data = random.Random(size).randbytes(size)
    (node.work / "data").write_bytes(data)
    results = node.finish(node.start("cat data; echo {index} >&2; cat data >&2", count=3))
    assert [(each["stdout"], each["stderr"]) for each in results] == [
        (data, b"%d\n" % n + data) for n in range(3)
    ]
    wait_until(lambda: not os.listdir(node.state / "task-logs"))


def test_a_log_is_pushed_while_its_task_runs(node):
    turn = node.start(f"printf first; {WAIT}; printf second")
    wait_until(lambda: node.logs.get((turn, 0, "stdout")) == b"first")
    node.release()
    assert node.finish(turn)[0]["stdout"] == b"firstsecond"


def test_a_log_past_the_limit_keeps_its_head_and_end_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "LOG_HEAD_BYTES", 20_000)
    stream = capture.Capture("stdout", str(tmp_path / "spool"))
    for piece in (b"start", *[bytes(50_000)] * 30, b"end"):
        os.write(stream.writer, piece)
        stream.read(0)
    assert stream.has_lost_bytes
    stream.finish(0)
    stream.close()
    log = (tmp_path / "spool-0.stdout").read_bytes()
    assert (log[:6], log[-4:]) == (b"start\0", b"\0end")
    assert f"{1_500_008 - 20_000 - LOG_TAIL_BYTES:,} bytes were cut".encode() in log[20_000:-LOG_TAIL_BYTES]


def test_200_mb_with_no_newline_arrive_whole_in_flat_memory(server):
    agent = server.add_agent()
    result = server.run("printf start; head -c 200M /dev/zero; printf end")
    assert (result["stdout"] == b"start" + bytes(200 * MIB) + b"end", "log_cut" in result) == (True, False)
    assert all(peak_memory(runner.pid) < 30 * MIB for runner in psutil.Process(agent.pid).children())
    assert peak_memory(agent.pid) < 100 * MIB


def test_a_result_waits_for_its_log_while_the_server_has_no_room(server):
    agent = server.add_agent()
    server.log_refusal = problem(507, "disk_full")
    turn = server.start("[ {index} = 0 ] && head -c 20000 /dev/zero; echo >> ran", count=2)
    server.lines("ran", 2)
    wait_until(lambda: "not taking logs" in agent.output())
    assert server.run("true")["exit_code"] == 0
    assert turn not in server.results
    server.log_refusal = None
    assert [result["stdout"] for result in server.finish(turn)] == [bytes(20000), b""]
    assert agent.output().count("not taking logs") == 1


def test_a_full_disk_cuts_long_logs_but_fails_nothing_and_is_said_once(server):
    unshare = ["unshare", "--map-root-user", "--mount"]
    server.state.mkdir()
    mount = f'mount -t tmpfs -o size=256k none {server.state} && exec "$@"'
    wrapper = [*unshare, "sh", "-c", mount, "-"]
    if not shutil.which("unshare") or subprocess.call([*wrapper, "true"]):
        pytest.skip("a small disk cannot be mounted here")
    agent = server.add_agent(wrapper=wrapper)
    assert server.run(f"cat /dev/zero > {server.state}/filler 2> /dev/null; seq 3")["stdout"] == b"1\n2\n3\n"
    assert server.run("head -c 500000 /dev/zero")["stdout"] == bytes(500_000)
    long = server.run("head -c 5M /dev/zero; printf end")
    assert long["exit_code"] == 0
    assert b"disk would not take them" in long["stdout"][:200]
    assert long["stdout"].endswith(b"end")
    assert agent.output().count("No space left on device") == 1
    assert "--state" in agent.output()


def test_progress_is_reported_and_does_not_leak_into_the_next_task(node):
    turn = node.start(
        f'[ -e "$FAIRGRANT_PROGRESS" ] && exit 1; echo 0.5 > "$FAIRGRANT_PROGRESS"; {WAIT}', count=2
    )
    wait_until(lambda: node.running(turn).get("progress") == 0.5)
    assert node.running(turn)["progressed"] >= node.running(turn)["started"]
    node.release()
    assert [result["exit_code"] for result in node.finish(turn)] == [0, 0]


@pytest.mark.parametrize("make", ["mkfifo", "mkdir", "truncate -s 100G", "ln -s /dev/zero"])
def test_strange_progress_files_do_no_harm(node, make):
    results = node.finish(node.start(f'{make} "$FAIRGRANT_PROGRESS" && sleep 0.15', count=2))
    assert [result["exit_code"] for result in results] == [0, 0]


@pytest.mark.parametrize(
    ("text", "fraction"),
    [
        (b"0.5\n", 0.5),
        (b"0.1\n0.2\n\n", 0.2),
        (b"0.1\n" * 1000 + b"1", 1),
        (b"\xef\xbb\xbf 50 %\r\n", 0.5),
        (b"", None),
        (b"50", None),
        (b"-0.1", None),
        (b"nan", None),
        (b"\xff half", None),
        (b"7" + b"0" * 1000, None),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_progress_is_the_last_line_if_that_is_a_fraction(tmp_path, text, fraction):
    (tmp_path / "progress").write_bytes(text)
    assert progress.read(str(tmp_path / "progress")) == fraction
