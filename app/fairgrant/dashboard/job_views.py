"""What a job's page works out: its expected end, the map of its stages, and what its tasks used."""

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from statistics import median
from typing import Any

from fairgrant.core.cluster import Cluster
from fairgrant.core.jobs import Stage
from fairgrant.protocol.views import StageInfo

_MAPPED_STAGES = 24
_BOX_WIDTH, _BOX_HEIGHT, _COLUMN_GAP, _ROW_GAP = 180, 66, 48, 14


def time_left(cluster: Cluster, job_id: int) -> tuple[float, bool] | None:
    """For a job with no forecast: seconds at the present pace, and whether that covers every stage."""
    job = cluster.jobs.get(job_id)
    if job is None or job.cancelling or job.held:
        return None
    left = [_stage_left(stage, cluster.now) for stage in job.stages.values() if stage.ending is None]
    known = [seconds for seconds in left if seconds is not None]
    return (max(known), len(known) == len(left) and not job.driver) if known else None


def _stage_left(stage: Stage, now: float) -> float | None:
    typical = stage.timing.typical if stage.timing else None
    remainders, projected = [], []
    for live in stage.running.values():
        estimates = []
        for attempt in live:
            age = now - attempt.started_at
            if attempt.progress:
                projected.append((attempt.progressed_at - attempt.started_at) / attempt.progress)
                estimates.append(max(projected[-1] - age, 0))
            elif typical is not None:
                estimates.append(max(typical - age, 0))
        remainders += [min(estimates)] if estimates else []
    if typical is None and projected:
        typical = median(projected)
    if typical is None or not stage.grants:
        return None
    spread = (sum(remainders) + stage.waiting * typical) / len(stage.grants)
    return max(spread, *remainders, typical if stage.waiting else 0)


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
