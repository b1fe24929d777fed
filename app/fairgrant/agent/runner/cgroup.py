"""The cgroup of one turn. The runner stays outside it, so that no limit can slow or kill the supervisor."""

from __future__ import annotations

import os
import time

from fairgrant.agent.runner import linux

# A kernel that does not count swap lacks this file.
_OPTIONAL = "memory.swap.max"
_REMOVAL_SECONDS = 2


class Cgroup:
    def __init__(self, path: str, limits: dict[str, str]) -> None:
        self.path = path
        self.limits = limits
        self.killed = False
        os.mkdir(path, 0o755)
        try:
            for name, value in limits.items():
                if name != _OPTIONAL or os.path.exists(f"{path}/{name}"):
                    write(path, name, value)
            self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            os.rmdir(path)
            raise

    def fork(self) -> tuple[int, bool]:
        """As os.fork, and whether the child is inside already. Moving in can wait many milliseconds."""
        try:
            return linux.fork_into(self._descriptor), True
        except NotImplementedError:
            return os.fork(), False

    def join(self) -> None:
        write(self.path, "cgroup.procs", "0")

    def kill(self) -> None:
        """Unlike signals sent one by one, this cannot be outrun by forking."""
        self.killed = True
        _kill(self.path)

    def ran_out_of_memory(self) -> bool:
        events = self._events("memory.events")
        # Without the first, it was the machine that ran out.
        return bool(events.get("oom") and events.get("oom_kill"))

    def ran_out_of_processes(self) -> bool:
        return bool(self._events("pids.events").get("max"))

    def close(self) -> None:
        os.close(self._descriptor)
        remove(self.path)

    def _events(self, name: str) -> dict[str, int]:
        words = linux.read(f"{self.path}/{name}").decode().split()
        return dict(zip(words[::2], map(int, words[1::2]), strict=True))


def write(path: str, name: str, value: str) -> None:
    file = os.open(f"{path}/{name}", os.O_WRONLY)
    try:
        os.write(file, value.encode())
    finally:
        os.close(file)


def remove(path: str) -> None:
    """Kill whatever is still inside. One that will not empty is left for the agent's next start."""
    give_up_at = time.monotonic() + _REMOVAL_SECONDS
    while time.monotonic() < give_up_at:
        try:
            os.rmdir(path)
            return
        except FileNotFoundError:
            return
        except OSError:
            _kill(path)
            time.sleep(0.005)


def _kill(path: str) -> None:
    try:
        write(path, "cgroup.kill", "1")
    except OSError:  # before Linux 5.14
        linux.send([int(pid) for pid in linux.read(f"{path}/cgroup.procs").split()], linux.signal.SIGKILL)
