"""`fairgrant queues`: list and configure queues."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from fairgrant.cli.cluster import queue_text
from fairgrant.cli.shared.commands import command, group
from fairgrant.cli.shared.options import DURATION, NUMBER, PAIR, Decorator, Parsed, connect, into_meta
from fairgrant.cli.shared.output import JSON_FLAG, finish_if_json, note, printable, say, wants_json
from fairgrant.client.errors import Refused, Unavailable

if TYPE_CHECKING:
    from fairgrant.api.views import ConfigurationChange, ConfigurationResult
    from fairgrant.client.client import Client

_dry_run_option = click.option("--dry-run", is_flag=True, help="Show the difference and change nothing.")
_NAMES = Parsed("names", lambda text: text.replace(",", " ").split())
_COUNT = click.IntRange(min=0)


@group("fairgrant queues", "fairgrant queues set bio --weight 2 --min gpu=4")
def queues() -> None:
    """List the tree of queues, or configure it with a command below."""
    found = connect().queues()
    finish_if_json(found)
    queue_text.print_tree(found)


@command("fairgrant queues show bio.align", under=queues, json=True)
@click.argument("path")
def show(path: str) -> None:
    """Describe one queue: its settings, use and shares."""
    client = connect()
    queue = client.queue(path)
    finish_if_json(queue)
    names = queue["path"].split(".")
    above = [client.queue(".".join(names[:depth])) for depth in range(len(names) - 1, 0, -1)]
    queue_text.print_queue(queue, above)


def _amounts(_: click.Context, param: click.Parameter, given: Sequence[str]) -> dict[str, str] | None:
    pairs = [PAIR.convert(part, param, None) for text in given for part in text.split(",")]
    return {name.lower(): amount for name, amount in pairs} or None


def _amounts_option(name: str, text: str) -> Decorator:
    return click.option(name, metavar="NAME=AMOUNT", multiple=True, callback=_amounts, help=text)


def _names(_ctx: click.Context, _param: click.Parameter, given: Sequence[list[str]]) -> list[str] | None:
    return [name for names in given for name in names] if given else None


def _names_option(name: str, text: str) -> Decorator:
    return click.option(name, type=_NAMES, multiple=True, callback=_names, help=text)


@command(
    "fairgrant queues set bio --weight 2 --min gpu=4 --max cpu=50% --preempt-after 5m",
    "fairgrant queues set bio --unset max.cpu",
    under=queues,
    name="set",
    json=True,
)
@click.argument("path")
@click.option("--weight", type=NUMBER, help="Its share beside its siblings' (default 1).")
@click.option("--policy", metavar="NAME", help="drf (the default), fair, fifo or a registered policy.")
@click.option("--fair-resource", metavar="NAME", help="What the fair policy shares (default memory).")
@_amounts_option("--min", "A minimum, like gpu=4 or cpu=25%. Repeatable.")
@_amounts_option("--max", "A maximum, like memory=64G or cpu=50%. Repeatable.")
@_amounts_option("--max-task", "The largest task accepted here and below. Repeatable.")
@_amounts_option("--child-max", "The maximum of each child that a placement rule creates. Repeatable.")
@click.option("--max-running-jobs", type=_COUNT, metavar="N", help="Further jobs wait.")
@click.option("--max-running-jobs-per-user", type=_COUNT, metavar="N", help="The same, for each user.")
@click.option("--preempt-after", type=DURATION, help="Starved this long, it preempts.")
@click.option("--preempt-threshold", type=NUMBER, help="The part of its share that it preempts for, 0 to 1.")
@click.option("--protected/--no-protected", default=None, help="Nothing here or below is preempted.")
@click.option("--half-life", type=DURATION, help="Let past usage count, fading at this rate.")
@click.option("--backfill", metavar="easy|none|shortest", help="What may pass a waiting job.")
@_names_option("--submitters", "Who may submit: users, @groups or *, with commas. Replaces the list.")
@_names_option("--admins", "Who may also change any job here. Replaces the list.")
@click.option("--parent/--no-parent", default=None, help="Hold queues and no jobs, even without children.")
@click.option("--unset", metavar="SETTING", multiple=True, help="Restore a default, like max or max.cpu.")
@_dry_run_option
def set_queue(path: str, unset: Sequence[str], dry_run: bool, **options: Any) -> None:
    """Create a queue, or change the settings that you name and keep the rest."""
    from fairgrant.api.queues import QueueSettings, full_path
    from fairgrant.queuefiles._files import within
    from fairgrant.queuefiles._toml import check_memory_units

    given = {key: value for key, value in options.items() if value is not None}
    with _refusals():
        path = full_path(path)
        with within(f"queue {path}"):
            check_memory_units(given)
            QueueSettings.model_validate(given)
            client = connect()
            configuration = client.configuration()
            old = configuration.setdefault("queues", {}).get(path, {})
            patch = _patch(old, given, unset, QueueSettings.model_fields)
            settings = {key: value for key, value in (old | patch).items() if value is not None}
            QueueSettings.model_validate(settings)
    configuration["queues"][path] = settings
    changes = client.apply_configuration(configuration, dry_run=True)["changes"]
    if not dry_run:
        # A patch, so that what another admin changes meanwhile is kept.
        client.set_queue(path, **patch)
    _report(changes, dry_run)


def _patch(
    old: Mapping[str, Any], given: Mapping[str, Any], unset: Sequence[str], known: Mapping[str, object]
) -> dict[str, Any]:
    patch: dict[str, Any] = {}
    for name in unset:
        key, _, resource = name.lower().partition(".")
        key = key.replace("-", "_")
        if key not in known:
            raise ValueError(f"--unset: {name!r:.80} is not a setting; they are {', '.join(known)}")
        if resource:
            amounts = patch.get(key, old.get(key))
            if not isinstance(amounts, dict) or resource not in amounts:
                raise ValueError(
                    f"--unset: {key} names no {resource}; `fairgrant queues show` lists what is set"
                )
            patch[key] = {other: amount for other, amount in amounts.items() if other != resource}
        else:
            patch[key] = None
    for key, value in given.items():
        patch[key] = (patch.get(key, old.get(key)) or {}) | value if isinstance(value, dict) else value
    return patch


@command("fairgrant queues remove bio.align bio", under=queues)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
def remove(paths: Sequence[str]) -> None:
    """Remove queues that have no children and no live jobs."""
    client = connect()
    for path in paths:
        client.remove_queue(path)
        note(f"Removed {path}.")


@command("fairgrant queues export > queues.toml", under=queues, json=True)
def export() -> None:
    """Print every queue, placement rule and user's limit as TOML, which `apply` reads."""
    from fairgrant.queuefiles import to_toml

    configuration = connect().configuration()
    finish_if_json(configuration)
    click.echo(to_toml(configuration), nl=False)


