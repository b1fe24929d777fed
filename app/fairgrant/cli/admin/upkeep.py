"""`fairgrant doctor`, `backup`, `restore` and `prune`."""

import sys
from pathlib import Path

import click

from fairgrant.api.features.operations import Check
from fairgrant.api.units import format_size
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import LONG_DURATION, connect, storage_options
from fairgrant.cli.shared.output import (
    counted,
    finish_if_json,
    note,
    print_json,
    print_table,
    printable,
    wants_json,
)
from fairgrant.client.errors import Refused
from fairgrant.connection import local


@command("fairgrant doctor", json=True)
def doctor() -> None:
    """Check the way to the server, the token, and the cluster. The exit status is 1 if a check fails."""
    try:
        checks = connect().doctor()
    except Refused as error:
        checks = [Check(name="settings", verdict="failed", message=error.detail)]
    if wants_json():
        print_json({"items": checks})
    else:
        rows = [[check["name"], check["verdict"], check["message"]] for check in checks]
        print_table(["CHECK", "OUTCOME", "FINDING"], rows, wrap=["FINDING"])
    if any(check["verdict"] == "failed" for check in checks):
        raise SystemExit(1)


@command("fairgrant backup /backups/fairgrant-$(date +%F).tar.gz")
@click.argument("file", type=click.Path(dir_okay=False, readable=False, allow_dash=True))
def backup(file: str) -> None:
    """Write the database and the logs to a file, or with - to standard output, while the server runs.

    The file holds jobs' environments, so keep it private. It replaces an older one only once whole.
    """
    target, name = (sys.stdout.buffer, "standard output") if file == "-" else (file, file)
    if file == "-" and sys.stdout.isatty():
        raise click.UsageError("a backup is not text; name a file, or send standard output to a pipe")
    try:
        size = connect().backup(target)
    except OSError as error:
        raise click.ClickException(printable(f"cannot write {name}: {error.strerror}")) from None
    note(f"Wrote {name} ({format_size(size)}).")


@command("fairgrant restore fairgrant.tar.gz --data /var/lib/fairgrant", url=False)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@storage_options("The data folder that the server will have.", "An empty one.")
@click.option(
    "--hold/--no-hold",
    default=True,
    show_default=True,
    help="Hold unfinished jobs, so that none runs again unseen.",
)
@click.option(
    "--keep-tokens",
    is_flag=True,
    help="Keep tokens and webhook secrets, even those revoked since. For a move, from a backup just taken.",
)
def restore(file: str, data: Path | None, database: str | None, hold: bool, keep_tokens: bool) -> None:
    """Make a cluster from a backup, before its server starts. Either database takes a backup of either.

    A FILE of - is standard input.
    """
    from fairgrant.features.backups import archive as backups
    from fairgrant.store.database import StoreError

    data = (data or local.default_data_folder()).absolute()
    try:
        done = backups.restore(
            Path("/dev/stdin" if file == "-" else file), data, database, hold=hold, keep_tokens=keep_tokens
        )
    except (StoreError, OSError) as error:
        raise click.ClickException(printable(error)) from None
    note(f"Restored {counted(done.jobs, 'job')} and {counted(done.log_files, 'log file')} to {data}.")
    if done.live_jobs:
        fate = "on hold until `fairgrant release`" if hold else "to go on from where the backup found them"
        note(f"Jobs that were live, and are {fate}: {done.live_jobs:,}.")
    if done.not_rerun:
        listed = ", ".join(map(str, done.not_rerun))
        note(
            f"Jobs whose --no-rerun tasks may have run since, and start only by `fairgrant retry`: {listed}."
        )
    if not keep_tokens:
        note("Every token is revoked, and webhook secrets are new. `fairgrant tokens add` makes tokens.")
        note("Users and their roles are as they were then, so look at `fairgrant users` first.")
    note("Start the server with the same --data and --database.")


@command("fairgrant prune --older-than 90d --dry-run", json=True)
@click.option("--older-than", type=LONG_DURATION, required=True, help="From a job's end.")
@click.option("--logs-only", is_flag=True, help="Keep the jobs and their attempts.")
@click.option("--dry-run", is_flag=True, help="Only say how much would go.")
def prune(older_than: float, logs_only: bool, dry_run: bool) -> None:
    """Remove old jobs and their logs. Reports keep their usage.

    To have this done all the time, use `fairgrant settings set --keep-jobs`.
    """
    gone = connect().prune(older_than, logs_only=logs_only, dry_run=dry_run)
    finish_if_json(gone)
    what = f"{'the logs of ' if logs_only else ''}{counted(gone['jobs'], 'job')}"
    note(f"{'Would prune' if dry_run else 'Pruned'} {what} ({format_size(gone['bytes'])}).")
