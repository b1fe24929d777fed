"""The first page: four answers, then what stands behind them."""

from collections import Counter
from itertools import islice
from typing import Any

from fastapi import APIRouter, Response

from fairgrant.core.cluster import Cluster
from fairgrant.dashboard import charts, tree, waiting
from fairgrant.dashboard.visit import Visitor, Word
from fairgrant.server.standings import fairness_index
from fairgrant.store import pages

router = APIRouter()

_ROWS = 5
_BARS = 7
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


def _waiting(cluster: Cluster, viewer: str) -> list[dict[str, Any]]:
    """The viewer's own jobs first, then those that have nothing running, the oldest first."""
    jobs = [
        job
        for job in islice(cluster.jobs.values(), _JOBS_SEEN)
        if not job.cancelling and any(stage.waiting for stage in job.stages.values())
    ]
    jobs.sort(key=lambda job: (job.owner != viewer, job.grants > 0))
    explained = ((job, waiting.first_reason(cluster, job)) for job in jobs[: 4 * _ROWS])
    rows = (
        {
            "id": job.id,
            "owner": job.owner,
            "queue": job.queue.path,
            "submitted_at": job.submitted_at,
            "tasks": sum(stage.waiting for stage in job.stages.values()),
            **reason,
        }
        for job, reason in explained
        if reason
    )
    return list(islice(rows, _ROWS))


@router.get("/")
async def overview(visit: Visitor, span: Word = "", resource: Word = "") -> Response:
    queues, health = await visit.look(tree.Tree), await visit.look(_health)
    waiters = await visit.look(_waiting, visit.caller.name)
    period, resource = charts.Period.of(visit, span), queues.resource(resource)
    work, used = await period.points(visit, "work"), await period.points(visit, "resources")
    # With more than fit, those that are furthest short of their share matter most.
    neediest = sorted(queues.busy, key=lambda queue: (not queue["starved_since"], tree.served(queue) or 0))
    bars = tree.bars(queues, sorted((queue["path"], 0) for queue in neediest[:_BARS]), resource, nested=False)
    named = (*(job["id"] for job in waiters), *(job for job, _ in health["failing"]))
    return await visit.page(
        "overview.html",
        tree=queues,
        health=health,
        waiters=waiters,
        names=await visit.read(pages.job_names, named),
        failed=await visit.read(pages.failed_jobs, visit.now - _FAILED_WITHIN_SECONDS, 100),
        copies=await visit.read(pages.copy_totals, None),
        index=fairness_index(tree.served(queue) for queue in queues.busy),
        period=period,
        resource=resource,
        bars=bars,
        scale=tree.scale(queues, bars, resource),
        use_charts={
            name: charts.over_time(
                period,
                used,
                name,
                charts.line("Used", "area", "accent", charts.number(name)),
                charts.line("Capacity", "limit", "muted", charts.number(name, 1)),
            )
            for name in queues.resources
        },
        starts=sum(point.numbers["starts"][0] * point.seconds for point in work),
        start_chart=charts.over_time(
            period, work, "", charts.line("Starts a second", "area", "accent", charts.number("starts"))
        ),
        waiting_chart=charts.over_time(
            period, work, "", charts.line("Waiting", "area", "accent", charts.number("waiting"))
        ),
    )
