"""`fairgrant report`."""

from __future__ import annotations

import csv
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Literal

import click

from fairgrant.api.units import format_duration, format_queue
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import MOMENT, choice, connect
from fairgrant.cli.shared.output import finish_if_json, print_table, wants_json

if TYPE_CHECKING:
    from fairgrant.api.views import ReportRow

_GIB = 2**30


@command(
    "fairgrant report --since 30d --by user",
    "fairgrant report --since 2026-03-01 --until 2026-04-01 --csv > march.csv",
    json=True,
)
@click.option("--since", type=MOMENT, help="A date, a time, or how long ago; 7d by default.")
@click.option("--until", type=MOMENT, help="The same; now by default. A date means its first moment.")
@click.option("--by", type=choice("queue", "user", "both"), default="both", show_default=True)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with waits in seconds.")
def report(
    since: datetime | None, until: datetime | None, by: Literal["queue", "user", "both"], as_csv: bool
) -> None:
    """Sum up use and waits by queue and user.

    CPU-H and GIB-H are the core-hours and the memory that were granted. The USED columns are what the
    attempts that have ended really took. A wait lasts from a job's submit to its first grant.
    """
    if as_csv and wants_json():
        raise click.UsageError("give only one of --csv and --json")
    rows = connect().report(since=since, until=until, by=by)
    finish_if_json(rows)
    keys: list[str] = ["queue", "user"] if by == "both" else [by]
    others = sorted({name for row in rows for name in row["granted_hours"]} - {"cpu", "memory"})
    (_print_csv if as_csv else _print_text)(rows, keys, others)


def _hours(row: ReportRow, others: list[str]) -> list[float]:
    granted, used = row["granted_hours"], row["used_hours"]
    usual = [granted.get("cpu", 0), used["cpu"], granted.get("memory", 0) / _GIB, used["memory"] / _GIB]
    return usual + [granted.get(name, 0) for name in others]


def _print_csv(rows: list[ReportRow], keys: list[str], others: list[str]) -> None:
    # Names of queues, users and resources start with a letter, a digit or _, so no cell is a formula.
    fields = [*keys, "jobs", "attempts", "mean_wait", "max_wait"]
    hours = ["cpu_hours_granted", "cpu_hours_used", "memory_gib_hours_granted", "memory_gib_hours_used"]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*fields, *hours, *(f"{name}_hours_granted" for name in others)])
    writer.writerows([*map(row.get, fields), *_hours(row, others)] for row in rows)
    sys.stdout.flush()


def _print_text(rows: list[ReportRow], keys: list[str], others: list[str]) -> None:
    figures = ["JOBS", "ATTEMPTS", "MEAN-WAIT", "MAX-WAIT", "CPU-H", "CPU-USED", "GIB-H", "GIB-USED"]
    figures += [f"{name.upper()}-HOURS" for name in others]

    def cells(row: ReportRow) -> list[object]:
        names = filter(None, (row["queue"] and format_queue(row["queue"]), row["user"]))
        waits = (None if it is None else format_duration(it) for it in (row["mean_wait"], row["max_wait"]))
        return [*names, row["jobs"], row["attempts"], *waits, *(f"{it:.2f}" for it in _hours(row, others))]

    print_table(
        [*map(str.upper, keys), *figures],
        map(cells, rows),
        right=figures,
        wrap=["QUEUE"],
        optional=["ATTEMPTS", "MAX-WAIT", "GIB-USED", "GIB-H"],
        empty="Nothing ran in that period.",
    )
