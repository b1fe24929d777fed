"""`fairgrant doctor`, `backup`, `restore` and `prune`."""

from pathlib import Path

import click

from fairgrant.cli.options import LONG_DURATION, connect, json_option, url_option
from fairgrant.cli.output import counted, note, print_items, print_json, print_table, printable
from fairgrant.client.errors import Refused
from fairgrant.protocol import local
from fairgrant.protocol.operations import Check
from fairgrant.protocol.units import format_size


@click.command()
@json_option
@url_option
def doctor(as_json: bool) -> None:
    """Check the way to the server, the token, and the cluster. The exit status is 1 if a check fails.

    \b
    Example:
      fairgrant doctor
    """
    try:
        checks = connect().doctor()
    except Refused as error:
        checks = [Check(name="settings", verdict="failed", message=error.detail)]
    if as_json:
        print_items(checks)
    else:
        rows = [[check["name"], check["verdict"], check["message"]] for check in checks]
        print_table(["CHECK", "OUTCOME", "FINDING"], rows, wrap=["FINDING"])
    if any(check["verdict"] == "failed" for check in checks):
        raise SystemExit(1)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, readable=False, path_type=Path))
@url_option
def backup(file: Path) -> None:
    """Write the database and the logs to a file, while the server runs.

    The file holds jobs' environments, so keep it private. It replaces an older one only once whole.

    \b
    Example:
      fairgrant backup /backups/fairgrant-$(date +%F).tar.gz
    """
    try:
        size = connect().backup(file)
    except OSError as error:
        raise click.ClickException(printable(f"cannot write {file}: {error.strerror}")) from None
    note(f"Wrote {file} ({format_size(size)}).")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="FAIRGRANT_DATA",
    help="The data folder that the server will have. [default: ~/.local/share/fairgrant]",
)
@click.option(
    "--database",
    metavar="URL",
    envvar="FAIRGRANT_DATABASE",
    help="An empty one. [default: SQLite in the data folder]",
)
@click.option("--hold", is_flag=True, help="Hold the jobs that were live, so that none runs again unseen.")
def restore(file: Path, data: Path | None, database: str | None, hold: bool) -> None:
    """Make a cluster from a backup, before its server starts. Either database takes a backup of either.

    \b
    Example:
      fairgrant restore fairgrant.tar.gz --data /var/lib/fairgrant
    """
    from fairgrant.server.operations import backups
    from fairgrant.store.database import StoreError

    data = (data or local.default_data_folder()).absolute()
    try:
        done = backups.restore(file, data, database, hold)
    except (StoreError, OSError) as error:
        raise click.ClickException(printable(error)) from None
    note(f"Restored {counted(done.jobs, 'job')} and {counted(done.log_files, 'log file')} to {data}.")
    if done.live_jobs:
        fate = "on hold" if hold else "to go on from where the backup found them"
        note(f"Jobs that were live, and are {fate}: {done.live_jobs:,}.")
    note("Tokens are as they were then. Start the server with the same --data and --database.")


@click.command()
@click.option("--older-than", type=LONG_DURATION, required=True, help="From a job's end.")
@click.option("--logs-only", is_flag=True, help="Keep the jobs and their attempts.")
@click.option("--dry-run", is_flag=True, help="Only say how much would go.")
@json_option
@url_option
def prune(older_than: float, logs_only: bool, dry_run: bool, as_json: bool) -> None:
    """Remove old jobs and their logs. Reports keep their usage.

    To have this done all the time, use `fairgrant settings set --keep-jobs`.

    \b
    Example:
      fairgrant prune --older-than 90d --dry-run
    """
    gone = connect().prune(older_than, logs_only=logs_only, dry_run=dry_run)
    if as_json:
        print_json(gone)
        return
    what = f"{'the logs of ' if logs_only else ''}{counted(gone['jobs'], 'job')}"
    note(f"{'Would prune' if dry_run else 'Pruned'} {what} ({format_size(gone['bytes'])}).")
