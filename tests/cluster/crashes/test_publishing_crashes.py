"""One whole output and one successful attempt, whoever is killed at whatever step of publishing."""

import contextlib
import http.server
import json
import os
import threading

import httpx
import pytest

from tests.harness import wait_until

RACE = {"after": 0.2, "min_age": 0, "max_per_task": 1}


def is_ready(request, reply):
    return any(turn.get("running", {}).get("ready") for turn in request["turns"])


def has_result(request, reply):
    return any(turn["results"] for turn in request["turns"])


def orders_publishing(request, reply):
    return any(order["kind"] == "publish" for order in reply.get("orders", ()))


# The message that marks each step, and whether the server gets to hear it.
STEPS = {
    "exited": (is_ready, False),
    "chosen": (orders_publishing, True),
    "renamed": (has_result, False),
    "recorded": (has_result, True),
}


class Trap(http.server.ThreadingHTTPServer):
    """Stands between an agent and the server. Once the chosen message comes by, nothing more passes."""

    daemon_threads = True

    def __init__(self, server_url):
        super().__init__(("127.0.0.1", 0), Relay)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream = httpx.Client(base_url=server_url, timeout=60, trust_env=False)
        self.set(None)

    def set(self, step):
        self.step, self.sprung = step, False

    def stops(self, request, reply, heard):
        if self.step and STEPS[self.step][1] == heard and STEPS[self.step][0](request, reply):
            self.sprung = True
        return self.sprung


class Relay(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        trap, content = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if trap.stops(json.loads(content), {}, heard=False):
            return
        with contextlib.suppress(httpx.TransportError, OSError):
            reply = trap.upstream.post(self.path, content=content, headers=self.headers.items())
            if not trap.stops(json.loads(content), reply.json(), heard=True):
                self.send_response(reply.status_code)
                self.send_header("Content-Length", str(len(reply.content)))
                self.end_headers()
                self.wfile.write(reply.content)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def trap(shared_cluster):
    with Trap(shared_cluster.url) as trap:
        threading.Thread(target=trap.serve_forever, args=[0.05], daemon=True).start()
        shared_cluster.add_agent("a", cpu=8)
        shared_cluster.add_agent("b", cpu=8, url=trap.url)
        yield trap
        trap.shutdown()


def race(cluster, folder, gate, blocked, count=1):
    """Attempts write half a folder, wait at the gate if `blocked` holds, and write the rest."""
    script = (
        f'mkdir "$0"; echo $FAIRGRANT_ATTEMPT > "$0/head"; {gate.mark}; '
        f'if {blocked}; then {gate.block}; fi; echo $FAIRGRANT_ATTEMPT > "$0/tail"'
    )
    command, output = ["sh", "-c", script, "{output}"], f"{folder}/{{index}}"
    return cluster.submit(command, count=count, output=output, prefer=["a"], prefer_wait=60, speculate=RACE)


def maker(winner):
    """The number of the attempt whose output it published."""
    return int(winner["message"].split()[1]) if winner["reason"] == "output_recovered" else winner["number"]


def winners(cluster, job, folder, count=1):
    """Each task's one successful attempt, whose whole output is all that is left."""
    assert cluster.wait(job)["state"] == "succeeded"
    won = sorted((each["task"], maker(each)) for each in cluster.attempts(job, state="succeeded"))
    assert [task for task, _ in won] == list(range(count))
    assert sorted(os.listdir(folder)) == [str(task) for task in range(count)]
    for task, number in won:
        made = {path.name: path.read_text() for path in (folder / str(task)).iterdir()}
        assert made == {"head": f"{number}\n", "tail": f"{number}\n"}
    return [number for _, number in won]


@pytest.mark.parametrize("victim", ["server", "agent"])
@pytest.mark.parametrize("step", ["writing", *STEPS])
def test_a_kill_at_each_step(shared_cluster, trap, tmp_path, step, victim):
    cluster, gate = shared_cluster, shared_cluster.gate()
    trap.set(step if step in STEPS else None)
    job = race(cluster, tmp_path, gate, "true" if step == "writing" else "[ $FAIRGRANT_ATTEMPT = 1 ]")
    assert [start.node for start in gate.wait_for_starts(2)[:2]] == ["a", "b"]
    wait_until(lambda: trap.sprung or step == "writing", f"the copy to have {step}")
    assert (tmp_path / "0").exists() == (step in ("renamed", "recorded"))

    if victim == "server":
        cluster.restart()
        trap.set(None)
    else:
        cluster.agents["b"].kill()
        trap.set(None)
        cluster.agents["b"].start()
    gate.open()

    (winner,) = winners(cluster, job, tmp_path)
    if step == "recorded" or (victim == "server" and step in ("chosen", "renamed")):
        assert winner == 2
    # Both agents are back in touch before the next test.
    assert cluster.wait(cluster.submit(["true"], exclude=["a"]))["state"] == "succeeded"
    assert cluster.wait(cluster.submit(["true"], exclude=["b"]))["state"] == "succeeded"


def test_both_attempts_finishing_at_once(shared_cluster, trap, tmp_path):
    cluster, gate = shared_cluster, shared_cluster.gate()
    job = race(cluster, tmp_path, gate, "true", count=8)
    gate.wait_for_starts(16)
    gate.open()
    winners(cluster, job, tmp_path, count=8)
    assert len(cluster.attempts(job, state="superseded")) == 8


def test_a_publisher_that_returns_too_late_cannot_replace_the_output(make_cluster, tmp_path):
    cluster, folder = make_cluster(node_timeout="2s").start(), tmp_path / "out"
    cluster.add_agent("a")
    with Trap(cluster.url) as trap:
        threading.Thread(target=trap.serve_forever, args=[0.05], daemon=True).start()
        cluster.add_agent("b", url=trap.url)
        trap.set("chosen")
        job = race(cluster, folder, cluster.gate(), "[ $FAIRGRANT_ATTEMPT = 1 ]")
        (winner,) = winners(cluster, job, folder)
        assert winner == 2, "the next attempt published for it"
        trap.set(None)
        cluster.wait_for_node("b")
        assert winners(cluster, job, folder) == [winner]
        trap.shutdown()


@pytest.mark.parametrize("fields", [{}, {"gang": True, "count": 2, "per_node": 1}], ids=["task", "gang"])
def test_a_publisher_that_is_lost_after_its_rename_is_not_run_again(make_cluster, tmp_path, fields):
    cluster = make_cluster(node_timeout="2s").start()
    with Trap(cluster.url) as trap:
        threading.Thread(target=trap.serve_forever, args=[0.05], daemon=True).start()
        cluster.add_agent("a", url=trap.url)
        cluster.add_agents("b", "c")
        trap.set("renamed")
        script = 'echo ran >> runs; mkdir "$0"; echo $FAIRGRANT_ATTEMPT > "$0/by"; echo said'
        output = f"{tmp_path}/out/{{index}}"
        job = cluster.submit(["sh", "-c", script, "{output}"], output=output, prefer=["a"], **fields)
        assert cluster.wait(job)["state"] == "succeeded"
        trap.shutdown()
    count = fields.get("count", 1)
    assert [each["reason"] for each in cluster.attempts(job, state="succeeded")] == [
        "output_recovered"
    ] * count
    assert (cluster.work / "runs").read_text() == "ran\n" * count
    assert [(path / "by").read_text() for path in (tmp_path / "out").iterdir()] == ["1\n"] * count
    assert [cluster.logs(job, task=task) for task in range(count)] == [b"said\n"] * count
