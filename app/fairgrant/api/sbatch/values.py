"""Times, sizes, arrays and lists as Slurm spells them. Each parser raises ValueError with the remedy."""

import itertools
import math
import re
from typing import NamedTuple

from fairgrant.api import limits

_ARRAY_PART = re.compile(r"(\d{1,10})(?:-(\d{1,10})(?::(\d{1,10}))?)?", re.ASCII)
_DEPENDENCY = re.compile(r"(\d{1,18})(_(?:\d+|\*))?", re.ASCII)


def whole(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"[+-]?\d{1,9}", text, re.ASCII) or int(text) < least:
        raise ValueError("give a whole number" + (f", {least} or more" if least >= 0 else ""))
    return int(text)


def seconds(text: str) -> int | None:
    """Rounded up to whole minutes, as Slurm does. None is no limit."""
    if text.lower() in ("-1", "infinite", "unlimited"):
        return None
    match = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text, re.ASCII)
    if not match:
        raise ValueError("this is not a time; write it as M, M:S, H:M:S, D-H, D-H:M or D-H:M:S")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    total = int(match[1] or 0) * 86_400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    if total > limits.LONGEST_SECONDS:
        raise ValueError("this is longer than the limit of ten years; give less")
    return math.ceil(total / 60) * 60 or None


def mebibytes(text: str) -> int:
    match = re.fullmatch(r"(\d{1,12}(?:\.\d{1,9})?)(?:([kmgt])i?b?)?", text, re.IGNORECASE | re.ASCII)
    if not match:
        raise ValueError("this is not a size; give megabytes, or a size like 500M or 4G")
    return math.ceil(float(match[1]) * 1024.0 ** ("kmgt".index((match[2] or "m").lower()) - 1))


def node_count(text: str) -> int:
    """The least of a range or a list."""
    return whole(re.split("[-,]", text)[0])


class Array(NamedTuple):
    spans: list[range]  # ascending, with no index twice
    limit: int | None


def array(text: str) -> Array:
    indexes, percent, limit = text.partition("%")
    spans = []
    for part in filter(None, indexes.removeprefix("[").removesuffix("]").split(",")):
        match = _ARRAY_PART.fullmatch(part)
        if not match or int(match[2] or match[1]) < int(match[1]) or not int(match[3] or 1):
            raise ValueError("this is not a range; write it like 1-10, 0-20:5, 1,4,9 or 1-100%4")
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    if not spans:
        raise ValueError("the array is empty; give at least one index")
    spans.sort(key=lambda span: span.start)
    size = sum(map(len, spans))
    if size > limits.TASKS_PER_JOB:
        raise ValueError(f"{size:,} tasks is past the limit of {limits.TASKS_PER_JOB:,}")
    if any(later.start <= earlier[-1] for earlier, later in itertools.pairwise(spans)):
        if size > limits.NAMES_IN_A_LIST:
            raise ValueError(
                f"ranges that overlap may hold {limits.NAMES_IN_A_LIST:,} indexes; keep them apart"
            )
        spans = [range(index, index + 1) for index in sorted(set(itertools.chain(*spans)))]
    return Array(spans, (whole(limit, 0) or None) if percent else None)


def hosts(text: str) -> list[str]:
    """The names in a list like gpu[01-03,7],big."""
    names: list[str] = []
    if not re.fullmatch(r"(?:[\w.,-]|\[\d{1,9}(?:[-,]\d{1,9})*\])+", text):
        raise ValueError("this is not a list of nodes; name the nodes like a,b or node[01-04]")
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text):
        grown = [""]
        for place, piece in enumerate(re.split(r"[\[\]]", pattern)):
            choices = [] if place % 2 else [piece]
            for first, _, last in (part.partition("-") for part in piece.split(",") if place % 2):
                numbers = range(int(first), whole(last or first, int(first)) + 1)
                if len(names) + len(grown) * (len(choices) + len(numbers)) > limits.NAMES_IN_A_LIST:
                    raise ValueError(f"this is past the limit of {limits.NAMES_IN_A_LIST:,} nodes")
                choices += [str(number).zfill(len(first)) for number in numbers]
            grown = [start + choice for start in grown for choice in choices]
            if grown and len(grown[0]) > 128:
                raise ValueError("a node's name is too long; it may have up to 128 characters")
        names += grown
    return names


