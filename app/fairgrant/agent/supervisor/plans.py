"""From a run order to the plan that a runner follows: arguments, environment and output paths."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from fairgrant.agent.host.accounts import Account
from fairgrant.agent.runner import outputs, wire
from fairgrant.agent.supervisor.isolation import Isolation
from fairgrant.api import placeholders

if TYPE_CHECKING:
    from fairgrant.api.orders import Launch, RunOrder

THREAD_CAPS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# A job cannot set these.
_OURS = ("CUDA_VISIBLE_DEVICES", "FAIRGRANT_JOB", "FAIRGRANT_STAGE", "FAIRGRANT_NODE")


def public_environment() -> dict[bytes, bytes]:
    """The agent's environment without Fairgrant's own settings, among which are its secrets."""
    return {key: it for key, it in os.environb.items() if key and not key.upper().startswith(b"FAIRGRANT_")}


class Planner:
    def __init__(
        self,
        node: str,
        devices: Sequence[str],
        environment: Mapping[bytes, bytes],
        isolation: Isolation | None = None,
    ) -> None:
        self._isolation = isolation
        self._node = node
        self._devices = devices
        self._inherited = dict(environment)
        if devices and b"CUDA_VISIBLE_DEVICES" not in environment:
            # The numbers are then those of nvidia-smi, where CUDA would put the fastest first.
            self._inherited.setdefault(b"CUDA_DEVICE_ORDER", b"PCI_BUS_ID")
        home = os.path.expanduser("~")
        self._home = home if os.path.isdir(home) and os.access(home, os.X_OK) else "/"

    def plan(
        self, order: RunOrder, launch: Launch, spool: str, workspace: wire.Workspace | None = None
    ) -> wire.Plan:
        """Raises NoAccount."""
        isolation, execution = self._isolation, launch["execution"]
        account = isolation.accounts.of(order, launch["owner"]) if isolation else None
        home = workspace["root"] if workspace else account.start_folder if account else self._home
        cwd = os.path.join(home, execution["cwd"]) if execution["cwd"] else home
        tasks, output = _tasks(order, launch, cwd)
        submitter = launch.get("submitter")
        cgroup = isolation.cgroup_plan(order["number"], launch) if isolation else None
        limits: wire.Limits = {"cgroup": cgroup, "umask": None, "rlimits": {}}
        if submitter:
            # The owner keeps every right, or the runner could not use its own files.
            limits["umask"] = submitter["umask"] and submitter["umask"] & 0o077
            limits["rlimits"] = submitter["limits"]
        return {
            "tasks": tasks,
            "command": [argument.encode() for argument in execution["command"]],
            "execution": execution,
            "memory": int(launch["resources"].get("memory", 0)),
            "backlog_seconds": order["backlog_seconds"],
            "spool": spool,
            "account": isolation.account_plan(account) if isolation and account else None,
            "limits": limits if cgroup or submitter else None,
            "workspace": workspace,
            "environment": {"cwd": cwd, "variables": self._environment(order, launch, cwd, account)},
            "gang": None,
            "output": output,
            "script": launch.get("script"),
        }

    def devices(self, order: RunOrder) -> list[str]:
        return list(dict.fromkeys(self._devices[position] for position in order["gpus"]))

    def _environment(
        self, order: RunOrder, launch: Launch, cwd: str, account: Account | None
    ) -> dict[bytes, bytes]:
        caps = dict.fromkeys(THREAD_CAPS, str(max(1, int(launch["resources"].get("cpu", 1)))))
        submitters = launch["submitter"]["env"] if "submitter" in launch else {}
        added = {
            # A shell's thread counts were chosen for its own machine, but Slurm lets them stand.
            **(caps | submitters if "script" in launch else submitters | caps),
            "PWD": cwd,
            **launch["env"],
            "CUDA_VISIBLE_DEVICES": ",".join(self.devices(order)),
            "FAIRGRANT_JOB": str(launch["job"]),
            "FAIRGRANT_STAGE": launch["stage"],
            "FAIRGRANT_NODE": self._node,
        }
        if "token" in launch:
            added["FAIRGRANT_TASK_TOKEN"] = launch["token"]
        inherited = account.environment(self._inherited) if account else self._inherited
        return inherited | {os.fsencode(name): os.fsencode(value) for name, value in added.items()}


def _tasks(order: RunOrder, launch: Launch, cwd: str) -> tuple[list[wire.Task], wire.Output | None]:
    execution = launch["execution"]
    numbered = [(index, attempt) for start, stop, attempt in order["tasks"] for index in range(start, stop)]
    items: Sequence[str | None] = order["items"] or [None] * len(numbered)
    varying = {place: argument for place, argument in enumerate(execution["command"]) if "{" in argument}
    templates = {name: text for name, text in launch["env"].items() if "{" in text and name not in _OURS}
    grid = execution["grid"]
    has_placeholders = varying or templates or execution["output"]
    tasks: list[wire.Task] = []
    output: wire.Output | None = None
    for (index, attempt), item in zip(numbered, items, strict=True):
        values = placeholders.task_values(index, item, grid) if has_placeholders else {}
        if execution["output"]:
            final = PurePosixPath(cwd, placeholders.expand(execution["output"], values))
            output = {
                "final": str(final),
                "prefix": str(final.parent / f".fairgrant-{launch['output_key']}-{index}-"),
                "attempt": attempt,
                "skip_existing": order["skip_existing"],
                "overwrite": execution["overwrite"],
                "inputs": [cwd] if item is None else [cwd, os.path.join(cwd, item)],
                "earlier": order.get("publishers", []),
            }
            values["output"] = outputs.private_path(output)
        variables = {b"FAIRGRANT_TASK": b"%d" % index, b"FAIRGRANT_ATTEMPT": b"%d" % attempt}
        if (described := placeholders.describe_task(index, item, grid)) is not None:
            variables[b"FAIRGRANT_ITEM"] = described.encode()
        for name, text in templates.items():
            variables.setdefault(name.encode(), os.fsencode(placeholders.expand(text, values)))
        arguments = {place: os.fsencode(placeholders.expand(text, values)) for place, text in varying.items()}
        tasks.append((index, attempt, variables, arguments))
        if output:
            break
    return tasks, output
