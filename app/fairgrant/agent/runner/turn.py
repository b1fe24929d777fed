"""Running a turn's tasks one after another, and keeping the agent informed."""

from __future__ import annotations

import os
import select
from time import monotonic

from fairgrant.agent.runner import progress, wire
from fairgrant.agent.runner.attempt import NEVER, Attempt, kill_descendants
from fairgrant.agent.runner.capture import Capture
from fairgrant.agent.runner.spawn import Refusal, Spawner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant.agent.runner.main import AgentLine
    from fairgrant.protocol.sync import EndReason, Result, Running

_UPDATE_SECONDS = 0.1
_SLOWEST_UPDATE_SECONDS = 5
# Enough reads to empty the largest pipe, but an end if some stranger holds it and keeps writing.
_LAST_READS = 32


def _kind_of_spawner(plan: wire.Plan) -> type[Spawner]:
    if not (plan["account"] or plan["cgroup"]):
        return Spawner
    from fairgrant.agent.runner.confined import ConfinedSpawner

    return ConfinedSpawner


class Turn:
    def __init__(self, plan: wire.Plan, agent: AgentLine, exits: int, progress_file: str) -> None:
        self._plan = plan
        self._agent = agent
        self._exits = exits
        if plan["account"]:
            progress_file = os.path.join(plan["account"]["scratch"], "progress")
        self._progress_file = progress_file
        self._streams = stdout, stderr = Capture("stdout", plan["spool"]), Capture("stderr", plan["spool"])
        self._spawner = _kind_of_spawner(plan)(plan, progress_file, stdout.writer, stderr.writer)
        self._poller = select.poll()
        for descriptor in (exits, agent.descriptor, stdout.reader, stderr.reader):
            self._poller.register(descriptor, select.POLLIN)
        self._attempt: Attempt | None = None
        self._spared: frozenset[int] = frozenset()
        self._running: Running | None = None
        self._results: list[Result] = []
        self._logs: list[tuple[int, wire.Stream, int, bytes]] = []
        self._told: object = None
        self._closed = False
        self._stopped: EndReason | None = None
        self._publish_among = 0
        self._released = False
        self._transfers: list[wire.Transfer] = []
        self._close_at = monotonic() + plan["backlog_seconds"]
        self._update_at = monotonic() + _UPDATE_SECONDS

    def run(self) -> None:
        try:
            self._run_tasks()
        except BaseException:
            kill_descendants()
            raise
        finally:
            self._spawner.close()
        self._closed, self._running = True, None
        self._tell()
        for stream in self._streams:
            stream.close()

    def _run_tasks(self) -> None:
        self._obey()
        self._handle_events(0)
        tasks = self._plan["tasks"]
        for task in () if self._stopped else tasks:
            if task is tasks[-1]:
                self._closed = True
            started = monotonic()
            try:
                if task is tasks[0]:
                    self._spawner.open()
                result = self._begin(task)
            except Refusal as refusal:
                result = refusal.result(task[0], started)
            self._results.append(result)
            if self._closed or result.get("exit_code") != 0 or "reason" in result:
                break
            # Some kernels kill whatever is later started in a cgroup that was once killed.
            if monotonic() >= self._close_at or (self._spawner.cgroup and self._spawner.cgroup.killed):
                break

    def _begin(self, task: wire.Task) -> Result:
        self._spawner.enter_cwd()
        return self._perform(task)

    def _perform(self, task: wire.Task) -> Result:
        output = self._plan["output"]
        return self._produce(task, output) if output else self._execute(task)

    def _execute(self, task: wire.Task) -> Result:
        now = monotonic()
        pid = self._spawner.start(task)
        attempt = self._attempt = Attempt(self._plan, task[0], pid, now, self._spared, self._spawner.cgroup)
        self._running = {"task": task[0], "started": now}
        while not attempt.gone:
            now = monotonic()
            if now >= attempt.check_at:
                attempt.check(now)
            close_at = NEVER if self._closed else self._close_at
            if now >= self._update_at or now >= close_at:
                self._closed = self._closed or now >= close_at
                self._update(now)
            self._handle_events(max(0, min(attempt.check_at, self._update_at, close_at) - now))
        result = self._with_logs(attempt.result())
        self._attempt = None
        progress.clear(self._progress_file, self._spawner.rights)
        if result.get("exit_code"):
            self._spawner.check_started()
        return result

    def _with_logs(self, result: Result) -> Result:
        for _ in range(_LAST_READS):
            if not self._handle_events(0):
                break
        for stream in self._streams:
            if not stream.received:
                continue
            log = stream.finish(result["task"])
            if isinstance(log, str):
                result[stream.stream] = log
            else:
                result[stream.stream] = log[0] + len(log[1])
                self._logs.append((result["task"], stream.stream, *log))
        return result

    def _produce(self, task: wire.Task, output: wire.Output) -> Result:
        """Execute a task that has an output, and publish that if the server chooses this attempt."""
        from fairgrant.agent.runner import outputs

        result: Result = {"task": task[0], "started": monotonic(), "seconds": 0}
        final = f"{output['final']!r:.300}"
        rights = self._spawner.rights
        with rights:
            is_there = output["skip_existing"] and os.path.exists(output["final"])
        try:
            if is_there:
                self._keep(output)
                return {**result, "exit_code": 0, "reason": "output_exists"}
            with rights:
                outputs.prepare(output)
            result = self._execute(task)
            if result.get("exit_code") != 0 or "reason" in result:
                return result
            with rights:
                is_made = os.path.lexists(outputs.private_path(output))
            if not is_made:
                result["reason"] = "missing_output"
                result["message"] = (
                    f"it exited 0 without making {final}; have the command write to {{output}}"
                )
                return result
            try:
                self._publish(output)
            except Refusal as refusal:
                refusal.amend(result)
        except OSError as error:
            result["reason"] = "output_error"
            result["message"] = f"cannot write {final}: {error.strerror}; check its folder's rights and space"
        finally:
            if self._attempt:
                kill_descendants()
            with rights:
                outputs.remove(outputs.private_folder(output))
        return result

    def _keep(self, output: wire.Output) -> None:
        """Let an output that already exists stand as the task's."""

    def _publish(self, output: wire.Output) -> None:
        from fairgrant.agent.runner import outputs

        if stopped := self._await_verdict():
            raise Refusal(stopped)
        with self._spawner.rights:
            outputs.publish(output, self._publish_among)

    def _await_verdict(self) -> EndReason | None:
        assert self._running
        if not self._stopped and not self._publish_among:
            self._running["ready"] = True
            self._tell()
        while not self._stopped and not self._publish_among:
            self._agent.receive()
            self._obey()
        return None if self._publish_among else self._stopped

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
            elif self._running:
                self._streams[descriptor == self._streams[1].reader].read(self._running["task"])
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
                self._publish_among = command[1]
            elif command[0] == "release":
                self._spawner.add_variables(command[1])
                self._released = True
            elif command[0] == "stop":
                self._stopped = self._stopped or command[1]
                if self._attempt:
                    self._attempt.stop(command[1])

    def _update(self, now: float) -> None:
        assert self._running
        age = now - self._running["started"]
        # A task that has only just begun will probably end soon enough to send its log inline.
        if age >= _UPDATE_SECONDS / 2:
            for stream in self._streams:
                stream.flush(self._running["task"])
            with self._spawner.rights:
                fraction = progress.read(self._progress_file)
            if fraction is not None and fraction != self._running.get("progress"):
                self._running["progress"], self._running["progressed"] = fraction, now
        self._update_at = now + min(max(age / 30, _UPDATE_SECONDS), _SLOWEST_UPDATE_SECONDS)
        state = dict(self._running), self._closed, [stream.spooled for stream in self._streams]
        if state != self._told:
            self._told = state
            self._tell()

    def _tell(self, output: bytes | None = None) -> None:
        if self._running:
            task = self._running["task"]
            self._logs += [(task, each.stream, each.spooled, b"") for each in self._streams if each.spooled]
        update: wire.Update = {
            "results": self._results,
            "running": self._running,
            "closed": self._closed,
            "logs": self._logs,
            "disk_error": self._streams[0].disk_error or self._streams[1].disk_error,
        }
        if output:
            update["output"] = output
        self._agent.send(update)
        self._results, self._logs = [], []
