"""{index}, {item}, {stem}, {output} and grid keys in a task's arguments."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

BUILT_IN = ("index", "item", "stem", "output")

# {{name}} is an escape and ${name} belongs to the shell.
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}|(?<!\$)\{(\w+)\}", re.ASCII)


def task_values(index: int, item: str | None, grid: Mapping[str, Sequence[str]] | None) -> dict[str, str]:
    """What one task's placeholders stand for, but for {output}. A grid's last key varies fastest."""
    values = {"index": str(index)}
    if item is not None:
        values.update(item=item, stem=PurePosixPath(item).stem)
    for key, choices in reversed(list((grid or {}).items())):
        index, choice = divmod(index, len(choices))
        values[key] = choices[choice]
    return values


def describe_task(index: int, item: str | None, grid: Mapping[str, Sequence[str]] | None) -> str | None:
    """The task's item, or its place in the grid as "lr=0.1 depth=4". This is FAIRGRANT_ITEM."""
    if not grid:
        return item
    values = task_values(index, None, grid)
    return " ".join(f"{key}={values[key]}" for key in grid)


def expand(argument: str, values: Mapping[str, str]) -> str:
    """Replace in one pass, so that braces inside a value stay as they are."""

    def replace(match: re.Match[str]) -> str:
        if escaped := match[1]:
            return f"{{{escaped}}}" if escaped in values or escaped in BUILT_IN else match[0]
        return values.get(match[2], match[0])

    return _PLACEHOLDER.sub(replace, argument)


def names_in(arguments: Sequence[str]) -> set[str]:
    return {match[2] for argument in arguments for match in _PLACEHOLDER.finditer(argument) if match[2]}
