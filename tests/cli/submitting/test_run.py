"""`run`, `logs` and `wait` against real agents."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.harness import is_alive, wait_until

EXAMPLES = Path(__file__).parents[3] / "examples"


def newest(cluster):
    return cluster.get("/jobs", limit=1)["items"][0]


def test_run_gives_both_streams_byte_for_byte_and_the_exit_code(live):
    content = os.urandom(300_000)
    (live.work / "blob").write_bytes(content)
    done = live.cli(
        "run", "sh", "-c", r"cat blob; printf '\377\r\033[1m' >&2; exit 3", text=False, check=False
    )
    assert (done.returncode, done.stdout, done.stderr) == (3, content, b"\xff\r\x1b[1m")


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["no-such-program"], 127, "was not found"),
        (["./absent"], 127, "No such file"),
        (["/etc/passwd"], 126, "chmod +x"),
        (["sh", "-c", "kill -USR1 $$"], 128 + signal.SIGUSR1, "SIGUSR1"),
        (["--time-limit", "0.1s", "sleep", "60"], 128 + signal.SIGTERM, "time limit"),
        (["--cwd", "/absent", "true"], 1, "/absent"),
    ],
)
def test_run_exits_as_a_shell_would_and_says_why(live, arguments, code, said):
    done = live.cli("run", *arguments, check=False)
    assert done.returncode == code
    assert said in done.stderr


def test_run_streams_while_the_task_runs(live, start):
    gate = live.gate()
    run = start("run", *gate.command("echo first", "echo second"))
    assert run.stdout.readline() == b"first\n"
    gate.open()
    assert (run.stdout.read(), run.wait()) == (b"second\n", 0)


def test_a_sweep_prints_whole_tasks_in_order_before_the_job_ends(live, start):
    first, last = live.gate(), live.gate()
    script = f"echo a$0; case $0 in 0) {first.block};; 449) {last.block};; esac; echo b$0"
    run = start("run", "--count", 450, "sh", "-c", script, "{index}")
    wait_until(lambda: live.items("/jobs", state="running") and newest(live)["tasks"]["succeeded"] == 448)
    first.open()
    expected = b"".join(b"a%d\nb%d\n" % (task, task) for task in range(449))
    assert run.stdout.read(len(expected)) == expected
    last.open()
    assert (run.stdout.read(), run.wait()) == (b"a449\nb449\n", 0)


def test_a_failed_task_does_not_hold_back_later_output(live, start):
    gate = live.gate()
    run = start(
        "run",
        "--count",
        3,
        "sh",
        "-c",
        f"echo $0; case $0 in 0) exit 4;; 2) {gate.block}; exit 9;; esac",
        "{index}",
    )
    assert run.stdout.read(4) == b"0\n1\n"
    gate.open()
    out, err = run.stdout.read(), run.stderr.read()
    assert (out, run.wait()) == (b"2\n", 4)
    assert b"1 succeeded, 2 failed" in err


def test_awkward_file_names_arrive_as_one_argument(live):
    names = sorted(["a b", "it's", '"q"', "{index}", "$(touch x)", "-rf", "new\nline", "é"])
    for name in names:
        (live.work / name).touch()
    done = live.cli("run", "--each", "*", "--", "printf", "<%s>", "{item}")
    assert done.stdout == "".join(f"<{name}>" for name in names)


@pytest.mark.parametrize("count", [1, 2])
def test_a_pipe_gets_only_the_last_attempt_of_a_retried_task(live, count):
    script = "echo try $FAIRGRANT_ATTEMPT; test $FAIRGRANT_ATTEMPT = 2"
    assert live.cli("run", "--count", count, "--retries", 1, "sh", "-c", script).stdout == "try 2\n" * count
    job = newest(live)["id"]
    assert live.cli("logs", job, "--task", 0, "--attempt", 1).stdout == "try 1\n"


def test_only_the_winning_copy_is_printed_and_show_accounts_for_it(live, fairgrant):
    script = "echo $0 by $FAIRGRANT_ATTEMPT; test $0$FAIRGRANT_ATTEMPT != 11 || sleep 600"
    done = live.cli("run", "--count", 4, "--speculate-min-age", "1s", "sh", "-c", script, "{index}")
    assert done.stdout == "0 by 1\n1 by 2\n2 by 1\n3 by 1\n"
    job = newest(live)["id"]
    assert "1 won" in fairgrant("show", job).stdout
    assert " won " in fairgrant("copies", "--job", job).stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_cancels_the_job(live, start, number):
    gate = live.gate()
    run = start("run", *gate.command())
    [task] = gate.wait_for_starts(1)
    run.send_signal(number)
    assert run.wait() == 128 + number
    assert newest(live)["state"] == "cancelled"
    assert not is_alive(task.pid)


def test_a_closed_pipe_ends_the_job_quietly(live, start):
    run = start("run", "sh", "-c", "while echo y; do sleep 0.05; done")
    run.stdout.readline()
    run.stdout.close()
    assert (run.wait(), run.stderr.read()) == (128 + signal.SIGPIPE, b"")
    assert live.wait(newest(live)["id"])["state"] == "cancelled"


def test_run_says_why_it_waits(live, start):
    run = start("run", "--cpu", 64, "true")
    line = run.stderr.readline().decode()
    assert "is waiting" in line
    assert live.get(f"/jobs/{newest(live)['id']}/why")["reasons"][0]["message"] in line


def test_run_loses_and_repeats_no_byte_across_a_server_restart(cluster, start):
    cluster.add_agent("a")
    gate = cluster.gate()
    run = start("run", *gate.command("echo before", "echo after"), cluster=cluster)
    assert run.stdout.readline() == b"before\n"
    cluster.server.kill()
    gate.open()
    cluster.start()
    assert (run.stdout.read(), run.wait()) == (b"after\n", 0)


def test_logs_can_be_narrowed(live):
    script = "seq $0 3; echo oops $0 >&2"
    job = live.submit(
        stages=[
            {"name": "one", "command": ["sh", "-c", script, "{index}"], "count": 2},
            {"name": "two", "command": ["printf", "a\\nb"], "after": ["one"]},
        ]
    )
    everything = live.cli("logs", "-f", job)
    assert (everything.stdout, everything.stderr) == ("0\n1\n2\n3\n1\n2\n3\na\nb", "oops 0\noops 1\n")
    assert live.cli("logs", job, "--task", 1, "--stderr").stdout == "oops 1\n"
    assert live.cli("logs", job, "--tail", 1).stdout == "3\n3\nb"
    assert live.cli("logs", job, "--stage", "two", "--tail", 5).stdout == "a\nb"
    assert "its stages are one, two" in live.cli("logs", job, "--stage", "x", check=False).stderr
    assert "from 0 to 1" in live.cli("logs", job, "--task", 2, check=False).stderr


def test_following_starts_at_the_tail_and_goes_on(live, start):
    gate = live.gate()
    job = live.submit(gate.command("seq 5", "echo 6"))
    wait_until(lambda: live.logs(job).endswith(b"5\n"))
    logs = start("logs", "-f", "--tail", 2, job)
    assert logs.stdout.read(4) == b"4\n5\n"
    gate.open()
    assert (logs.stdout.read(), logs.wait()) == (b"6\n", 0)


def test_a_full_disk_or_a_closed_pipe_gives_no_traceback(live, start):
    job = live.submit(["seq", "100000"])
    live.wait(job)
    with open("/dev/full", "w") as full:
        logs = start("logs", job, stdout=full)
        assert logs.stderr.read().startswith(b"Error: cannot write")
    for command in (["logs", job], ["jobs"]):
        reader, writer = os.pipe()
        os.close(reader)
        assert start(*command, stdout=writer).stderr.read() == b""
        os.close(writer)


def test_wait_succeeds_only_if_every_job_does(live):
    good, bad, held = live.submit(["true"]), live.submit(["false"]), live.submit(["true"], held=True)
    assert live.cli("wait", good).stdout == ""
    assert live.cli("wait", bad, good, check=False).returncode == 1
    assert live.cli("wait", held, "--timeout", "0.1s", check=False).returncode == 124


def test_only_a_terminal_gets_a_progress_bar(live, terminal, start):
    gate = live.gate()
    job = live.submit(["sh", "-c", f"test $0 -lt 3 || {gate.block}", "{index}"], count=4)
    piped, shown = start("wait", job, stderr=subprocess.STDOUT), terminal("wait", job)
    assert "━" in shown.read(until="3/4")
    gate.open()
    assert shown.read().rpartition("\x1b[K")[2].startswith(f"Job {job} succeeded")
    assert piped.stdout.read().decode().startswith(f"Job {job} succeeded")


def test_the_example_job_files_run(live):
    assert live.cli("run", "--file", EXAMPLES / "pipeline.toml").stdout == "7837\n"
    lines = live.cli("run", "--file", EXAMPLES / "grid.toml").stdout.splitlines()
    assert (len(lines), lines[-1]) == (6, "rate=0.4 steps=100 loss=0.000000")


def test_a_gang_that_the_cluster_could_never_hold_is_accepted_with_a_warning(live):
    done = live.cli("submit", "--gang", "--count", 500, "--", "true")
    live.cli("cancel", done.stdout.strip())
    assert "cannot start as things stand: The gang needs" in done.stderr
