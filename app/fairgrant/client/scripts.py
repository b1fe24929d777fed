"""Capturing a Slurm script, with the folder and the environment that sbatch would send."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from fairgrant.client.errors import Refused
from fairgrant.client.fields import require_list
from fairgrant.protocol import limits
from fairgrant.protocol.sbatch.directives import Directives
from fairgrant.protocol.sbatch.values import Export

# Fairgrant's secrets, and what describes this login or allocation and would be wrong on a node.
_KEPT_BACK = re.compile(
    r"(?i:FAIRGRANT_).*|(SLURM|SBATCH_|SRUN_|SSH_|XDG_SESSION_).*|CUDA_VISIBLE_DEVICES|CUDA_DEVICE_ORDER"
    r"|DBUS_SESSION_BUS_ADDRESS|DISPLAY|HOSTNAME|OLDPWD|PWD|SHLVL|XDG_RUNTIME_DIR|_|"
)


def script_fields(
    path: str | os.PathLike[str], arguments: Iterable[Any], sbatch: str, fields: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments of Client.submit that run the script in this file."""
    require_list(arguments)
    path = os.fspath(path)
    try:
        with open(path, "rb") as file:
            text = file.read(limits.SCRIPT_BYTES + 1).decode(errors="surrogateescape")
        directives = Directives(text, sbatch)
        folder = os.getcwd()
    except OSError as error:
        raise Refused(f"{path}: {error.strerror}; name a script that you can read") from None
    except ValueError as error:
        raise Refused(f"{path}: {error}") from None
    # Nodes that do not share the folder are unlikely to share the paths in the environment.
    export = directives.export or Export(not fields.get("ship"), [], {})
    return {
        **({} if fields.get("ship") else {"cwd": None}),
        **fields,
        "script": {"text": directives.text, "sbatch": sbatch, "folder": folder, "host": os.uname().nodename},
        "command": [os.path.basename(path), *arguments],
        "env": _exported(export) | dict(fields.get("env") or {}),
    }


def _exported(export: Export) -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name in export.names or (export.everything and not _KEPT_BACK.fullmatch(name))
        # JSON cannot carry bytes that are not UTF-8.
        if name not in export.assigned and not re.search("[\ud800-\udfff]", name + value)
    }
