"""Lines of a workload log as records: the Standard Workload Format, sacct's output, and CSV."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

from fairgrant.protocol import limits, units

Value = TypeVar("Value")
Lines = Iterable[tuple[int, str]]

_LARGEST = 1e12
_MISSING = {"", "-1", "-1.0", "-", "na", "n/a", "none", "unknown", "invalid", "unlimited", "partition_limit"}
# Each field's column, by its names in order of preference, with case, spaces and underscores removed.
_COLUMNS = {
    "id": "jobid jobidraw id job",
    "submit": "submit submittime submitted submittedat arrival",
    "start": "start starttime startedat",
    "end": "end endtime endedat",
    "run": "elapsedraw elapsed runtime run duration",
    "limit": "timelimit limit estimate",
    "limit_minutes": "timelimitraw",
    "cpu": "cpu cpus cores procs processors alloccpus ncpus reqcpus",
    "memory": "memory mem reqmem",
    "gpu": "gpu gpus",
    "tres": "alloctres reqtres",
    "nodes": "nodes nnodes allocnodes reqnodes",
    "user": "user owner uid",
    "queue": "queue account partition",
    "group": "group account",
    "name": "name jobname",
    "state": "state",
}
SACCT_FIELDS = "JobID,JobName,User,Account,State,Submit,Start,Elapsed,Timelimit,AllocTRES"


class Record(NamedTuple):
    """One job. Amounts are for the whole job, in cores and bytes."""

    submit: float
    run: float
    limit: float | None
    cpu: float
    memory: float = 0
    gpu: float = 0
    nodes: int = 1
    user: str = ""
    queue: str = ""
    group: str = ""
    name: str = ""
    start: float | None = None  # on the machine that was logged


class BadLine(ValueError):
    def __init__(self, number: int, cause: object) -> None:
        super().__init__(f"line {number:,}: {cause}")


def read_swf(lines: Lines) -> Iterator[Record | str]:
    """Each line's record, or why it is dropped."""
    for number, line in lines:
        words = line.partition(";")[0].split()
        if not 5 <= len(words) <= 18:
            raise BadLine(number, f"it has {len(words)} fields, and the Standard Workload Format has 18")
        fields = [_swf_number(number, place, word) for place, word in enumerate(words[:13], 1)]
        _, submit, wait, run, given, _, _, asked, limit, _, _, user, group = fields + [-1] * (
            13 - len(fields)
        )
        yield _checked(
            Record(
                submit,
                run,
                limit if limit > 0 else None,
                asked if asked > 0 else given,
                user=f"user{user:.0f}" if user >= 0 else "",
                group=f"group{group:.0f}" if group >= 0 else "",
                start=submit + wait if wait >= 0 else None,
            )
        )


def _swf_number(line: int, place: int, word: str) -> float:
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if not abs(number) <= _LARGEST:
        raise BadLine(line, f"field {place} is {word!r:.40}, which is not a number up to a million million")
    return number


def read_table(
    header: tuple[int, str], lines: Lines, delimiter: str, notes: list[str]
) -> Iterator[Record | str]:
    """Like `read_swf`, for sacct's output or CSV."""
    is_sacct = delimiter == "|"
    names = [re.sub(r"[\s_-]", "", name).lower() for name in _cells(*header, delimiter)]
    places = {
        field: names.index(found)
        for field, spellings in _COLUMNS.items()
        if (found := next((name for name in spellings.split() if name in names), None))
    }
    _check_columns(header[0], names, places, is_sacct)
    if not is_sacct and (
        unused := [name for name in names if name and name not in map(names.__getitem__, places.values())]
    ):
        notes.append(f"These columns are not used: {', '.join(unused):.200}.")
    for number, line in lines:
        cells = _cells(number, line, delimiter)
        if is_sacct and "name" in places and (extra := len(cells) - len(names)) > 0:
            # sacct does not quote, and only a job's name can hold a bar.
            name = slice(places["name"], places["name"] + extra + 1)
            cells[name] = ["|".join(cells[name])]
        if len(cells) != len(names):
            raise BadLine(number, f"it has {len(cells)} fields, and the heading has {len(names)}")
        if line.strip() == header[1].strip() or not any(cell.strip() for cell in cells):
            continue
        row = {field: cells[place].strip() for field, place in places.items()}
        try:
            yield _from_row(
                {key: text for key, text in row.items() if text.lower() not in _MISSING}, is_sacct
            )
        except ValueError as error:
            raise BadLine(number, error) from None


