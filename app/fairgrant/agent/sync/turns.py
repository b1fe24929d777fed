"""What the agent knows of each turn and the server has yet to acknowledge. No I/O and no clock."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from fairgrant.agent.runner import wire
from fairgrant.api.sync import EndReason, Result, Running, TurnReport

STREAMS: tuple[wire.Stream, ...] = ("stdout", "stderr")
_RESULT_BYTES = 200


class Urgency(Enum):
    """How long news may wait for more to go with it, in seconds."""

    NOW = 0.0
    SOON = 0.2
    NEVER = float("inf")


@dataclass(slots=True, eq=False)
class Log:
    """A stream that is pushed: the bytes of its spool file, then any that the disk would not take."""

    turn: int
    task: int
    stream: wire.Stream
    path: str
    spooled: int = 0
    unspooled: bytes = b""
    pushed: int = 0
    abandoned: bool = False

    @property
    def behind(self) -> bool:
        return not self.abandoned and self.pushed < self.spooled + len(self.unspooled)


@dataclass(slots=True)
class Turn:
    number: int
    spool: str
    tasks: list[int] = field(default_factory=list)
    private_folder: str | None = None
    ids: wire.Ids | None = None  # of the account whose folder that is
    results: list[Result] = field(default_factory=list)
    running: Running | None = None
    closed: bool = False
    stale: bool = False
    ended: int = 0  # how many tasks have results, acknowledged or not
    logs: dict[tuple[int, wire.Stream], Log] = field(default_factory=dict)
    waiting: bool = False  # while it is a gang's member that has not been released

    @property
    def over(self) -> bool:
        return self.closed and not self.running

    @property
    def is_ready(self) -> bool:
        return bool(self.running and self.running.get("ready"))

    def update(self, update: wire.Update) -> Urgency:
        before, was_closed = self.running, self.closed
        running = self.running = update["running"]
        self.closed = update["closed"]
        self.ended += len(update["results"])
        self.results += update["results"]
        for task, stream, spooled, unspooled in update["logs"]:
            path = wire.log_path(self.spool, task, stream)
            log = self.logs.setdefault((task, stream), Log(self.number, task, stream, path))
            log.spooled, log.unspooled = spooled, unspooled
        if self.stale:
            self.mark_stale()
            return Urgency.NOW if self.over else Urgency.NEVER
        if not running or running.get("ready"):
            return Urgency.NOW
        if "arrival" in running and not (before and "arrival" in before):
            return Urgency.NOW
        if self.closed and not was_closed and self.ended + 1 < len(self.tasks):
            return Urgency.NOW
        if update["results"] or running.get("progress") != (before.get("progress") if before else None):
            return Urgency.SOON
        return Urgency.NEVER

    def failure(self, message: str, now: float, reason: EndReason = "launch_error") -> wire.Update:
        """The update of a turn whose runner is dead, or that never got one."""
        started = self.running["started"] if self.running else now
        task = self.tasks[self.ended]
        result: Result = {"task": task, "started": started, "seconds": now - started}
        result["reason"], result["message"] = reason, message
        for stream in STREAMS:
            if log := self.logs.get((task, stream)):
                result[stream] = log.spooled + len(log.unspooled)
        return {"results": [result], "running": None, "closed": True, "logs": [], "disk_error": None}

    def mark_stale(self) -> None:
        """The server does not know this turn, and wants only to hear of its end."""
        self.stale = True
        self.results.clear()
        for log in self.logs.values():
            log.abandoned = True

    def report(self, budget_bytes: int) -> tuple[TurnReport, int]:
        """The longest prefix of the history that may be sent, and about how large it is."""
        report: TurnReport = {"turn": self.number, "results": [], "closed": False}
        size = 0
        for result in self.results:
            if size >= budget_bytes:
                return report, size
            if self.logs and not self._settle_logs(result):
                report["running"] = {"task": result["task"], "started": result["started"]}
                return report, size
            report["results"].append(result)
            size += _RESULT_BYTES + len(str(result.get("stdout", ""))) + len(str(result.get("stderr", "")))
        if running := self.running:
            # The attempt may be chosen and then lost, and its logs must outlast it as its output does.
            is_early = "result" in running and not self._settle_logs(running["result"])
            report["running"] = (
                {"task": running["task"], "started": running["started"]} if is_early else running
            )
        report["closed"] = self.closed
        if self.waiting and not self.over:
            report["waiting"] = True
        return report, size

    def acknowledge(self, report: TurnReport) -> list[Log]:
        """Forget what the server has taken, and return the logs that are finished with."""
        if self.stale:
            return list(self.logs.values()) if ends(report) else []
        del self.results[: len(report["results"])]
        keys = [(each["task"], stream) for each in report["results"] if self.logs for stream in STREAMS]
        return [self.logs.pop(key) for key in keys if key in self.logs]

    def _settle_logs(self, result: Result) -> bool:
        """Make the result state the lengths that the server holds, unless more is still to be pushed."""
        logs = [log for stream in STREAMS if (log := self.logs.get((result["task"], stream)))]
        if any(log.behind for log in logs):
            return False
        for log in logs:
            result[log.stream] = log.pushed
            if log.abandoned:
                result["log_cut"] = True
        return True


def ends(report: TurnReport) -> bool:
    return report["closed"] and "running" not in report
