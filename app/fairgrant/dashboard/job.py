"""One job: its page, its logs, and the buttons that control it."""

import re
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import FileResponse

from fairgrant.core import access
from fairgrant.core.cluster import Cluster
from fairgrant.dashboard import charts, fields, job_views, waiting
from fairgrant.dashboard.visit import Before, PageNumber, Visit, Visitor, Word
from fairgrant.protocol.views import AttemptInfo, AttemptState, FailureGroup, JobInfo, Stream
from fairgrant.server.accounts import Caller
from fairgrant.server.parameters import JobId
from fairgrant.server.problems import Problem
from fairgrant.server.routes import jobs as api
from fairgrant.server.routes import logs
from fairgrant.server.routes import shipments as shipping
from fairgrant.server.routes.operations import delete_job
from fairgrant.store import attempts, jobs, pages, shipments, webhooks
from fairgrant.store.paging import Window

router = APIRouter()

ROWS = 12
_SLOT_ROWS = 6
TIMELINE_ATTEMPTS = 300
LOG_BYTES = 64 * 1024
_FAILURE_GROUPS = 8
_EXCERPTS = 3
_LAST_TASK = 10**9
_ACTIONS = {
    "cancel": api.cancel_job,
    "hold": api.hold_job,
    "release": api.release_job,
    "retry": api.retry_job,
}
# Colours and cursor movements, and whatever a carriage return has written over.
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]|^.*\r(?=.)|\r", re.MULTILINE)

Task = Annotated[int, Query(ge=0, le=_LAST_TASK)]
Number = Annotated[int | None, Query(ge=1, le=10**9)]


@router.get("/jobs/{job_id}")
async def job_page(
    visit: Visitor,
    job_id: JobId,
    stage: Word = "",
    task: Word = "",
    attempt: Number = None,
    stream: Stream | None = None,
    state: AttemptState | Literal[""] = "",
    before: Before = None,
    page: PageNumber = 1,
) -> Response:
    server, caller = visit.server, visit.caller
    job = await api.get_job(server, caller, job_id)
    failures = await _failures(visit, job)
    example = failures[0]["example"] if failures else None
    names = {each["name"]: each for each in job["stages"]}
    running = (each for each in job["stages"] if each["state"] == "running")
    usual = names[example["stage"]] if example else next(running, job["stages"][0] if names else None)
    chosen = names.get(stage, usual)
    index = fields.read({"task": fields.WHOLE}, {"task": task}).get("task")
    if index is None:
        index = example["task"] if example and chosen is usual else 0
    index = min(max(index, 0), _LAST_TASK)
    listed = await visit.read(pages.latest_attempts, job_id, state, before, ROWS + 1)
    is_moving = not (job["ended_at"] or job["held"] or job["cancelling"])
    may_read = jobs.may_read(caller, job["owner"])
    return await visit.page(
        "job.html",
        job=job,
        stage=chosen,
        reasons=await visit.look(waiting.all_reasons, server, job_id),
        forecast=await visit.forecasts.of(job_id, job["state"]) if is_moving else None,
        left=await visit.look(job_views.time_left, job_id),
        stage_map=job_views.stage_map(job["stages"]),
        failures=failures,
        excerpts=[
            await _tail(visit, group["example"], "stderr", 600) for group in failures[:_EXCERPTS] if may_read
        ],
        attempts=listed[:ROWS],
        older=listed[ROWS - 1]["id"] if listed[ROWS:] else None,
        state=state,
        page=page,
        log=await _log(visit, job_id, chosen["name"], index, attempt, stream)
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
        may_control=may_read or await visit.look(_administers, caller, job["queue"]),
    )


async def _shipping(visit: Visit, job: JobInfo, may_read: bool) -> dict[str, Any] | None:
    by_driver = await visit.read(shipments.of_job, job["id"]) if job["driver"] else ()
    if not (by_driver or any(stage["ship"] for stage in job["stages"])):
        return None
    if not (may_read and any(stage["ship"] and stage["output"] for stage in job["stages"])):
        return {"outputs": None}
    rows, _ = await visit.read(shipments.summaries, job["id"], Window(ROWS))
    count, files, size = await visit.read(shipments.totals, job["id"])
    return {"outputs": rows, "count": count, "files": files, "bytes": size}


