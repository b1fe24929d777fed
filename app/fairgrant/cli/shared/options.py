"""Options and argument types that commands share."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fairgrant.api import units
from fairgrant.cli.shared.output import JSON_FLAG

if TYPE_CHECKING:
    from fairgrant.client.client import Client

_URL = "fairgrant.url"

Callback = Callable[..., None]
Decorator = Callable[[Callback], Callback]


class Parsed(click.ParamType[Any]):
    """A value read by a function that raises ValueError with the remedy."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise ValueError(f"{text!r:.80} is not a pair; write it as NAME=VALUE")
    return name.strip(), value


def split_names(values: Iterable[str]) -> list[str]:
    """The names in a repeatable option, each of whose values may hold several with commas."""
    return [name.strip() for value in values for name in value.split(",") if name.strip()]


def _job_id(text: str) -> int:
    if not (text.strip().isdecimal() and len(text) < 19 and int(text)):
        raise ValueError(f"{text!r:.80} is not a job's id; `fairgrant jobs` lists them")
    return int(text)


def _moment(text: str) -> datetime:
    text = text.strip()
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text.upper()).astimezone(UTC)
    if not text.isdecimal():  # 2026 or 30 could be a year, days or seconds
        with contextlib.suppress(ValueError):
            seconds = units.parse_duration(text.lower().removesuffix("ago"))
            return datetime.now(UTC) - timedelta(seconds=seconds)
    raise ValueError(f"{text!r:.60} is not a time; write it like 7d, 12h, 2026-03-01 or '2026-03-01 09:00'")


def _span(text: str) -> float:
    # Beside Slurm, a bare 30 reads as minutes; elsewhere in Fairgrant, as seconds.
    if re.fullmatch(r"[\d.]+", text.strip()):
        raise ValueError(f"{text!r:.60} could be seconds or minutes; write it like 90s, 30m or 4h")
    if not (seconds := units.parse_duration(text)):
        raise ValueError("the duration is zero, and must be longer; write it like 90s, 30m or 4h")
    return seconds


SPAN = Parsed("duration", _span)
MOMENT = Parsed("when", _moment)
DURATION = Parsed("duration", units.parse_duration)
LONG_DURATION = Parsed("duration", units.parse_long_duration)
SIZE = Parsed("size", units.parse_size)
NUMBER = Parsed("number", units.parse_number)
PAIR = Parsed("name=value", _pair)
JOB = Parsed("job", _job_id)
FOLDER = click.Path(file_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FILE_OR_DASH = click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path)


def choice(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


def stacked(*options: Decorator) -> Decorator:
    """Several options as one decorator."""
    return lambda callback: reduce(lambda inner, option: option(inner), reversed(options), callback)


def into_meta(key: str) -> dict[str, Any]:
    """The settings of an option that shared code reads, so that no command need pass it on."""
    return {"expose_value": False, "callback": lambda ctx, _, value: value and ctx.meta.update({key: value})}


def storage_options(data_help: str, database_help: str) -> Decorator:
    """Where a server keeps its things."""
    data_help += " [default: ~/.local/share/fairgrant]"
    database_help += " [default: SQLite in the data folder]"
    return stacked(
        click.option("--data", type=FOLDER, envvar="FAIRGRANT_DATA", help=data_help),
        click.option("--database", metavar="URL", envvar="FAIRGRANT_DATABASE", help=database_help),
    )


_SERVER_HELP = "The server, if not that of FAIRGRANT_URL, your login or this account."
url_option = click.option("--url", metavar="URL", help=_SERVER_HELP, **into_meta(_URL))
job_argument = click.argument("job_id", metavar="JOB", type=JOB)
fingerprint_option = click.option(
    "--ca-fingerprint",
    metavar="SHA256",
    envvar="FAIRGRANT_CA_FINGERPRINT",
    help="Trust only the server whose own CA has this fingerprint. The server prints it.",
)
json_option = click.option("--json", is_flag=True, help="Print JSON.", **into_meta(JSON_FLAG))
limit_option = click.option(
    "--limit", "-n", type=click.IntRange(1), metavar="N", help="List no more than this many."
)


def connect() -> Client:
    """The client of the server that `url_option` or the environment names."""
    from fairgrant.client.client import Client

    return Client(click.get_current_context().meta.get(_URL))
