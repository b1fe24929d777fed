"""What static/charts.js draws. Times are seconds since 1970, and every label is plain text."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fairgrant.dashboard import formats
from fairgrant.dashboard.visit import Visit
from fairgrant.features.history import routes as history_routes
from fairgrant.features.history import store as history
from fairgrant.features.history.recorder import Recorder
from fairgrant.features.history.store import Point

Chart = dict[str, Any]

SPANS = {"5m": 300, "1h": 3600, "1d": 86_400, "7d": 7 * 86_400, "30d": 30 * 86_400}
_MOST_NODES = 24
_BINS = 36


@dataclass(frozen=True, slots=True)
class Period:
    name: str
    since: float
    until: float
    step: int

    @classmethod
    def of(cls, visit: Visit, name: str) -> "Period":
        if name not in SPANS:
            name = "5m" if visit.now - visit.part(Recorder).started_at < 900 else "1h"
        return cls(name, visit.now - SPANS[name], visit.now, history.step_for(SPANS[name]))

    async def points(self, visit: Visit, series: str) -> list[Point]:
        return await visit.shared(
            (self, series),
            lambda: history_routes.points(
                visit.server.sql, visit.part(Recorder), series, self.since, self.step
            ),
        )


def line(name: str, style: str, colour: str, value: Callable[[Point], float | None]) -> Chart:
    """`style` is line, area, layer (stacked on those before) or limit (dotted)."""
    return {"name": name, "style": style, "colour": colour, "value": value}


def number(name: str, place: int = 0) -> Callable[[Point], float]:
    return lambda point: point.numbers[name][place] if name in point.numbers else 0


def over_time(period: Period, points: Sequence[Point], unit: str, *lines: Chart, top: float = 0) -> Chart:
    """Lines break where the server was not running."""
    broken: list[Point | None] = []
    for before, point in zip([None, *points], points, strict=False):
        if before and point.at - before.at > 2.5 * max(period.step, point.seconds):
            broken.append(None)
        broken.append(point)
    start = min(points[0].at if points else math.inf, period.until - 10 * period.step)
    end = max(points[-1].at if points else 0, period.until - period.step)
    return {
        "kind": "lines",
        "unit": unit,
        "top": top,
        "range": [round(max(start, period.since)), round(end)],
        "x": [point and round(point.at) for point in broken],
        "lines": [
            {key: each[key] for key in ("name", "style", "colour")}
            | {"y": [point and each["value"](point) for point in broken]}
            for each in lines
        ],
    }


def timeline(visit: Visit, spans: Sequence[Mapping[str, Any]]) -> Chart | None:
    """Attempts by node, in as few lanes as keep them apart."""
    if not spans:
        return None
    raced = {(span["stage_id"], span["task"]) for span in spans if span["speculative"]}
    by_node = defaultdict(list)
    for span in spans:
        by_node[span["node"]].append(span)

    def races(node: str) -> int:
        return sum((span["stage_id"], span["task"]) in raced for span in by_node[node])

    origin = min(span["started_at"] for span in spans)
    now = max(visit.now, *(span["ended_at"] or span["started_at"] for span in spans))
    bars, nodes, first_lane = [], [], 0
    for node in sorted(heapq.nlargest(_MOST_NODES, by_node, key=races)):
        ends: list[float] = []
        for span in sorted(by_node[node], key=lambda span: span["started_at"]):
            start, end = span["started_at"], span["ended_at"] or now
            # An agent's times arrive a little apart, so attempts in one slot can seem to overlap.
            slack = min(0.05, (end - start) / 2)
            lane = next((lane for lane, free in enumerate(ends) if free <= start + slack), len(ends))
            ends[lane : lane + 1] = [end]
            race = (span["stage_id"], span["task"]) in raced
            role = "copy" if span["speculative"] else "original" if race else "plain"
            bars.append(
                {
                    "lane": first_lane + lane,
                    "start": round(start - origin, 3),
                    "end": round(end - origin, 3),
                    "role": role,
                    "state": span["state"],
                    "task": [span["job_id"], span["stage"], span["task"], span["number"]],
                    "node": node,
                }
            )
        nodes.append({"name": node, "first": first_lane, "lanes": len(ends)})
        first_lane += len(ends) + 1
    return {
        "kind": "timeline",
        "origin": origin,
        "nodes": nodes,
        "bars": bars,
        "hidden_nodes": len(by_node) - len(nodes),
        "height": min(max(first_lane * 15, 90), 520) + 36,
    }


def spread(times: Mapping[str, Sequence[float]], marks: Mapping[str, float | None]) -> Chart | None:
    """A histogram of run times for each state, with named marks."""
    drawn = {name: value for name, value in marks.items() if value}
    if not any(times.values()):
        return None
    longest = max(value for values in (*times.values(), drawn.values()) for value in values)
    width = max(longest * 1.08, 0.001) / _BINS
    counts = {state: [0] * _BINS for state in times}
    for state, values in times.items():
        for value in values:
            counts[state][int(max(value, 0) / width)] += 1
    labelled = [{"at": value, "label": f"{name} {formats.duration(value)}"} for name, value in drawn.items()]
    return {"kind": "spread", "width": width, "counts": counts, "marks": labelled}
