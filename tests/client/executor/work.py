"""What the tests' workers import. It stays light, since a hundred of them may do so at once."""

import fcntl
import os
from typing import NamedTuple


class Start(NamedTuple):
    value: object
    pid: int
    node: str


class Latch:
    """Calls record their own starts here, and may block at no cost in CPU until it is opened."""

    def __init__(self, path):
        self.path = str(path)
        self._lock = open(path, "w")  # noqa: SIM115
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def __getstate__(self):
        return {"path": self.path}

    def mark(self, value):
        with open(self.path, "a") as file:
            file.write(f"{value} {os.getpid()} {os.environ['FAIRGRANT_NODE']}\n")
        return value

    def hold(self, value):
        self.mark(value)
        with open(self.path) as file:
            fcntl.flock(file, fcntl.LOCK_SH)
        return value

    def starts(self):
        with open(self.path) as file:
            return [Start(int(value), int(pid), node) for value, pid, node in map(str.split, file)]

    def values(self):
        return sorted(start.value for start in self.starts())

    def open(self):
        self._lock.close()


def same(value):
    return value


def fail(error):
    raise error


class NeedsTwo(Exception):
    def __init__(self, host, port):
        super().__init__(f"{host}:{port} is down")
        self.port = port


class Unloadable:
    """It pickles, and then cannot be unpickled."""

    def __reduce__(self):
        return int, ("not a number",)
