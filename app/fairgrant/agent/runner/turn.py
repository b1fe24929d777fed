"""Running a turn's tasks one after another, and keeping the agent informed."""

from __future__ import annotations

import os
import select
from time import monotonic

from fairgrant.agent.runner import progress, wire
from fairgrant.agent.runner.attempt import NEVER, Attempt, kill_descendants
from fairgrant.agent.runner.capture import Capture
from fairgrant.agent.runner.launcher import Launcher
from fairgrant.agent.runner.refusal import Refusal, is_success

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from fairgrant.agent.runner.outbox import Outbox
    from fairgrant.api.sync import EndReason, Result, Running

_UPDATE_SECONDS = 0.1
_SLOWEST_UPDATE_SECONDS = 5
# Enough reads to empty the largest pipe, but an end if some stranger holds it and keeps writing.
_LAST_READS = 32


class Turn:
    """Its public attributes and methods are for its steps."""

    def __init__(self, plan: wire.Plan, agent: wire.AgentLine, exits: int, progress_file: str) -> None:
        self.plan = plan
        self.progress_file = progress_file
        self.streams = stdout, stderr = Capture("stdout", plan["spool"]), Capture("stderr", plan["spool"])
        self.launcher = Launcher(plan, stdout.writer, stderr.writer)
        self.running: Running | None = None
        self.spared: frozenset[int] = frozenset()  # processes that serve the task, and are not of it
        self.output_path: str | None = None  # where the task writes its output
        self.outbox: Outbox | None = None  # where a shipped task's output goes
        self.release: dict[bytes, bytes] | None = None  # a gang's variables, once it has formed
        self._agent = agent
        self._exits = exits
        self._poller = select.poll()
        for descriptor in (exits, agent.descriptor, stdout.reader, stderr.reader):
            self._poller.register(descriptor, select.POLLIN)
        self._steps: list[Any] = []
        self._attempt: Attempt | None = None
        self._results: list[Result] = []
        self._logs: list[tuple[int, wire.Stream, int, bytes]] = []
        self._told: object = None
        self._closed = False
        self._stopped: EndReason | None = None
        self._attempts_made = 0  # known once the server has chosen this one
        self._transfers: list[wire.Transfer] = []
        self._close_at = monotonic() + plan["backlog_seconds"]
        self._update_at = monotonic() + _UPDATE_SECONDS

    def run(self, steps: list[Any]) -> None:
        """`steps` are the classes of the steps, outermost first."""
        try:
            self._run_tasks(steps)
        except BaseException:
            kill_descendants()
            raise
        finally:
            while self._steps:
                self._steps.pop().close()
            self.launcher.close()
        self._closed, self.running = True, None
        self.tell()
        for stream in self.streams:
            stream.close()

    def _run_tasks(self, steps: list[Any]) -> None:
        self._obey()
        self._handle_events(0)
        tasks, perform = self.plan["tasks"], None
        for task in () if self._stopped else tasks:
            if task is tasks[-1]:
                self._closed = True
            started = monotonic()
            self.running = {"task": task[0], "started": started}
            try:
                perform = perform or self._open(steps)
                result = perform(task)
            except Refusal as refusal:
                result = self._with_logs(refusal.result(task[0], started))
            self._results.append(result)
            if self._closed or not is_success(result):
                break
            # Some kernels kill whatever is later started in a cgroup that was once killed.
            if monotonic() >= self._close_at or (self.launcher.cgroup and self.launcher.cgroup.killed):
                break

    def _open(self, steps: list[Any]) -> Callable[[wire.Task], Result]:
        """Open the steps, and give the function that takes a task through them."""

        def around(step: Any, inner: Callable[[wire.Task], Result]) -> Callable[[wire.Task], Result]:
            return lambda task: step.run(task, inner)

        for kind in steps:
            step = kind(self)
            step.open()
            self._steps.append(step)
        perform: Callable[[wire.Task], Result] = self._execute
        for step in reversed(self._steps):
            perform = around(step, perform)
        return perform

    def _execute(self, task: wire.Task) -> Result:
        now = monotonic()
        pid = self.launcher.start(task[3])
        self.running = {"task": task[0], "started": now}
        attempt = self._attempt = Attempt(
            self.plan, task[0], pid, now, self.spared, self.launcher, self.output_path
        )
        try:
            while not attempt.gone:
                now = monotonic()
                if now >= attempt.check_at:
                    attempt.check(now)
                self._handle_events(max(0, min(attempt.check_at, self._update_if_due(now)) - now))
        except BaseException:
            kill_descendants()  # before any step clears up under them
            raise
        self._attempt = None
        progress.clear(self.progress_file, self.launcher.rights)
        if attempt.status:
            self.launcher.check_started()
        return self._with_logs(attempt.result())

    def _update_if_due(self, now: float) -> float:
        """Returns when the next update is due."""
        if not self._closed and now >= self._close_at:
            self._closed, self._update_at = True, now
        if now >= self._update_at:
            self._update(now)
        return min(self._update_at, NEVER if self._closed else self._close_at)

    def _with_logs(self, result: Result) -> Result:
        for _ in range(_LAST_READS):
            if not self._handle_events(0):
                break
        for stream in self.streams:
            if not stream.received:
                continue
            if stream.has_lost_bytes:
                result["log_cut"] = True
            log = stream.finish(result["task"])
            if isinstance(log, str):
                result[stream.stream] = log
            else:
                result[stream.stream] = log[0] + len(log[1])
                self._logs.append((result["task"], stream.stream, *log))
        return result

    def pause(self, seconds: float = 0) -> None:
        """Obey the agent during a step's own long work or wait. Raises Refusal if the turn is stopped."""
        self._handle_events(seconds)
        if self._stopped:
            raise Refusal(self._stopped)

    def await_choice(self, result: Result, receipt: str | None = None) -> int:
        """Wait until the server chooses this attempt, and say how many the task has had. Raises Refusal."""
        assert self.running
        if not self._stopped and not self._attempts_made:
            self.running["ready"] = True
            if receipt:
                self.running["receipt"], self.running["result"] = receipt, result
            self.tell()
        while not self._attempts_made:
            if self._stopped:
                raise Refusal(self._stopped)
            self._agent.receive()
            self._obey()
        return self._attempts_made

    def await_transfer(self) -> bytes:
        """Wait until the agent has fetched the workspace, or sent an output. Raises Refusal."""
        while not self._transfers:
            self.pause(1)
        outcome = self._transfers.pop()
        if isinstance(outcome, tuple):
            raise Refusal(*outcome)
        return outcome

    def _handle_events(self, seconds: float) -> bool:
        events = self._poller.poll(seconds * 1000)
        for descriptor, _ in events:
            if descriptor == self._exits:
                os.read(descriptor, 1024)
                if self._attempt:
                    self._attempt.reap()
            elif descriptor == self._agent.descriptor:
                self._agent.receive()
                self._obey()
            elif self.running:
                self.streams[descriptor == self.streams[1].reader].read(self.running["task"])
                self._update_at = min(self._update_at, monotonic() + _UPDATE_SECONDS)
        return bool(events)

    def _obey(self) -> None:
        while self._agent.inbox:
            command = self._agent.inbox.pop(0)
            if command[0] == "transferred":
                self._transfers.append(command[1])
            elif not self._closed:
                self._closed, self._update_at = True, 0
            if command[0] == "publish":
                self._attempts_made = command[1]
            elif command[0] == "release":
                self.release = command[1]
            elif command[0] == "stop":
                self._stopped = self._stopped or command[1]
                if self._attempt:
                    self._attempt.stop(command[1])

    def _update(self, now: float) -> None:
        assert self.running
        age = now - self.running["started"]
        # A task that has only just begun will probably end soon enough to send its log inline.
        if age >= _UPDATE_SECONDS / 2:
            for stream in self.streams:
                stream.flush(self.running["task"])
            with self.launcher.rights:
                fraction = progress.read(self.progress_file)
            if fraction is not None and fraction != self.running.get("progress"):
                self.running["progress"], self.running["progressed"] = fraction, now
        self._update_at = now + min(max(age / 30, _UPDATE_SECONDS), _SLOWEST_UPDATE_SECONDS)
        state = dict(self.running), self._closed, [stream.spooled for stream in self.streams]
        if state != self._told:
            self._told = state
            self.tell()

    def tell(self, output: bytes | None = None) -> None:
        """Send the agent what has happened since the last update."""
        if self.running:
            task = self.running["task"]
            self._logs += [(task, each.stream, each.spooled, b"") for each in self.streams if each.spooled]
        update: wire.Update = {
            "results": self._results,
            "running": self.running,
            "closed": self._closed,
            "logs": self._logs,
            "disk_error": self.streams[0].disk_error or self.streams[1].disk_error,
        }
        if output:
            update["output"] = output
        self._agent.send(update)
        self._results, self._logs = [], []
