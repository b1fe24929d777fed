"""A provider that another package installs."""

import os

import pytest

from tests.features.gangs.networks import ip, private_network
from tests.harness import wait_until

PROVIDER = """
import subprocess
from fairgrant.providers import Provider, Status

STARTED = {}

class Local(Provider):
    def submit(self, order):
        with order.log.open("w") as log:
            child = subprocess.Popen(["bash", "-s"], stdin=subprocess.PIPE, stderr=log, env={})
        STARTED[str(child.pid)] = order.name, child
        with child.stdin:
            child.stdin.write(order.script.encode())
        return str(child.pid)

    def survey(self):
        started = list(STARTED.items())
        return [Status(pid, name, "running") for pid, (name, child) in started if child.poll() is None]

    def cancel(self, ids):
        for pid in ids:
            STARTED[pid][1].terminate()
"""


@pytest.fixture
def host():
    """Where it can be, the server is beyond loopback, so that the pool's agent needs its CA."""
    with private_network() as is_private:
        if is_private:
            ip("address add 10.9.0.1/32 dev lo")
        yield "10.9.0.1" if is_private else "127.0.0.1"


def test_an_installed_provider_runs_a_pools_agents(host, make_cluster, tmp_path):
    (info := tmp_path / "plugin" / "local-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: local\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[fairgrant.providers]\nlocal = local:Local\nbroken = absent:Gone\n"
    )
    (info.parent / "local.py").write_text(PROVIDER)
    path = os.pathsep.join([str(info.parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    cluster = make_cluster().start("--host", host, env={"PYTHONPATH": path})
    assert "cannot be loaded" in cluster.api.put("/pools/here", json={"provider": "broken"}).json()["detail"]

    size = {"cpu": 37, "memory": "3G"}
    cluster.client.set_pool(
        "here", provider="local", resources=size, idle_timeout=0.5, setup=f"HOME={cluster.home}; export HOME"
    )
    assert [each["verdict"] for each in cluster.client.doctor() if each["name"] == "nodes"] == ["ok"]
    assert cluster.wait(cluster.submit(["true"], resources=size))["state"] == "succeeded"
    wait_until(lambda: cluster.client.pool("here")["state"] == "idle")
    assert [each["state"] for each in cluster.client.pool("here")["allocations"]] == ["ended"]
    assert cluster.items("/nodes", all=True) == []