def _administers(cluster: Cluster, caller: Caller, queue: str) -> bool:
    return access.administers(caller, access.nearest(cluster, queue))


async def _failures(visit: Visit, job: JobInfo) -> list[FailureGroup]:
    if job["state"] == "succeeded" or not await visit.read(pages.any_fell_short, job["id"]):
        return []
    return (await api.list_failures(visit.server, visit.caller, job["id"], Window(_FAILURE_GROUPS)))["items"]


async def _log(
    visit: Visit, job_id: int, stage: str, task: int, number: int | None, stream: Stream | None
) -> dict[str, Any]:
    """The numbered attempt, or else the one that the API would choose."""
    found = (await visit.read(attempts.list_attempts, job_id, Window(100), stage, task))["items"]
    shown = max(
        found,
        key=lambda each: (
            *(each["number"] == number, each["state"] == "succeeded"),
            *(each["state"] != "superseded", each["number"]),
        ),
        default=None,
    )
    if stream is None:
        telling = (
            shown and shown["stderr_bytes"] and (shown["state"] == "failed" or not shown["stdout_bytes"])
        )
        stream = "stderr" if telling else "stdout"
    tail = await _tail(visit, shown, stream, LOG_BYTES) if shown else {"text": "", "skipped": 0}
    return {"task": task, "stream": stream, "attempt": shown, "attempts": found[-8:], **tail}


async def _tail(visit: Visit, attempt: AttemptInfo, stream: Stream, most: int) -> dict[str, Any]:
    place = (attempt["job"], attempt["task"], stream, attempt["stage"], attempt["number"])
    reply = await logs.get_log(visit.request, visit.server, visit.caller, *place, tail_bytes=most)
    text, skipped = bytes(reply.body).decode(errors="replace"), int(reply.headers["Fairgrant-Offset"])
    whole_lines = text.partition("\n")[2] if skipped else text
    return {"text": _TERMINAL_CODES.sub("", whole_lines or text), "skipped": skipped}


@router.get("/jobs/{job_id}/log")
async def download_log(
    visit: Visitor,
    job_id: JobId,
    stage: Word = "",
    task: Task = 0,
    attempt: Number = None,
    stream: Stream = "stdout",
) -> Response:
    reply = await logs.get_log(
        visit.request, visit.server, visit.caller, job_id, task, stream, stage or None, attempt
    )
    reply.headers["Content-Disposition"] = f'attachment; filename="job-{job_id}-task-{task}-{stream}.log"'
    return reply


@router.get("/jobs/{job_id}/outputs")
async def download_outputs(
    visit: Visitor, job_id: JobId, stage: Word = "", task: shipping.TaskFilter = None
) -> Response:
    """One task's file as it is, and anything else as an archive."""
    server = visit.server
    files = server.shipments.store((await server.read(api.readable, job_id, visit.caller))["owner"]).files
    entries = await shipping.published(server, job_id, stage or None, task)
    if not entries:
        raise Problem(404, "not_found", f"job {job_id} has no such outputs")
    if task is not None and entries[0]["kind"] == "file" and not entries[1:]:
        name = entries[0]["path"].rpartition("/")[2]
        return FileResponse(files.path(entries[0]["hash"]), media_type=shipping.BYTES, filename=name)
    return shipping.archive(files, entries, f"job-{job_id}-{'outputs' if task is None else f'task-{task}'}")


@router.post("/jobs/{job_id}/remove")
async def remove(visit: Visitor, job_id: JobId) -> Response:
    await delete_job(visit.server, visit.caller, job_id)
    return visit.go(visit.url("jobs"))


@router.post("/jobs/{job_id}/{action}")
async def control(
    visit: Visitor, job_id: JobId, action: Literal["cancel", "hold", "release", "retry"]
) -> Response:
    await _ACTIONS[action](visit.server, visit.caller, job_id)
    return visit.go_back()
