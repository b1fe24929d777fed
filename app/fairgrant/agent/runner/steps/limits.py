"""The cgroup of a turn, and the submitter's umask and resource limits."""

from __future__ import annotations

import os
import resource

from fairgrant.agent.runner.refusal import Refusal
from fairgrant.agent.runner.steps.step import Step


class Limits(Step):
    def open(self) -> None:
        limits = self.plan["limits"]
        assert limits
        if planned := limits["cgroup"]:
            from fairgrant.agent.runner.cgroup import Cgroup

            try:
                self.launcher.cgroup = Cgroup(planned["path"], planned["limits"])
            except OSError as error:
                problem = f"cannot set up the cgroup {planned['path']}: {error.strerror}"
                raise Refusal("launch_error", f"{problem}; restart the agent") from None
        self.launcher.rlimits = _changes(limits["rlimits"])
        # For the whole turn, so that the folders and files made for a task follow it too.
        self._own_umask = None if limits["umask"] is None else os.umask(limits["umask"])

    def close(self) -> None:
        if self._own_umask is not None:
            os.umask(self._own_umask)
        if self.launcher.cgroup:
            self.launcher.cgroup.close()


def _changes(wanted: dict[str, int]) -> list[tuple[int, tuple[int, int]]]:
    """The soft limits that differ from the runner's, each held to the node's hard limit."""

    def size(limit: int) -> float:
        return float("inf") if limit == resource.RLIM_INFINITY else limit

    changes = []
    for name, limit in wanted.items():
        number = getattr(resource, f"RLIMIT_{name.upper()}")
        soft, hard = resource.getrlimit(number)
        # InfiniBand needs the node's allowance of locked memory, and a login shell has little.
        limit = min(max(limit, soft, key=size) if name == "memlock" else limit, hard, key=size)
        if limit != soft:
            changes.append((number, (limit, hard)))
    return changes
