import os
import platform
import statistics
import tempfile
from pathlib import Path

import click

from benchmarks import (
    accounts,
    executor,
    failover,
    gang,
    latency,
    pages,
    replays,
    speculation,
    throughput,
)
from tests.harness import Cluster

BENCHMARKS = {
    "throughput": throughput.one_job,
    "queues": throughput.many_queues,
    "accounts": accounts.mapped_tasks,
    "latency": latency.one_task,
    "million": latency.million_tasks,
    "share": latency.new_queue,
    "executor": executor.no_op_calls,
    "help": latency.help_text,
    "pages": pages.long_past,
    "dashboards": pages.open_dashboards,
    "speculation": speculation.rules,
    "hung": speculation.hung_sweep,
    "gang": gang.launch,
    "gang-end": gang.ending,
    "gang-steps": gang.steps,
    "failover": failover.takeover,
    "simulate": replays.kth_log,
    "whatif": replays.what_if,
}
ROW = "{:<32}{:>9} {:<8}{:>18}{:>9}  {}"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def row(figure):
    low, _, high = statistics.quantiles(figure.samples, method="inclusive")
    target = f"{figure.target} {'MISSED' if figure.missed else 'met'}" if figure.target else ""
    spread = f"{number(low)} to {number(high)}"
    return ROW.format(figure.name, number(figure.median), figure.unit, spread, len(figure.samples), target)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option(
    "--rounds", default=5, type=click.IntRange(2), help="Quick measures take several samples a round."
)
@click.option(
    "--folder",
    default="build",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the database goes. Not /tmp by default, which may be in memory and make commits free.",
)
def main(names, rounds, folder):
    """Run the named benchmarks, or all, on SQLite with full durability. Exits 1 if a target is missed."""
    folder.mkdir(parents=True, exist_ok=True)
    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    click.echo(f"{cores} cores ({platform.machine()}), load {load:.1f}, Python {platform.python_version()}\n")
    click.echo(ROW.format("", "median", "", "quartiles", "samples", "target"))
    missed = False
    for name in names or BENCHMARKS:
        with tempfile.TemporaryDirectory(dir=folder) as scratch, Cluster(scratch) as cluster:
            figures = BENCHMARKS[name](cluster, rounds)
        click.echo("\n".join(row(figure).rstrip() for figure in figures))
        missed |= any(figure.missed for figure in figures)
    raise SystemExit(missed)


main(prog_name="python -m benchmarks")
