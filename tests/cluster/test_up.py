"""`fairgrant up`, as a new user starts it."""

import re
import signal
from pathlib import Path

import pytest

from tests.dashboard.visitor import Visitor
from tests.harness import is_alive, wait_until

UNSET = {"FAIRGRANT_URL": None, "FAIRGRANT_TOKEN": None}


def up(cluster, name, *arguments, **env):
    """The process, and a visitor who has followed the link that it printed."""
    process = cluster.spawn(name, "up", "--port", 0, *arguments, env=cluster.bare_env(**env))

    def printed():
        assert process.running, process.output()
        return re.search(r"(http://\S+)(/sign-in\?code=\S+)\n", process.output())

    link = wait_until(printed, "the sign-in link")
    visitor = Visitor(link[1])
    assert visitor.get(link[2]).url.path == "/"
    return process, visitor


def test_up_needs_no_settings_drains_on_sigterm_and_keeps_its_jobs(make_cluster):
    cluster = make_cluster()
    gate = cluster.gate()
    process, visitor = up(cluster, "first", "--cpu", 1)
    job = int(cluster.cli("submit", "--count", 2, "--", *gate.command(after="echo done"), env=UNSET).stdout)
    gate.wait_for_starts(1)
    children = process.descendants()

    process.send(signal.SIGTERM)
    wait_until(lambda: "Draining" in visitor.words("nodes"), "the node to drain")
    gate.open()
    assert process.wait() == 0
    assert len(gate.starts()) == 1
    wait_until(lambda: not any(is_alive(child.pid) for child in children), "its children to go")

    process, visitor = up(cluster, "second", "--cpu", 1)
    cluster.cli("wait", job, env=UNSET)
    assert sorted(start.task for start in gate.starts()) == [0, 1]
    assert "2 succeeded" in visitor.words(f"jobs/{job}")
    link = cluster.cli("dashboard", env=UNSET).stdout.strip()
    assert Visitor(visitor.base_url).get(link).url.path == "/"
    assert process.stop() == 0
    assert "Traceback" not in process.output()


def test_the_demo_gives_every_page_a_story_and_leaves_nothing_behind(make_cluster, tmp_path):
    cluster, real = make_cluster(), tmp_path / "real"
    process, visitor = up(cluster, "demo", "--demo", TMPDIR=tmp_path, FAIRGRANT_DATA=real)
    data = Path(re.search(r"what (\S+) holds", process.output())[1]).parent
    stories = {
        "speculation": r"Copies won [1-9]",
        "fairness": r"physics lattice #\d+ bio.align variants #\d+ Below its",
        "jobs": r"read-checks.*No node is large enough",
        "nodes": r"4 ready nodes",
    }
    for path, story in stories.items():
        wait_until(lambda: re.search(story, visitor.words(path)), f"{story} on {path}", timeout=120)  # noqa: B023
    children = process.descendants()

    assert process.stop() == 0
    assert not data.exists()
    assert not real.exists()
    assert "Traceback" not in process.output()
    wait_until(lambda: not any(is_alive(child.pid) for child in children), "its children to go")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--demo", "--data", "mine"], "leave out --data"),
        (["--path-prefix", "a b"], "write it like /fairgrant"),
        (["--path-prefix", "/jobs"], "which Fairgrant uses"),
    ],
)
def test_up_refuses_settings_that_cannot_work(make_cluster, arguments, complaint):
    done = make_cluster().cli("up", "--port", 0, *arguments, check=False)
    assert done.returncode
    assert complaint in done.stderr
