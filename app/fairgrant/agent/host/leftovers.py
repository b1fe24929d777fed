"""Removing what a dead runner left. What a task could reach is removed with no more than its rights."""

from __future__ import annotations

import glob
import marshal
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from fairgrant.agent.runner import cgroup, outputs, wire

_PACKAGE_PARENT = str(Path(__file__).parents[3])
_BOOT = "import sys; sys.path += sys.argv[1:2]; import fairgrant.agent.runner.main as r; r.{}(*sys.argv[2:])"


def runner_command(function: str, *arguments: str) -> list[str]:
    return [sys.executable, "-I", "-S", "-c", _BOOT.format(function), _PACKAGE_PARENT, *arguments]


def remove(folder: str, ids: wire.Ids | None) -> None:
    if ids is None:
        outputs.discard(folder)
        return
    # In another process, since the agent's threads would all change their rights together.
    with suppress(OSError):
        subprocess.run(runner_command("sweep"), input=marshal.dumps((folder, ids)), cwd="/", check=False)


def remove_turn(plan: wire.Plan) -> None:
    account = plan["account"]
    if planned := plan["limits"] and plan["limits"]["cgroup"]:
        cgroup.remove(planned["path"])
    if workspace := plan["workspace"]:
        remove(os.path.dirname(workspace["root"]), account["ids"] if account else None)
        outputs.remove(workspace["outbox"])
    elif plan["output"]:
        remove(outputs.private_folder(plan["output"]), account["ids"] if account else None)
    if account:
        remove(account["scratch"], account["ids"])


def remove_all(prefix: str) -> None:
    """The folders whose paths begin so, each as its owner. Anyone can make one of such a name."""
    for folder in glob.glob(f"{glob.escape(prefix)}*"):
        with suppress(OSError):
            status = os.lstat(folder)
            if os.geteuid() in (0, status.st_uid):
                remove(folder, None if status.st_uid == os.geteuid() else (status.st_uid, status.st_gid, []))
