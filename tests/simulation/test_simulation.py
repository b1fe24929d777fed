"""The quick set of seeds. `make simulation` plays many more."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation import bugs
from tests.simulation.scenario import Simulation
from tests.simulation.users import KINDS

pytestmark = pytest.mark.timeout(900)

FAULTS = {
    "lost",
    "doubled",
    "late",
    "refused",
    "in_doubt",
    "server_crash",
    "deposed",
    "agent_crash",
    "partition",
}
PATHS = {"backlog", "copy_won", "preempted", "cancelled", "node_lost", "stale_turn", "explained"}


@pytest.fixture
def simulation():
    with Simulation() as simulation:
        yield simulation


def test_the_promises_hold_through_every_fault_for_every_kind_of_work(simulation):
    runs = {seed: simulation.play(seed) for seed in range(100)}

    failures = {seed: run.failure for seed, run in runs.items() if run.failure}
    assert not failures, "replay one with: python -m tests.simulation --replay SEED"
    seen = sum((run.counts for run in runs.values()), Counter())
    assert seen.keys() >= FAULTS | PATHS | {f"{kind}_succeeded" for kind in KINDS}


@pytest.mark.parametrize("bug", bugs.BUGS)
def test_a_planted_bug_is_caught_and_its_seed_replays(simulation, bug):
    with bugs.BUGS[bug]():
        seed, failure = next(
            (seed, run.failure) for seed in range(600) if (run := simulation.play(seed)).failure
        )
        assert simulation.play(seed).failure == failure
    assert simulation.play(seed).failure is None


def test_a_seed_tells_the_same_story_in_any_process():
    stories = {
        subprocess.run(
            [sys.executable, "-m", "tests.simulation", "--replay", "7"],
            env={**os.environ, "PYTHONHASHSEED": hashing},
            cwd=Path(__file__).parents[2],
            capture_output=True,
            check=True,
        ).stdout
        for hashing in ("1", "2")
    }
    (story,) = stories
    assert b"fault: " in story
