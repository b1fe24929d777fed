"""`fairgrant simulate` and `fairgrant whatif`."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from fairgrant.api import limits, units
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import FILE_OR_DASH, MOMENT, NUMBER, PAIR, SIZE, Parsed, connect
from fairgrant.cli.shared.output import finish_if_json, note, print_json, printable, wants_json
from fairgrant.cli.shared.screen import Screen
from fairgrant.cli.simulation import replay_text
from fairgrant.client.errors import Refused

NodeGroup = tuple[int, dict[str, float]]

_MOST_NODES = 100_000
_QUIET_SECONDS = 5


def _node_group(text: str) -> NodeGroup:
    count, _, size = text.partition(":")
    if not (count.strip().isdecimal() and len(count) < 10 and 0 < int(count) <= _MOST_NODES):
        raise ValueError(
            f"{text!r:.60} does not start with a count up to {_MOST_NODES:,}; write it like 4:cpu=8"
        )
    pairs = [PAIR(part) for part in size.split(",") if part.strip()]
    return int(count), {name.lower(): units.parse_amount(name.lower(), amount) for name, amount in pairs}


def _setting(text: str) -> tuple[str, str, Any]:
    place, value = PAIR(text)
    path, colon, key = place.partition(":")
    if not (colon and path and key):
        raise ValueError(f"{text!r:.60} names no queue; write it like bio:weight=2 or bio:max.cpu=50%")
    key, _, resource = key.strip().lower().replace("-", "_").partition(".")
    if key.startswith("max_running") and value.strip().isdecimal():
        return path, key, int(value)
    return path, key, {resource: value} if resource else value.strip() or None


_NODES = Parsed("n[:size]", _node_group)


def _check_memory(groups: Sequence[NodeGroup]) -> None:
    for _, size in groups:
        if 0 < size.get("memory", 0) < limits.MIB:
            raise click.UsageError(f"{size['memory']} bytes of memory is too little; give a unit, like 64G")


@contextmanager
def _progress(label: str) -> Iterator[Callable[[float, str], None]]:
    """A bar on a terminal, and elsewhere a line now and then."""
    screen, drawn_at = Screen(), time.monotonic()

    def show(part: float, detail: str) -> None:
        nonlocal drawn_at
        if time.monotonic() - drawn_at >= (0.1 if screen.has_bar else _QUIET_SECONDS):
            drawn_at = time.monotonic()
            screen.draw(label, part, detail) if screen.has_bar else screen.note(f"{label}: {detail}")

    try:
        yield show
    except ValueError as error:
        raise Refused(str(error)) from None
    finally:
        screen.erase()


def _read_queues(path: Path | None) -> Any:
    from fairgrant.queuefiles import read_toml

    return path and read_toml(path)


@command(
    "fairgrant simulate log.swf.gz --policy fifo --backfill shortest",
    "fairgrant simulate march.sacct --nodes 40:cpu=64,memory=256G --queues queues.toml --html march.html",
    json=True,
    url=False,
)
@click.argument("log", type=FILE_OR_DASH)
@click.option("--nodes", type=_NODES, multiple=True, help="Like 10, or 4:cpu=64,gpu=8. Repeatable.")
@click.option("--cpu", type=NUMBER, metavar="N", help="Cores of each node that does not say.")
@click.option("--memory", type=SIZE, help="The same for memory.")
@click.option("--gpu", type=NUMBER, metavar="N", help="The same for GPUs.")
@click.option("--queues", "queue_file", type=FILE_OR_DASH, help="A queue file, as for `queues apply`.")
@click.option("--policy", metavar="NAME", help="For every leaf: drf (the default), fair, fifo or another.")
@click.option("--backfill", metavar="none|easy|shortest", help="For every queue; easy by default.")
@click.option(
    "--estimate-every", type=click.IntRange(1), metavar="N", help="Score start estimates for each Nth job."
)
@click.option("--html", "page", type=FILE_OR_DASH, help="Also write a page with charts; - prints only that.")
def simulate(
    log: Path,
    nodes: Sequence[NodeGroup],
    queue_file: Path | None,
    policy: str | None,
    backfill: str | None,
    estimate_every: int | None,
    page: Path | None,
    **usual: float | None,
) -> None:
    """Replay a workload log through the scheduler. It needs no server.

    LOG is in the Standard Workload Format, or is the output of `sacct --parsable2`, or a CSV of jobs. It may
    end in .gz, or be - for standard input. With no nodes given, the cluster is one pool of the log's size.
    """
    from fairgrant.simulator import replay
    from fairgrant.simulator.page import render

    shared = {name: amount for name, amount in usual.items() if amount is not None}
    groups = [(count, shared | size) for count, size in nodes or ([(1, {})] if shared else [])]
    _check_memory(groups)
    if page and str(page) == "-" and wants_json():
        raise click.UsageError("--html - and --json would share standard output; give the page a file")
    if page and not page.absolute().parent.is_dir():
        raise click.UsageError(f"--html: there is no folder {printable(page.parent)}; create it first")
    # A replay makes millions of short-lived objects, and few that outlast their job.
    gc.set_threshold(20_000)
    with _progress("Simulating") as show:

        def progress(done: int, total: int | None) -> None:
            detail = f"{done:,} of {total:,} jobs" if total else f"{done:,} jobs read"
            show(done / total if total else 0, detail)

        result = replay.simulate(
            "/dev/stdin" if str(log) == "-" else log,
            nodes=[size for count, size in groups for _ in range(count)] or None,
            configuration=_read_queues(queue_file),
            policy=policy,
            backfill=backfill,
            estimate_every=estimate_every,
            progress=progress,
        )
    if wants_json():
        print_json(result)
    elif str(page) != "-":
        replay_text.print_simulation(result)
    if page:
        settings = {"Queue file": queue_file and queue_file.name, "Policy": policy, "Backfill": backfill}
        is_file = str(page) != "-"
        try:
            with click.open_file(page, "w", encoding="utf-8", errors="replace", atomic=is_file) as file:
                file.write(render(result, log.name, settings))
        except OSError as error:
            raise Refused(f"cannot write {page}: {error.strerror}; check the path of --html") from None


@command(
    "fairgrant whatif --since 7d --set bio:weight=3", "fairgrant whatif --add-nodes 4 --speculate", json=True
)
@click.option(
    "--since", type=MOMENT, help="A date, a time, or how long ago; a day before --until by default."
)
@click.option("--until", type=MOMENT, help="The same; now by default.")
@click.option(
    "--set",
    "settings",
    type=Parsed("queue:key=value", _setting),
    multiple=True,
    help="Change a setting, like bio:weight=2 or bio:max.cpu=50%. Repeatable.",
)
@click.option(
    "--queues", "queue_file", type=FILE_OR_DASH, help="A queue file, in place of the settings of then."
)
@click.option("--add-nodes", type=_NODES, multiple=True, help="Like 4, or 2:cpu=64,gpu=8. Repeatable.")
@click.option("--remove-nodes", metavar="N|NAME,...", help="So many of the most common size, or these.")
@click.option("--speculate/--no-speculate", default=None, help="Turn copies on, or off, for every job.")
def whatif(
    settings: Sequence[tuple[str, str, Any]],
    queue_file: Path | None,
    add_nodes: Sequence[NodeGroup],
    remove_nodes: str | None,
    speculate: bool | None,
    **period: Any,
) -> None:
    """Replay this cluster's own history with other settings or nodes. Nothing is changed; Ctrl-C cancels."""
    _check_memory(add_nodes)
    queues: dict[str, dict[str, Any]] = {}
    for path, key, value in settings:
        changes = queues.setdefault(path, {})
        is_merged = isinstance(value, dict) and isinstance(changes.get(key), dict)
        changes[key] = changes[key] | value if is_merged else value
    fewer = remove_nodes or "0"
    with _progress("Replaying") as show:
        result = connect().whatif(
            **period,
            configuration=_read_queues(queue_file),
            queues=queues,
            add_nodes=[{"count": count, "resources": size or None} for count, size in add_nodes],
            remove_nodes=int(fewer[:18]) if fewer.isdecimal() else fewer.replace(",", " ").split(),
            speculate=speculate,
            progress=lambda done, total: show(done / total, f"{done / total:.0%}"),
        )
    finish_if_json(result)
    replay_text.print_whatif(result)
    if not (settings or queue_file or add_nodes or remove_nodes or speculate is not None):
        note("Nothing was changed; try --set, --queues, --add-nodes, --remove-nodes or --speculate.")
