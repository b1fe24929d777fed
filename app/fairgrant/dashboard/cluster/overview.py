"""The first page: four answers, then what stands behind them."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

from fastapi import APIRouter, Response

from fairgrant.core.model import Cluster
from fairgrant.dashboard import charts, formats, waiting
from fairgrant.dashboard import queries as pages
from fairgrant.dashboard.cluster import tree
from fairgrant.dashboard.visit import Visit, Visitor, Word
from fairgrant.features.history.shares import fairness_index
from fairgrant.features.history.store import Point
from fairgrant.features.pools.service import Pools
from fairgrant.features.pools.views import states
from fairgrant.server.hooks import Hooks

router = APIRouter()

_ROWS = 5
_BARS = 7
_OWN_QUEUES = 3
_LAYERS = 10
# Lists of live jobs look at no more than the oldest so many.
_JOBS_SEEN = 2000
_FAILED_WITHIN_SECONDS = 3600


def _health(cluster: Cluster) -> dict[str, Any]:
    nodes = [node for node in cluster.nodes.by_name.values() if node.presence != "offline"]
    troubled = [
        {"name": node.name, "state": node.state, "seen_at": node.seen_at, "users": sorted(node.quarantines)}
        for node in nodes
        if node.state == "lost" or node.quarantines
    ]
    failing = (
        (job.id, failed)
        for job in islice(cluster.jobs.values(), _JOBS_SEEN)
        if (failed := sum(stage.failed for stage in job.stages.values()))
    )
    return {
        "nodes": len(nodes),
        "states": Counter(node.state for node in nodes),
        "troubled": troubled,
        "slow": sum(node.slow and node.presence == "present" for node in nodes),
        "failing": list(islice(failing, _ROWS)),
        "running": sum(len(node.grants) for node in nodes),
        "waiting": sum(cluster.wanted.values()),
        "ever_used": cluster.counters.job > 0,
    }


def _waiting(cluster: Cluster, hooks: Hooks, viewer: str) -> list[dict[str, Any]]:
    """The viewer's own jobs first, then those that have nothing running, the oldest first."""
    jobs = [
        job
        for job in islice(cluster.jobs.values(), _JOBS_SEEN)
        if not job.cancelling and any(stage.waiting for stage in job.stages.values())
    ]
    jobs.sort(key=lambda job: (job.owner != viewer, job.grants > 0))
    rows = (
        {
            "id": job.id,
            "owner": job.owner,
            "queue": job.queue.path,
            "submitted_at": job.submitted_at,
            "tasks": sum(stage.waiting for stage in job.stages.values()),
            **reason,
        }
        for job, reason in waiting.explained(cluster, hooks, jobs)
    )
    return list(islice(rows, _ROWS))


def _own_queues(cluster: Cluster, viewer: str) -> set[str]:
    """Where the viewer has work, unless that is in too many queues to call any theirs."""
    members = ((path, queue.users.get(viewer)) for path, queue in cluster.queues.items() if queue.jobs)
    own = {path for path, member in members if member and (member.usage or member.pending)}
    return own if len(own) <= _OWN_QUEUES else set()


def _heaviest(queues: tree.Tree, shares: Sequence[Point]) -> list[str]:
    """Those that used most over the period: of the leaves, or in a large tree of the root's children."""
    totals: dict[str, float] = defaultdict(float)
    for point in shares:
        for path, (used, _) in point.numbers.items():
            totals[path] += used
    used_any = [path for path, total in totals.items() if total]
    if sum(queue["leaf"] for queue in queues.queues.values()) > _LAYERS:
        paths = [path for path in used_any if path.count(".") == 1]
    else:
        paths = [path for path in used_any if path not in queues.children]
    return sorted(heapq.nlargest(_LAYERS, paths, key=totals.__getitem__))


async def _use_chart(visit: Visit, queues: tree.Tree, period: charts.Period, resource: str) -> charts.Chart:
    """Use by queue, stacked under the capacity."""
    # In this order, so that a sample taken in between is left out and not drawn as empty.
    points, shares = await period.points(visit, "resources"), await period.points(visit, f"queue:{resource}")
    paths, held = _heaviest(queues, shares), {point.at: point.numbers for point in shares}

    def part(path: str, point: Point) -> float:
        return held.get(point.at, {}).get(path, [0])[0]

    def rest(point: Point) -> float:
        others = part("root", point) - sum(part(path, point) for path in paths)
        return round(others, 4) if others > part("root", point) / 1000 else 0

    layers = [
        charts.line(formats.short(path), "layer", visit.colour(path), partial(part, path)) for path in paths
    ]
    capacity = charts.line("Capacity", "limit", "muted", charts.number(resource, 1))
    return charts.over_time(
        period, points, resource, *layers, charts.line("Other", "layer", "plain", rest), capacity
    )


@router.get("/")
async def overview(visit: Visitor, span: Word = "", resource: Word = "") -> Response:
    queues, health = await visit.look(tree.Tree), await visit.look(_health)
    waiters = await visit.look(_waiting, visit.server.hooks, visit.caller.name)
    own = await visit.look(_own_queues, visit.caller.name)
    period, resource = charts.Period.of(visit, span), queues.resource(resource)
    work = await period.points(visit, "work")
    # With more than fit, the viewer's own matter most, and then those furthest short of their share.
    foremost = sorted(
        queues.busy,
        key=lambda each: (each["path"] not in own, not each["starved_since"], tree.served(each) or 0),
    )
    bars = tree.bars(queues, sorted((queue["path"], 0) for queue in foremost[:_BARS]), resource, nested=False)
    use_charts = {
        name: await visit.shared((_use_chart, period, name), partial(_use_chart, visit, queues, period, name))
        for name in queues.resources
    }
    layers = {
        line["name"]: line["colour"]
        for chart in use_charts.values()
        for line in chart["lines"]
        if line["style"] == "layer" and any(line["y"])
    }
    named = (*(job["id"] for job in waiters), *(job for job, _ in health["failing"]))
    return await visit.page(
        "cluster/overview.html",
        pools=await visit.look(states, visit.part(Pools)),
        tree=queues,
        health=health,
        waiters=waiters,
        own=own,
        mine=next((bar for bar in bars if bar.queue is foremost[0] and bar.queue["path"] in own), None),
        names=await visit.read(pages.job_names, named),
        failed=await visit.read(pages.failed_jobs, visit.now - _FAILED_WITHIN_SECONDS, _ROWS),
        copies=await visit.read(pages.copy_totals, None),
        index=fairness_index(tree.served(queue) for queue in queues.busy),
        period=period,
        resource=resource,
        bars=bars,
        scale=tree.scale(queues, bars, resource),
        use_charts=use_charts,
        layers=layers,
        starts=sum(point.numbers["starts"][0] * point.seconds for point in work),
        start_chart=charts.over_time(
            period, work, "", charts.line("Starts a second", "area", "accent", charts.number("starts"))
        ),
        waiting_chart=charts.over_time(
            period, work, "", charts.line("Waiting", "area", "accent", charts.number("waiting"))
        ),
    )
