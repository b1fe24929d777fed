import contextlib
import os
import pkgutil
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import click

from benchmarks.support import report
from benchmarks.support.measure import Options, require
from tests.harness import Cluster, Postgres

DATABASES = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}
# Each is imported when it is run, since some need more than `make bench` installs.
# The rows of the table take a cluster and the options, as does `polls`.
TABLE = {
    "throughput": "overhead:many_tasks",
    "latency": "overhead:one_task",
    "executor": "overhead:no_op_calls",
    "agents": "scale:many_agents",
    "core": "scale:core_grants",
    "submits": "scale:many_clients",
    "restart": "lifetime:restart",
    "endurance": "lifetime:million_tasks",
    "idle": "lifetime:idle",
}
WITH_OPTIONS = {**TABLE, "polls": "scale:idle_agents"}
ON_EACH_DATABASE = {"agents", "submits", "restart", "endurance", "idle", "polls"}
# The others take a cluster and the number of rounds.
OTHERS = {
    "queues": "overhead:many_queues",
    "accounts": "accounts:mapped_tasks",
    "shipping": "shipping:shipped_folders",
    "million": "latency:huge_job",
    "sweep": "latency:huge_sweep",
    "share": "latency:new_queue",
    "help": "latency:help_text",
    "pages": "pages:long_past",
    "dashboards": "pages:open_dashboards",
    "speculation": "speculation:rules",
    "hung": "speculation:hung_sweep",
    "gang": "gang:launch",
    "gang-end": "gang:ending",
    "gang-steps": "gang:steps",
    "failover": "failover:takeover",
    "simulate": "replays:kth_log",
    "whatif": "replays:what_if",
}


@contextlib.contextmanager
def fresh_cluster(folder, database):
    with contextlib.ExitStack() as stack:
        url = None
        if database == "postgresql":
            require(Postgres.find_binaries(), "PostgreSQL to be installed")
            # Its account may be shut out of the folder, and /tmp may be in memory.
            postgres = stack.enter_context(contextlib.closing(Postgres("/var/tmp", durable=True)))
            url = postgres.create_database()
        scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=folder))
        yield stack.enter_context(Cluster(scratch, database=url))


def run(name, database, folder, options):
    """Prints a benchmark's lines, and says whether it met its targets."""
    where = DATABASES[database] if name in ON_EACH_DATABASE else ""
    try:
        # A cluster prints its logs on an error, and they do not belong in the table.
        with contextlib.redirect_stdout(sys.stderr), fresh_cluster(folder, database) as cluster:
            benchmark = pkgutil.resolve_name(f"benchmarks.{(WITH_OPTIONS | OTHERS)[name]}")
            figures = benchmark(cluster, options if name in WITH_OPTIONS else options.rounds)
    except Exception as error:
        traceback.print_exc()
        click.echo(report.failure(name, where, error))
        return False
    click.echo(report.lines(name, where, figures))
    return not any(figure.missed for figure in figures)


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice([*WITH_OPTIONS, *OTHERS]))
@click.option(
    "--rounds", default=3, type=click.IntRange(1), help="Quick measures take several samples a round."
)
@click.option(
    "--database",
    "databases",
    multiple=True,
    default=list(DATABASES),
    type=click.Choice(list(DATABASES)),
    help="For the server's rows.",
)
@click.option(
    "--scale",
    default=1.0,
    type=click.FloatRange(0, min_open=True),
    help="Multiplies the sizes in the table's rows.",
)
@click.option("--slots", default=2, type=click.IntRange(1), help="Of each agent in `agents`.")
@click.option("--task-seconds", default=0.01, type=click.FloatRange(0.0001), help="Of each task in `agents`.")
@click.option(
    "--profile",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Have py-spy write the server's folded stacks here.",
)
@click.option(
    "--folder",
    default="build",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where SQLite goes. Not /tmp by default, which may be in memory and make commits free.",
)
def main(names, databases, folder, **options):
    """Run the main benchmarks, or those that are named. Exits 1 if one fails or misses its target."""
    folder.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or the servers would be left running
    # Each agent has two connections, and the usual limit is 1,024 files.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    began, load = time.monotonic(), os.getloadavg()[0]
    click.echo(report.HEAD)
    verdicts = [
        run(name, database, folder, Options(**options))
        for name in names or TABLE
        for database in (databases if name in ON_EACH_DATABASE else ["sqlite"])
    ]
    took = f"The run took {time.monotonic() - began:.0f} s, and began at a load of {load:.1f}."
    if options["scale"] != 1:
        took += f" Sizes were {options['scale']:g} times those that the targets are for."
    click.echo(f"\n{report.machine()} {took}")
    raise SystemExit(not all(verdicts))


main(prog_name="python -m benchmarks")
