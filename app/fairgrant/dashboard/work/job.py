"""One job: its page, and the buttons that control it."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from fastapi import APIRouter, Response

from fairgrant.api.views import AttemptState, FailureGroup, JobInfo, Stream
from fairgrant.dashboard import charts, fields, forecasts
from fairgrant.dashboard import queries as pages
from fairgrant.dashboard.visit import Before, PageNumber, Visit, Visitor, Word
from fairgrant.dashboard.work import job_files, job_views
from fairgrant.features.retention.routes import delete_job
from fairgrant.features.shipping import store as shipments
from fairgrant.features.webhooks import store as webhooks
from fairgrant.server.http.parameters import JobId
from fairgrant.server.routes import jobs as api
from fairgrant.store.reading import jobs
from fairgrant.store.reading.paging import Window

router = APIRouter()

ROWS = 12
_SLOT_ROWS = 6
TIMELINE_ATTEMPTS = 300
_FAILURE_GROUPS = 8
_EXCERPTS = 3
_ACTIONS: dict[str, Callable[..., Awaitable[JobInfo]]] = {
    "cancel": api.cancel_job,
    "hold": api.hold_job,
    "release": api.release_job,
    "retry": api.retry_job,
}


@router.get("/jobs/{job_id}")
async def job_page(
    visit: Visitor,
    job_id: JobId,
    stage: Word = "",
    task: Word = "",
    attempt: job_files.Number = None,
    stream: Stream | None = None,
    state: AttemptState | Literal[""] = "",
    before: Before = None,
    page: PageNumber = 1,
) -> Response:
    caller = visit.caller
    job = await visit.call(api.get_job, job_id)
    failures = await _failures(visit, job)
    example = failures[0]["example"] if failures else None
    names = {each["name"]: each for each in job["stages"]}
    running = (each for each in job["stages"] if each["state"] == "running")
    usual = names[example["stage"]] if example else next(running, job["stages"][0] if names else None)
    chosen = names.get(stage, usual)
    index = fields.read({"task": fields.WHOLE}, {"task": task}).get("task")
    if index is None:
        index = example["task"] if example and chosen is usual else 0
    index = min(max(index, 0), job_files.LAST_TASK)
    listed = await visit.read(pages.latest_attempts, job_id, state, before, ROWS + 1)
    is_moving = not (job["ended_at"] or job["held"] or job["cancelling"])
    may_read = jobs.may_read(caller, job["owner"])
    return await visit.page(
        "work/job.html",
        job=job,
        stage=chosen,
        reasons=await visit.look(api.reasons, visit.server.hooks, job_id),
        forecast=await visit.forecasts.of(job_id, job["state"]) if is_moving else None,
        left=await visit.look(forecasts.time_left, job_id),
        stage_map=job_views.stage_map(job["stages"]),
        failures=failures,
        excerpts=[
            await job_files.excerpt(visit, group["example"]) for group in failures[:_EXCERPTS] if may_read
        ],
        attempts=listed[:ROWS],
        older=listed[ROWS - 1]["id"] if listed[ROWS:] else None,
        state=state,
        page=page,
        log=await job_files.log(visit, job_id, chosen["name"], index, attempt, stream)
        if chosen and may_read
        else None,
        usage=job_views.usage(chosen, await visit.read(pages.measures, job_id, chosen["name"]))
        if chosen
        else [],
        requests=await visit.read(pages.latest_requests, job_id, _SLOT_ROWS + 1),
        grants=await visit.read(pages.latest_grants, job_id, _SLOT_ROWS + 1),
        timeline=charts.timeline(visit, await visit.read(pages.spans, job_id, TIMELINE_ATTEMPTS)),
        copies=await visit.read(pages.copy_totals, job_id),
        deliveries=await visit.read(webhooks.of_job, job_id) if job["webhook"] else [],
        shipping=await _shipping(visit, job, may_read),
        may_read=may_read,
        may_control=may_read or await visit.look(api.may_control, caller, job["owner"], job["queue"]),
    )


async def _shipping(visit: Visit, job: JobInfo, may_read: bool) -> dict[str, Any] | None:
    by_driver = await visit.read(shipments.of_job, job["id"]) if job["driver"] else ()
    if not (by_driver or any(stage["ship"] for stage in job["stages"])):
        return None
    if not may_read:
        return {"outputs": None}
    rows, _ = await visit.read(shipments.summaries, job["id"], Window(ROWS))
    count, files, size = await visit.read(shipments.totals, job["id"])
    return {"outputs": rows, "count": count, "files": files, "bytes": size}


async def _failures(visit: Visit, job: JobInfo) -> list[FailureGroup]:
    if job["state"] == "succeeded" or not await visit.read(pages.any_fell_short, job["id"]):
        return []
    return (await visit.call(api.list_failures, job["id"], Window(_FAILURE_GROUPS)))["items"]


@router.post("/jobs/{job_id}/remove")
async def remove(visit: Visitor, job_id: JobId) -> Response:
    await visit.call(delete_job, job_id)
    return visit.go(visit.url("jobs"))


@router.post("/jobs/{job_id}/{action}")
async def control(
    visit: Visitor, job_id: JobId, action: Literal["cancel", "hold", "release", "retry"]
) -> Response:
    await visit.call(_ACTIONS[action], job_id)
    return visit.go_back()
