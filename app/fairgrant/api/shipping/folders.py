"""A folder as a list of entries: making one, checking one, and laying outputs over one.

Runners import this, so it uses the standard library alone.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence

from fairgrant.api import limits
from fairgrant.api.units import format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant.api.shipping.shipments import Entry

HASH = re.compile("[0-9a-f]{64}")
_FIELDS = {"file": {"hash", "size"}, "folder": set(), "link": {"target"}}
_SPECIAL = {stat.S_IFIFO: "a named pipe", stat.S_IFSOCK: "a socket"}
_NAME_BYTES, _PATH_BYTES = 255, 3000  # the second leaves room for a workspace's own path
_MOST_HOPS = 40  # Linux follows no more links than this


class Unfit(ValueError):
    """The folder cannot travel. The message names the cause, and the caller knows the remedy."""


def scan(
    root: str, tops: Iterable[tuple[str, str]], leave_out: Callable[[str, bool], bool] = lambda *_: False
) -> list[Entry]:
    """Entries, without hashes, for pairs of a path under `root` and the place where that now lies.

    `leave_out` is given each path and whether it is a folder, parents first. Raises Unfit or OSError.
    """
    entries: list[Entry] = []
    pending, total = list(tops), 0
    while pending:
        path, place = pending.pop()
        status = os.lstat(place)
        kind = stat.S_IFMT(status.st_mode)
        if leave_out(path, kind == stat.S_IFDIR):
            continue
        _check_path(path)
        if kind == stat.S_IFDIR:
            entries.append({"path": path, "kind": "folder"})
            pending += [(f"{path}/{name}", f"{place}/{name}") for name in os.listdir(place)]
        elif kind == stat.S_IFLNK:
            entries.append({"path": path, "kind": "link", "target": _target(root, path, place)})
        elif kind == stat.S_IFREG:
            entries.append({"path": path, "kind": "file", "size": status.st_size})
            if status.st_mode & stat.S_IXUSR:
                entries[-1]["executable"] = True
            total += status.st_size
        else:
            raise Unfit(f"{path!r:.200} is {_SPECIAL.get(kind, 'a device')}")
        _check_totals(len(entries), total, path, limits.FOLDER_ENTRIES, limits.FOLDER_BYTES)
    return sorted(entries, key=lambda entry: entry["path"])


def _target(root: str, path: str, place: str) -> str:
    """An absolute link that stays inside is made relative, so that it still does after the move."""
    target = os.readlink(place)
    if os.path.isabs(target) and is_inside(real := os.path.realpath(target), root):
        return os.path.relpath(real, os.path.dirname(f"{root}/{path}"))
    return target


def is_inside(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


def open_file(place: str) -> int:
    """For reading. What was a file at the scan may since have become a link or a pipe."""
    return os.open(place, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)


def check(
    entries: Sequence[Entry], most: int = limits.FOLDER_ENTRIES, most_bytes: float = limits.FOLDER_BYTES
) -> None:
    """Raise Unfit unless the entries can be laid out in a folder, and nothing leads out of it."""
    kinds: dict[str, str] = {}
    sizes: dict[str, int] = {}
    total = 0
    for entry in entries:
        path, kind = entry["path"], entry["kind"]
        _check_path(path)
        if path in kinds:
            raise Unfit(f"{path!r:.200} is listed twice")
        kinds[path] = kind
        if entry.keys() - {"path", "kind", "executable"} != _FIELDS[kind]:
            wanted = " and ".join(sorted(_FIELDS[kind])) or "no hash, size or target"
            raise Unfit(f"{path!r:.200} is a {kind}, which has {wanted}")
        if kind == "file":
            digest, size = entry["hash"], entry["size"]
            if not HASH.fullmatch(digest) or size < 0 or sizes.setdefault(digest, size) != size:
                raise Unfit(f"{path!r:.200} needs its SHA-256 in lower-case hex, and its size in bytes")
            total += size
        _check_totals(len(kinds), total, path, most, most_bytes)
    for parent in _all_parents(kinds):
        if kinds.get(parent, "folder") != "folder":
            raise Unfit(f"{parent!r:.200} is a {kinds[parent]}, and yet has something inside it")
    check_links(entries)


def _check_totals(count: int, total: int, path: str, most: int, most_bytes: float) -> None:
    if count > most:
        raise Unfit(f"it passes the limit of {most:,} files, folders and links at {path!r:.200}")
    if total > most_bytes:
        raise Unfit(f"it passes the limit of {format_size(int(most_bytes))} at {path!r:.200}")


def _check_path(path: str) -> None:
    names = _encoded(path, path).split(b"/")
    if b"" in names or b"." in names or b".." in names:
        raise Unfit(f"{path!r:.200} is not a plain relative path")
    if len(names) > limits.FOLDER_DEPTH:
        raise Unfit(f"{path!r:.200} is past the limit of {limits.FOLDER_DEPTH} levels")
    if max(map(len, names)) > _NAME_BYTES:
        raise Unfit(f"{path!r:.200} has a name past the limit of {_NAME_BYTES} bytes")


def _encoded(text: str, path: str) -> bytes:
    try:
        encoded = text.encode()
    except UnicodeEncodeError:
        raise Unfit(f"{path!r:.200} has a name that is not UTF-8") from None
    if not 0 < len(encoded) <= _PATH_BYTES or 0 in encoded:
        raise Unfit(f"{path!r:.200} has a path that is empty, holds a NUL or passes {_PATH_BYTES:,} bytes")
    return encoded


def check_links(entries: Iterable[Entry]) -> None:
    """Follow each link as the kernel would, since one that looks harmless may go through another."""
    links = {entry["path"]: entry["target"] for entry in entries if entry["kind"] == "link"}
    for path, target in links.items():
        _encoded(target, path)
    budget = _MOST_HOPS * 25 * len(links) + 10_000
    for path, target in links.items():
        here, ahead, hops = [""], path.split("/")[::-1], 0
        while ahead:
            name, budget = ahead.pop(), budget - 1
            step = f"{here[-1]}/{name}" if here[-1] else name
            if hops > _MOST_HOPS or budget < 0:
                raise Unfit(f"the link {path!r:.200} is part of a loop of links")
            if name == "..":
                here.pop()
            elif step in links:
                hops += 1
                ahead += links[step].split("/")[::-1]
                here = [] if links[step].startswith("/") else here
            elif name not in ("", "."):
                here.append(step)
            if not here:
                raise Unfit(f"the link {path!r:.200} leads out of the folder, to {target!r:.200}")


def parents(path: str) -> Iterator[str]:
    """Nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def _all_parents(paths: Iterable[str]) -> set[str]:
    return {each for near in {path[: path.rfind("/") + 1] for path in paths} for each in parents(near)}


