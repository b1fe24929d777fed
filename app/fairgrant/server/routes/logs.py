"""Reading an attempt's log, byte for byte, and following it."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from sqlalchemy import Connection, RowMapping

from fairgrant.api import limits
from fairgrant.api.views import Stream
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.http.gate import Interrupted
from fairgrant.server.http.parameters import BYTES, JobId, NameFilter, Person
from fairgrant.server.log_files import LogFiles
from fairgrant.server.loop import Loop
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem, unavailable
from fairgrant.server.routes.jobs import readable
from fairgrant.server.signals import Signals, after
from fairgrant.server.sql import Sql
from fairgrant.store.reading import attempts, jobs

router = APIRouter(tags=["jobs"])

_PIECE_BYTES = 256 * 1024
# A busy job changes hundreds of times a second, and each look is a query.
_PAUSE_SECONDS = 0.02

Position = Annotated[int, Query(ge=0, le=2**40)]


@dataclass(frozen=True, slots=True)
class _Log:
    files: LogFiles
    job_id: int
    row: RowMapping
    stream: Stream

    @property
    def size(self) -> int:
        known: int | None = self.row[f"{self.stream}_bytes"]
        return self.files.size(self.row["turn"], self.row["task"], self.stream) if known is None else known

    def missing(self) -> str | None:
        if self.row[self.stream] is not None or not (size := self.size):
            return None
        if (left := self.files.size(self.row["turn"], self.row["task"], self.stream)) >= size:
            return None
        return (
            f"the {self.stream} of task {self.row['task']} of job {self.job_id} had {size:,} bytes, and "
            f"its file on the server {f'has only {left:,}' if left else 'is gone'}; ask an admin to "
            "put it back from a backup"
        )

    async def pieces(self, start: int, stop: int) -> AsyncIterator[bytes]:
        if (inline := self.row[self.stream]) is not None:
            yield inline[start:stop]
            return
        while start < stop:
            place = (self.row["turn"], self.row["task"], self.stream)
            piece = await asyncio.to_thread(self.files.read, *place, start, min(stop - start, _PIECE_BYTES))
            if not piece:
                raise Interrupted
            start += len(piece)
            yield piece

    async def follow(self, sql: Sql, signals: Signals, start: int) -> AsyncIterator[bytes]:
        key = (self.row["stage_id"], self.row["task"], self.row["number"])
        with signals.listen("job", self.job_id) as listener:
            while not signals.closing:
                try:
                    row = await sql.read(attempts.for_log, *key)
                except Problem:
                    break
                log = _Log(self.files, self.job_id, row or self.row, self.stream)
                async for piece in log.pieces(start, log.size):
                    start += len(piece)
                    yield piece
                if log.row["ended_at"] is not None:
                    return
                await asyncio.sleep(_PAUSE_SECONDS)
                await listener.wait(after(30))
        raise Interrupted


@router.get("/jobs/{job_id}/logs", response_class=Response, responses={200: {"content": {BYTES: {}}}})
async def get_log(
    loop: Use[Loop],
    sql: Use[Sql],
    log_files: Use[LogFiles],
    caller: Person,
    request: Request,
    job_id: JobId,
    task: Annotated[int, Query(ge=0, le=limits.TASKS_PER_JOB * 100)] = 0,
    stream: Stream = "stdout",
    stage: NameFilter = None,
    attempt: Annotated[int | None, Query(ge=1, le=10**9, description="Its number.")] = None,
    offset: Position = 0,
    tail_bytes: Annotated[
        int | None, Query(ge=0, le=2**40, description="Only the last so many bytes.")
    ] = None,
    follow: bool = False,
) -> Response:
    """The exact bytes of the winning or latest attempt."""
    headers = {"X-Content-Type-Options": "nosniff"}
    with loop.signals.listen("job", job_id) as listener:
        while True:
            row, may_start = await sql.read(_find, caller, job_id, stage, task, attempt)
            if row is not None or not (follow and may_start) or await request.is_disconnected():
                break
            if loop.signals.closing:
                raise unavailable("the server is shutting down")
            await listener.wait(after(5))
            await asyncio.sleep(_PAUSE_SECONDS)
    if row is None:
        if attempt is not None:
            raise Problem(404, "no_such_attempt", f"task {task} of job {job_id} has had no attempt {attempt}")
        return Response(b"", headers=headers, media_type=BYTES)
    log = _Log(log_files, job_id, row, stream)
    if log.missing():
        # Pruning changes the row before it deletes the file, and may have done both since the row was read.
        again, _ = await sql.read(_find, caller, job_id, stage, task, row["number"])
        log = _Log(log_files, job_id, again or row, stream)
        if message := log.missing():
            raise Problem(410, "log_missing", message)
    size = log.size
    start = offset if tail_bytes is None else max(offset, size - tail_bytes)
    headers |= {"Fairgrant-Attempt": str(row["number"]), "Fairgrant-Offset": str(start)}
    if follow and row["ended_at"] is None:
        return StreamingResponse(log.follow(sql, loop.signals, start), headers=headers, media_type=BYTES)
    if size - start > _PIECE_BYTES:
        return StreamingResponse(log.pieces(start, size), headers=headers, media_type=BYTES)
    whole = b"".join([piece async for piece in log.pieces(start, size)])
    return Response(whole, headers=headers, media_type=BYTES)


def _find(
    connection: Connection, caller: Caller, job_id: int, name: str | None, task: int, number: int | None
) -> tuple[RowMapping | None, bool]:
    """The attempt if there is one, and whether one may yet start."""
    job = readable(connection, job_id, caller)
    stages = jobs.stage_rows(connection, job_id)
    stage = next((row for row in stages if name in (None, row["name"])), None)
    if stage is None:
        known = ", ".join(row["name"] for row in stages[:20])
        raise Problem(
            404, "no_such_stage", f"job {job_id} has no stage {name or ''}; its stages are: {known}"
        )
    if task >= stage["size"]:
        message = f"stage {stage['name']} of job {job_id} has {stage['size']} tasks, counted from 0"
        raise Problem(404, "no_such_task", message)
    may_start = job["ended_at"] is None and stage["ending"] is None
    return attempts.for_log(connection, stage["id"], task, number), may_start
