"""Child processes that a test can kill, freeze and restart, and that never outlive it."""

import contextlib
import signal
import socket
import subprocess
import time
from pathlib import Path

import psutil


def wait_until(condition, what="", *, timeout=60):
    """Return the condition's first true value. The timeout is generous: only a failing test reaches it."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition}; it last gave {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Process:
    """A long-lived command. Both its streams are appended to `log`, across restarts."""

    def __init__(self, name, command, *, env, log, **popen_options):
        self.name = name
        self.command = [str(part) for part in command]
        self.env = env
        self.log = log
        self._popen_options = popen_options
        self._popen = None
        self._descendants = set()

    @property
    def pid(self):
        return self._popen.pid

    @property
    def running(self):
        return self._popen is not None and self._popen.poll() is None

    def output(self):
        return self.log.read_text(errors="replace")

    def path(self, path):
        """An absolute path as the process sees it, which differs if it has mounts of its own."""
        return Path(f"/proc/{self.pid}/root{path}")

    def descendants(self):
        """Everything below the process now. `close` ends these too, even once they are orphans."""
        found = []
        if self.running:
            with contextlib.suppress(psutil.NoSuchProcess):
                found = psutil.Process(self.pid).children(recursive=True)
        self._descendants.update(found)
        return found

    def start(self):
        assert not self.running, f"{self.name} is already running"
        self._popen = self._launch()
        return self

    def _launch(self):
        with self.log.open("ab") as log:
            return subprocess.Popen(
                self.command,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._popen_options,
            )

    def send(self, number):
        self.descendants()
        self._popen.send_signal(number)

    def wait(self, timeout=60):
        return self._popen.wait(timeout)

    def kill(self):
        """kill -9 this process alone: what becomes of its children is for the test to see."""
        self.send(signal.SIGKILL)
        self.wait()

    def stop(self):
        """SIGTERM; returns the exit status."""
        self.send(signal.SIGTERM)
        return self.wait()

    def freeze(self):
        self.send(signal.SIGSTOP)

    def thaw(self):
        self.send(signal.SIGCONT)

    def restart(self):
        self.kill()
        return self.start()

    def close(self):
        if self.running:
            self.kill()
        for process in self._descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