def overlay(base: Sequence[Entry], outputs: Sequence[Sequence[Entry]]) -> list[Entry]:
    """As on a disk, an output's first entry, and each file or link, replaces all that lay at its path."""
    kept: list[Entry] = []
    replaced: set[str] = set()
    above: set[str] = set()
    for layer in [*reversed(outputs), base]:
        kept += [
            entry
            for entry in layer
            if entry["path"] not in replaced
            and replaced.isdisjoint(parents(entry["path"]))
            and (entry["kind"] == "folder" or entry["path"] not in above)
        ]
        if layer is not base:
            replaced.update(it["path"] for it in layer if it["kind"] != "folder" or it is layer[0])
            above |= _all_parents(entry["path"] for entry in layer)
    return sorted({entry["path"]: entry for entry in kept}.values(), key=lambda entry: entry["path"])


def kept_apart(outputs: Sequence[tuple[str, int, Sequence[Entry]]]) -> list[list[Entry]]:
    """The entries of outputs, given with their stage and task, so that no task's file hides another's.

    Where tasks of one stage made different files at one path, each gets `.task-N` after its name.
    """
    first: dict[tuple[str, str], Entry] = {}
    disputed = {
        (stage, entry["path"])
        for stage, _, entries in outputs
        for entry in entries
        if first.setdefault((stage, entry["path"]), entry) != entry
    }
    return [
        [
            {**it, "path": f"{it['path']}.task-{task}"}
            if (stage, it["path"]) in disputed and it["kind"] != "folder"
            else it
            for it in entries
        ]
        for stage, task, entries in outputs
    ]


def sizes_of(entries: Iterable[Entry]) -> dict[str, int]:
    """The size of each distinct content, by its hash."""
    return {entry["hash"]: entry["size"] for entry in entries if entry["kind"] == "file"}


def totals(entries: Iterable[Entry]) -> tuple[int, int]:
    """Files, and their bytes."""
    sizes = [entry["size"] for entry in entries if entry["kind"] == "file"]
    return len(sizes), sum(sizes)
