"""The list of jobs. Its search, filters and order are in the URL."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Response

from fairgrant.core.model import Cluster
from fairgrant.dashboard import queries as pages
from fairgrant.dashboard import waiting
from fairgrant.dashboard.visit import Before, PageNumber, Visit, Visitor, Word
from fairgrant.server.http.parameters import named_queue
from fairgrant.server.problems import Problem
from fairgrant.server.routes import bulk
from fairgrant.store.reading import jobs

router = APIRouter()

ROWS = 50
_CHOICES = 1000


async def listing(visit: Visit, wanted: pages.JobFilter, sort: str, page: int, rows: int) -> dict[str, Any]:
    found = await visit.read(pages.list_jobs, wanted, sort, (page - 1) * rows, rows + 1, visit.now)
    stuck = [job["id"] for job in found[:rows] if job["state"] == "waiting"]
    reasons = await visit.look(waiting.first_reasons, visit.server.hooks, tuple(stuck)) if stuck else {}
    return {"jobs": found[:rows], "more": len(found) > rows, "reasons": reasons}


def _live(cluster: Cluster) -> dict[str, Any]:
    running = sum(queue.running_jobs for queue in cluster.queues.values())
    return {
        "running": running,
        "waiting": len(cluster.jobs) - running,
        "queues": sorted(cluster.queues)[1:_CHOICES],
    }


async def _wanted(
    search: Word = "",
    state: Literal["", "waiting", "running", "succeeded", "failed", "cancelled"] = "",
    queue: Word = "",
    owner: Word = "",
) -> pages.JobFilter:
    path = named_queue(queue.strip() or None) or ""
    return pages.JobFilter(search.strip(), (state,) if state else (), path, owner.strip())


Wanted = Annotated[pages.JobFilter, Depends(_wanted)]


def _as_query(wanted: pages.JobFilter) -> dict[str, str]:
    queue, state = wanted.queue.removeprefix("root."), "".join(wanted.states)
    pairs = {"search": wanted.search, "state": state, "queue": queue, "owner": wanted.owner}
    return {name: value for name, value in pairs.items() if value}


@router.get("/jobs")
async def jobs_page(visit: Visitor, wanted: Wanted, sort: Word = "", page: PageNumber = 1) -> Response:
    sort = sort if sort.removeprefix("-") in pages.JOB_ORDERS else "-id"
    return await visit.page(
        "work/jobs.html",
        listing=await listing(visit, wanted, sort, page, ROWS),
        live=await visit.look(_live),
        wanted=wanted,
        filters=_as_query(wanted),
        state="".join(wanted.states),
        sort=sort,
        page=page,
    )


@router.api_route("/jobs/cancel", methods=["GET", "POST"])
@router.api_route("/jobs/retry", methods=["GET", "POST"])
async def change_jobs(visit: Visitor, wanted: Wanted, up_to: Before = None) -> Response:
    """A GET says what would change, and its form posts back for no newer job."""
    action = visit.path.removeprefix("jobs/")
    if not (filters := _as_query(wanted)):
        raise Problem(422, "invalid", f"filter the jobs page first, to choose the jobs to {action}")
    rows = await visit.server.sql.read(
        lambda connection: jobs.changeable(connection, action, pages.matching(connection, wanted), up_to)
    )
    done = visit.posted
    result = await visit.call(bulk.change_all, action, rows, dry_run=not done)
    return await visit.page("work/jobs_bulk.html", action=action, filters=filters, result=result, done=done)
