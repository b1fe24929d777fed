"""What keeps a node's tasks from each other and from the agent: their accounts and their cgroups."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fairgrant.agent.host import cgroups
from fairgrant.agent.host.accounts import Account, Accounts
from fairgrant.agent.host.state import StateFolder
from fairgrant.agent.runner import wire

if TYPE_CHECKING:
    from fairgrant.api.orders import Launch


@dataclass(frozen=True, slots=True)
class Isolation:
    accounts: Accounts
    folder: StateFolder
    token_file: Path | None
    cgroup: Path | None
    max_processes: int

    def account_plan(self, account: Account) -> wire.Account:
        return {
            "name": account.name,
            "ids": account.ids,
            "scratch": self.folder.scratch_prefix + os.urandom(8).hex(),
            "token_file": str(self.token_file.absolute()) if self.token_file else None,
            "state": str(self.folder.path),
        }

    def cgroup_plan(self, turn: int, launch: Launch) -> wire.CgroupPlan | None:
        if self.cgroup is None:
            return None
        return {
            "path": str(self.cgroup / f"{self.folder.mark}{self.folder.run}-{turn}"),
            "limits": cgroups.limits(launch["resources"], self.max_processes),
        }
