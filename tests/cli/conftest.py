import os
import pty
import subprocess
import termios

import pytest
from click.testing import CliRunner

from fairgrant.cli import main


@pytest.fixture(scope="module")
def with_agents(shared_cluster):
    shared_cluster.add_agents("a", "b", cpu=4)
    return shared_cluster


@pytest.fixture
def live(with_agents, tmp_path):
    """Two agents of 4 slots, idle, and a fresh working folder."""
    with_agents.work = tmp_path
    yield with_agents
    with_agents.cancel_all()


@pytest.fixture
def fairgrant(shared_cluster, tmp_path, monkeypatch):
    """Runs a command in this process, which is quicker but cannot see tasks' bytes."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, code=0, token=shared_cluster.admin_token):
        env = {"FAIRGRANT_URL": shared_cluster.url, "FAIRGRANT_TOKEN": token}
        result = CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke


@pytest.fixture
def start(shared_cluster):
    """Starts a command in the background, with pipes unless told otherwise."""
    started = []

    def popen(*arguments, cluster=shared_cluster, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [*cluster.program, *map(str, arguments)]
        started.append(subprocess.Popen(command, env=cluster.env(**env or {}), cwd=cluster.work, **options))
        return started[-1]

    yield popen
    for process in started:
        process.kill()
        process.communicate()


class Terminal:
    def __init__(self, start, arguments, columns):
        self._master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (50, columns))
        self.process = start(*arguments, stdin=slave, stdout=slave, stderr=slave, env={"TERM": "xterm"})
        os.close(slave)
        self._seen = b""

    def read(self, until=None):
        """Everything written so far, once `until` has been seen or the command has ended."""
        while until is None or until.encode() not in self._seen:
            try:
                self._seen += os.read(self._master, 1 << 16)
            except OSError:
                os.close(self._master)
                break
        return self._seen.decode(errors="replace")


@pytest.fixture
def terminal(start):
    return lambda *arguments, columns=80: Terminal(start, arguments, columns)