class Generic(NamedTuple):
    name: str
    kind: str | None
    amount: int


def generic_resources(text: str, prefix: str = "") -> list[Generic]:
    """From entries like gpu, gpu:2, gpu:a100 or gpu:a100:2."""
    found = []
    for entry in () if text.lower() == "none" else text.split(","):
        name, *rest = (prefix + re.sub("^gres[:/]", "", entry)).split(":")
        count = re.fullmatch(r"(\d{1,12})(?:([kmgtp])b?)?", rest[-1].lower(), re.ASCII) if rest else None
        kinds = rest[:-1] if count else rest
        if not name or len(kinds) > 1 or not all(kinds):
            raise ValueError("write it like " + ("2 or a100:2" if prefix else "gpu:2 or gpu:a100:2"))
        amount = int(count[1]) * 1024 ** " kmgtp".index(count[2] or " ") if count else 1
        found.append(Generic(name.lower(), kinds[0] if kinds else None, amount))
    return found


class Dependencies(NamedTuple):
    outcomes: dict[int, str]
    singleton: bool
    stricter: list[str]  # each way in which the job will wait for more than was asked


def dependencies(text: str) -> Dependencies:
    """What cannot be kept exactly is made stricter or refused, and never weaker."""
    if "?" in text:
        raise ValueError(
            "waiting for any one of several is not supported; join them by commas to wait for all"
        )
    outcomes: dict[int, str] = {}
    stricter: dict[str, None] = {}
    parts = [part for part in text.lower().split(",") if part]
    for part in parts:
        if part == "singleton":
            continue
        kind, *jobs = (f"afterany:{part}" if part[0].isdigit() else part).split(":")
        outcome = _outcome(kind)
        if kind == "aftercorr":
            stricter["each task waits for the whole of the other job to succeed"] = None
        for job in jobs or [""]:
            match = _DEPENDENCY.fullmatch(job)
            if not (match and int(match[1])):
                raise ValueError(
                    f"{job!r:.40} is not a job's id; a directive cannot use the shell's variables"
                )
            if match[2] and match[2] != "_*":
                if outcome == "failure":
                    raise ValueError("afternotok cannot wait for one task of an array; name the whole job")
                stricter[f"it waits for the whole of job {int(match[1])}"] = None
            earlier = outcomes.get(int(match[1]), "any")
            if {earlier, outcome} == {"success", "failure"}:
                raise ValueError(f"job {int(match[1])} cannot both succeed and fail; drop one")
            outcomes[int(match[1])] = outcome if earlier == "any" else earlier
    return Dependencies(outcomes, "singleton" in parts, list(stricter))


def _outcome(kind: str) -> str:
    if kind in ("afterok", "aftercorr"):
        return "success"
    if kind in ("afterany", "afterburstbuffer"):
        return "any"
    if kind == "afternotok":
        return "failure"
    if kind == "after":
        raise ValueError("waiting for a job to start is not supported; afterany waits for its end")
    raise ValueError("unknown kind of dependency; use afterok, afterany, afternotok, aftercorr or singleton")


class Export(NamedTuple):
    everything: bool
    names: list[str]
    assigned: dict[str, str]


def export(text: str) -> Export:
    entries = [entry for entry in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", text) if entry]
    pairs = (entry.partition("=") for entry in entries if "=" in entry)
    assigned = {name: re.sub(r"""^(["'])(.*)\1$""", r"\2", value) for name, _, value in pairs}
    if "" in assigned or not entries:
        raise ValueError("this is not a list of variables; write it like ALL, NONE or ALL,NAME=value")
    names = [entry for entry in entries if "=" not in entry and entry.upper() not in ("ALL", "NONE", "NIL")]
    return Export("ALL" in map(str.upper, entries), names, assigned)


def appends(text: str) -> bool:
    if text[:1].lower() not in ("a", "t"):
        raise ValueError("this is not a mode; give append or truncate")
    return text[0].lower() == "a"
