"""What a job's page works out: the map of its stages, and what its tasks used."""

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from statistics import median
from typing import Any

from fairgrant.api.views import StageInfo

_MAPPED_STAGES = 24
_BOX_WIDTH, _BOX_HEIGHT, _COLUMN_GAP, _ROW_GAP = 180, 66, 48, 14


def stage_map(stages: Sequence[StageInfo]) -> dict[str, Any] | None:
    """Boxes in columns, each to the right of all that it waits for. None if a table would read better."""
    if not 1 < len(stages) <= _MAPPED_STAGES:
        return None
    after = {stage["name"]: stage["after"] for stage in stages}
    columns: dict[str, int] = {}
    for name in TopologicalSorter(after).static_order():
        columns[name] = max((columns[earlier] + 1 for earlier in after[name]), default=0)
    heights = [list(columns.values()).count(column) for column in range(max(columns.values()) + 1)]
    filled = [0] * len(heights)
    places = {}
    for name in after:
        column = columns[name]
        row = filled[column] + (max(heights) - heights[column]) / 2
        places[name] = (column * (_BOX_WIDTH + _COLUMN_GAP), row * (_BOX_HEIGHT + _ROW_GAP))
        filled[column] += 1
    edges = []
    for name, (x, y) in places.items():
        for from_x, from_y in (places[earlier] for earlier in after[name]):
            start, end, bend = from_y + _BOX_HEIGHT / 2, y + _BOX_HEIGHT / 2, x - _COLUMN_GAP / 2
            edges.append(
                f"M{from_x + _BOX_WIDTH} {start}H{x - _COLUMN_GAP}C{bend} {start} {bend} {end} {x - 6} {end}"
                "h4m-5 -4l5 4l-5 4"
            )
    return {
        "places": places,
        "edges": edges,
        "box": (_BOX_WIDTH, _BOX_HEIGHT),
        "width": len(heights) * (_BOX_WIDTH + _COLUMN_GAP) - _COLUMN_GAP,
        "height": max(heights) * (_BOX_HEIGHT + _ROW_GAP) - _ROW_GAP,
    }


def usage(stage: StageInfo, measures: Sequence[Mapping[Any, Any]]) -> list[dict[str, Any]]:
    """For CPU, memory and time: what a task asks for, and the median and the most that attempts took."""
    done = [
        row for row in measures if row["cpu_seconds"] is not None and row["state"] in ("succeeded", "failed")
    ]
    seconds = [max(row["ended_at"] - row["started_at"], 1e-6) for row in done]
    taken = {
        "cpu": [row["cpu_seconds"] / each for row, each in zip(done, seconds, strict=True)],
        "memory": [row["peak_memory"] for row in done if row["peak_memory"]],
        "time": seconds,
    }
    asked = {**stage["resources"], "time": stage["time_limit"]}
    return [
        {
            "name": name,
            "asked": asked.get(name),
            "median": median(values),
            "most": max(values),
            "of": len(values),
        }
        for name, values in taken.items()
        if values
    ]
