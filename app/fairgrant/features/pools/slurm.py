"""Allocations as Slurm jobs, through sbatch, squeue and scancel."""

import math
import os
import re
import subprocess
from collections.abc import Sequence
from typing import Literal

from fairgrant.api.limits import MIB
from fairgrant.providers import Order, Provider, ProviderError, Status

_COMMAND_SECONDS = 60
# Tasks inherit what sbatch is given. Any other of the server's variables may be a secret, or steer sbatch.
_PASSED_ON = frozenset(
    ("HOME", "USER", "LOGNAME", "SHELL", "PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "LANG", "LANGUAGE", "TZ")
) | {"SLURM_CONF", "SLURM_CONF_SERVER", "FAIRGRANT_CA_FILE"}
_REFUSED = {
    option: remedy
    for options, remedy in (
        ("--time -t --time-min", "set the pool's time limit"),
        ("--cpus-per-task -c --cpus-per-gpu", "set the pool's cpu"),
        ("--mem --mem-per-cpu --mem-per-gpu", "set the pool's memory"),
        ("--nodes -N --ntasks -n --ntasks-per-node --array -a", "each allocation is one agent on one node"),
        ("--job-name -J --clusters -M --uid", "the pool could not find its jobs again"),
        ("--wrap --wait -W --test-only --requeue --quiet -Q", "the pool must submit its own script, once"),
    )
    for option in options.split()
}
_QUEUED = (
    "PENDING",
    "CONFIGURING",
    "REQUEUED",
    "REQUEUE_FED",
    "REQUEUE_HOLD",
    "RESV_DEL_HOLD",
    "SPECIAL_EXIT",
)
_FAILED = (
    "BOOT_FAIL",
    "CANCELLED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)


class Slurm(Provider):
    def check(self, arguments: Sequence[str]) -> list[str]:
        """Each option is made one word, since sbatch would take a word that stands alone for a script."""
        joined: list[str] = []
        for word in arguments:
            if re.match(r"--?[A-Za-z]", word):
                joined.append(word)
            elif joined and re.fullmatch(r"-[A-Za-z]|--[\w-]+", joined[-1]):
                joined[-1] += f"={word}" if joined[-1].startswith("--") else word
            else:
                raise ProviderError(
                    f"{word!r:.60} is not an option of sbatch; write it like --partition=short"
                )
        for word in joined:
            option = word.partition("=")[0] if word.startswith("--") else word[:2]
            if option in _REFUSED:
                raise ProviderError(f"leave out {option}: {_REFUSED[option]}")
        return joined

    def submit(self, order: Order) -> str:
        resources = order.resources
        # The last of two options counts, so the pool's arguments can replace these, and not those after.
        defaults = [f"--output={str(order.log).replace('%', '%%')}", "--export=ALL"]
        if "gpu" in resources and not any(word.startswith(("--gpus", "-G")) for word in order.arguments):
            defaults.append(f"--gres=gpu:{resources['gpu']:.0f}")
        fixed = [
            "--ignore-pbs",
            "--no-requeue",
            "--parsable",
            "--nodes=1",
            "--ntasks=1",
            f"--job-name={order.name}",
            f"--cpus-per-task={resources['cpu']:.0f}",
            f"--time={math.ceil(order.time_limit / 60)}",
        ]
        if "memory" in resources:
            fixed.append(f"--mem={math.ceil(resources['memory'] / MIB)}M")
        answer = _run("sbatch", *defaults, *order.arguments, *fixed, script=order.script)
        # A site's wrapper may print more.
        if not (ids := re.findall(r"^(\d+)(?:;\S+)?$", answer, re.MULTILINE)):
            raise ProviderError(f"sbatch gave no job's id, but {answer.strip()!r:.200}")
        return str(ids[-1])

    def survey(self) -> list[Status]:
        listing = _run(
            "squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%A|%T|%j|%r"
        )
        rows = (line.split("|", 3) for line in listing.splitlines())
        return [_status(*row) for row in rows if len(row) == 4 and row[0].isdecimal()]

    def cancel(self, ids: Sequence[str]) -> None:
        _run("scancel", "--quiet", *ids)


def _status(job: str, word: str, name: str, reason: str) -> Status:
    state: Literal["queued", "running", "ended", "failed"] = "running"
    detail = None if reason == "None" else reason
    if word in _QUEUED:
        state = "queued"
    elif word == "COMPLETED":
        state, detail = "ended", None
    elif word in _FAILED:
        state, detail = "failed", f"{word}, {detail}" if detail else word
    return Status(job, name, state, detail)


def _run(program: str, *arguments: str, script: str = "") -> str:
    env = {name: value for name, value in os.environ.items() if name in _PASSED_ON or name.startswith("LC_")}
    home = os.path.expanduser("~")
    try:
        done = subprocess.run(
            [program, *arguments],
            input=script,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=env,
            cwd=home if os.path.isdir(home) else "/",
            timeout=_COMMAND_SECONDS,
        )
    except FileNotFoundError:
        raise ProviderError(f"{program} is not on the server's PATH; run it where Slurm takes jobs") from None
    except OSError as error:
        raise ProviderError(f"{program} cannot be run: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise ProviderError(f"{program} gave no answer in {_COMMAND_SECONDS} s") from None
    if done.returncode:
        said = "; ".join(line.strip() for line in done.stderr.splitlines() if line.strip())
        raise ProviderError(said or f"{program} exited with status {done.returncode}")
    return done.stdout
