"""Lines of a workload log as records: the Standard Workload Format, sacct's output, and CSV."""

import csv
import math
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import chain, islice
from typing import NamedTuple, TypeVar

from fairgrant.api import limits, units

Value = TypeVar("Value")
Lines = Iterator[tuple[int, str]]

_LARGEST = 1e12
_MISSING = {"", "-1", "-1.0", "-", "na", "n/a", "none", "unknown", "invalid", "unlimited", "partition_limit"}
# Each field's column, by its names in order of preference, with case, spaces and underscores removed.
_COLUMNS = {
    "id": "jobid jobidraw id job",
    "submit": "submit submitseconds submittime submitted submittedat arrival",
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
    "partition": "partition",
    "group": "group account",
    "name": "name jobname",
    "state": "state",
}
# sacct leaves these empty for a job's steps.
_ONLY_OF_JOBS = {"user", "partition", "limit", "limit_minutes"}
# Days since 1900, for the years 1995 to 2064.
_SPREADSHEET_DATE = re.compile(r"(3[5-9]|[45]\d)\d{3}(\.\d*)?")
_SPREADSHEET_ERROR = re.compile(r"\s*#([A-Z/0]+[!?]|N/A)")
_NUMBER = re.compile(r"-?[\d.]+([eE][+-]?\d+)?")
_DELIMITERS = "|,\t;"
_HEADING_LINES = 200
_HEADING_CHARACTERS = 65_536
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


def read_records(lines: Lines, notes: list[str]) -> Iterator[Record | str]:
    """Each record of a log in any of the formats, or why it is dropped."""
    plain: list[tuple[int, str]] = []
    while not plain and (top := list(islice(lines, _HEADING_LINES))):
        plain = [each for each in top if each[1].strip() and not _is_comment(each[1])]
    is_swf = not plain or re.match(r"\s*-?[\d.]+\s+-?[\d.]", plain[0][1])
    # A title or a `sep=` line may stand above the heading, and the heading may begin with # or a semicolon.
    for number, line in plain if is_swf else [*plain, *reversed(top)]:
        for delimiter in _DELIMITERS:
            if "submit" in (places := _places(_names(line, delimiter))) and len(places) > 1:
                if titles := sum(above < number and "sep=" not in text for above, text in plain):
                    notes.append(f"The heading is on line {number:,}; {titles:,} above it were not read.")
                below = (each for each in top if each[0] > number)
                return _read_table((number, line), chain(below, lines), delimiter, notes)
    if is_swf:
        return _read_swf(chain(top, lines))
    # It names the column that is missing.
    return _read_table(
        plain[0], lines, next((each for each in _DELIMITERS if each in plain[0][1]), ","), notes
    )


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith((";", "#"))


def _read_swf(lines: Lines) -> Iterator[Record | str]:
    for number, line in lines:
        words = line.partition(";")[0].split()
        if not words or _is_comment(line):
            continue
        # Some archives add fields of their own after the eighteenth.
        if len(words) < 5:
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
        raise BadLine(line, f"field {place} is {word!r:.40}, which is not a number up to 1e12")
    return number


