"""A small fault run. `make faults` is the whole one."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import Cluster


@pytest.mark.timeout(400)
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_tasks_come_through_random_faults(request, database):
    if database == "postgresql":
        request.getfixturevalue("postgres")
    options = ["--tasks", "480", "--faults", "6", "--pause", "1", *["--forks"] * Cluster.forks]
    command = [sys.executable, "-m", "tests.faults", database, *options]

    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **streams) as run:
        try:
            output = run.communicate()[0]
        finally:
            run.send_signal(signal.SIGINT)  # Killed at a timeout, it would leave its cluster running.

    assert run.returncode == 0, output
    assert " 480 tasks\n" in output
