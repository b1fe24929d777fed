"""Servers, agents and commands as forks of a process that has done their imports.

Those are most of what a start costs. Whatever a fork could get wrong starts the usual way.
"""

import contextlib
import ctypes
import multiprocessing
import multiprocessing.forkserver
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.harness.processes import Process

PROGRAM = [sys.executable, "-m", "fairgrant"]
# These are read as an interpreter starts, or as a module is imported.
_READ_EARLY = ("PYTHON", "LD_", "LANG", "LC_", "TZ")
_CLONE_NEWNET = 0x40000000
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.harness.warm"])


def can_fork(command, env):
    def read_early(variables):
        return {name: value for name, value in variables.items() if name.startswith(_READ_EARLY)}

    return command[:3] == PROGRAM and read_early(env) == read_early(os.environ)


class ForkedProcess(Process):
    """For a command that `can_fork`."""

    def _launch(self):
        self.log.touch()
        return _Fork(self.command, self.env, self._popen_options.get("cwd"), self.log, self.log)


def run(command, *, env, cwd, timeout, text):
    """Like `subprocess.run`, with no input and the output captured."""
    mode = "r" if text else "rb"
    with tempfile.NamedTemporaryFile(mode) as stdout, tempfile.NamedTemporaryFile(mode) as stderr:
        fork = _Fork(command, env, cwd, stdout.name, stderr.name)
        try:
            status = fork.wait(timeout)
        finally:
            fork.send_signal(9)
        return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())


class _Fork:
    """As much of `subprocess.Popen` as a Process uses."""

    def __init__(self, command, env, cwd, stdout, stderr):
        _start_template()
        network = f"/proc/{os.getpid()}/task/{threading.get_native_id()}/ns/net"
        self._command = command
        self._child = _CONTEXT.Process(
            target=_become_fairgrant, args=(command[3:], env, cwd or os.getcwd(), stdout, stderr, network)
        )
        self._child.start()
        self.pid = self._child.pid

    def poll(self):
        return self._child.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait(self, timeout):
        self._child.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self._command, timeout)
        return self.poll()


_started = threading.Event()


def _start_template():
    """From the checkout, since it finds what it preloads in its working folder."""
    if not _started.is_set():
        with contextlib.chdir(Path(__file__).parents[2]):
            multiprocessing.forkserver.ensure_running()
        _started.set()


def _become_fairgrant(arguments, env, cwd, stdout, stderr, network):
    from fairgrant.cli import main

    os.setsid()
    _join(network)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.argv[1:] = arguments
    for number, path, mode in ((0, os.devnull, "rb"), (1, stdout, "ab"), (2, stderr, "ab")):
        with open(path, mode) as file:
            os.dup2(file.fileno(), number)
    main(arguments, prog_name="fairgrant")


def _join(network):
    """The network namespace of the thread that asked for this process."""
    if os.readlink(network) != os.readlink("/proc/self/ns/net"):
        libc = ctypes.CDLL(None, use_errno=True)
        with open(network) as namespace:
            assert not libc.setns(namespace.fileno(), _CLONE_NEWNET), os.strerror(ctypes.get_errno())
