"""Between what people type in forms and the values that the API takes."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fairgrant.api import units
from fairgrant.dashboard import formats
from fairgrant.server.problems import Problem


class Kind(NamedTuple):
    read: Callable[[str], Any]
    write: Callable[[Any], str]


def _whole(text: str) -> int:
    if not re.fullmatch(r"[+-]?(\d{1,18}|\d{1,3}(,\d{3}){1,5})", text, re.ASCII):
        raise ValueError(f"{text!r:.60} is not a whole number")
    return int(text.replace(",", ""))


def _pairs(pieces: list[str]) -> dict[str, str]:
    pairs = {}
    for piece in filter(str.strip, pieces):
        name, equals, value = piece.partition("=")
        if not (name.strip() and equals):
            raise ValueError(f"{piece.strip()!r:.60} is not a pair; write it as NAME=VALUE")
        if name.strip() in pairs:
            raise ValueError(f"{name.strip()!r:.60} is given twice")
        pairs[name.strip()] = value
    return pairs


def _listed_pairs(text: str) -> dict[str, str]:
    return {name: value.strip() for name, value in _pairs(re.split(r",|\s+(?=[\w./-]+\s*=)", text)).items()}


def _exact(value: Any, resource: str = "") -> str:
    """As short as it can be without rounding, since it will be read back."""
    if resource == "memory" and not isinstance(value, str):
        short = units.format_size(value)
        return short if units.parse_size(short) == value else str(value)
    return value if isinstance(value, str) else f"{value:.9f}".rstrip("0").rstrip(".")


def _exact_duration(seconds: float) -> str:
    short = formats.duration(seconds)
    return short if units.parse_duration(short) == seconds else f"{_exact(seconds)}s"


TEXT = Kind(str.strip, _exact)
WHOLE = Kind(lambda text: _whole(text.strip()), str)
NUMBER = Kind(units.parse_number, _exact)
SIZE = Kind(units.parse_size, lambda value: _exact(value, "memory"))
DURATION = Kind(units.parse_duration, _exact_duration)
FLAG = Kind(bool, lambda value: "on" if value else "")
NAMES = Kind(lambda text: text.replace(",", " ").split(), ", ".join)
PAIRS = Kind(
    _listed_pairs, lambda pairs: ", ".join(f"{key}={_exact(value, key)}" for key, value in pairs.items())
)
LINES = Kind(lambda text: [line for line in text.split("\n") if line.strip()], "\n".join)
PAIR_LINES = Kind(
    lambda text: _pairs(text.split("\n")),
    lambda pairs: "\n".join(f"{key}={value}" for key, value in pairs.items()),
)


def read(kinds: Mapping[str, Kind], form: Mapping[str, str]) -> dict[str, Any]:
    """The fields that are not blank."""
    values, errors = {}, []
    for name, kind in kinds.items():
        try:
            if form.get(name, "").strip():
                values[name] = kind.read(form[name])
        except ValueError as error:
            errors.append((name, str(error)))
    if errors:
        raise Problem.invalid(*errors)
    return values


def write(kinds: Mapping[str, Kind], values: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: "" if values.get(name) is None else kind.write(values[name]) for name, kind in kinds.items()
    }
