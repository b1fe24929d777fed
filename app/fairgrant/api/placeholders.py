"""{index}, {item}, {stem}, {output} and grid keys in a task's arguments, variables and output."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

BUILT_IN = ("index", "item", "stem", "output")

# {{name}} is an escape and ${name} belongs to the shell.
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}|(?<!\$)\{(\w+)\}", re.ASCII)


def task_values(index: int, item: str | None, grid: Mapping[str, Sequence[str]] | None) -> dict[str, str]:
    """What one task's placeholders stand for, but for {output}. A grid's last key varies fastest."""
    values = {"index": str(index)}
    if item is not None:
        values.update(item=item, stem=_stem(item))
    for key, choices in reversed(list((grid or {}).items())):
        index, choice = divmod(index, len(choices))
        values[key] = choices[choice]
    return values


def _stem(item: str) -> str:
    """As pathlib gives it, which is too slow for a million items."""
    name = next((part for part in reversed(item.split("/")) if part not in ("", ".")), "")
    dot = name.rfind(".")
    return name[:dot] if 0 < dot < len(name) - 1 else name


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
            is_name = escaped in values or escaped in BUILT_IN or resembled(escaped, values)
            return f"{{{escaped}}}" if is_name else match[0]
        return values.get(match[2], match[0])

    return _PLACEHOLDER.sub(replace, argument)


def names_in(arguments: Iterable[str]) -> set[str]:
    return {match[2] for argument in arguments for match in _PLACEHOLDER.finditer(argument) if match[2]}


def resembled(name: str, known: Collection[str]) -> str | None:
    """The known name that this one is probably a slip for."""
    from difflib import get_close_matches

    by_lower = {each.lower(): each for each in known}
    return next((by_lower[each] for each in get_close_matches(name.lower()[:100], by_lower, 1, 0.75)), None)
