"""Options and argument types that commands share."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import click

from fairgrant.api import units

if TYPE_CHECKING:
    from fairgrant.client.client import Client

_URL = "fairgrant.url"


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
            return datetime.now(UTC) - timedelta(
                seconds=units.parse_duration(text.lower().removesuffix("ago"))
            )
    raise ValueError(f"{text!r:.60} is not a time; write it like 7d, 12h, 2026-03-01 or '2026-03-01 09:00'")


def _span(text: str) -> float:
    # Beside Slurm, a bare 30 reads as minutes; elsewhere in Fairgrant, as seconds.
    if re.fullmatch(r"[\d.]+", text.strip()):
        raise ValueError(f"{text!r:.60} could be seconds or minutes; write it like 90s, 30m or 4h")
    if not (seconds := units.parse_duration(text)):
        raise ValueError("it must be longer than nothing; write it like 90s, 30m or 4h")
    return seconds


SPAN = Parsed("duration", _span)
MOMENT = Parsed("when", _moment)
DURATION = Parsed("duration", units.parse_duration)
LONG_DURATION = Parsed("duration", units.parse_long_duration)
SIZE = Parsed("size", units.parse_size)
NUMBER = Parsed("number", units.parse_number)
PAIR = Parsed("name=value", _pair)
JOB = Parsed("job", _job_id)


def _remember_url(ctx: click.Context, _: click.Parameter, url: str | None) -> None:
    if url:
        ctx.meta[_URL] = url


url_option = click.option(
    "--url",
    metavar="URL",
    expose_value=False,
    callback=_remember_url,
    help="The server, if not that of FAIRGRANT_URL, your login or this account.",
)
fingerprint_option = click.option(
    "--ca-fingerprint",
    metavar="SHA256",
    envvar="FAIRGRANT_CA_FINGERPRINT",
    help="Trust only the server whose own CA has this fingerprint. The server prints it.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
limit_option = click.option(
    "--limit", "-n", type=click.IntRange(1), metavar="N", help="List no more than this many."
)


def has_subcommand(as_json: bool) -> bool:
    """For a group that lists when it stands alone. Its own --json would otherwise be lost."""
    name = click.get_current_context().invoked_subcommand
    if name and as_json:
        raise click.UsageError(f"put --json after {name}")
    return bool(name)


def connect() -> Client:
    """The client of the server that `url_option` or the environment names."""
    from fairgrant.client.client import Client

    return Client(click.get_current_context().meta.get(_URL))
