"""An output appears whole at its final path when the server says so, and otherwise not at all."""

import errno
import os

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
def test_an_output_replaces_whatever_was_there_whole(node, old, new):
    for word, kind in (("old", old), ("new", new)):
        assert "reason" not in publish(node, until_ready(node, MAKERS[kind].format(word, "{output}")))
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


def test_a_folder_is_replaced_on_a_file_system_that_cannot_swap(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.EINVAL, "as NFS says")

    monkeypatch.setattr(linux, "exchange", unsupported)
    output = {"final": str(tmp_path / "a"), "prefix": str(tmp_path / ".p"), "attempt": 1}
    for path in (tmp_path / "a/old", tmp_path / ".p1/a/new"):
        path.parent.mkdir(parents=True)
        path.touch()
    outputs.publish(output, 1)
    assert os.listdir(tmp_path / "a") == ["new"]
