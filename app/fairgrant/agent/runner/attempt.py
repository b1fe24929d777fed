"""The processes of one attempt: their limits, their end and what they used."""

from __future__ import annotations

import os
import time

from fairgrant.agent.runner import linux, wire
from fairgrant.agent.runner.linux import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant.agent.runner.cgroup import Cgroup
    from fairgrant.agent.runner.launcher import Launcher
    from fairgrant.agent.runner.leftovers import Leftovers
    from fairgrant.api.sync import EndReason, Result

NEVER = float("inf")
_KILL_AGAIN_SECONDS = 0.02
_FIRST_SAMPLE_SECONDS = 0.02


class Attempt:
    """Every descendant of the runner belongs to its one attempt, but for those that are `spared`."""

    # A child's ru_maxrss is never below that of the process that spawned it.
    _inherited_peak = 0

    def __init__(
        self,
        plan: wire.Plan,
        task: int,
        pid: int,
        started: float,
        spared: frozenset[int],
        launcher: Launcher,
        output_path: str | None,
    ) -> None:
        self.task = task
        self.started = started
        self.gone = False
        self._plan = plan
        self._pid = pid
        self._spared = spared
        self._cgroup = launcher.cgroup
        self._rights = launcher.rights
        self._output_path = output_path
        self._leftovers: Leftovers | None = None
        self.status: int | None = None
        self._seconds = 0.0
        self._cpu_seconds = 0.0
        self._largest_process = 0
        self._sampled_peak = 0
        self._reason: EndReason | None = None
        self._hurried_by: EndReason | None = None  # what ended the leftovers' time early
        self._sample_at = started + _FIRST_SAMPLE_SECONDS
        self._expire_at = started + (plan["execution"]["time_limit"] or NEVER)
        self._kill_at = self._look_at = NEVER
        self.check_at = min(self._sample_at, self._expire_at)

    def reap(self) -> None:
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                self.gone = True
                return
            if not pid:
                break
            if pid in self._spared:
                self._spared -= {pid}
                continue
            self._cpu_seconds += usage.ru_utime + usage.ru_stime
            self._largest_process = max(self._largest_process, usage.ru_maxrss * 1024)
            if pid == self._pid and self.status is None:
                self.status = status
                self._seconds = time.monotonic() - self.started
        if self.status is not None and self._spared and not self._processes():
            self.gone = True
        elif self.status is not None and self._kill_at == NEVER:
            from fairgrant.agent.runner.leftovers import LOOK_SECONDS, Leftovers

            self._leftovers = Leftovers(self._output_path if self.status == 0 else None, self._rights)
            self._look_at = time.monotonic() + LOOK_SECONDS / 2
            self.check_at = min(self.check_at, self._look_at)
            self._kill_in(max(self._plan["execution"]["grace"], LOOK_SECONDS))

    def stop(self, reason: EndReason) -> None:
        """SIGTERM now, and SIGKILL after the grace period, even if the command itself has exited by then."""
        if self._leftovers and reason != "time_limit":
            self._hurried_by = reason
            self._kill_in(0)
        if self._reason or self.status is not None:
            return
        self._reason = reason
        processes = self._processes()
        linux.send(processes, signal.SIGTERM)
        linux.send(processes, signal.SIGCONT)
        self._kill_in(self._plan["execution"]["grace"])

    def check(self, now: float) -> None:
        if now >= self._expire_at:
            self._expire_at = NEVER
            self.stop("time_limit")
        if now >= self._sample_at:
            self._sample(now)
        if self._leftovers and min(self._look_at, self._kill_at) <= now and self._look_at != NEVER:
            self._look_at = self._leftovers.look(self._processes(), now, is_last=now >= self._kill_at)
        if now >= self._kill_at:
            if self._cgroup and not self._spared:
                self._cgroup.kill()
            linux.send(self._processes(), signal.SIGKILL)
            self._kill_at = now + _KILL_AGAIN_SECONDS
        self.check_at = min(self._sample_at, self._expire_at, self._kill_at, self._look_at)

    def result(self) -> Result:
        assert self.status is not None
        result: Result = {
            "task": self.task,
            "started": self.started,
            "seconds": round(self._seconds, 6),
            "cpu_seconds": round(self._cpu_seconds, 6),
        }
        if os.WIFSIGNALED(self.status):
            result["signal"] = os.WTERMSIG(self.status)
        else:
            result["exit_code"] = os.WEXITSTATUS(self.status)
        if peak := self._peak_memory():
            result["peak_memory"] = peak
        if self._cgroup and self.status and not self._reason:
            self._blame_limits(self._cgroup, result)
        if self._reason:
            result["reason"] = self._reason
            if self._reason in ("time_limit", "memory_limit"):
                result["message"] = self._limit_message()
        if self._leftovers:
            result["seconds"] = round(time.monotonic() - self.started, 6)
            self._leftovers.report(result, self._hurried_by)
        return result

    def _blame_limits(self, cgroup: Cgroup, result: Result) -> None:
        if cgroup.ran_out_of_memory():
            self._reason = "memory_limit"
        elif cgroup.ran_out_of_processes():
            result["message"] = (
                f"it failed after reaching the node's limit of {int(cgroup.limits['pids.max']):,} processes "
                "and threads; start fewer, or ask an admin to raise the agent's --max-processes"
            )

    def _processes(self) -> list[int]:
        return linux.descendants(self._spared)

    def _kill_in(self, seconds: float) -> None:
        self._kill_at = time.monotonic() + seconds
        self.check_at = min(self.check_at, self._kill_at)

    def _sample(self, now: float) -> None:
        limit = self._plan["memory"]
        used = linux.memory_used(self._processes(), exactly_above=min(self._sampled_peak, limit or 1 << 62))
        if 0 < limit < used:
            # A process that forks or exits while it is measured can be counted twice.
            used = min(used, linux.memory_used(self._processes(), exactly_above=limit))
        self._sampled_peak = max(self._sampled_peak, used)
        if 0 < limit < used:
            if self.status is None or self._leftovers:
                self._reason = self._reason or "memory_limit"
            self._kill_at = now
        shortest, longest = (0.02, 0.25) if limit else (0.1, 2)
        pause = min(max((now - self.started) / 20, shortest), longest)
        # However large the tree, measuring it takes a small part of the time.
        self._sample_at = now + max(pause, min(20 * (time.monotonic() - now), 5))

    def _peak_memory(self) -> int:
        if self._largest_process > Attempt._inherited_peak:
            # The kernel's counters lag, hence the margin.
            Attempt._inherited_peak = linux.own_peak_memory() + (1 << 20)
        if self._largest_process > Attempt._inherited_peak:
            return max(self._sampled_peak, self._largest_process)
        return self._sampled_peak

    def _limit_message(self) -> str:
        from fairgrant.api.units import format_duration, format_size

        if self._reason == "time_limit":
            limit = format_duration(self._plan["execution"]["time_limit"] or 0)
            return f"it ran past its time limit of {limit}; ask for more with --time-limit"
        return (
            f"it used more memory than its limit of {format_size(self._plan['memory'])}; "
            "ask for more with --memory"
        )


def kill_descendants() -> None:
    """Kill at once, and return when all are gone."""
    while True:
        linux.send(linux.descendants(), signal.SIGKILL)
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        time.sleep(0.005)
