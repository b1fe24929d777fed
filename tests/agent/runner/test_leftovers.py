"""What a command leaves running is waited for if it is finishing the work, and else killed and named."""

import lzma
import os

import pytest

from tests.agent.runner.test_publishing import publish, tree, until_ready

LINES = b"".join(b"%d\n" % number for number in range(1, 200_001))


def bash(script):
    return ["bash", "-c", script, "bash", "{output}"]


@pytest.mark.parametrize(
    "script",
    [
        'seq 200000 > >(xz -9 > "$1")',
        'seq 200000 > all; cat all > >(sleep 0.5; xz > "$1") &',
        '(sleep 0.5; seq 200000) | xz > "$1" &',
    ],
)
def test_a_helper_finishes_the_output(node, script):
    result = publish(node, until_ready(node, bash(script)))
    assert (result.get("reason"), result.get("message")) == (None, None)
    assert lzma.decompress((node.work / "out/x.txt").read_bytes()) == LINES


def test_a_helper_that_has_yet_to_read_its_input_outlasts_an_idle_one(node):
    result = node.run(["bash", "-c", "exec > >(sleep 3; tee log); echo last words"])
    assert (result["stdout"], result.get("message")) == (b"last words\n", None)
    assert (node.work / "log").read_text() == "last words\n"


@pytest.mark.parametrize("daemon", ["sleep 600 &", "setsid sleep 600 >/dev/null 2>&1 &"])
def test_a_daemon_is_killed_and_named_long_before_the_grace_period_ends(node, daemon):
    result = node.run(["bash", "-c", f"exec > >(xz > log.xz); {daemon} seq 200000"], grace=3600)
    assert (result["exit_code"], result.get("reason")) == (0, None)
    assert "killed: sleep (" in result["message"]
    assert lzma.decompress((node.work / "log.xz").read_bytes()) == LINES


def test_a_daemon_does_not_spoil_an_output(node):
    result = publish(node, until_ready(node, bash('sleep 600 & echo whole > "$1"'), grace=3600))
    assert (result.get("reason"), "killed: sleep (" in result["message"]) == (None, True)
    assert tree(node.work) == {"out/x.txt": "whole\n"}


@pytest.mark.parametrize(
    "writer",
    [
        'exec 3> "$1"; sleep 600 &',
        'touch "$1"; while :; do echo more >> "$1"; sleep 0.05; done &',
        'touch "$1"; sleep 600 | cat > "$1" &',
    ],
)
def test_an_output_whose_writer_was_killed_is_never_published(node, writer):
    result = node.run(bash(writer), output="out/x.txt", grace=0.6)
    assert (result["reason"], "had not finished writing" in result["message"]) == ("output_error", True)
    assert not os.path.exists(node.work / "out/x.txt")


def test_a_task_fails_if_a_helper_never_takes_what_it_was_given(node):
    result = node.run(["bash", "-c", "echo result > >(sleep 600; cat > file)"], grace=0.5)
    assert (result["reason"], "--grace" in result["message"]) == ("output_error", True)
