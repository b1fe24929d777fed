"""The agent's runners: starting them, talking to them, and clearing up after one that dies."""

from __future__ import annotations

import itertools
import math
import os
import selectors
import signal
import socket
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic

from fairgrant.agent.host import leftovers
from fairgrant.agent.runner import linux, progress, wire
from fairgrant.agent.runner.rights import Rights
from fairgrant.agent.supervisor.plans import public_environment

IDLE_SECONDS = 20


class Runner:
    def __init__(self, progress_file: str) -> None:
        self.progress_file = progress_file
        self.line, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                leftovers.runner_command("main", progress_file),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                env=public_environment(),
                start_new_session=True,
            )
        self.line.setblocking(False)
        self.received = bytearray()
        self.unsent = bytearray()
        self.turn: int | None = None
        self.plan: wire.Plan | None = None
        self.idle_since = monotonic()


class Runners:
    """Callbacks are the selector's data, and take the events that fired."""

    def __init__(
        self,
        selector: selectors.BaseSelector,
        progress_folder: Path,
        on_update: Callable[[int, wire.Update], None],
        on_failure: Callable[[int, str], None],
    ) -> None:
        self._selector = selector
        self._progress_files = (f"{progress_folder}/{os.getpid()}-{n}" for n in itertools.count())
        self._on_update = on_update
        self._on_failure = on_failure
        self._runners: set[Runner] = set()
        self._idle: list[Runner] = []
        self._busy: dict[int, Runner] = {}
        self._dead: list[Runner] = []
        # A shell that became the agent by exec may have had children of its own.
        self._inherited_children = frozenset(linux.descendants())
        linux.become_subreaper()

    @property
    def busy(self) -> bool:
        return bool(self._busy or self._dead)

    def prestart(self) -> None:
        with suppress(OSError):  # the first turn will meet it again, and report it
            self._idle.append(self._spawn())

    def start(self, turn: int, plan: wire.Plan) -> None:
        try:
            runner = self._idle.pop() if self._idle else self._spawn()
        except OSError as error:
            remedy = "check the node's limits on processes and open files"
            self._on_failure(turn, f"the agent cannot start a runner: {error.strerror}; {remedy}")
            return
        runner.turn, runner.plan = turn, plan
        self._busy[turn] = runner
        self.tell(turn, ("run", plan))

    def tell(self, turn: int, command: wire.Command) -> None:
        if runner := self._busy.get(turn):
            runner.unsent += wire.encode(command)
            self._write(runner)

    def run_due(self, now: float) -> float:
        """Do what is due, and say when to call again."""
        if self._dead and not self._kill_orphans():
            return now + 0.01
        while self._dead:
            runner = self._dead.pop()
            progress.clear(runner.progress_file, Rights(None))
            if runner.turn is not None:
                assert runner.plan
                leftovers.remove_turn(runner.plan)
                status = runner.process.returncode
                how = f"was killed by signal {-status}" if status < 0 else f"exited with code {status}"
                self._on_failure(runner.turn, f"the task's runner {how}; see the agent's log on the node")
        while len(self._idle) > 1 and now >= self._idle[0].idle_since + IDLE_SECONDS:
            self._idle.pop(0).line.shutdown(socket.SHUT_WR)
        return self._idle[0].idle_since + IDLE_SECONDS if len(self._idle) > 1 else math.inf

    def close(self) -> None:
        """Each runner kills its tasks when its line closes."""
        for runner in self._runners:
            runner.line.close()
        for runner in self._runners:
            with suppress(subprocess.TimeoutExpired):
                runner.process.wait(5)
        self._kill_orphans()

    def _spawn(self) -> Runner:
        runner = Runner(next(self._progress_files))
        self._runners.add(runner)
        self._selector.register(runner.line, selectors.EVENT_READ, partial(self._serve, runner))
        return runner

    def _serve(self, runner: Runner, events: int) -> None:
        if events & selectors.EVENT_WRITE:
            self._write(runner)
        if events & selectors.EVENT_READ:
            self._read(runner)

    def _write(self, runner: Runner) -> None:
        try:
            del runner.unsent[: runner.line.send(runner.unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            runner.unsent.clear()
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if runner.unsent else 0)
        self._selector.modify(runner.line, events, self._selector.get_key(runner.line).data)

    def _read(self, runner: Runner) -> None:
        try:
            data = runner.line.recv(wire.READ_BYTES)
        except ConnectionError:
            data = b""
        if not data:
            self._reap(runner)
            return
        runner.received += data
        for update in wire.decode(runner.received):
            turn = runner.turn
            assert turn is not None
            if update["closed"] and not update["running"]:
                del self._busy[turn]
                runner.turn, runner.idle_since = None, monotonic()
                self._idle.append(runner)
            self._on_update(turn, update)

    def _reap(self, runner: Runner) -> None:
        self._selector.unregister(runner.line)
        runner.line.close()
        runner.process.wait()
        self._runners.remove(runner)
        if runner in self._idle:
            self._idle.remove(runner)
        if runner.turn is not None:
            del self._busy[runner.turn]
            self._dead.append(runner)

    def _kill_orphans(self) -> bool:
        """Kill what dead runners left to the agent. True once nothing is left."""
        orphans = linux.descendants(
            self._inherited_children | {runner.process.pid for runner in self._runners}
        )
        linux.send(orphans, signal.SIGKILL)
        for pid in orphans:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
        return not orphans
