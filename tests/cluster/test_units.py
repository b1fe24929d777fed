"""The systemd units in deploy/."""

import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import wait_until

UNITS = Path(__file__).resolve().parents[2] / "deploy"


def values(role, key):
    lines = (UNITS / f"fairgrant-{role}.service").read_text().splitlines()
    return [
        word for line in lines if line.startswith(f"{key}=") for word in shlex.split(line[len(key) + 1 :])
    ]


def test_systemd_finds_no_fault_in_them(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed")
    for unit in UNITS.glob("*.service"):
        (tmp_path / unit.name).write_text(
            unit.read_text().replace("/opt/fairgrant/bin/fairgrant", sys.executable)
        )
    done = subprocess.run(["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True)
    # An unknown key is only a warning, and other units on the machine may have their own.
    assert (done.returncode, [line for line in done.stderr.splitlines() if "fairgrant-" in line]) == (0, [])


def test_their_commands_and_variables_make_a_cluster_whose_agent_drains_on_stop(make_cluster):
    cluster = make_cluster()

    def start(role, **environment_file):
        given = dict(
            each.replace("=/", f"={cluster.folder}/").split("=") for each in values(role, "Environment")
        )
        return cluster.spawn(
            role, *values(role, "ExecStart")[1:], env=cluster.bare_env(**given, **environment_file)
        )

    data = cluster.folder / "var/lib" / values("server", "StateDirectory")[0]
    start("server", FAIRGRANT_PORT=0)
    wait_until((data / "url").exists, "the server to listen")
    cluster.url = (data / "url").read_text().strip()
    cluster.api = cluster.api_for((data / "admin.token").read_text().strip())
    (cluster.folder / "etc/fairgrant").mkdir(parents=True)
    shutil.copy(data / "agent.token", cluster.folder / "etc/fairgrant")
    cluster.agents["gpu1"] = agent = start("agent", FAIRGRANT_URL=cluster.url, FAIRGRANT_AGENT_NAME="gpu1")
    gate = cluster.gate()
    job = cluster.submit(gate.command())
    gate.wait_for_starts(1)

    agent.send(signal.SIGTERM)
    cluster.wait_for_node("gpu1", "draining")
    gate.open()

    assert agent.wait() == 0
    assert [attempt["state"] for attempt in cluster.attempts(job)] == ["succeeded"]
    assert (cluster.folder / "var/lib" / values("agent", "StateDirectory")[0] / "identity.json").exists()
