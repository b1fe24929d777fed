"""What a job's tasks wrote: the ends of logs for its page, and logs and outputs to download."""

import re
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import FileResponse

from fairgrant.api.views import AttemptInfo, Stream
from fairgrant.dashboard.visit import Visit, Visitor, Word
from fairgrant.features.shipping import routes as shipping
from fairgrant.features.shipping.service import Shipments
from fairgrant.server.http.parameters import BYTES, JobId
from fairgrant.server.problems import Problem
from fairgrant.server.routes import jobs as api
from fairgrant.server.routes import logs
from fairgrant.store.reading import attempts
from fairgrant.store.reading.paging import Window

router = APIRouter()

LOG_BYTES = 64 * 1024
_EXCERPT_BYTES = 600
LAST_TASK = 10**9
# Colours and cursor movements, and whatever a carriage return has written over.
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]|^.*\r(?=.)|\r", re.MULTILINE)

Task = Annotated[int, Query(ge=0, le=LAST_TASK)]
Number = Annotated[int | None, Query(ge=1, le=10**9)]


async def log(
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


async def excerpt(visit: Visit, attempt: AttemptInfo) -> dict[str, Any]:
    """A failed attempt's last words. A Slurm script, like many programs, has them on stdout."""
    return await _tail(visit, attempt, "stderr" if attempt["stderr_bytes"] else "stdout", _EXCERPT_BYTES)


async def _tail(visit: Visit, attempt: AttemptInfo, stream: Stream, most: int) -> dict[str, Any]:
    place = (attempt["job"], attempt["task"], stream, attempt["stage"], attempt["number"])
    try:
        reply = await visit.call(logs.get_log, visit.request, *place, tail_bytes=most)
    except Problem as problem:
        if problem.code != "log_missing":
            raise
        return {"text": f"[fairgrant: {problem}]", "skipped": 0}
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
    reply = await visit.call(logs.get_log, visit.request, job_id, task, stream, stage or None, attempt)
    reply.headers["Content-Disposition"] = f'attachment; filename="job-{job_id}-task-{task}-{stream}.log"'
    return reply


@router.get("/jobs/{job_id}/outputs")
async def download_outputs(
    visit: Visitor, job_id: JobId, stage: Word = "", task: shipping.TaskFilter = None
) -> Response:
    """One task's file as it is, and anything else as an archive."""
    files = (
        visit.part(Shipments)
        .store((await visit.server.sql.read(api.readable, job_id, visit.caller))["owner"])
        .files
    )
    entries = await shipping.published(visit.server.sql, job_id, stage or None, task)
    if not entries:
        raise Problem(404, "not_found", f"job {job_id} has no such outputs")
    if task is not None and entries[0]["kind"] == "file" and not entries[1:]:
        name = entries[0]["path"].rpartition("/")[2]
        return FileResponse(files.path(entries[0]["hash"]), media_type=BYTES, filename=name)
    return shipping.archive(files, entries, f"job-{job_id}-{'outputs' if task is None else f'task-{task}'}")
