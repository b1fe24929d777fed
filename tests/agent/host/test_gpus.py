"""Shared GPUs, with a stand-in for the driver's library."""

import re

import pytest

from fairgrant.agent.host import gpus
from tests.core.world import World
from tests.dashboard.visitor import Visitor
from tests.harness import wait_until

GIB = 1 << 30
DRIVER = """
from types import SimpleNamespace

class NVMLError(Exception): pass
def nvmlInit(): pass
def nvmlShutdown(): pass
def nvmlDeviceGetCount(): return 2
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetHandleByUUID(uuid): raise NVMLError
def nvmlDeviceGetName(device): return "NVIDIA H100 80GB HBM3"
def nvmlDeviceGetMemoryInfo(device): return SimpleNamespace(total=81559 << 20, used=(12 + device) << 30)
def nvmlDeviceGetUtilizationRates(device):
    if device:
        raise NVMLError
    return SimpleNamespace(gpu=73)
"""


@pytest.mark.parametrize(
    ("devices", "labels"),
    [
        (
            [("NVIDIA GeForce RTX 4090", 24564 << 20)] * 2,
            {"gpu.model": "geforce-rtx-4090", "gpu.memory": "24G"},
        ),
        ([("Tesla T4", 15 * GIB), ("NVIDIA A100-SXM4-40GB", 40 * GIB)], {"gpu.memory": "15G"}),
        ([("Tesla T4", 15 * GIB), ("", 0)], {}),
        ([], {}),
    ],
)
def test_labels_say_only_what_holds_for_every_device(devices, labels):
    assert gpus.labels([{"name": "0", "model": model, "memory": size} for model, size in devices]) == labels


@pytest.mark.parametrize(
    ("wanted", "nodes"),
    [
        ("40G", "b"),
        ("40G+", "bc"),
        ("40gb+", "bc"),
        ("9G+", "abc"),
        ("40.5G+", "c"),
        ("40M+", ""),
        ("G+", ""),
    ],
)
def test_a_label_with_a_plus_asks_for_at_least_that_much(wanted, nodes):
    sizes = {"a": "16G", "b": "40G", "c": "141G", "d": "lots"}
    world = World({name: {"cpu": 1, "labels": {"gpu.memory": size}} for name, size in sizes.items()})
    assert sorted(world.nodes_of(world.submit(count=4, require={"gpu.memory": wanted}))) == list(nodes)


def test_fractions_pack_onto_one_device_and_the_node_shows_who_holds_each(cluster, tmp_path):
    (tmp_path / "pynvml.py").write_text(DRIVER)
    cluster.add_agent("g", cpu=8, gpu=None, env={"PYTHONPATH": tmp_path})
    assert cluster.get("/nodes/g")["labels"] == {"gpu.model": "h100-80gb-hbm3", "gpu.memory": "80G"}
    gate = cluster.gate()

    def submit(part, count):
        command = gate.command(before="echo $CUDA_VISIBLE_DEVICES")
        return cluster.submit(command, count=count, resources={"gpu": part}, require={"gpu.memory": "40G+"})

    quarters, large, late = submit(0.25, 3), submit(0.6, 1), submit(0.5, 1)
    gate.wait_for_starts(4)
    assert cluster.job(late)["state"] == "waiting"
    wait_until(lambda: cluster.get("/nodes/g")["gpus"][0]["model"], "a reading")
    first, second = cluster.get("/nodes/g")["gpus"]
    assert first["holders"] == [{"job": quarters, "owner": "admin", "tasks": 3, "granted": 0.75}]
    assert (first["busy"], first["memory_used"]) == (0.73, 12 * GIB)
    assert (second["granted"], second["busy"], second["memory_used"]) == (0.6, None, 13 * GIB)

    with Visitor(cluster.url) as visitor:
        page = visitor.sign_in(cluster.admin_token).words("nodes/g")
    for shown in (page, " ".join(cluster.cli("nodes", "gpus").stdout.split())):
        assert re.search(r"NVIDIA H100 80GB HBM3.* 73%.* 12 ?G", shown)
        assert "admin, 0.75" in shown

    gate.open()
    assert cluster.wait(late)["state"] == "succeeded"
    for job, device, count in ((quarters, b"0\n", 3), (large, b"1\n", 1)):
        cluster.wait(job)
        assert {cluster.logs(job, task=task) for task in range(count)} == {device}
