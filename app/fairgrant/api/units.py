"""Sizes, durations and amounts as people type them. Parsers raise ValueError with the remedy."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal

from fairgrant.api import limits

_NUMBER = r"\d{1,30}(?:\.\d{0,30})?|\.\d{1,30}"
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgtp])i?b?|b|bytes?)?", re.IGNORECASE | re.ASCII)
_CLOCK = re.compile(r"(?:(\d{1,6})-)?(\d{1,6}):([0-5]\d):([0-5]\d)", re.ASCII)
_SPAN = re.compile(rf"({_NUMBER})\s*([a-z]+)[\s,]*", re.ASCII)
_SECONDS = {
    word: seconds
    for words, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86_400),
        ("w week weeks", 604_800),
    )
    for word in words.split()
}
_LARGEST = 2**63 - 1


def parse_number(value: object) -> float:
    """A finite number that is not negative."""
    if isinstance(value, str) and re.fullmatch(rf"-?(?:{_NUMBER})", value.strip(), re.ASCII):
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{value!r:.60} is not a number; write it like 2 or 0.5")
    if not 0 <= value <= _LARGEST:
        raise ValueError(f"{value!r:.60} is out of range; give a finite number, 0 or more")
    return value


def parse_size(value: object) -> int:
    """Bytes. Every unit is binary: 4G, 4GB, 4Gi and 4 GiB agree."""
    if not isinstance(value, str):
        return int(parse_number(value))
    match = _SIZE.fullmatch(value.strip())
    if not match:
        raise ValueError(f"{value!r:.60} is not a size; write it like 512M, 4G or 1.5 GiB")
    power = " kmgtp".index((match[2] or " ").lower())
    return int(parse_number(int(Decimal(match[1]) * 1024**power)))


def parse_duration(value: object) -> float:
    """Seconds, from a number or from 90s, 1h30m, 2d, 01:30:00 or 1-12:00:00."""
    seconds = _spelt_duration(value.strip().lower()) if isinstance(value, str) else parse_number(value)
    if seconds > limits.LONGEST_SECONDS:
        raise ValueError(f"{value!r:.60} is longer than the limit of ten years; give less")
    return float(seconds)


def parse_long_duration(text: str) -> float:
    """How long to keep something, as typed. Reading 30 as seconds or 6m as minutes would destroy it."""
    if re.fullmatch(r"[\d.]+\s*m?", text.strip(), re.IGNORECASE):
        raise ValueError(f"{text!r:.60} could be read in several ways; write it like 180d, 12h or 30min")
    return parse_duration(text)


def _spelt_duration(text: str) -> float:
    if re.fullmatch(_NUMBER, text, re.ASCII):
        return float(text)
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if re.fullmatch(r"\d+:\d+", text):
        raise ValueError(f"{text!r:.60} could be hours or minutes; write it like 1h30m or 01:30:00")
    spans = _SPAN.findall(text[:100])
    if not spans or _SPAN.sub("", text[:100]) or text[100:] or any(u not in _SECONDS for _, u in spans):
        raise ValueError(f"{text!r:.60} is not a duration; write it like 90s, 1h30m, 2d or 01:30:00")
    return sum(float(number) * _SECONDS[unit] for number, unit in spans)


def parse_amount(resource: str, value: object) -> float:
    """An amount as replies give it: bytes for memory, otherwise a count with up to three decimals."""
    if resource == "memory":
        return parse_size(value)
    number = parse_number(value)
    if number > 10**12:
        raise ValueError(f"{value!r} is too much {resource}; the limit is 1e12")
    if 0 < number < 0.001:
        raise ValueError(f"{value!r} is too little {resource}; the smallest amount is 0.001")
    return _tidy(round(number, 3))


def to_inner(amounts: Mapping[str, float]) -> dict[str, int]:
    """The integers that the core counts in: bytes of memory, thousandths of the rest."""
    return {name: round(value if name == "memory" else value * 1000) for name, value in amounts.items()}


def to_outer(amounts: Mapping[str, float]) -> dict[str, float]:
    return {
        name: int(value) if name == "memory" else _tidy(round(value / 1000, 3))
        for name, value in amounts.items()
    }


def format_size(size: float) -> str:
    power = min(int(math.log2(max(size, 1))) // 10, 5)
    return f"{round(size / 1024**power, 1):g} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms" if seconds > 0 else "0s"
    if seconds < 59.95:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (rest, "s")]
    first = next(place for place, (count, _) in enumerate(parts) if count)
    return "".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)


def format_amount(resource: str, value: float | str) -> str:
    if isinstance(value, str):
        return value
    return format_size(value) if resource == "memory" else f"{_tidy(round(value, 3))}"


def format_resources(amounts: Mapping[str, float | str]) -> str:
    """Such as "2 cpu, 4 GiB memory"."""
    return ", ".join(f"{format_amount(name, value)} {name}" for name, value in amounts.items()) or "nothing"


def format_queue(path: str) -> str:
    """Without `root.`, unless the rest would then name another queue."""
    rest = path.removeprefix("root.")
    return path if rest.partition(".")[0] == "root" else rest


def _tidy(number: float) -> float:
    return int(number) if number == int(number) else number
