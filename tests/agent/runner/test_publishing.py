"""An output appears whole at its final path when the server says so, and otherwise not at all."""

import contextlib
import errno
import os
from pathlib import Path

import psutil
import pytest

from fairgrant.agent.runner import linux, outputs
from tests.harness import wait_until

MAKERS = {"file": "echo {0} > {1}", "folder": "mkdir -p {1}/deep && echo {0} > {1}/deep/{0}"}


def tree(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def until_ready(node, command, **fields):
    turn = node.start(command, **{"output": "out/x.txt", **fields})
    wait_until(lambda: node.running(turn).get("ready") or node.is_over(turn))
    assert not node.is_over(turn), node.results[turn]
    return turn


def publish(node, turn, attempts=1):
    node.order("publish", turn=turn, attempts=attempts)
    return node.finish(turn)[0]


def test_an_output_is_private_until_the_server_chooses_it(node):
    turn = until_ready(
        node, ["sh", "-c", 'echo hi > "$0"', "{output}"], output="a b/{stem}.o", items=["-x.c"]
    )
    assert tree(node.work) == {"a b/.fairgrant-key-0-1/-x.o": "hi\n"}
    assert turn not in node.results
    result = publish(node, turn)
    assert (result["exit_code"], result.get("reason")) == (0, None)
    assert os.listdir(node.work / "a b") == ["-x.o"]


@pytest.mark.parametrize("old", MAKERS)
@pytest.mark.parametrize("new", MAKERS)
def test_overwrite_replaces_whatever_was_there_whole(node, old, new):
    for word, kind in (("old", old), ("new", new)):
        assert "reason" not in publish(
            node, until_ready(node, MAKERS[kind].format(word, "{output}"), overwrite=True)
        )
    assert tree(node.work) == {"out/x.txt/deep/new" if new == "folder" else "out/x.txt": "new\n"}
    assert os.listdir(node.work / "out") == ["x.txt"]


def test_an_earlier_publisher_cannot_replace_its_replacements_output(node):
    first = until_ready(node, "echo first > {output}")
    second = until_ready(node, "echo second > {output}", attempt=2)
    assert "reason" not in publish(node, second, attempts=2)
    assert publish(node, first)["reason"] == "output_error"
    assert tree(node.work) == {"out/x.txt": "second\n"}


def test_a_loser_leaves_nothing(node):
    turn = until_ready(node, "echo lost > {output}")
    node.order("stop", turn=turn)
    assert node.finish(turn)[0]["reason"] == "stopped"
    assert not os.listdir(node.work / "out")


@pytest.mark.parametrize(
    ("command", "reason"),
    [("mkdir -p {output}/d; chmod -R a-w {output}; exit 1", None), (": {output}", "missing_output")],
)
def test_a_failure_leaves_nothing(node, command, reason):
    assert node.run(command, output="out/x").get("reason") == reason
    assert not os.listdir(node.work / "out")


def test_an_output_folder_that_cannot_be_made_is_named(node):
    (node.work / "out").touch()
    result = node.run("touch {output}", output="out/x")
    assert result["reason"] == "output_error"
    assert "out/x" in result["message"]


def test_skip_existing_runs_only_what_is_missing(node):
    command = "echo >> ran; echo made > {output}"
    publish(node, until_ready(node, command, skip_existing=True))
    result = node.run(command, output="out/x.txt", skip_existing=True)
    assert (result["exit_code"], result["reason"]) == (0, "output_exists")
    assert tree(node.work) == {"out/x.txt": "made\n", "ran": "\n"}


def test_a_killed_agent_leaves_no_private_folder(server):
    agent = server.add_agent()
    until_ready(server, "touch {output}")
    server.start("touch {output}; echo >> up; sleep 600", output="out/y", attempt=2)
    server.lines("up", 1)
    agent.kill()
    wait_until(lambda: not os.listdir(server.work / "out"))


def test_a_restart_removes_private_folders_that_no_runner_could(server):
    agent = server.add_agent()
    until_ready(server, "touch {output}")
    agent.freeze()
    wait_until(lambda: psutil.Process(agent.pid).status() == psutil.STATUS_STOPPED)
    for runner in agent.descendants():
        runner.kill()
    agent.kill()
    assert os.listdir(server.work / "out")
    server.add_agent()
    assert not os.listdir(server.work / "out")


@pytest.mark.parametrize("new", MAKERS)
@pytest.mark.parametrize("through_link", [False, True])
def test_a_folder_with_something_in_it_stays_and_the_result_is_kept(node, new, through_link):
    (node.work / "mine").mkdir()
    (node.work / "mine/thesis").write_text("years")
    (node.work / "link").symlink_to("mine")
    name = "link" if through_link else "mine"
    result = publish(node, until_ready(node, MAKERS[new].format("new", "{output}"), output=name))
    assert (result["reason"], "--overwrite" in result["message"]) == ("output_error", True)
    assert (node.work / name / "thesis").read_text() == "years"
    assert list(tree(Path(result["message"].rpartition("kept in ")[2].strip("'"))).values()) == ["new\n"]


@pytest.mark.parametrize(("output", "items"), [("../work", None), ("data", ["alias/a"])])
def test_not_even_overwrite_replaces_the_working_folder_or_an_item(node, output, items):
    (node.work / "data").mkdir()
    (node.work / "data/a").write_text("input")
    (node.work / "alias").symlink_to("data")
    result = publish(node, until_ready(node, "touch {output}", output=output, items=items, overwrite=True))
    assert (result["reason"], "holds the task's own" in result["message"]) == ("output_error", True)
    assert (node.work / "data/a").read_text() == "input"


def test_files_beside_an_output_are_published_and_replace_only_their_earlier_selves(node):
    (node.work / "out").mkdir()
    for name in ("x.txt.idx", "notes"):
        (node.work / "out" / name).write_text("old\n")
    command = (
        'cd "$(dirname {output})"; mkdir more; for f in x.txt x.txt.idx notes more/a; do echo new > $f; done'
    )
    assert "reason" not in publish(node, until_ready(node, command))
    new = dict.fromkeys(("x.txt", "x.txt.idx", "x.txt.notes", "more/a"), "new\n")
    assert tree(node.work / "out") == {**new, "notes": "old\n"}


def test_what_a_tool_made_from_a_prefix_is_kept_though_the_output_is_missing(node):
    result = node.run("echo 1 > {output}.1.bt2", output="ref")
    assert (result["reason"], "prefix" in result["message"]) == ("missing_output", True)
    assert tree(Path(result["message"].rpartition("kept in ")[2].strip("'"))) == {"ref.1.bt2": "1\n"}


def test_the_next_attempt_publishes_for_a_lost_one_and_does_not_run(node):
    first = until_ready(node, "echo >> ran; echo first > {output}")
    lost = {"attempt": 1, "receipt": node.running(first)["receipt"], "recover": True}
    for attempt in (2, 3):
        result = node.run(
            "echo >> ran; touch {output}", output="out/x.txt", attempt=attempt, publishers=[lost]
        )
        assert (result["exit_code"], result["reason"]) == (0, "output_recovered")
    assert "reason" not in publish(node, first), "the first wakes, and finds its work done"
    assert tree(node.work) == {"out/x.txt": "first\n", "ran": "\n"}


def test_the_next_attempt_runs_if_the_lost_ones_output_is_gone(node):
    lost = {"attempt": 1, "receipt": "1-1", "recover": True}
    turn = until_ready(node, "echo second > {output}", attempt=2, publishers=[lost])
    assert "reason" not in publish(node, turn, attempts=2)
    assert tree(node.work) == {"out/x.txt": "second\n"}


class Crash(Exception):
    pass


@pytest.mark.parametrize("renames_before_crash", range(6))
def test_on_nfs_each_file_is_published_once_whenever_the_publisher_dies(
    tmp_path, monkeypatch, renames_before_crash
):
    """As NFS does, it cannot swap, and repeats each rename, so that one that worked reports ENOENT."""
    renamed, real = [], os.rename

    def unsupported(*_):
        raise OSError(errno.EINVAL, "as NFS says")

    def twice(source, target):
        if len(renamed) == renames_before_crash:
            renamed.append("crash")
            raise Crash
        real(source, target)
        renamed.append(os.path.relpath(target, tmp_path))
        real(source, target)

    monkeypatch.setattr(linux, "exchange", unsupported)
    monkeypatch.setattr(os, "rename", twice)
    for path in ("a/old", ".p1/a/new", ".p1/a.idx", ".p1/log"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text("x")
    output = {"final": f"{tmp_path}/a", "prefix": f"{tmp_path}/.p", "overwrite": True, "inputs": []}
    receipt = outputs.receipt_of(tmp_path / ".p1/a")
    with contextlib.suppress(Crash):
        outputs.publish(output, 1, receipt)
    with contextlib.suppress(Crash):
        assert outputs.publish(output, 1, receipt)
    assert sorted(tree(tmp_path)) == ["a.idx", "a/new", "log"]
    assert [name for name in renamed if name in ("a", "a.idx", "log")] == ["a.idx", "log", "a"]
