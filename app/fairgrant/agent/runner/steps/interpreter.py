"""Finding the Python that a task's command runs."""

import os
import re
from collections.abc import Callable

_PYTHON = re.compile(rb"(python|pypy)[0-9.]*t?")
# Programs that run the rest of their command line, perhaps in another Python environment.
_WRAPPERS = b"conda env hatch mamba micromamba pdm pipenv pixi poetry uv".split()
# Their options whose values may look like an interpreter.
_NAMING = b"-e --environment -n --name -p --prefix --python".split()


def of(command: list[bytes], find: Callable[[bytes], bytes]) -> list[bytes]:
    """The start of a command line that runs the same one. `find` looks a program up on the task's PATH."""
    return _named_in(command) or _named_in(_first_line(find(command[0]))) or [b"python3"]


def _named_in(words: list[bytes]) -> list[bytes] | None:
    names = [os.path.basename(word) for word in words]
    for place, name in enumerate(names if names and names[0] in _WRAPPERS else names[:1]):
        if _PYTHON.fullmatch(name) and not (place and words[place - 1] in _NAMING):
            return words[: place + 1]
        if place and name.endswith(b".py"):
            return [*words[:place], b"python3"]
    return None


def _first_line(program: bytes) -> list[bytes]:
    try:
        # A named pipe would otherwise hold the runner for ever.
        with open(os.open(program, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            line = file.readline(4096)
    except OSError:
        return []
    return line[2:].split() if line.startswith(b"#!") else []
