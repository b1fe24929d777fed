"""Tasks that end when the test says so, and that record their own starts."""

import fcntl
import shlex
from typing import NamedTuple

from tests.harness.processes import wait_until


class Start(NamedTuple):
    task: int
    attempt: int
    node: str
    pid: int


class Gate:
    """A locked file. Tasks block on the lock, at no cost in CPU, until the gate is opened."""

    def __init__(self, path):
        self._lock = path.open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._starts = path.with_suffix(".starts")
        self._starts.touch()
        # Shell commands, for tests that put their own script together.
        self.mark = (
            f"echo $FAIRGRANT_TASK $FAIRGRANT_ATTEMPT $FAIRGRANT_NODE $$ >> {shlex.quote(str(self._starts))}"
        )
        self.block = f"flock --shared {shlex.quote(str(path))} true"

    def command(self, before=":", after=":"):
        return ["sh", "-c", f"{before}; {self.mark}; {self.block}; {after}"]

    def starts(self):
        """What really started, by the tasks' own word rather than the server's."""
        rows = [line.split() for line in self._starts.read_text().splitlines()]
        return [Start(int(task), int(attempt), node, int(pid)) for task, attempt, node, pid in rows]

    def wait_for_starts(self, count):
        wait_until(lambda: len(self.starts()) >= count, f"{count} tasks to start")
        return self.starts()

    def open(self):
        self._lock.close()
