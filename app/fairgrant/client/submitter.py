"""What a job takes along from this process: its environment, umask and resource limits."""

from __future__ import annotations

import os
import re
import resource
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from fairgrant.client.errors import Refused

_LIMITS = {
    name: getattr(resource, f"RLIMIT_{name.upper()}")
    for name in ("as", "core", "cpu", "data", "fsize", "memlock", "nofile", "nproc", "rss", "stack")
}
# Fairgrant's secrets, and what describes this login or allocation and would be wrong on a node.
_NEVER = (
    r"(?i:FAIRGRANT_).*|(SLURM|SBATCH_|SRUN_|SSH_|XDG_SESSION_).*|CUDA_VISIBLE_DEVICES|CUDA_DEVICE_ORDER"
    r"|DBUS_SESSION_BUS_ADDRESS|DISPLAY|HOSTNAME|OLDPWD|PWD|SHLVL|XDG_RUNTIME_DIR|_|"
)
# Slurm sends these with a script. A plain command has its own account's, and no terminal.
_OF_THE_SESSION = (
    r"HOME|USER|LOGNAME|SHELL|MAIL|TERM|TERM_.*|COLORTERM|COLUMNS|LINES|TMUX.*|STY|WINDOW(ID)?|XAUTHORITY"
    r"|WAYLAND_DISPLAY|SESSION_MANAGER|GPG_(TTY|AGENT_INFO)|KRB5CCNAME|(SUDO|VSCODE)_.*"
)
# What a gang's member was given would have a job that it submits join its gang.
_OF_A_GANG = (
    r"MASTER_(ADDR|PORT)|(LOCAL_|GROUP_|NODE_)?RANK|(LOCAL_)?WORLD_SIZE|TF_CONFIG|GLOO_SOCKET_IFNAME"
    r"|JAX_(COORDINATOR_ADDRESS|LOCAL_DEVICE_IDS)|(PET|DMLC|FEDERATED|TORCHELASTIC)_.*"
)
_SECRET_NAME = (
    r"(?i)SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|(TOKEN|(API|ACCESS|PRIVATE)_?KEY)(?![a-z])"
    r"|(^|_)(KEY|PASS|PWD|PAT|AUTH|COOKIE|JWT|DSN)(_ID|_?\d+)?$"
)
_URL_WITH_PASSWORD = r"://[^/@\s:]*:[^/@\s]+@"


def looks_secret(name: str, value: str) -> bool:
    return bool(re.search(_SECRET_NAME, name) or ("@" in value and re.search(_URL_WITH_PASSWORD, value)))


def capture(*, inherit: bool, as_script: bool = False, named: Collection[str] = ()) -> dict[str, Any]:
    """The `submitter` of a job. The `named` variables are sent whatever the rest says."""
    for name in named:
        if name not in os.environ:
            raise Refused(f"env: {name!r} is not set here; give it a value, like {name}=1")
    variables = os.environ.items() if inherit else ((name, os.environ[name]) for name in named)
    env, withheld = _sort_out(tuple(variables), as_script, tuple(named))
    return {
        "env": dict(env),
        "withheld": list(withheld),
        "umask": _umask(),
        "limits": {name: resource.getrlimit(number)[0] for name, number in _LIMITS.items()},
    }


# A program that submits many jobs seldom changes its environment between them.
@lru_cache(maxsize=1)
def _sort_out(
    variables: tuple[tuple[str, str], ...], as_script: bool, named: tuple[str, ...]
) -> tuple[dict[str, str], list[str]]:
    """The variables to send, and the names of the secrets among the rest."""
    left_out = [_NEVER]
    if not as_script:
        left_out += [_OF_THE_SESSION, *([_OF_A_GANG] if "FAIRGRANT_RANK" in dict(variables) else [])]
    is_left_out = re.compile("|".join(left_out)).fullmatch
    env = {name: value for name, value in variables if name in named or not is_left_out(name)}
    withheld = [] if as_script else [it for it in env if looks_secret(it, env[it]) and it not in named]
    # JSON cannot carry bytes that are not UTF-8.
    sent = {it: value for it, value in env.items() if it not in withheld and _is_text(it + value)}
    return sent, sorted(name[:200] for name in withheld if _is_text(name))


def _is_text(text: str) -> bool:
    return text.isascii() or not re.search("[\ud800-\udfff]", text)


def _umask() -> int:
    """Asking os.umask would change it for a moment, under this program's other threads."""
    with open("/proc/self/status", "rb", buffering=0) as status:
        return int(status.read(512).partition(b"\nUmask:")[2].split()[0], 8)


def with_submitter(job: Mapping[str, Any]) -> dict[str, Any]:
    """A job's body, with `submitter` in place of `inherit_env` and of variables whose value is None."""
    body, named = dict(job), list[str]()
    inherit = body.pop("inherit_env", None)
    stages = [body]
    if isinstance(body.get("stages"), list):
        body["stages"] = [dict(it) if isinstance(it, Mapping) else it for it in body["stages"]]
        stages = [it for it in body["stages"] if isinstance(it, dict)]
    for stage in stages:
        if isinstance(env := stage.get("env"), Mapping):
            named += [name for name, value in env.items() if value is None]
            stage["env"] = {name: value for name, value in env.items() if value is not None}
    if not isinstance(inherit, bool | None):
        raise Refused("inherit_env: this is not a boolean; give true or false")
    if "submitter" in body:
        return body
    # Nodes that do not share the folder are unlikely to share the paths in the environment.
    is_shipped = any(stage.get("ship") for stage in stages)
    script = stages[0].get("script") if stages else None
    if script and (export := _export_of(script)):
        inherit = export.everything if inherit is None else inherit
        named += [name for name in export.names if name in os.environ]
    body["submitter"] = capture(
        inherit=not is_shipped if inherit is None else inherit, as_script=bool(script), named=named
    )
    return body


def _export_of(script: Any) -> Any:
    """What its --export says, if anything. What is malformed is left for the server to describe."""
    from fairgrant.api.sbatch.directives import Directives

    try:
        given = {"text": script} if isinstance(script, str) else script
        return Directives(given["text"], given.get("sbatch", "")).export
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