def _cells(number: int, line: str, delimiter: str) -> list[str]:
    if delimiter == "|":
        return line.rstrip("\r\n").split("|")
    try:
        return next(csv.reader([line.strip("\r\n")], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise BadLine(number, f"it is not CSV ({error}); check its quotes") from None


def _check_columns(line: int, names: list[str], places: Mapping[str, int], is_sacct: bool) -> None:
    remedy = (
        f"run sacct --parsable2 with its heading and --format={SACCT_FIELDS}"
        if is_sacct
        else "the first line names the columns, like submit,runtime,cpu,memory,gpu"
    )
    if "submit" not in places:
        raise BadLine(line, f"no column gives the submit time; {remedy}")
    if "run" not in places and not {"start", "end"} <= places.keys():
        raise BadLine(line, f"no column gives the run time; {remedy}")
    for place in places.values():
        if names.count(names[place]) > 1:
            raise BadLine(line, f"two columns are called {names[place]}; remove one")


def _from_row(row: Mapping[str, str], is_sacct: bool) -> Record | str:
    def read(field: str, parse: Callable[[str], Value]) -> Value | None:
        try:
            return parse(row[field]) if field in row else None
        except ValueError as error:
            raise ValueError(f"{field}: {error}") from None

    if is_sacct and "." in row.get("id", ""):
        return "a step of a job"
    if row.get("state", "").upper().startswith(("RUNNING", "PENDING", "SUSPENDED")):
        return "not ended"
    duration = _slurm_duration if is_sacct else units.parse_duration
    submit, start, end = (read(field, _moment) for field in ("submit", "start", "end"))
    run = read("run", duration) or (end - start if start is not None and end is not None else 0)
    minutes = read("limit_minutes", units.parse_number)
    limit = minutes * 60 if minutes else read("limit", duration)
    tres = read("tres", _tres) or {}
    cpu = tres.get("cpu", read("cpu", _count))
    cpu, nodes = 1 if cpu is None else cpu, max(int(tres.get("node") or read("nodes", _count) or 1), 1)
    size = (lambda text: _slurm_size(text, cpu, nodes)) if is_sacct else _size
    return _checked(
        Record(
            -1 if submit is None else submit,
            run,
            limit or None,
            cpu,
            tres.get("mem") or read("memory", size) or 0,
            tres.get("gpu") or read("gpu", _count) or 0,
            nodes,
            start=start,
            **{field: row.get(field, "") for field in ("user", "queue", "group", "name")},
        )
    )


def _checked(record: Record) -> Record | str:
    if record.submit < 0:
        return "no submit time"
    if record.run <= 0:
        return "no run time"
    if record.cpu <= 0 and not record.gpu:
        return "no processors"
    return record._replace(run=min(record.run, record.limit or record.run))


def _moment(text: str) -> float:
    try:
        if re.fullmatch(r"-?[\d.]+([eE][+-]?\d+)?", text):
            seconds = float(text)
        else:
            moment = datetime.fromisoformat(text.upper())
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        seconds = math.nan
    if not abs(seconds) <= _LARGEST:
        raise ValueError(f"{text!r:.60} is not a time; write seconds, or a time like 2026-03-01T09:00:00")
    return seconds


def _count(text: str) -> float:
    """sacct shortens 2,048 to 2K."""
    if text[-1:] in ("K", "k"):
        return units.parse_amount("cpu", text[:-1]) * 1024
    return units.parse_amount("cpu", text)


def _slurm_duration(text: str) -> float:
    return units.parse_duration(f"0:{text}" if text.count(":") == 1 else text)


def _size(text: str) -> float:
    size = units.parse_size(text)
    if 0 < size < limits.MIB and text[-1].isdigit():
        raise ValueError(f"{text!r:.60} could be bytes, MiB or GiB; give a unit, like 512M or 4G")
    return size


def _slurm_size(text: str, cpu: float = 1, nodes: int = 1) -> float:
    """MiB unless it says otherwise. Older versions add c for "per CPU" or n for "per node"."""
    size = text.rstrip("cn?")
    times = cpu if text.endswith("c") else nodes if text.endswith("n") else 1
    return units.parse_size(f"{size}M" if size[-1:].isdigit() else size) * times


def _tres(text: str) -> dict[str, float]:
    pairs = dict(part.strip().lower().partition("=")[::2] for part in text.split(","))
    amounts: dict[str, float] = {name: _count(pairs[name]) for name in ("cpu", "node") if name in pairs}
    # The total comes beside the counts by model, where a site tracks it.
    by_model = sum(_count(count) for name, count in pairs.items() if name.startswith("gres/gpu:"))
    amounts["gpu"] = _count(pairs["gres/gpu"]) if "gres/gpu" in pairs else by_model
    return amounts | ({"mem": _slurm_size(pairs["mem"])} if "mem" in pairs else {})
