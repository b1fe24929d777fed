"""The processes that a command leaves behind. Those that are finishing its work get the grace period.

The `xz` of `> >(xz > file)` must be waited for, and a daemon must not. So a leftover is killed as soon as it
has been idle for a while, and whatever still works at the end of the grace period fails the attempt if that
cuts a result short.
"""

from __future__ import annotations

import fcntl
import os
import stat
import termios
from contextlib import suppress

from fairgrant.agent.runner import linux
from fairgrant.agent.runner.linux import signal
from fairgrant.agent.runner.refusal import is_success
from fairgrant.agent.runner.rights import Rights

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant.api.sync import EndReason, Result

LOOK_SECONDS = 0.1
# An idle process has this long, unless it has left the task's session or streams and there is no output.
IDLE_SECONDS = 2.0
_BUSY_TICKS = 2  # of 10 ms between two looks, which a loop that polls stays under
_NAMED = 5


class _Process:
    def __init__(self, pid: int, output_folder: str | None) -> None:
        name, _, rest = linux.read(f"/proc/{pid}/stat").partition(b"(")[2].rpartition(b")")
        fields = rest.split() or [b"Z", *[b"0"] * 12]
        self.pid, self.name, self.state, self.parent = pid, os.fsdecode(name), fields[0], int(fields[1])
        self.ticks = int(fields[11]) + int(fields[12])
        self.leads_session = int(fields[3]) == pid
        self.input: int | None = None  # the inode of its standard input, if that is a pipe
        self.pipes: set[int] = set()  # that it may write to
        self.writes_output = False
        with suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    self._inspect(f"/proc/{pid}/fd/{number}", output_folder)

    def _inspect(self, link: str, output_folder: str | None) -> None:
        target, writes = os.readlink(link), os.lstat(link).st_mode & stat.S_IWUSR
        if target.startswith("pipe:") and writes:
            self.pipes.add(int(target[6:-1]))
        elif target.startswith("pipe:") and link.endswith("/0"):
            self.input = int(target[6:-1])
        elif writes and output_folder and target.startswith(output_folder):
            self.writes_output = True

    def has_unread_input(self) -> bool:
        with suppress(OSError):
            pipe = os.open(f"/proc/{self.pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            try:
                return any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))
            finally:
                os.close(pipe)
        return False


class Leftovers:
    def __init__(self, output_path: str | None, rights: Rights) -> None:
        self._output_path = output_path
        self._rights = rights
        with rights:
            self._folder = output_path and os.path.realpath(os.path.dirname(output_path)) + "/"
        self._seen: dict[int, _Process] = {}
        self._idle_since: dict[int, float] = {}
        self._output_state = self._state_of_output()
        # When the output last changed with no writer in sight, as under `while ...; do echo >> file; done`.
        self._changed_at = -IDLE_SECONDS
        self._killed: dict[int, str] = {}
        self._cut_by: list[str] = []

    def look(self, pids: list[int], now: float, *, is_last: bool) -> float:
        """Kill those that are not worth waiting for, or at the last look all. Returns when to look again."""
        before = self._seen
        found = (_Process(pid, self._folder) for pid in pids)
        self._seen = {each.pid: each for each in found if each.state != b"Z"}
        state = self._state_of_output()
        is_changed = state != self._output_state and not any(it.writes_output for it in before.values())
        if is_changed or state is None:
            self._changed_at = now
        self._output_state = state
        writers = self._writers() or (set(self._seen) if now < self._changed_at + IDLE_SECONDS else set())
        working = {pid for pid, each in self._seen.items() if self._is_working(each, before.get(pid))}
        if is_last:
            readers = {pid for pid in working if self._seen[pid].input}
            self._cut_by = sorted({self._seen[pid].name for pid in writers | readers})
            self._killed |= {pid: each.name for pid, each in self._seen.items()}
            return float("inf")
        for pid in self._with_relatives(writers | working):
            self._idle_since[pid] = now
        self._kill_idle(now)
        return now + LOOK_SECONDS

    def report(self, result: Result, hurried_by: EndReason | None) -> None:
        if not self._killed:
            return
        names = [f"{name} ({pid})" for pid, name in self._killed.items()]
        more = f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else ""
        killed = f"left running after the command, and killed: {', '.join(names[:_NAMED])}{more}"
        if self._cut_by and is_success(result) and self._output_state is not None:
            result["reason"] = hurried_by or "output_error"
            remedy = "have the command wait for it, or raise --grace"
            killed = f"{self._cut_by[0]} had not finished writing, so the result is cut; {remedy}; {killed}"
        result["message"] = f"{result['message']}; {killed}" if "message" in result else killed

    def _is_working(self, process: _Process, before: _Process | None) -> bool:
        is_busy = process.state in b"RD" or process.ticks - (before or process).ticks >= _BUSY_TICKS
        return is_busy or (process.input is not None and process.has_unread_input())

    def _writers(self) -> set[int]:
        """Those that have a file of the output open, and those that feed them through pipes."""
        writers = [each for each in self._seen.values() if each.writes_output]
        for writer in writers:
            writers += [it for it in self._seen.values() if writer.input in it.pipes and it not in writers]
        return {each.pid for each in writers}

    def _with_relatives(self, pids: set[int]) -> set[int]:
        """With their children, which they may be waiting for, and the parents that wait for them."""
        found = set(pids)
        for pid, each in self._seen.items():  # parents come first
            if each.parent in found:
                found.add(pid)
        for pid, each in reversed(self._seen.items()):
            if pid in found and each.parent in self._seen:
                found.add(each.parent)
        return found

    def _kill_idle(self, now: float) -> None:
        fed = {pipe for each in self._seen.values() for pipe in each.pipes}
        due = []
        for pid, each in self._seen.items():
            if each.input in fed:
                # It will have work again once whoever holds its pipe is gone.
                self._idle_since[pid] = now
            is_detached = not self._folder and not each.input and (each.leads_session or not each.pipes)
            if now - self._idle_since.setdefault(pid, now) >= (LOOK_SECONDS if is_detached else IDLE_SECONDS):
                due.append(pid)
        self._killed |= {pid: self._seen[pid].name for pid in due}
        linux.send(due, signal.SIGKILL)

    def _state_of_output(self) -> tuple[int, int] | None:
        """It differs once anything there has been written to. None while the output is missing."""
        sizes = times = 0
        with self._rights:
            if self._output_path and not os.path.lexists(self._output_path):
                return None
            for folder, _, names in os.walk(self._folder) if self._folder else ():
                for name in (".", *names):
                    with suppress(OSError):
                        status = os.lstat(f"{folder}/{name}")
                        sizes, times = sizes + status.st_size, times + status.st_mtime_ns
        return sizes, times
