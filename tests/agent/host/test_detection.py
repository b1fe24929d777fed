import os
import socket

import psutil
import pynvml
import pytest

from fairgrant.agent.host import detect
from fairgrant.api.fields import check_name

GIB = 1 << 30
HOST = 64, psutil.virtual_memory().total
V2 = "30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "31 1 0:27 /docker/abc /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
    "32 1 0:28 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
)
IN_V1 = "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/\n"


def v1_files(quota, memory):
    cpu = {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": 100_000}
    return {**cpu, "memory/memory.limit_in_bytes": memory}


@pytest.mark.parametrize(
    ("mounts", "membership", "files", "offer"),
    [
        (V2, "0::/\n", {"cpu.max": "200000 100000", "memory.max": GIB}, (2, GIB)),
        (V2, "0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, HOST),
        (
            V2,
            "0::/a/b\n",
            {"a/cpu.max": "50000 100000", "a/b/cpu.max": "300000 100000", "a/b/memory.max": GIB},
            (0.5, GIB),
        ),
        (V1, IN_V1, v1_files(200_000, GIB), (2, GIB)),
        (V1, IN_V1, v1_files(-1, 9223372036854771712), HOST),
        ("", "", {}, HOST),
    ],
    ids=["v2", "v2 unlimited", "v2 under a parent", "v1", "v1 unlimited", "no cgroups"],
)
def test_a_container_offers_its_limits_or_the_hosts_size(
    tmp_path, monkeypatch, mounts, membership, files, offer
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    files = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in {**files, "proc/self/mountinfo": mounts, "proc/self/cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(value))
    assert (detect.cpus(tmp_path), detect.memory(tmp_path)) == offer


def test_an_agent_pinned_to_one_core_offers_at_most_one(server):
    server.add_agent(wrapper=["taskset", "--cpu-list", min(os.sched_getaffinity(0))])
    assert server.requests[0]["offer"]["capacity"]["cpu"] == min(1, detect.cpus())


@pytest.mark.parametrize(
    ("inherited", "installed", "told", "offered"),
    [
        (None, None, None, ""),
        (None, 2, None, "0 1"),
        (None, None, 3, "0 1 2"),
        (None, 2, 0, ""),
        ("4,6", None, None, "4 6"),
        ("4, 6", 8, None, "4 6"),
        ("4,6", 5, None, "4"),
        ("4,6", 8, 1, "4"),
        ("4,6", 8, 3, "4 6 4"),
        ("GPU-8932f937,MIG-41b3359c", 2, None, "GPU-8932f937 MIG-41b3359c"),
        ("", 2, None, ""),
        ("1,-1,0", 2, None, "1"),
        ("NoDevFiles", 2, None, ""),
    ],
)
def test_only_visible_gpus_are_offered(monkeypatch, inherited, installed, told, offered):
    def initialise():
        if installed is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", initialise)
    monkeypatch.setattr(pynvml, "nvmlShutdown", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: installed)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if inherited is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", inherited)
    assert detect.gpus(told) == offered.split()


@pytest.mark.parametrize("host", ["gpu-1.lab", "Ana's laptop", "-x", "(none)", "", "x" * 200])
def test_any_host_name_makes_a_node_name(monkeypatch, host):
    monkeypatch.setattr(socket, "gethostname", lambda: host)
    assert check_name(detect.node_name())
