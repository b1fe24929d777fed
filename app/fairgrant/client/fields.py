"""What the client does to a job's fields before it sends them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from fairgrant.client.errors import Refused

_OUTPUTS_CHECKED = 10_000
_MAKE_WAY = "choose another path, add --overwrite to replace it, or --skip-existing to keep it"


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


def output_paths(stage: Mapping[str, Any], most: int) -> list[str]:
    """Those of its first tasks. Empty if it is malformed, which is left for the server to describe."""
    from fairgrant.api.outputs import final_paths

    with suppress(TypeError, AttributeError, ValueError, IndexError, ZeroDivisionError):
        grid = {key: list(map(str, values)) for key, values in (stage.get("grid") or {}).items()}
        items = [str(item) for item in islice(stage.get("items") or (), most)]
        return list(final_paths({**stage, "grid": grid, "items": items}, most))
    return []


def refuse_occupied_outputs(job: Mapping[str, Any]) -> None:
    """Say now what a node would say only after the work. Past the first tasks, that is left to the nodes."""
    stages = job.get("stages")
    for stage in stages if isinstance(stages, list) else [job]:
        if not isinstance(stage, Mapping) or not stage.get("output") or not stage.get("cwd"):
            continue
        if any(stage.get(name) for name in ("ship", "overwrite", "skip_existing")):
            continue
        from fairgrant.api.shipping.folders import is_inside

        # What cannot be read here is left for the node.
        with suppress(OSError, ValueError):
            for path in output_paths(stage, _OUTPUTS_CHECKED):
                if os.path.isdir(path) and os.listdir(path) and not is_inside(stage["cwd"], path):
                    raise Refused(f"output: the folder {path!r:.300} is not empty; {_MAKE_WAY}", "in_the_way")
