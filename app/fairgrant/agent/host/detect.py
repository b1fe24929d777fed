"""What this machine, or the container around the agent, has to offer."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice, takewhile
from pathlib import Path, PurePosixPath


def node_name() -> str:
    """The host's name, made into one that the server allows."""
    return re.sub(r"[^\w.@+-]", "-", socket.gethostname()).lstrip(".@+-")[:128] or "node"


def cpus(root: Path = Path("/")) -> float:
    quotas: list[float] = [len(os.sched_getaffinity(0))]
    for folder in _cgroups("cpu", root):
        version_2 = _numbers(folder / "cpu.max")
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        quotas += [round(pair[0] / pair[1], 3) for pair in (version_2, version_1) if len(pair) == 2]
    return min(quotas)


def memory(root: Path = Path("/")) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroups("memory", root):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    return min(limits)


def gpus(told: int | None = None) -> list[str]:
    """The devices to offer, as CUDA_VISIBLE_DEVICES names them."""
    inherited = os.environ.get("CUDA_VISIBLE_DEVICES")
    # CUDA ignores the list from its first bad entry on, which is why -1 hides everything.
    entries = (entry.strip() for entry in (inherited or "").split(","))
    visible = list(dict.fromkeys(takewhile(re.compile(r"[0-9]+|(GPU|MIG)-\S+").fullmatch, entries)))
    if told is not None:
        # More than are visible share those, as more CPUs than there are share the cores.
        return list(islice(cycle(visible), told)) if visible else [str(number) for number in range(told)]
    if inherited is None:
        return [str(number) for number in range(_installed_gpus() or 0)]
    installed = _installed_gpus() if visible else None
    if installed is None:
        return visible
    return list(takewhile(lambda entry: not entry.isdigit() or int(entry) < installed, visible))


def _installed_gpus() -> int | None:
    """None where there is no NVIDIA driver to ask."""
    import pynvml

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            return int(pynvml.nvmlDeviceGetCount())
        finally:
            pynvml.nvmlShutdown()
    return None


def own_cgroup(root: Path = Path("/")) -> Path | None:
    """The folder of this process's cgroup in version 2."""
    return next(_cgroups(None, root), None)


def _cgroups(controller: str | None, root: Path) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in version 2 and the controller's own."""
    paths = {}
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _text(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, options = filesystem.split()[0], filesystem.split()[-1]
        if kind not in paths or (kind == "cgroup" and controller not in options.split(",")):
            continue
        mounted, point = mount.split()[3:5]
        # A container may be shown only its own part of the tree.
        below = paths[kind].relative_to(mounted) if paths[kind].is_relative_to(mounted) else PurePosixPath()
        yield from (root / point.lstrip("/") / each for each in (below, *below.parents))


def _numbers(path: Path) -> list[int]:
    """Leaves out "max" and -1, which mean no limit."""
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
