"""The numbers, booleans, resource strings and ACLs of allocation files. Parsers raise ValueError."""

import math
import re
from collections.abc import Callable

from fairgrant.api import limits, units
from fairgrant.api.fields import check_name, resource_name

Warn = Callable[[str], None]
Bound = dict[str, float | str]

_MOST_JOBS = 10**9
_LONGEST_RESOURCE_STRING = 4_000
_DECIMAL = r"\d{1,30}(?:\.\d{0,30})?|\.\d{1,30}"
_JAVA_DECIMAL = re.compile(rf"([+-]?(?:{_DECIMAL})(?:e[+-]?\d{{1,3}})?)[fd]?", re.IGNORECASE | re.ASCII)
_TERM = re.compile(rf"({_DECIMAL})\s*(%\s*(?:cpu|memory)|vcores?|[mgt]i?b)[\s,]*", re.ASCII)
_PERCENTAGE = re.compile(rf"({_DECIMAL})\s*%", re.ASCII)
_RESOURCES = {"vcores": "cpu", "memory-mb": "memory", "yarn.io/gpu": "gpu"}
_FORMS = "'1024 mb, 2 vcores', '50%', '50% cpu, 25% memory' or 'vcores=2, memory-mb=1024'"


def decimal(text: str) -> float:
    """As Java reads one, so .25 and 0.5f count."""
    match = _JAVA_DECIMAL.fullmatch(text.strip())
    if not match or not math.isfinite(number := float(match[1])):
        raise ValueError(f"{text.strip()!r:.60} is not a finite number; write it like 2 or 0.5")
    return int(number) if number.is_integer() else number


def whole(text: str) -> int:
    number = decimal(text)
    if number < 0 or not isinstance(number, int):
        raise ValueError(f"{text.strip()!r:.60} is not allowed; give a whole number, 0 or more")
    return number


def job_limit(text: str, warn: Warn) -> int:
    count = whole(text)
    if count > _MOST_JOBS:
        warn(f"is lowered to the largest limit, {_MOST_JOBS:,}")
    return min(count, _MOST_JOBS)


def timeout(text: str, warn: Warn) -> int:
    seconds = whole(text)
    if seconds > limits.LONGEST_SECONDS:
        warn("is lowered to the longest duration, ten years")
    return min(seconds, limits.LONGEST_SECONDS)


def threshold(text: str, warn: Warn) -> float:
    given = decimal(text)
    clamped = min(max(given, 0), 1)
    if clamped != given:
        warn(f"is outside 0 to 1 and is read as {clamped}, as YARN reads it")
    return clamped


def boolean(text: str, warn: Warn) -> bool:
    word = text.strip().lower()
    if word not in ("true", "false"):
        warn(f"is {word!r:.60}, which is read as false, as YARN reads it")
    return word == "true"


def resources(text: str, warn: Warn) -> Bound:
    """Cores, bytes and percentages, from any of YARN's forms."""
    text = " ".join(text.lower().split())
    if len(text) > _LONGEST_RESOURCE_STRING:
        raise ValueError(f"it is longer than the limit of {_LONGEST_RESOURCE_STRING:,} characters")
    if re.search(r"(?<![a-z])-\s?[\d.]", text):
        raise ValueError(f"{text!r:.80} is negative; give amounts of 0 or more")
    if share := _PERCENTAGE.fullmatch(text):
        warn("is a bare percentage, which is read for cpu and memory only; YARN applies it to every resource")
        return dict.fromkeys(("cpu", "memory"), f"{share[1]}%")
    pairs = _named_amounts(text, warn) if "=" in text else _suffixed_amounts(text, warn)
    amounts = dict(pairs)
    if len(amounts) < len(pairs):
        raise ValueError(f"{text!r:.80} names a resource twice; name each once")
    if len({isinstance(amount, str) for amount in amounts.values()}) > 1:
        warn("mixes amounts and percentages, which YARN refuses; both are imported")
    return dict(sorted(amounts.items()))


def _named_amounts(text: str, warn: Warn) -> list[tuple[str, float | str]]:
    pairs: list[tuple[str, float | str]] = []
    for part in filter(str.strip, text.split(",")):
        name, _, amount = (piece.strip() for piece in part.partition("="))
        if name == "memory":
            raise ValueError(f"{part.strip()!r:.80} has no unit; write memory-mb= and a number of megabytes")
        resource = resource_name(_RESOURCES.get(name, name))
        if share := _PERCENTAGE.fullmatch(amount):
            pairs.append((resource, f"{share[1]}%"))
        elif re.fullmatch(_DECIMAL, amount, re.ASCII):
            pairs.append((resource, _cut(amount, warn) * (limits.MIB if resource == "memory" else 1)))
        else:
            raise ValueError(f"{part.strip()!r:.80} needs a plain number or a percentage, like vcores=2")
        if resource not in _RESOURCES.values():
            warn(f"names the resource {resource}, which counts only if agents offer it by that name")
    return pairs


def _suffixed_amounts(text: str, warn: Warn) -> list[tuple[str, float | str]]:
    if not text or _TERM.sub("", text):
        raise ValueError(f"{text!r:.80} is not a resource string; write it like {_FORMS}")
    pairs: list[tuple[str, float | str]] = []
    for number, unit in _TERM.findall(text):
        if unit.startswith("%"):
            pairs.append((unit[1:].strip(), f"{number}%"))
        elif unit.startswith("vcore"):
            pairs.append(("cpu", _cut(number, warn)))
        elif unit == "mb":
            pairs.append(("memory", _cut(number, warn) * limits.MIB))
        else:
            warn(f"is in {unit}, which YARN refuses; it is read as a binary size")
            pairs.append(("memory", units.parse_size(number + unit)))
    if len(pairs) == 1:
        warn(f"names only {pairs[0][0]}, which YARN refuses; the other resource is left unset")
    elif "%" in text:
        warn("sets cpu and memory only; YARN would set every other resource to 0")
    return pairs


def _cut(number: str, warn: Warn) -> int:
    units_part, _, fraction = number.partition(".")
    if fraction.strip("0"):
        warn(f"has the fraction {number}, which is cut to {int(units_part or 0)}")
    return int(units_part or 0)


def acl(text: str, warn: Warn) -> list[str]:
    """Users, then a space, then groups. It is not trimmed first: a leading space means groups only."""
    if not text:
        warn("is empty, which YARN refuses; it admits nobody")
    users, _, groups = text.partition(" ")
    if "*" in (users.strip(), groups.strip()):
        return ["*"]
    if groups.strip() and (users.endswith(",") or (users and users.isspace())):
        warn(f"has {groups.strip()!r:.60} after its first space, so that is read as groups, as YARN reads it")
    entries = []
    for prefix, names in (("", users), ("@", groups)):
        for name in filter(None, map(str.strip, names.split(","))):
            # Left in, a * or @name in a list would admit people whom YARN does not.
            try:
                entries.append(prefix + check_name(name))
            except ValueError:
                warn(
                    f"lists {name!r:.60}, which is not a {'group' if prefix else 'user'} name and is skipped"
                )
    return list(dict.fromkeys(entries))
