"""Results go to standard output and messages to standard error. Users' text is printed as text."""

import json
import re
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import click

if TYPE_CHECKING:
    from rich.table import Table

# Control characters, line separators, marks that reorder text, and bytes that were not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {
    word: colour
    for colour, words in (
        ("green", "succeeded ready won ok delivered"),
        ("cyan", "running"),
        ("yellow", "waiting held cancelling draining drained preempted stopping warning pending"),
        ("red", "failed lost quarantined revoked"),
    )
    for word in words.split()
}
_STATEFUL = ("STATE", "OUTCOME")
_GAP = "  "
_SCREENFUL = 40

JSON_FLAG = "fairgrant.json"  # in the context's `meta`

Item = TypeVar("Item")


def printable(text: object) -> str:
    """One line that a terminal shows and does not obey."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def coloured(state: str) -> str:
    """For `click.echo`, which drops the colour unless it writes to a terminal."""
    return click.style(state, fg=_COLOURS.get(state))


def say(line: str = "") -> None:
    """Print one line of a result."""
    click.echo(printable(line))


def note(line: str) -> None:
    """Print one line of a message."""
    click.echo(printable(line), err=True)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def wants_json() -> bool:
    return JSON_FLAG in click.get_current_context().meta


def finish_if_json(result: object) -> None:
    """With --json, print the result and end the command. A list goes under `items`."""
    if wants_json():
        print_json({"items": result} if isinstance(result, list) else result)
        click.get_current_context().exit()


def print_limited(
    fetch: Callable[[int | None], list[Item]], limit: int | None, show: Callable[[list[Item]], None]
) -> None:
    """Show up to `limit` items. Without one, a terminal gets a screenful and a pipe gets them all."""
    if limit or wants_json() or not sys.stdout.isatty():
        finish_if_json(items := fetch(limit))
        show(items)
        return
    items = fetch(_SCREENFUL + 1)
    show(items[:_SCREENFUL])
    if len(items) > _SCREENFUL:
        note(f"There are more than these {_SCREENFUL}; raise --limit, or pipe the output to get them all.")


def print_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[str] = (),
    wrap: Collection[str] = (),
    optional: Sequence[str] = (),
    empty: str | None = None,
) -> None:
    """Print aligned columns, with a dash for None. Without rows, say `empty` on standard error.

    A pipe gets every cell whole, a row to a line. A narrow terminal drops the `optional` columns, in that
    order, until the table fits, and then folds the `wrap` columns.
    """
    rows = list(rows)
    if not rows and empty:
        note(empty)
        return
    if sys.stdout.isatty():
        from rich.console import Console

        console = Console()
        console.print(fitted_table(headings, rows, console.width, right, wrap, optional))
        return
    padded = []
    for heading, column in _columns(headings, rows).items():
        width = max(map(len, [heading, *column]))
        padded.append(
            [cell.rjust(width) if heading in right else cell.ljust(width) for cell in [heading, *column]]
        )
    click.echo("\n".join(_GAP.join(line).rstrip() for line in zip(*padded, strict=True)))


def _columns(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> dict[str, list[str]]:
    cells = [["-" if cell in (None, "") else printable(cell) for cell in row] for row in rows]
    return {heading: [row[place] for row in cells] for place, heading in enumerate(headings)}


def _style(heading: str, cell: str) -> str:
    return _COLOURS.get(cell, "") if heading in _STATEFUL else ""


def fitted_table(
    headings: Sequence[str],
    rows: Sequence[Sequence[object]],
    room: int,
    right: Collection[str],
    wrap: Collection[str],
    optional: Sequence[str],
    folds: bool = True,
) -> "Table":
    """For a terminal `room` columns wide. Unless it `folds`, long cells are cut short."""
    from rich.cells import cell_len
    from rich.table import Table
    from rich.text import Text

    columns = _columns(headings, rows)
    widths = {heading: max(map(cell_len, [heading, *column])) for heading, column in columns.items()}
    least = {heading: min(width, 20) if heading in wrap else width for heading, width in widths.items()}
    for heading in optional:
        if sum(least.values()) + len(_GAP) * (len(least) - 1) > room:
            least.pop(heading, None)
    is_cramped = sum(least.values()) + len(_GAP) * (len(least) - 1) > room
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in least:
        table.add_column(
            Text(heading),
            justify="right" if heading in right else "left",
            no_wrap=heading not in wrap and not (is_cramped and widths[heading] > 12),
            overflow="fold" if folds else "ellipsis",
        )
    for row in zip(*(columns[heading] for heading in least), strict=True):
        styles = [_style(heading, cell) for heading, cell in zip(least, row, strict=True)]
        table.add_row(*map(partial(Text, no_wrap=None if folds else True), row, styles))
    return table