@command("fairgrant queues apply queues.toml --dry-run", under=queues, json=True)
@click.argument("file")
@_dry_run_option
def apply(file: str, dry_run: bool) -> None:
    """Replace the whole configuration by a TOML file's. Queues that the file lacks are removed."""
    from fairgrant.queuefiles import read_toml

    with _refusals():
        configuration = read_toml(file)
    _report(_apply(connect(), configuration, file, dry_run)["changes"], dry_run)


@command(
    "fairgrant queues import fair-scheduler.xml --dry-run",
    "fairgrant queues import fair-scheduler.xml --toml > queues.toml",
    under=queues,
    name="import",
)
@click.argument("file")
@_dry_run_option
@click.option("--toml", "as_toml", is_flag=True, help="Only print the file as TOML. Needs no server.")
@click.option(
    "--json", is_flag=True, help="Print JSON. With --dry-run, needs no server.", **into_meta(JSON_FLAG)
)
def import_file(file: str, dry_run: bool, as_toml: bool) -> None:
    """Import a YARN, MR1 or Spark allocation file. Queues that the file lacks are kept."""
    from fairgrant.api.queues import QueueSettings
    from fairgrant.queuefiles import read_allocations, to_toml

    if as_toml and wants_json():
        raise click.UsageError("give --toml or --json, not both")
    with _refusals():
        imported = read_allocations(file)
    if as_toml:
        _warn(imported.warnings)
        click.echo(to_toml(imported.configuration), nl=False)
        return
    if dry_run and wants_json():
        defaults = QueueSettings().model_dump()
        items = [{"path": path, **defaults, **own} for path, own in imported.configuration["queues"].items()]
        finish_if_json({"items": items, "warnings": imported.warnings})
    try:
        client = connect()
        current = client.configuration()
    except Unavailable as error:
        raise click.ClickException(
            printable(f"{error.detail.rstrip('.')}. To read the file without a server, add --toml.")
        ) from None
    with _refusals(f"{file}: "):
        merged = imported.over(current)
    result = _apply(client, {**merged.configuration, "based_on": current}, file, dry_run)
    finish_if_json({"items": result["queues"], "warnings": merged.warnings, "changes": result["changes"]})
    _warn(merged.warnings)
    _report(result["changes"], dry_run)


@contextmanager
def _refusals(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise click.ClickException(printable(f"{prefix}{error}")) from None


def _apply(client: Client, configuration: Mapping[str, Any], file: str, dry_run: bool) -> ConfigurationResult:
    try:
        return client.apply_configuration(configuration, dry_run=dry_run)
    except Refused as error:
        raise click.ClickException(printable(f"{file}: {error.detail}")) from None


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        note(f"Warning: {warning}")


def _report(changes: Sequence[ConfigurationChange], dry_run: bool) -> None:
    finish_if_json({"changes": changes})
    for line in queue_text.difference(changes):
        say(line)
    note(queue_text.summary(changes, dry_run))
