"""Where a job's outputs go, and the paths that they may not take."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fairgrant.api import placeholders
from fairgrant.api.shipping.folders import parents

_SAMPLE = 1000


def final_paths(stage: Mapping[str, Any], most: int) -> Iterator[str]:
    """Each task's, from the stage's `output`, `cwd`, `count`, `items` and `grid`."""
    items, grid, size = stage.get("items"), stage.get("grid"), stage.get("count") or 1
    for values in (grid or {}).values():
        size *= len(values)
    for index in range(min(len(items) if items else size, most)):
        values = placeholders.task_values(index, items[index] if items else None, grid)
        yield _placed(stage, placeholders.expand(stage["output"], values))


def _placed(stage: Mapping[str, Any], path: str) -> str:
    return posixpath.normpath(posixpath.join(stage.get("cwd") or "", path))


def leaves_folder(path: str) -> bool:
    return posixpath.normpath(path).partition("/")[0] in ("", "..")


def check(stages: Sequence[Mapping[str, Any]], most: int) -> None:
    """Raise ValueError if an output would replace another, an item or a working folder.

    It takes seconds for a million items.
    """
    makers: dict[str, tuple[str, int]] = {}
    by_stage: dict[str, dict[str, tuple[str, int]]] = {}
    making = [stage for stage in stages if stage["output"] is not None]
    for stage in making:
        # Numbered paths differ by construction, so a sample keeps a huge stage quick to accept.
        is_numbered = stage["count"] and "index" in placeholders.names_in([stage["output"]])
        for index, path in enumerate(final_paths(stage, _SAMPLE if is_numbered and not stages[1:] else most)):
            maker = stage["name"], index
            if posixpath.basename(path) in ("", ".", ".."):
                raise ValueError(
                    f"task {index} would replace the folder {path!r:.200}; name a path inside it"
                )
            if stage["ship"] and leaves_folder(path):
                raise ValueError(f"{path!r:.200} is outside the shipped folder; give a relative path")
            if (other := makers.setdefault(path, maker)) != maker:
                problem = f"{_name(other)} and {_name(maker)} would both make {path!r:.200}"
                raise ValueError(f"{problem}; put {{index}} or {{stem}} in the path")
            if stage["after"]:
                by_stage.setdefault(stage["name"], {})[path] = maker
    _check_outside(makers, "another output,", makers)
    for stage in stages if makers else ():
        # A later stage may well work in an earlier one's output, or take its items from there.
        own = by_stage.get(stage["name"], {}) if stage["after"] else makers
        _check_outside([f"{_placed(stage, '')}/"], "the working folder", own)
        _check_outside((_placed(stage, item) for item in stage["items"] or ()), "the item", own)


def _check_outside(paths: Iterable[str], what: str, makers: Mapping[str, tuple[str, int]]) -> None:
    cleared: set[str] = set()  # folders that neither are outputs nor lie in one
    for path in paths if makers else ():
        for folder in parents(path):
            if folder in cleared:
                break
            if folder in makers:
                problem = f"{_name(makers[folder])} would replace {folder!r:.200}, which holds {what}"
                raise ValueError(f"{problem} {path.rstrip('/')!r:.200}; choose another path")
            cleared.add(folder)


def _name(maker: tuple[str, int]) -> str:
    return f"task {maker[1]} of {maker[0]}"
