"""Samples of the cluster, averaged over longer steps as they age. Each step keeps a fixed span."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from sqlalchemy import Connection, Double, Integer, Text, func, select

from fairgrant.store.tables import Json, define, primary

STEPS = (2, 30, 600, 3600, 21_600)
POINTS_PER_STEP = 360
NAMES_PER_POINT = 500

# By name, a few numbers. A name that is absent counts as zeros.
Numbers = dict[str, list[float]]

history = define(
    "history", step=primary(Integer), at=primary(Double), series=primary(Text), seconds=Double, numbers=Json
)

queue_colours = define("queue_colours", path=primary(Text), colour=Integer)

_POINTS = select(history.c.at, history.c.series, history.c.seconds, history.c.numbers).order_by(history.c.at)


class Point(NamedTuple):
    at: float
    series: str
    seconds: float  # how much of its step the server saw
    numbers: Numbers


def step_for(span: float) -> int:
    """The finest step that reaches so far back."""
    return next((step for step in STEPS if span <= step * POINTS_PER_STEP), STEPS[-1])


def append(connection: Connection, samples: Sequence[Point], now: float) -> None:
    """Store samples, roll up each step that is complete, and only then drop what is too old."""
    _insert(connection, STEPS[0], samples)
    for finer, step in pairwise(STEPS):
        start, stop = _rolled_until(connection, step), now // step * step
        if start < stop:
            query = _POINTS.where(history.c.step == finer, history.c.at >= start, history.c.at < stop)
            _insert(connection, step, averaged(map(Point._make, connection.execute(query)), step))
    for step in STEPS:
        old = history.c.at < now - step * POINTS_PER_STEP
        connection.execute(history.delete().where(history.c.step == step, old))


def read(
    connection: Connection, series: str, since: float, step: int, unsaved: Sequence[Point] = ()
) -> list[Point]:
    """A series in time's order. Its newest points are made from finer steps and from `unsaved` samples."""
    found: dict[int, list[Point]] = {}
    start = since // step * step
    for each in reversed(STEPS[: STEPS.index(step) + 1]):
        query = _POINTS.where(history.c.step == each, history.c.at >= start, history.c.series == series)
        found[each] = points = list(map(Point._make, connection.execute(query)))
        if points:
            start = points[-1].at + (1e-3 if each == STEPS[0] else each)
    found[STEPS[0]] += [point for point in unsaved if point.series == series and point.at >= start]
    whole = found.pop(step)
    return whole + averaged((point for points in found.values() for point in points), step)


def averaged(points: Iterable[Point], step: int) -> list[Point]:
    groups: dict[tuple[float, str], list[Point]] = defaultdict(list)
    for point in points:
        groups[point.at // step * step, point.series].append(point)
    return [_mean(*key, group) for key, group in sorted(groups.items())]


def _mean(at: float, series: str, points: Sequence[Point]) -> Point:
    seconds = sum(point.seconds for point in points)
    sums: Numbers = {}
    for point in points:
        weight = point.seconds / seconds
        for name, values in point.numbers.items():
            totals = sums.setdefault(name, [0.0] * len(values))
            for place, value in enumerate(values):
                totals[place] += value * weight
    return Point(at, series, seconds, trimmed(sums))


def trimmed(numbers: Numbers) -> Numbers:
    """The largest entries, rounded, so that a point has a bounded size."""
    names = sorted(numbers, key=lambda name: -max(numbers[name]))[:NAMES_PER_POINT]
    return {name: [round(value, 4) for value in numbers[name]] for name in names}


def _rolled_until(connection: Connection, step: int) -> float:
    last = connection.scalar(select(func.max(history.c.at)).where(history.c.step == step))
    return 0 if last is None else last + step


def _insert(connection: Connection, step: int, points: Sequence[Point]) -> None:
    if points:
        connection.execute(history.insert(), [{"step": step, **point._asdict()} for point in points])


def colours(connection: Connection) -> dict[str, int]:
    return {row.path: row.colour for row in connection.execute(select(queue_colours))}


def add_colours(connection: Connection, chosen: Mapping[str, int]) -> None:
    known = set(connection.scalars(select(queue_colours.c.path))) if chosen else set()
    if rows := [{"path": path, "colour": colour} for path, colour in chosen.items() if path not in known]:
        connection.execute(queue_colours.insert(), rows)
