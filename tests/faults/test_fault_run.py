"""A small fault run. `make faults` is the whole one."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.timeout(400)
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_tasks_come_through_random_faults(request, database):
    if database == "postgresql":
        request.getfixturevalue("postgres")
    options = ["--tasks", "480", "--faults", "6", "--pause", "1"]
    command = [sys.executable, "-m", "tests.faults", database, *options]

    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert " 480 tasks\n" in done.stdout
