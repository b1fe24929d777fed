"""An agent's own part: its lifetime, its idle exit, and what it takes from an allocation."""

import json
import shlex
import sys
import time
from datetime import datetime

import pytest

from fairgrant.agent.host import allocation
from fairgrant.agent.lifetime import Lifetime
from tests.harness import wait_until

MIB = 1 << 20
INSIDE = {"SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "4"}


def seconds_until(timestamp):
    return datetime.fromisoformat(timestamp).timestamp() - time.time()


@pytest.mark.parametrize(
    ("variables", "memory", "gpus"),
    [
        ({}, None, 0),
        ({"SLURM_MEM_PER_NODE": "0"}, None, 0),
        ({"SLURM_MEM_PER_NODE": "3000", "SLURM_GPUS_ON_NODE": "2"}, 3000 * MIB, 2),
        ({"SLURM_MEM_PER_CPU": "500", "SLURM_JOB_GPUS": "1,2,3"}, 2000 * MIB, 3),
        ({"SLURM_MEM_PER_GPU": "700", "SLURM_JOB_GPUS": "0,1,2", "SLURM_STEP_GPUS": "0,1"}, 1400 * MIB, 2),
    ],
)
def test_the_size_is_read_however_it_was_asked_for(variables, memory, gpus):
    assert allocation.find(INSIDE | variables) == allocation.Allocation("7", 4, memory, gpus)


def test_neither_the_shell_of_salloc_nor_a_task_is_an_allocation():
    assert allocation.find({"SLURM_JOB_ID": "7"}) is None
    assert allocation.find(INSIDE | {"FAIRGRANT_JOB": "7"}) is None


def test_a_newer_slurm_is_not_asked_for_the_end(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert allocation.seconds_left(allocation.find(INSIDE)) is None
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(int(time.time()) + 600))
    assert allocation.seconds_left(allocation.find(INSIDE)) == pytest.approx(600, abs=30)


def test_idleness_counts_from_joining_or_from_the_last_task():
    life = Lifetime(0, 3600, 10)
    assert life.review(30, 0, joined=False, idle=True) == (0, 60)
    assert life.review(31, 0, joined=True, idle=True) == (0, 41)
    assert life.review(40, 0, joined=True, idle=False) == (0, 3540)
    assert life.review(90, 0, joined=True, idle=True) == (0, 100)
    assert life.review(100, 0, joined=True, idle=True)[0] == 1
    assert life.review(3540, 1, joined=True, idle=False) == (2, 3588)
    assert life.review(3588, 2, joined=True, idle=False)[0] == 3


def test_an_agent_stops_its_tasks_and_leaves_before_its_lifetime_is_over(shared_cluster):
    cluster = shared_cluster
    endless, too_long = cluster.submit(["sleep", "600"]), cluster.submit(["true"], time_limit="1m")
    agent = cluster.add_agent("brief", "--lifetime", "4s", wait=False)
    assert agent.wait() == 0
    assert [(each["state"], each["reason"]) for each in cluster.attempts(endless)] == [
        ("lost", "agent_stopped")
    ]
    assert cluster.job(endless)["state"] == "waiting"
    assert cluster.attempts(too_long) == []
    cluster.cancel_all()


def test_a_task_granted_as_the_agent_decides_to_leave_is_run(shared_cluster):
    cluster = shared_cluster
    agent = cluster.add_agent("idle", "--idle-timeout", "2s")
    agent.freeze()
    frozen_at = time.monotonic()
    job = cluster.submit(["sh", "-c", "sleep 0.3; echo done"])
    cluster.wait_for_tasks(job, running=1)
    wait_until(lambda: time.monotonic() > frozen_at + 2.2)
    agent.thaw()
    assert agent.wait() == 0
    assert agent.output().count("leaving after 2s without work") == 1
    assert [each["state"] for each in cluster.attempts(job)] == ["succeeded"]


def test_a_bare_number_is_no_lifetime(shared_cluster):
    done = shared_cluster.cli("agent", "--lifetime", "30", check=False)
    assert "could be seconds or minutes" in done.stderr


def test_an_agent_started_by_hand_fits_its_allocation_and_hides_it(shared_cluster, slurm):
    cluster = shared_cluster
    (cluster.folder / "token").write_text(cluster.agent_token)
    command = [*cluster.program, "agent", "--url", cluster.url, "--token-file", "token", "--trust-everyone"]
    size = ["--cpus-per-task=3", "--mem=1500", "--gres=gpu:2", "--time=1-02:00:00"]
    job = slurm.submit(*size, f"--wrap=exec {shlex.join(command)}", cwd=cluster.folder)
    show = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    shown = cluster.submit(show, resources={"gpu": 1})
    cluster.wait(shown)
    seen = json.loads(cluster.logs(shown))
    assert [name for name in seen if name.startswith("SLURM")] == ["SLURM_CONF"]
    assert seen["CUDA_VISIBLE_DEVICES"] in ("0", "1")
    node = cluster.get(f"/nodes/{seen['FAIRGRANT_NODE']}")
    assert node["name"].endswith(f"-{job}")
    assert node["capacity"] == {"cpu": 3, "memory": 1500 * MIB, "gpu": 2}
    assert 26 * 3600 - 180 < seconds_until(node["ends_at"]) <= 26 * 3600 - 55

    # Slurm signals the tasks too, which is no failure of theirs.
    doomed = cluster.submit(["sh", "-c", "echo begun; exec sleep 600"], count=3)
    wait_until(lambda: all(cluster.logs(doomed, task=task) for task in range(3)))
    slurm.run("scancel", job)
    slurm.wait(job)
    assert cluster.get(f"/nodes/{node['name']}")["state"] == "offline"
    assert {(each["state"], each["reason"]) for each in cluster.attempts(doomed)} == {
        ("lost", "agent_stopped")
    }
    cluster.cancel_all()
