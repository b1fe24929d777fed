"""Taking charge of a delegated cgroup (version 2), and the limits that a task gets below it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from fairgrant.agent.host import detect
from fairgrant.agent.runner import cgroup

_CONTROLLERS = ("cpu", "memory", "pids")
# A cgroup that hands controllers down may hold no process itself, so the agent and its company move here.
_LEAF = "fairgrant-agent"
_PERIOD_MICROSECONDS = 100_000
_LEAST_QUOTA_MICROSECONDS = 1000


class Unavailable(Exception):
    """Says why."""


def find(*, vouched_for: bool, root: Path = Path("/")) -> Path:
    """The agent's own cgroup, if it may arrange that. Root can write to any, so writing is no sign."""
    own = detect.own_cgroup(root)
    if own is None:
        raise Unavailable("cgroups v2 are not mounted")
    folder = own.parent if own.name == _LEAF else own
    try:
        offered = (folder / "cgroup.controllers").read_text().split()
    except OSError as error:
        raise Unavailable(f"cannot read {folder}: {error.strerror}") from None
    if missing := [name for name in _CONTROLLERS if name not in offered]:
        raise Unavailable(f"{folder} lacks the controllers {', '.join(missing)}")
    # Only the machine's root has no type, so one at the top of a mount is a container's own.
    if not (folder / "cgroup.type").exists():
        raise Unavailable("the agent is in the machine's root cgroup")
    if not (vouched_for or os.path.ismount(folder) or _is_marked_as_delegated(folder)):
        raise Unavailable(f"{folder} is not delegated")
    if not os.access(folder / "cgroup.subtree_control", os.W_OK):
        raise Unavailable(f"the agent may not write in {folder}")
    return folder


def take_over(folder: Path) -> None:
    try:
        (folder / _LEAF).mkdir(exist_ok=True)
        # Those that are being moved may fork meanwhile.
        for _ in range(100):
            for pid in (folder / "cgroup.procs").read_text().split():
                with suppress(ProcessLookupError):
                    cgroup.write(str(folder / _LEAF), "cgroup.procs", pid)
            if not (folder / "cgroup.procs").read_text():
                break
        cgroup.write(str(folder), "cgroup.subtree_control", " ".join(f"+{name}" for name in _CONTROLLERS))
    except OSError as error:
        raise Unavailable(f"cannot arrange {folder}: {error.strerror}") from None


def limits(resources: Mapping[str, float], processes: int) -> dict[str, str]:
    """The files of a task's cgroup. What it did not ask for is not limited."""
    files = {"pids.max": str(processes)}
    if cpu := resources.get("cpu"):
        quota = max(round(cpu * _PERIOD_MICROSECONDS), _LEAST_QUOTA_MICROSECONDS)
        files["cpu.max"] = f"{quota} {_PERIOD_MICROSECONDS}"
    if memory := resources.get("memory"):
        files |= {"memory.max": str(int(memory)), "memory.swap.max": "0", "memory.oom.group": "1"}
    return files


def _is_marked_as_delegated(folder: Path) -> bool:
    """As systemd marks the cgroup of a unit with Delegate=yes."""
    for name in ("user.delegate", "trusted.delegate"):
        with suppress(OSError):
            return os.getxattr(folder, name) == b"1"
    return False
