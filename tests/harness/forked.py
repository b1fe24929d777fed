"""Servers as forks of a process that has done their imports, which are most of what a start costs."""

import multiprocessing
import os
import subprocess

from tests.harness.processes import Process

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["fairgrant.cli.server", "fairgrant.server.main", "httpx", "psycopg", "psutil"]
)


def _namespaces():
    return [os.readlink(f"/proc/thread-self/ns/{kind}") for kind in ("net", "mnt")]


_FIRST_NAMESPACES = _namespaces()


def can_fork():
    """Not from a namespace that a test has entered, since a fork would be outside it."""
    return _namespaces() == _FIRST_NAMESPACES


class ForkedProcess(Process):
    """For a command that starts with `python -m fairgrant`."""

    def _launch(self):
        return _Fork(self.command[3:], self.env, self.log, self._popen_options["cwd"])


class _Fork:
    """As much of `subprocess.Popen` as a Process uses."""

    def __init__(self, arguments, env, log, cwd):
        log.touch()
        self._child = _CONTEXT.Process(target=_become_fairgrant, args=(arguments, env, log, cwd))
        self._child.start()
        self.pid = self._child.pid

    def poll(self):
        return self._child.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def wait(self, timeout):
        self._child.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("fairgrant", timeout)
        return self.poll()


def _become_fairgrant(arguments, env, log, cwd):
    from fairgrant.cli import main

    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with open(log, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    main(arguments, prog_name="fairgrant")
