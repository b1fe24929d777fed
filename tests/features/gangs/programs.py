"""Submitting small programs as gangs, and reading what they left."""

import json
import sys
import textwrap
from pathlib import Path

import sqlalchemy

from tests.harness import wait_until
from tests.harness.sql import connect

EXAMPLES = Path(__file__).parents[3] / "examples" / "gangs"

_PRELUDE = """
import json, os, signal, subprocess, sys, time
from fairgrant import FairgrantError, gang
rank = int(os.environ["FAIRGRANT_RANK"])
def say(value):
    print(json.dumps(value), flush=True)
"""


def submit(cluster, source, count, **fields):
    """The program has `gang`, `rank`, and `say` for what the test will read."""
    command = [sys.executable, "-c", _PRELUDE + textwrap.dedent(source)]
    return cluster.submit(command, gang=True, count=count, **fields)


def said(cluster, job, rank, **params):
    return [json.loads(line) for line in cluster.logs(job, task=rank, **params).splitlines()]


def results(cluster, job, timeout=150):
    """The last thing that each rank said, once the gang has succeeded."""
    ended = cluster.wait(job, timeout)
    ranks = range(sum(ended["tasks"].values()))
    errors = [cluster.logs(job, task=rank, stream="stderr").decode() for rank in ranks]
    assert ended["state"] == "succeeded", "\n".join([str(first_failure(cluster, job)), *errors])
    return [json.loads(cluster.logs(job, task=rank).splitlines()[-1]) for rank in ranks]


def first_failure(cluster, job):
    """The rank, the reason and the message that lead the report."""
    assert cluster.wait(job)["state"] == "failed"
    example = cluster.items(f"/jobs/{job}/failures")[0]["example"]
    return example["task"], example["reason"], example["message"]


def rows(cluster):
    with connect(cluster.database or f"sqlite:///{cluster.data}/fairgrant.db") as connection:
        return {
            table: connection.scalar(sqlalchemy.text(f"SELECT count(*) FROM gang_{table}"))
            for table in ("rosters", "positions", "values")
        }


def wait_for_no_rows(cluster):
    wait_until(lambda: not any(rows(cluster).values()), "the gang's rows to go")