def _read_table(
    header: tuple[int, str], lines: Lines, delimiter: str, notes: list[str]
) -> Iterator[Record | str]:
    is_sacct = delimiter == "|"
    names = _names(header[1], delimiter)
    places = _places(names)
    _check_columns(header[0], names, places, is_sacct)
    if not is_sacct and (
        unused := [name for name in names if name and name not in map(names.__getitem__, places.values())]
    ):
        notes.append(f"These columns are not used: {', '.join(unused):.200}.")
    # For each column of times, its first value, for as long as all could be a spreadsheet's dates.
    doubtful = {} if is_sacct or "submitseconds" in names else dict.fromkeys(("submit", "start", "end"), "")
    job = None
    for number, line in lines:
        # A name may begin with #, and a semicolon may end an empty cell.
        is_marked = _is_comment(line) and not line.lstrip(" ").startswith(delimiter)
        if not line.strip() or (is_marked and (line.lstrip()[1:2] == " " or delimiter not in line)):
            continue
        cells = _cells(number, line, lines, delimiter)
        if is_sacct and "name" in places and (extra := len(cells) - len(names)) > 0:
            # sacct does not quote, and only a job's name can hold a bar.
            name = slice(places["name"], places["name"] + extra + 1)
            cells[name] = ["|".join(cells[name])]
        if line.strip() == header[1].strip() or not any(cell.strip() for cell in cells):
            continue
        try:
            if len(cells) != len(names):
                raise ValueError(f"it has {len(cells)} fields, and the heading has {len(names)}")
            row = {field: cells[place].strip() for field, place in places.items()}
            if _is_step(row, job, is_sacct):
                yield "a step of a job"
                continue
            job = row.get("id")
            row = {key: text for key, text in row.items() if text.lower() not in _MISSING}
            yield _from_row(row, is_sacct)
        except ValueError as error:
            if not is_marked or _SPREADSHEET_ERROR.match(line):
                raise BadLine(number, error) from None
            yield "commented out"
            continue
        for field in doubtful.keys() & row.keys():
            if not _SPREADSHEET_DATE.fullmatch(row[field]):
                del doubtful[field]
            elif not doubtful[field]:
                doubtful[field] = f"{field}: {row[field]!r:.40}"
    if first := next(filter(None, doubtful.values()), None):
        raise BadLine(
            header[0],
            f"{first} and all below it could be a spreadsheet's dates or seconds; save the column as times "
            "like 2026-03-01 09:00:00, or for seconds call the submit column submit_seconds",
        )


def _is_step(row: Mapping[str, str], job_above: str | None, is_sacct: bool) -> bool:
    if "id" not in row:
        return is_sacct and not any(row.get(field) for field in _ONLY_OF_JOBS)
    job, dot, _ = row["id"].partition(".")
    return bool(dot) and (is_sacct or job == job_above)


def _names(line: str, delimiter: str) -> list[str]:
    cells = next(
        csv.reader([line.strip("\r\n")[:_HEADING_CHARACTERS]], delimiter=delimiter, skipinitialspace=True), []
    )
    return [re.sub(r"[\s_#-]", "", name).lower() for name in cells]


def _places(names: list[str]) -> dict[str, int]:
    return {
        field: names.index(found)
        for field, spellings in _COLUMNS.items()
        if (found := next((name for name in spellings.split() if name in names), None))
    }


def _cells(number: int, line: str, rest: Lines, delimiter: str) -> list[str]:
    """A quoted cell may go on in the next lines."""
    if delimiter == "|":
        return line.rstrip("\r\n").split("|")
    texts = chain([line], (text for _, text in rest))
    try:
        return next(csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True))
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
    if is_sacct and not places.keys() & {"id", *_ONLY_OF_JOBS}:
        raise BadLine(line, f"without the column JobID, steps cannot be told from jobs; {remedy}")
    for place in places.values():
        if names.count(names[place]) > 1:
            raise BadLine(line, f"two columns are called {names[place]}; remove one")


def _from_row(row: Mapping[str, str], is_sacct: bool) -> Record | str:
    def read(field: str, parse: Callable[[str], Value]) -> Value | None:
        try:
            return parse(row[field]) if field in row else None
        except ValueError as error:
            raise ValueError(f"{field}: {error}") from None

    if row.get("state", "").upper().startswith(("RUNNING", "PENDING", "SUSPENDED")):
        return "not ended"
    duration = _slurm_duration if is_sacct else _duration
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
        if _NUMBER.fullmatch(text):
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


def _duration(text: str) -> float:
    """NumPy saves 1000 as 1.000e+03."""
    return units.parse_duration(float(text) if "e" in text.lower() and _NUMBER.fullmatch(text) else text)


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
