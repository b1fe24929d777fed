"""Capturing a Slurm script, with the folder that sbatch would send."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from fairgrant.api import limits
from fairgrant.api.sbatch.directives import Directives
from fairgrant.client.errors import Refused
from fairgrant.client.fields import require_list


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
    return {
        **({} if fields.get("ship") else {"cwd": None}),
        **fields,
        "script": {"text": directives.text, "sbatch": sbatch, "folder": folder, "host": os.uname().nodename},
        "command": [os.path.basename(path), *arguments],
    }
