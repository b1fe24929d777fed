"""The list of jobs. Its search, filters and order are in the URL."""

from typing import Any, Literal

from fastapi import APIRouter, Response

from fairgrant.core.cluster import Cluster
from fairgrant.dashboard import waiting
from fairgrant.dashboard.visit import PageNumber, Visit, Visitor, Word
from fairgrant.server.routes.submit import named_queue
from fairgrant.store import pages

router = APIRouter()

ROWS = 50
_CHOICES = 1000


async def listing(visit: Visit, wanted: pages.JobFilter, sort: str, page: int, rows: int) -> dict[str, Any]:
    found = await visit.read(pages.list_jobs, wanted, sort, (page - 1) * rows, rows + 1, visit.now)
    stuck = [job["id"] for job in found[:rows] if job["state"] == "waiting"]
    reasons = await visit.look(waiting.first_reasons, visit.server, tuple(stuck)) if stuck else {}
    return {"jobs": found[:rows], "more": len(found) > rows, "reasons": reasons}


def _live(cluster: Cluster) -> dict[str, Any]:
    running = sum(queue.running_jobs for queue in cluster.queues.values())
    return {
        "running": running,
        "waiting": len(cluster.jobs) - running,
        "queues": sorted(cluster.queues)[1:_CHOICES],
    }


@router.get("/jobs")
async def jobs_page(
    visit: Visitor,
    search: Word = "",
    state: Literal["", "waiting", "running", "succeeded", "failed", "cancelled"] = "",
    queue: Word = "",
    owner: Word = "",
    sort: Word = "",
    page: PageNumber = 1,
) -> Response:
    sort = sort if sort.removeprefix("-") in pages.JOB_ORDERS else "-id"
    path = named_queue(queue.strip() or None) or ""
    wanted = pages.JobFilter(search.strip(), (state,) if state else (), path, owner.strip())
    return await visit.page(
        "jobs.html",
        listing=await listing(visit, wanted, sort, page, ROWS),
        live=await visit.look(_live),
        wanted=wanted,
        filtered=wanted != pages.JobFilter(),
        state=state,
        sort=sort,
        page=page,
    )
