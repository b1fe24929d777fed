"""The filters of `jobs`, and cancelling or retrying by them."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Literal

import click

from fairgrant.cli.shared.options import choice, stacked
from fairgrant.cli.shared.output import counted, note, printable, say

if TYPE_CHECKING:
    from fairgrant import Client
    from fairgrant.api.views import BulkResult


_STATES = ("waiting", "running", "succeeded", "failed", "cancelled")
_NAMED = 5

filter_options = stacked(
    click.option("--state", type=choice(*_STATES), multiple=True, help="Only these. Repeatable."),
    click.option("--queue", "-q", metavar="QUEUE", help="Only in this queue and those below it."),
    click.option("--owner", metavar="USER", help="Only this user's."),
    click.option("--mine", is_flag=True, help="Only yours."),
    click.option("--search", metavar="TEXT", help="Only with this in the name."),
)
bulk_options = stacked(
    filter_options,
    click.option("--all", is_flag=True, help="Every job that you may change; for an admin, everyone's."),
    click.option("--dry-run", is_flag=True, help="Only print the ids of the jobs that a filter chooses."),
    click.option("--yes", "-y", is_flag=True, help="Do not ask, even at a terminal."),
)


def filters_for(client: Client, mine: bool, **filters: Any) -> dict[str, Any]:
    """The values of `filter_options`, as the client takes them."""
    if mine and filters["owner"] is not None:
        raise click.UsageError("--mine and --owner each name an owner; give only one of them")
    if mine:
        filters["owner"] = client.me()["name"]
    return {name: value for name, value in filters.items() if value not in (None, ())}


def is_by_filter(has_ids: bool, options: dict[str, Any]) -> bool:
    given = [name for name, value in options.items() if value not in (None, (), False) and name != "yes"]
    if has_ids and given:
        raise click.UsageError(
            f"--{given[0].replace('_', '-')} is for choosing jobs without ids; drop one of the two"
        )
    if not has_ids and given in ([], ["dry_run"]):
        raise click.UsageError("no job is chosen; name jobs, give a filter such as --mine, or give --all")
    for name in given:
        if isinstance(options[name], str) and not options[name].strip():
            raise click.UsageError(f"--{name} is empty; give it a value, or leave it out")
    return not has_ids


def change_all(
    client: Client, action: Literal["cancel", "retry"], dry_run: bool, yes: bool, **options: Any
) -> None:
    change = client.cancel_jobs if action == "cancel" else client.retry_jobs
    filters = filters_for(client, **options)
    asks = not (dry_run or yes) and sys.stdin.isatty()
    result = change(dry_run=dry_run or asks, **filters)
    if asks and result["jobs"]:
        click.confirm(printable(f"{action.title()} {_described(result)}?"), abort=True, err=True)
        result = change(up_to=result["jobs"][-1], **filters)
    if dry_run and result["jobs"]:
        for job_id in result["jobs"]:
            say(str(job_id))
        note(f"This would {action} {_described(result)}.")
    elif result["jobs"]:
        note(f"{'Cancelled' if action == 'cancel' else 'Retried'} {_described(result)}.")
    elif not result["refused"]:
        note(f"No job to {action}.")
    if result["forbidden"]:
        note(f"Left alone: {counted(result['forbidden'], 'job')} that you may not change.")
    for each in result["refused"][:_NAMED]:
        note(f"Error: job {each['job']}: {each['detail']}")
    if rest := result["refused"][_NAMED:]:
        note(f"Also refused: {counted(len(rest), 'job')}.")
    sys.exit(int(bool(result["refused"])))


def _described(result: BulkResult) -> str:
    """Such as "12 jobs of ana, ben"."""
    owners = sorted(result["owners"], key=lambda owner: -result["owners"][owner])
    rest = f" and {len(owners) - _NAMED:,} more" if owners[_NAMED:] else ""
    return f"{counted(len(result['jobs']), 'job')} of {', '.join(owners[:_NAMED])}{rest}"
