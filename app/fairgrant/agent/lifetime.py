"""When an agent leaves of its own accord: idle for too long, or out of time. No I/O and no clock."""

import math

from fairgrant.agent.notices import log
from fairgrant.api import sync, units
from fairgrant.api.limits import leaving_seconds

# A short idle timeout is no reason to give up on a server that is slow to answer.
_JOINING_SECONDS = 60
# Slurm ends a job with SIGCONT and then SIGTERM to every process, so a task may die of the second before the
# agent has had it. The first is the warning, but it also follows a suspension, so it holds only briefly.
_WARNING_SECONDS = 5
_EVICTION_SECONDS = 25  # Slurm waits 30 by default


class Lifetime:
    """It asks for interruptions, which work like signals: one drains, two stop the tasks, three kill them."""

    def __init__(
        self, now: float, seconds: float | None, idle_timeout: float | None, *, evictable: bool = False
    ) -> None:
        margin = leaving_seconds(seconds or 0)
        self._stop_at = math.inf if seconds is None else now + seconds - margin
        self._quit_at = self._stop_at + margin * 0.8
        self._idle_timeout = math.inf if idle_timeout is None else idle_timeout
        self._idle_since: float | None = now
        self._joined = False
        self._evictable = evictable
        self._evicting = (math.inf, math.inf)  # from and until

    def review(self, now: float, interruptions: int, *, joined: bool, idle: bool) -> tuple[int, float]:
        """How many interruptions there should be by now, and when to ask again."""
        if not idle:
            self._idle_since = None
        elif self._idle_since is None or joined != self._joined:
            self._idle_since = now
        self._joined = joined
        if now >= self._quit_at:
            return 3, now
        if now >= self._stop_at:
            if interruptions < 2:
                log.info("leaving, as this agent's time is nearly up")
            return 2, self._quit_at
        if interruptions or self._idle_since is None:
            return 0, self._stop_at
        patience = self._idle_timeout if joined else max(self._idle_timeout, _JOINING_SECONDS)
        if now < self._idle_since + patience:
            return 0, min(self._idle_since + patience, self._stop_at)
        cause = "without work" if joined else "without reaching the server"
        log.info("leaving after %s %s", units.format_duration(patience), cause)
        return 1, self._stop_at

    def note_signal(self, now: float, *, warning: bool) -> None:
        if self._evictable:
            since, until = self._evicting
            if not warning and now < until < math.inf:
                # SIGKILL comes next, so there is no time to drain.
                self._stop_at = min(self._stop_at, now)
                self._quit_at = min(self._quit_at, now + _EVICTION_SECONDS)
            # The task's end may have been timed before the agent woke.
            since = min(since, now - 1) if now < until else now - 1
            self._evicting = since, now + _WARNING_SECONDS if warning else math.inf

    def amend(self, request: sync.SyncRequest) -> None:
        """Tell the server the end, and that tasks which die with the allocation are not to blame."""
        if self._stop_at < math.inf:
            request["ends_at"] = self._stop_at
        since, until = self._evicting
        if since == math.inf:
            return
        for report in request["turns"]:
            for result in report["results"]:
                has_failed = result.get("exit_code") != 0 and "reason" not in result
                if has_failed and since <= result["started"] + result["seconds"] <= until:
                    result["reason"], result["message"] = "agent_stopped", "its allocation was ended"
