"""The agent against the real server, which the scripted one only imitates."""

import os
import signal
import sys

import pytest

from tests.harness import is_alive, wait_until


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    shared_cluster.add_agent("a", gpu=None, env={"CUDA_VISIBLE_DEVICES": "GPU-aa,GPU-bb"})
    return shared_cluster


def only_attempt(cluster, job):
    cluster.wait(job)
    (attempt,) = cluster.attempts(job)
    return attempt


def test_small_and_pushed_logs_of_a_sweep_reach_their_own_tasks(cluster):
    job = cluster.submit(["seq", "{index}00"], count=40)
    assert cluster.wait(job)["tasks"]["succeeded"] == 40
    for task in range(40):
        assert cluster.logs(job, task=task).split() == [b"%d" % n for n in range(1, task * 100 + 1)]


def test_a_cancelled_script_takes_its_background_and_setsid_children_with_it(cluster):
    gate = cluster.gate()
    job = cluster.submit(gate.command("sleep 600 & echo $! > pids; setsid sleep 600 & echo $! >> pids"))
    gate.wait_for_starts(1)
    cluster.act(job, "cancel")
    assert cluster.wait(job)["state"] == "cancelled"
    assert [is_alive(pid) for pid in (cluster.work / "pids").read_text().split()] == [False, False]


def test_two_gpu_tasks_get_one_inherited_device_each(cluster):
    gate = cluster.gate()
    job = cluster.submit(gate.command("printf $CUDA_VISIBLE_DEVICES"), count=2, resources={"gpu": 1})
    gate.wait_for_starts(2)
    gate.open()
    cluster.wait(job)
    assert {cluster.logs(job, task=task) for task in (0, 1)} == {b"GPU-aa", b"GPU-bb"}


def test_a_memory_limit_and_a_missing_program_reach_the_user_as_reasons(cluster):
    hog = [sys.executable, "-c", "import time; held = b'x' * (300 << 20); time.sleep(600)"]
    attempt = only_attempt(cluster, cluster.submit(hog, resources={"memory": "100M"}))
    assert (attempt["reason"], "100 MiB" in attempt["message"]) == ("memory_limit", True)
    assert only_attempt(cluster, cluster.submit(["no-such-program"]))["reason"] == "bad_command"


def test_progress_shows_while_a_task_runs(cluster):
    gate = cluster.gate()
    job = cluster.submit(gate.command('echo 25% > "$FAIRGRANT_PROGRESS"'))
    wait_until(lambda: [attempt["progress"] for attempt in cluster.attempts(job)] == [0.25])
    gate.open()
    assert cluster.wait(job)["state"] == "succeeded"


def test_a_sweep_publishes_each_output_and_nothing_else(cluster):
    job = cluster.submit(["sh", "-c", "echo {index} > {output}"], count=10, output="out/{index}.txt")
    assert cluster.wait(job)["state"] == "succeeded"
    assert sorted(os.listdir(cluster.work / "out")) == [f"{index}.txt" for index in range(10)]


def test_a_result_from_an_outage_survives_the_death_of_both_server_and_agent(make_cluster):
    cluster = make_cluster().start()
    agent, gate = cluster.add_agent("a"), cluster.gate()
    job = cluster.submit(gate.command(after="head -c 20000 /dev/zero"))
    gate.wait_for_starts(1)
    cluster.server.kill()
    gate.open()
    wait_until((cluster.folder / "state-a/journal.jsonl").read_text)
    agent.restart()
    cluster.start()
    assert only_attempt(cluster, job)["state"] == "succeeded"
    assert (cluster.logs(job), len(gate.starts())) == (bytes(20000), 1)


def test_a_terminated_agent_finishes_its_task_and_leaves_the_rest_to_others(make_cluster):
    cluster = make_cluster().start()
    agent, gate = cluster.add_agent("a", cpu=1), cluster.gate()
    job = cluster.submit(gate.command(), count=3)
    gate.wait_for_starts(1)
    agent.send(signal.SIGTERM)
    cluster.wait_for_node("a", "draining")
    gate.open()
    assert agent.wait() == 0
    cluster.wait_for_node("a", "offline")
    cluster.add_agent("b")
    cluster.wait(job)
    ends = sorted((attempt["node"], attempt["state"]) for attempt in cluster.attempts(job))
    assert ends == [("a", "succeeded"), ("b", "succeeded"), ("b", "succeeded")]


@pytest.mark.parametrize(
    ("arguments", "token", "remedy"), [(["--name", "a"], None, "--name"), ([], "wrong", "FAIRGRANT_TOKEN")]
)
def test_a_taken_name_or_a_wrong_token_gives_one_message(cluster, arguments, token, remedy):
    env = {"FAIRGRANT_TOKEN": token or cluster.agent_token}
    agent = cluster.add_agent(f"other-{token}", *arguments, env=env, wait=False)
    assert agent.wait() == 1
    (message,) = agent.output().splitlines()
    assert remedy in message
