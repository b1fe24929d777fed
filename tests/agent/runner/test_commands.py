"""What a command is given, and what is said when it cannot start."""

import os
import sys

import pytest

from tests.agent.scripted import TOKEN


def environment(node, **fields):
    entries = node.run(["env", "-0"], **fields)["stdout"].decode().split("\0")[:-1]
    return dict(entry.split("=", 1) for entry in entries)


def test_a_result_has_the_exit_code_and_both_streams(node):
    result = node.run(r"printf 'out\0\377'; printf err >&2; exit 3")
    assert (result["exit_code"], result["stdout"], result["stderr"]) == (3, b"out\0\377", b"err")
    assert "reason" not in result


def test_awkward_file_names_arrive_as_one_unchanged_argument(node):
    items = ["a b", 'it\'s "q"', "{index}", "$(touch made)", "-rf", "new\nline", "é✓", "*", ""]
    script = 'printf "%s|%s|%s" "$#" "$1" "$FAIRGRANT_ITEM"'
    results = node.finish(node.start(["sh", "-c", script, "-", "{item}"], items=items))
    assert [result["stdout"].decode() for result in results] == [f"1|{item}|{item}" for item in items]
    assert not os.listdir(node.work)


def test_grid_keys_are_replaced_for_each_task(node):
    results = node.finish(node.start("echo {lr}:{index}:$FAIRGRANT_ITEM", count=2, grid={"lr": ["a", "b"]}))
    assert [result["stdout"] for result in results] == [b"a:0:lr=a\n", b"b:1:lr=b\n"]


def test_a_command_larger_than_a_socket_buffer_runs(node):
    result = node.run(["sh", "-c", 'printf %s "$@" | wc -c', "-", *["x" * 100_000] * 8])
    assert result["stdout"] == b"800000\n"


def test_a_task_knows_who_it_is_and_no_secret(node):
    env = environment(node, attempt=3, env={"MINE": "1", "FAIRGRANT_JOB": "forged"})
    names = ("JOB", "STAGE", "TASK", "ATTEMPT", "NODE")
    assert [env[f"FAIRGRANT_{name}"] for name in names] == ["7", "main", "0", "3", "n1"]
    assert (env["MINE"], env["PWD"]) == ("1", str(node.work))
    assert "FAIRGRANT_ITEM" not in env
    assert not {TOKEN, "secret"} & set(env.values())


def test_thread_caps_follow_the_grant_unless_the_job_sets_them(node):
    env = environment(node, resources={"cpu": 4}, env={"MKL_NUM_THREADS": "2"})
    assert (env["OMP_NUM_THREADS"], env["MKL_NUM_THREADS"]) == ("4", "2")
    assert environment(node, resources={"cpu": 0.5})["OMP_NUM_THREADS"] == "1"


@pytest.mark.parametrize(("gpus", "visible"), [([], ""), ([1], "6"), ([0, 1], "4,6")])
def test_tasks_see_only_their_share_of_the_inherited_gpus(node, gpus, visible):
    assert environment(node, gpus=gpus, env={"CUDA_VISIBLE_DEVICES": "0"})["CUDA_VISIBLE_DEVICES"] == visible


def test_a_task_starts_with_clean_signals_and_descriptors(node):
    status = node.run(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"])["stdout"].split()
    assert [int(mask, 16) & 0x7FFFFFFF for mask in status[1::2]] == [0, 0]
    assert node.run("ls /proc/$$/fd; readlink /proc/$$/fd/0; cat")["stdout"] == b"0\n1\n2\n/dev/null\n"


def test_a_task_cannot_leave_its_streams_non_blocking_for_the_next(node):
    script = "import os; print(os.get_blocking(1)); os.set_blocking(1, False)"
    results = node.finish(node.start([sys.executable, "-S", "-c", script], count=2))
    assert [result["stdout"] for result in results] == [b"True\n"] * 2


def test_programs_are_found_by_the_tasks_own_path_and_folder(node):
    (node.work / "bin").mkdir()
    (node.work / "bin/mine").write_text("#!/bin/sh\necho found\n")
    (node.work / "bin/mine").chmod(0o755)
    assert node.run(["mine"], env={"PATH": "bin"})["stdout"] == b"found\n"
    assert node.run(["bin/mine"])["stdout"] == b"found\n"


def test_with_no_cwd_a_task_runs_in_the_accounts_home(node):
    assert node.run(["pwd"], cwd=None)["stdout"] == f"{node.folder}\n".encode()


@pytest.mark.parametrize(
    ("program", "content", "mode", "remedy"),
    [
        ("absent", b"", 0o755, "install it"),
        ("./absent", b"", 0o755, "check the path"),
        ("echo hello", b"", 0o755, "separately"),
        ("job", b"#!/bin/sh\n", 0o755, "./job"),
        ("./job", b"#!/bin/sh\n", 0o644, "chmod +x"),
        ("./job", b"echo hello\n", 0o755, "#! line"),
        ("./job", b"#!/bin/sh\r\necho hello\r\n", 0o755, "Windows line endings"),
    ],
)
def test_a_program_that_cannot_run_is_named_with_the_remedy(node, program, content, mode, remedy):
    (node.work / "job").write_bytes(content)
    (node.work / "job").chmod(mode)
    result = node.run([program], count=5)
    assert result["reason"] == "bad_command"
    assert program in result["message"]
    assert remedy in result["message"]


def test_a_bad_cwd_is_named_and_not_made_for_an_output(node):
    result = node.run(["touch", "{output}"], cwd=str(node.work / "absent"), output="out/x")
    assert result["reason"] == "bad_cwd"
    assert "absent" in result["message"]
    assert not os.listdir(node.work)
