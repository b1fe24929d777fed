"""The template environment, and how numbers, times and names are written on pages."""

import shlex
from datetime import datetime
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from fairgrant.api import units, wording
from fairgrant.store.reading.views import timestamp

_RESOURCES = {"cpu": "CPU", "memory": "Memory", "gpu": "GPU"}


def seconds(moment: str | float) -> float:
    return datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 1 if value >= 10 else 2):g}"


def amount(value: float | str, resource: str) -> str:
    if isinstance(value, str):
        return value
    return units.format_size(value) if resource == "memory" and value else number(value)


def size(amounts: dict[str, Any]) -> str:
    """Such as "2 CPU, 4 GiB"."""
    parts = [
        amount(amounts[name], name) + ("" if name == "memory" and amounts[name] else f" {title(name)}")
        for name in in_order(amounts)
    ]
    return ", ".join(parts)


def title(resource: str) -> str:
    return _RESOURCES.get(resource, resource)


def in_order(names: Any) -> list[str]:
    """Resources, the usual ones first."""
    return [name for name in _RESOURCES if name in names] + sorted(set(names) - _RESOURCES.keys())


def duration(value: float) -> str:
    text = units.format_duration(round(value) if value >= 10 else max(value, 0))
    return "".join(
        f"{letter} " if letter in "dhm" and "ms" not in text else letter for letter in text
    ).strip()


def counted(count: float, noun: str, plural: str | None = None) -> str:
    return f"{count:,.0f} {noun if count == 1 else plural or noun + 's'}"


def short(path: str) -> str:
    return path.removeprefix("root.")


def percent(part: float, whole: float = 1) -> str:
    """A width for a style. It never passes the whole."""
    return f"{min(max(part / whole, 0), 1) * 100:.2f}%" if whole else "0%"


def prose(message: str) -> Markup:
    """A message of the API's, with what it puts in backticks set as code."""
    pieces = (message[:1].upper() + message[1:] if " " in message[:12] else message).split("`")
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if place % 2 else piece for place, piece in enumerate(pieces)
    )


@jinja2.pass_context
def _age(context: jinja2.runtime.Context, moment: str | float) -> str:
    return duration(int(max(context["now"] - seconds(moment), 0)))


@jinja2.pass_context
def _ago(context: jinja2.runtime.Context, moment: str | float) -> Markup:
    elapsed = context["now"] - seconds(moment)
    rough = duration(max(int(abs(elapsed)), 1)).split()[0]
    text = f"{rough} ago" if elapsed > -1 else f"in {rough}"
    return Markup('<time datetime="{}">{}</time>').format(timestamp(seconds(moment)), text)


@jinja2.pass_context
def _lasted(context: jinja2.runtime.Context, start: str | float | None, end: str | float | None) -> str:
    if start is None:
        return ""
    return _age(context, start) if end is None else duration(seconds(end) - seconds(start))


@cache
def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader(str(resources.files("fairgrant.templates"))),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    made.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    for each in (amount, counted, duration, in_order, number, percent, prose, seconds, short, size):
        made.filters[each.__name__] = each
    made.filters.update(
        resource=title,
        age=_age,
        ago=_ago,
        lasted=_lasted,
        shell=shlex.join,
        job_state=wording.job_state,
        cause=wording.cause,
        full_cause=wording.full_cause,
        total=wording.total,
        finished=wording.finished,
        task_counts=wording.task_counts,
    )
    return made
