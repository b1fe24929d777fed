"""The Slurm allocation that the agent was started in, if any: its size and its end."""

import os
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass

from fairgrant.agent.notices import log
from fairgrant.api import units
from fairgrant.api.limits import MIB

_ASK_SECONDS = 20
# A task that read these would take the whole allocation for its own, or join it as an MPI rank.
_OF_THE_ALLOCATION = (b"SLURM_", b"SLURMD_", b"SRUN_", b"PMI_", b"PMIX_")
_OF_THE_SITE = (b"SLURM_CONF", b"SLURM_CONF_SERVER")


@dataclass(frozen=True, slots=True)
class Allocation:
    """This node's part of it."""

    id: str
    cpus: int
    memory: int | None  # None where Slurm hands out all of it, or does not count it
    gpus: int


def find(variables: Mapping[str, str] = os.environ) -> Allocation | None:
    def number(name: str) -> int:
        return int(variables[name]) if variables.get(name, "").isdecimal() else 0

    job, cpus = number("SLURM_JOB_ID"), number("SLURM_CPUS_ON_NODE")
    # The shell of salloc has an id but is on none of the nodes, and Fairgrant's tasks only mimic Slurm's.
    if not (job and cpus) or "FAIRGRANT_JOB" in variables:
        return None
    listed = variables.get("SLURM_STEP_GPUS") or variables.get("SLURM_JOB_GPUS")
    gpus = number("SLURM_GPUS_ON_NODE") or (len(listed.split(",")) if listed else 0)
    mebibytes = (
        number("SLURM_MEM_PER_NODE")
        or number("SLURM_MEM_PER_GPU") * gpus
        or number("SLURM_MEM_PER_CPU") * cpus
    )
    return Allocation(str(job), cpus, mebibytes * MIB or None, gpus)


def seconds_left(allocation: Allocation) -> float | None:
    """None if it has no time limit, or Slurm will not say."""
    if (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdecimal():  # since Slurm 23.02
        return int(end) - time.time()
    try:
        done = subprocess.run(
            ["squeue", "--noheader", "--all", f"--jobs={allocation.id}", "--format=%A %L"],
            env={name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_ASK_SECONDS,
        )
        # One element of an array has the array's own id, and is listed with all the others.
        left = dict(line.split() for line in done.stdout.splitlines()).get(allocation.id)
        if left is None:
            raise ValueError(done.stderr.strip() or "squeue does not list it")
        return None if left == "UNLIMITED" else units.parse_duration("0:" * (left.count(":") == 1) + left)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        log.warning("cannot tell when Slurm's job %s ends (%s); --lifetime can say", allocation.id, error)
        return None


def hidden_from(environment: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    return {
        name: value
        for name, value in environment.items()
        if name in _OF_THE_SITE or not name.startswith(_OF_THE_ALLOCATION)
    }
