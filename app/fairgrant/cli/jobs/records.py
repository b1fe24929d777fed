"""Listings of the scheduler's records: attempts, requests, grants, copies and preemptions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

import click

from fairgrant.api import wording
from fairgrant.api.units import format_duration, format_queue, format_resources, format_size
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import JOB, choice, connect, job_argument, limit_option
from fairgrant.cli.shared.output import print_limited, print_table

# A heading, and the field or the function that fills its column.
Columns = Mapping[str, str | Callable[[Any], object]]

_ATTEMPT_STATES = ("running", "succeeded", "failed", "cancelled", "lost", "preempted", "superseded")
_AMOUNTS = ("COUNT", "AGE", "TIME", "CPU-TIME", "MEMORY", "COST", "EST-SAVED", "LOST")
_NUMERIC = ("ID", "JOB", "TASK", "RANK", *_AMOUNTS)
_FOLDED = ("ITEM", "RESULT", "RESOURCES", "NODES", "WHY")

_job_option = click.option("--job", type=JOB, metavar="ID", help="Only this job's.")
_all_option = click.option("--all", "-a", is_flag=True, help="Also those that have ended.")


def _print(
    fetch: Callable[..., list[Any]], options: dict[str, Any], columns: Columns, optional: str, empty: str
) -> None:
    def show(items: list[Any]) -> None:
        cells = [itemgetter(cell) if isinstance(cell, str) else cell for cell in columns.values()]
        rows = [[cell(item) for cell in cells] for item in items]
        print_table(list(columns), rows, right=_NUMERIC, wrap=_FOLDED, optional=optional.split(), empty=empty)

    print_limited(lambda most: fetch(**options | {"limit": most}), options["limit"], show)


def _formatted(field: str, format: Callable[[Any], object]) -> Callable[[Any], object]:
    return lambda item: None if item[field] is None else format(item[field])


# The columns that say whose a request or a grant is.
_WHOSE: Columns = {"ID": "id", "JOB": "job", "STAGE": "stage", "QUEUE": _formatted("queue", format_queue)}


@command("fairgrant attempts 7 --state failed", json=True)
@job_argument
@click.option("--stage", metavar="NAME", help="Only this stage's.")
@click.option("--task", "-t", type=click.IntRange(0), metavar="N", help="Only this task's.")
@click.option("--state", type=choice(*_ATTEMPT_STATES), help="Only in this state.")
@click.option("--node", metavar="NAME", help="Only on this node.")
@limit_option
def attempts(job_id: int, **options: Any) -> None:
    """List the attempts of a job, oldest first."""
    job = connect().job(job_id)
    columns: Columns = {
        "STAGE": "stage",
        wording.task_word(job.info, options["stage"]).upper(): "task",
        "ITEM": "item",
        "ATTEMPT": wording.attempt_number,
        "NODE": "node",
        "STATE": "state",
        "TIME": lambda attempt: wording.lasted(attempt["started_at"], attempt["ended_at"]),
        "CPU-TIME": _formatted("cpu_seconds", format_duration),
        "MEMORY": _formatted("peak_memory", format_size),
        "RESULT": lambda attempt: wording.cause(attempt) or wording.percentage(attempt["progress"]),
    }
    _print(job.attempts, options, columns, "CPU-TIME MEMORY STAGE ITEM", "No attempts.")


@command("fairgrant requests --job 7", json=True)
@_job_option
@_all_option
@limit_option
def requests(**options: Any) -> None:
    """List what jobs are asking for. COUNT is the tasks that still lack a grant."""
    columns: Columns = {
        **_WHOSE,
        "KIND": "kind",
        "COUNT": "count",
        "RESOURCES": _formatted("resources", format_resources),
        "TIME": lambda request: wording.lasted(request["created_at"], request["ended_at"]),
        "NODES": lambda it: ", ".join([*it["prefer"], *(f"not {name}" for name in it["exclude"])]),
    }
    _print(connect().requests, options, columns, "TIME QUEUE NODES", "No requests.")


@command("fairgrant grants --node gpu1", json=True)
@_job_option
@click.option("--node", metavar="NAME", help="Only on this node.")
@_all_option
@limit_option
def grants(**options: Any) -> None:
    """List the slots that jobs hold."""
    columns: Columns = {
        **_WHOSE,
        "NODE": "node",
        "STATE": "state",
        "RESOURCES": _formatted("resources", format_resources),
        "GPUS": lambda grant: ",".join(map(str, grant["gpus"])),
        "COPY": lambda grant: "yes" if grant["speculative"] else None,
        "TIME": lambda grant: wording.lasted(grant["granted_at"], grant["ended_at"]),
    }
    _print(connect().grants, options, columns, "GPUS COPY QUEUE STAGE", "No grants.")


@command("fairgrant copies --job 7", json=True)
@_job_option
@limit_option
def copies(**options: Any) -> None:
    """List speculative copies, newest first, with their cost in slot time and the estimated time saved."""
    columns: Columns = {
        "JOB": "job",
        "STAGE": "stage",
        "TASK": "task",
        "FROM": "original_node",
        "TO": "node",
        "OUTCOME": "outcome",
        "COST": _formatted("slot_seconds", format_duration),
        "EST-SAVED": _formatted("estimated_saved_seconds", format_duration),
        "WHY": "message",
    }
    _print(connect().copies, options, columns, "STAGE FROM TO", "No copies.")


@command("fairgrant preemptions --job 7", json=True)
@_job_option
@limit_option
def preemptions(**options: Any) -> None:
    """List grants that were taken for a starved queue, newest first, with the work that was lost."""
    columns: Columns = {
        "AGE": _formatted("at", wording.lasted),
        "JOB": "job",
        "QUEUE": _formatted("queue", format_queue),
        "NODE": "node",
        "RESOURCES": _formatted("resources", format_resources),
        "LOST": _formatted("lost_seconds", format_duration),
        "FOR-QUEUE": _formatted("for_queue", format_queue),
        "FOR-JOB": "for_job",
        "CAUSE": "cause",
    }
    _print(connect().preemptions, options, columns, "RESOURCES NODE FOR-JOB", "No preemptions.")
