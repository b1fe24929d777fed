"""What the client does to a job's fields before it sends them."""

import os
from collections.abc import Mapping
from typing import Any

from fairgrant.client.errors import Refused


def placed(stage: Any, default: object) -> Any:
    """The stage with an absolute `cwd`. What is malformed is left for the server to describe."""
    if not isinstance(stage, Mapping):
        return stage
    if stage.get("ship") is False:
        stage = {name: value for name, value in stage.items() if name != "ship"}
    if isinstance(stage.get("ship"), str):
        return stage  # its cwd is a place in the shipment
    cwd = stage.get("cwd", default)
    if isinstance(cwd, str | os.PathLike):
        try:
            cwd = os.path.abspath(os.path.expanduser(cwd))
        except FileNotFoundError:
            raise Refused("cwd: the current folder no longer exists; change to another") from None
    return {**stage, "cwd": cwd}


def asks_to_ship(fields: Mapping[str, Any]) -> bool:
    stages = fields.get("stages")
    return any(
        isinstance(each, Mapping) and each.get("ship") is not None
        for each in [fields, *(stages if isinstance(stages, list | tuple) else ())]
    )


def require_list(command: object) -> None:
    if isinstance(command, str):
        raise Refused(f'command: give a list, like ["echo", "hi"], or ["sh", "-c", {command!r:.60}]')
