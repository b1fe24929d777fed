"""Who got what they were entitled to, who waited, and what was taken back."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import Any, Literal

from fastapi import APIRouter, Response

from fairgrant.core.model import Cluster
from fairgrant.dashboard import charts
from fairgrant.dashboard import queries as pages
from fairgrant.dashboard.cluster import tree
from fairgrant.dashboard.visit import Before, PageNumber, Visitor, Word
from fairgrant.features.history.routes import fairness_index
from fairgrant.features.history.shares import fairness_index as index_of
from fairgrant.features.history.store import Point

router = APIRouter()

CHARTS = 6
ROWS = 10


def _means(points: Sequence[Point]) -> dict[str, tuple[float, float, float]]:
    """By name, over the period: its use, its share, and how far its use fell short of its share."""
    sums: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
    for point in points:
        seconds = point.seconds
        for name, (used, share) in point.numbers.items():
            total = sums[name]
            total[0] += used * seconds
            total[1] += share * seconds
            if share > used:
                total[2] += (share - used) * seconds
    seconds = sum(point.seconds for point in points)
    return {
        name: (used / seconds, share / seconds, short / seconds)
        for name, (used, share, short) in sums.items()
    }


def _waiting(cluster: Cluster) -> dict[str, dict[str, Any]]:
    """For each leaf with jobs: when its oldest unstarted job came, and when it may preempt."""
    return {
        path: {
            "oldest": next((job.submitted_at for job in queue.jobs.values() if job.started_at is None), None),
            "preempt_after": queue.preempt_after,
        }
        for path, queue in cluster.queues.items()
        if queue.jobs
    }


def _waits(
    started: Sequence[tuple[str, float]], live: dict[str, dict[str, Any]], now: float
) -> list[dict[str, Any]]:
    by_queue: dict[str, list[float]] = {path: [] for path, each in live.items() if each["oldest"]}
    for path, seconds in started:
        by_queue.setdefault(path, []).append(seconds)
    rows: list[dict[str, Any]] = [
        {
            "queue": path,
            "jobs": len(waits),
            "median": median(waits or [0]),
            "longest": max(waits, default=0),
            "oldest": live.get(path, {}).get("oldest"),
        }
        for path, waits in by_queue.items()
    ]
    return sorted(rows, key=lambda row: (-max(row["longest"], now - (row["oldest"] or now)), row["queue"]))


@router.get("/fairness")
async def fairness_page(
    visit: Visitor,
    span: Word = "",
    resource: Word = "",
    by: Literal["queue", "user"] = "queue",
    search: Word = "",
    page: PageNumber = 1,
    before: Before = None,
) -> Response:
    queues, live = await visit.look(tree.Tree), await visit.look(_waiting)
    period, resource = charts.Period.of(visit, span), queues.resource(resource)
    points, work = await period.points(visit, f"{by}:{resource}"), await period.points(visit, "work")
    means = _means(points)
    # Parents only sum their children, and have a chart on their own pages.
    names = [name for name in means if by == "user" or name not in queues.children]
    names = [name for name in names if search.strip().lower() in name.lower()]
    names.sort(key=lambda name: (-means[name][2], name))
    shown = sorted(names[(page - 1) * CHARTS : page * CHARTS])
    top = max((max(point.numbers.get(name, [0])) for point in points for name in shown), default=0)
    panels = [
        {
            "name": name,
            "used": means[name][0],
            "share": means[name][1],
            "chart": charts.over_time(
                period,
                points,
                resource,
                charts.line(
                    "Used", "area", visit.colour(name) if by == "queue" else "accent", charts.number(name)
                ),
                charts.line("Fair share", "limit", "text", charts.number(name, 1)),
                top=top,
            ),
        }
        for name in shown
    ]
    preemptions = await visit.read(pages.latest_preemptions, before, ROWS + 1)
    named = tuple({row[key] for row in preemptions for key in ("job_id", "for_job")})
    return await visit.page(
        "cluster/fairness.html",
        tree=queues,
        live=live,
        period=period,
        resource=resource,
        by=by,
        panels=panels,
        page=page,
        count=len(names),
        more=len(names) > page * CHARTS,
        index=index_of(tree.served(queue) for queue in queues.busy),
        index_chart=charts.over_time(
            period, work, "", charts.line("Index", "line", "accent", fairness_index), top=1
        ),
        waits=_waits(await visit.read(pages.recent_waits, period.since), live, visit.now),
        sample=pages.SAMPLE,
        preemptions=preemptions[:ROWS],
        older=preemptions[ROWS - 1]["id"] if preemptions[ROWS:] else None,
        names=await visit.read(pages.job_names, named),
    )
