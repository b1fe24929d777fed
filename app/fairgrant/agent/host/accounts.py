"""Which account a task runs as, and what that account starts with."""

from __future__ import annotations

import os
import pwd
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from time import monotonic
from typing import TYPE_CHECKING

from fairgrant.agent.runner import wire
from fairgrant.api.sync import Accounts as Mode

if TYPE_CHECKING:
    from fairgrant.api.orders import RunOrder

# A directory service can be slow, and the agent's one loop waits for it.
_REMEMBERED_SECONDS = 30
# These say how the machine is set up. Any other of root's variables may be a secret.
_PASSED_ON = re.compile(
    rb"""PATH | LD_LIBRARY_PATH | LANG | LANGUAGE | LC_.* | TZ | SSL_CERT_(FILE|DIR) | SLURM_CONF(_SERVER)?
    | (NCCL|TORCH_NCCL|GLOO|TP|UCX|UCC|FI|NVSHMEM|OMPI_MCA|I_MPI|MPICH)_.*
    | CUDA_(DEVICE_ORDER|HOME|PATH|MPS_PIPE_DIRECTORY) | FAIRGRANT_(URL|CA_FILE|CA_FINGERPRINT)""",
    re.VERBOSE,
)
# The way out of the site, unless it holds a password.
_PROXY = re.compile(rb"(https?|all|no)_proxy=[^@]*", re.IGNORECASE)


class NoAccount(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Account:
    name: str
    ids: wire.Ids
    home: str
    shell: str
    start_folder: str  # its home, if the node has that

    def environment(self, agents: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        kept = {
            name: value
            for name, value in agents.items()
            if _PASSED_ON.fullmatch(name) or _PROXY.fullmatch(name + b"=" + value)
        }
        own = {b"HOME": self.home, b"USER": self.name, b"LOGNAME": self.name, b"SHELL": self.shell}
        return kept | {name: os.fsencode(value) for name, value in own.items()}


def mode(*, trust_everyone: bool) -> Mode:
    if os.geteuid():
        return "shared" if trust_everyone else "private"
    return "trusting" if trust_everyone else "mapped"


class Accounts:
    def __init__(self, mode: Mode) -> None:
        self._mode = mode

    def of(self, order: RunOrder, owner: str) -> Account | None:
        """None for the agent's own. Raises NoAccount."""
        if self._mode in ("mapped", "private") and "account" not in order:
            remedy = f"give one with `fairgrant users set {owner} --account NAME`"
            raise NoAccount(f"{owner} has no account; {remedy}")
        name = order.get("account")
        if name is None or self._mode in ("private", "shared"):
            return None
        return _look_up(name, monotonic() // _REMEMBERED_SECONDS)


@lru_cache(maxsize=1024)
def _look_up(name: str, _period: float) -> Account:
    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        remedy = "add it there, or map the user to another account"
        raise NoAccount(f"the node has no account {name!r}; {remedy}") from None
    if entry.pw_uid == 0:
        raise NoAccount(f"the account {name!r} is root by another name; map the user to another one")
    ids = entry.pw_uid, entry.pw_gid, os.getgrouplist(name, entry.pw_gid)
    start_folder = entry.pw_dir if os.path.isdir(entry.pw_dir) else "/"
    return Account(name, ids, entry.pw_dir, entry.pw_shell or "/bin/sh", start_folder)
