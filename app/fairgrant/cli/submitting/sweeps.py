"""Items and grids from the command line, and the files that it names."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Sequence
from typing import Any

from fairgrant.api import job_files, limits, text
from fairgrant.client.errors import Refused


def matching_paths(patterns: Sequence[str], folder: str) -> list[str]:
    """What each pattern matches in the folder where the tasks will run, sorted, and each path once."""
    found: dict[str, None] = {}
    for typed in patterns:
        pattern = os.path.expanduser(typed)
        paths = glob.glob(pattern, root_dir=folder, recursive=True)
        if "**" in pattern and not pattern.endswith("/"):
            paths = [path for path in paths if not os.path.isdir(os.path.join(folder, path))]
        if pattern and os.path.lexists(os.path.join(folder, pattern)):
            paths = paths or [pattern]  # a name with brackets in it
        if not paths:
            where = "" if os.path.isabs(pattern) else f" in {os.path.abspath(folder)}"
            raise Refused(f"--each: nothing matches {typed!r}{where}; check the pattern")
        found.update(dict.fromkeys(sorted(paths)))
    return list(found)


def refuse_expanded_glob(patterns: Sequence[str], words: Sequence[str]) -> None:
    """`--each *.txt` reaches us as `--each a.txt b.txt`. `words` is a command that no `--` introduced."""
    if not (patterns and words and os.path.lexists(patterns[-1]) and os.path.lexists(words[0])):
        return
    if "--" in words or not shutil.which(words[0]):
        raise Refused(
            f"--each: the shell seems to have expanded the pattern to {patterns[-1]} {words[0]} ...; "
            "quote it, like --each '*.txt', and put -- before the command"
        )


def lines_of(path: str) -> list[str]:
    lines = [line for line in re.split(r"[\r\n]+", _read(path)) if line.strip()]
    if not lines:
        raise Refused(
            f"{source_name(path)}: there are no lines, so there is nothing to run; put one item on each line"
        )
    return lines


def grid_of(pairs: Sequence[tuple[str, str]]) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for key, values in pairs:
        if key in grid:
            raise Refused(f"--grid: {key!r} is given twice; list all its values once, like {key}=A,B")
        grid[key] = [value.strip() for value in values.split(",")]
        if not all(grid[key]):
            raise Refused(f"--grid: {key!r} has an empty value; write it like {key}=A,B")
    return grid


def read_job_file(path: str) -> dict[str, Any]:
    name = source_name(path)
    try:
        fields = job_files.parse(_read(path))
    except ValueError as error:
        raise Refused(f"{name}: {error}") from None
    # These two would be taken for arguments of Client.submit.
    for key in fields.keys() & {"self", "idempotency_key"}:
        raise Refused(f"{name}: {key}: unknown field; remove it")
    return fields


def source_name(path: str) -> str:
    return "standard input" if path == "-" else path


def _read(path: str) -> str:
    name = source_name(path)
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(limits.BODY_BYTES + 1)
        if len(content) > limits.BODY_BYTES:
            raise Refused(
                f"{name}: this is past the limit of {limits.BODY_BYTES // limits.MIB} MiB; split it"
            )
        return text.decode(content)
    except OSError as error:
        raise Refused(f"{name}: {error.strerror}; name a file that you can read") from None
    except ValueError as error:
        raise Refused(f"{name}: {error}") from None
