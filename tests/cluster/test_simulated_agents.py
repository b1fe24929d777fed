"""The benchmarks' simulated agents still speak the protocol, and their checks can still fail."""

import os
import signal

from benchmarks import scale
from tests.harness import wait_until


def test_simulated_agents_run_backlogs_obey_stops_and_can_be_lost(make_cluster):
    cluster = make_cluster(node_timeout="3s").start()
    with scale.fleet(cluster, agents=3, slots=2) as load:
        short = cluster.submit(["sleep", "0.002"], count=600)
        assert cluster.wait(short)["state"] == "succeeded"
        assert scale.successes(cluster) == 600
        assert len(cluster.items("/grants", job=short, all=True)) < 300

        long = cluster.submit(["sleep", "600"], count=6)
        cluster.wait_for_tasks(long, running=6)
        cluster.act(long, "cancel")
        assert cluster.wait(long)["state"] == "cancelled"
        assert scale.nodes_lost(cluster) == 0

        os.kill(load.pid, signal.SIGSTOP)
        wait_until(lambda: scale.nodes_lost(cluster) == 3, "the silent nodes to be lost")
        os.kill(load.pid, signal.SIGCONT)
        assert cluster.wait(cluster.submit(["sleep", "0.002"]))["state"] == "succeeded"
    assert (load.result.succeeded, load.result.stopped) == (601, 6)
