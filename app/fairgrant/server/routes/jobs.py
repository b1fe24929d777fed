"""Reading and controlling jobs."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field
from sqlalchemy import Connection, RowMapping

from fairgrant.api import limits
from fairgrant.api.fields import Title
from fairgrant.api.views import (
    AttemptInfo,
    AttemptState,
    Estimate,
    FailureGroup,
    JobInfo,
    JobState,
    Page,
    WaitReason,
    Why,
)
from fairgrant.core import commands, queries, restore
from fairgrant.core.model import Cluster
from fairgrant.server import wording
from fairgrant.server.auth import audit
from fairgrant.server.auth.accounts import Accounts, Caller
from fairgrant.server.hooks import Hooks
from fairgrant.server.http.parameters import (
    LARGEST_ID,
    JobId,
    NameFilter,
    Paged,
    Person,
    Wait,
    named_queue,
    page_by_place,
)
from fairgrant.server.loop import Batch, Loop
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem
from fairgrant.server.signals import after
from fairgrant.server.sql import Sql
from fairgrant.store import load
from fairgrant.store.reading import attempts, jobs
from fairgrant.store.reading.views import timestamp

router = APIRouter(prefix="/jobs", tags=["jobs"])

_Id = Annotated[int, Field(ge=0, le=LARGEST_ID)]


def existing(connection: Connection, job_id: int) -> RowMapping:
    row = jobs.job_row(connection, job_id)
    if row is None:
        raise Problem(404, "no_such_job", f"there is no job {job_id}; `fairgrant jobs` lists them")
    return row


def readable(connection: Connection, job_id: int, caller: Caller) -> RowMapping:
    row = existing(connection, job_id)
    if not jobs.may_read(caller, row["owner"]):
        message = f"job {job_id} belongs to {row['owner']}; only they and admins may read this"
        raise Problem(403, "not_owner", message)
    return row


@router.get("")
async def list_jobs(
    sql: Use[Sql],
    caller: Person,
    window: Paged,
    state: Annotated[list[JobState] | None, Query(max_length=20)] = None,
    queue: Annotated[Title | None, Query()] = None,
    owner: NameFilter = None,
    search: Annotated[Title | None, Query()] = None,
    id: Annotated[list[_Id] | None, Query(max_length=limits.PAGE_ITEMS)] = None,
) -> Page[JobInfo]:
    """Jobs, newest first."""
    conditions = jobs.matching(state or (), named_queue(queue), owner, search, id or ())
    return await sql.read(jobs.list_jobs, caller, window, conditions)


@router.get("/{job_id}")
async def get_job(loop: Use[Loop], sql: Use[Sql], caller: Person, job_id: JobId, wait: Wait = 0) -> JobInfo:
    """A job. With `wait`, the reply is held until the job has ended or the time is up."""
    if wait:
        until = after(wait)
        with loop.signals.listen("ended", job_id) as listener:
            while await loop.inspect(lambda cluster: job_id in cluster.jobs):
                if not await listener.wait(until):
                    break
    return await sql.lookup(
        lambda connection: jobs.describe(connection, [existing(connection, job_id)], caller)[0]
    )


@router.get("/{job_id}/spec")
async def get_spec(sql: Use[Sql], caller: Person, job_id: JobId) -> dict[str, Any]:
    """The job as a body for `POST /jobs`, items included."""
    row = await sql.read(readable, job_id, caller)
    if row["driver"]:
        raise Problem(409, "driver_job", f"job {job_id} belongs to a driver, so it has no fixed tasks")
    return await sql.read(jobs.specification, row)


@router.get("/{job_id}/attempts")
async def list_attempts(
    sql: Use[Sql],
    caller: Person,
    job_id: JobId,
    window: Paged,
    stage: NameFilter = None,
    task: Annotated[int | None, Query(ge=0, le=limits.TASKS_PER_JOB * 100)] = None,
    state: AttemptState | None = None,
    node: NameFilter = None,
) -> Page[AttemptInfo]:
    """A job's attempts, oldest first."""
    await sql.read(existing, job_id)
    return await sql.read(attempts.list_attempts, job_id, window, stage, task, state, node)


@router.get("/{job_id}/failures")
async def list_failures(sql: Use[Sql], caller: Person, job_id: JobId, window: Paged) -> Page[FailureGroup]:
    """Unsuccessful tasks by cause, the largest group first."""
    await sql.read(existing, job_id)
    return page_by_place(await sql.read(attempts.failures, job_id), window)


@router.get("/{job_id}/why")
async def get_why(loop: Use[Loop], sql: Use[Sql], hooks: Use[Hooks], caller: Person, job_id: JobId) -> Why:
    """Why a job's tasks wait, and when it should start and end, where that can be known."""
    found = await loop.inspect(lambda cluster: reasons(cluster, hooks, job_id))
    if not found:
        await sql.read(existing, job_id)
    start, end = await hooks.estimate(job_id) if hooks.estimate else (None, None)
    return {"reasons": found, "estimated_start": _estimate(start), "estimated_end": _estimate(end)}


def reasons(
    cluster: Cluster, hooks: Hooks, job_id: int, fair: queries.Shares | None = None
) -> list[WaitReason]:
    """The core's reasons in words, with what features add. Empty for a job that is not live."""
    job = cluster.jobs.get(job_id)
    if job is None:
        return []
    worded = [(stage, wording.word(reason, job_id)) for stage, reason in queries.explain(cluster, job, fair)]
    for explain in hooks.explain:
        worded = explain(cluster, job, worded)
    return [{"code": code, "message": message, "stage": stage} for stage, (code, message) in worded]


def _estimate(times: tuple[float, float] | None) -> Estimate | None:
    return None if times is None else {"earliest": timestamp(times[0]), "latest": timestamp(times[1])}


@router.post("/{job_id}/cancel")
async def cancel_job(
    loop: Use[Loop], sql: Use[Sql], hooks: Use[Hooks], caller: Person, job_id: JobId
) -> JobInfo:
    """Stop a job. It is `cancelling` until its processes are gone. Cancelling an ended job does nothing."""
    return await _control(loop, sql, hooks, caller, job_id, "cancel", commands.Cancel(job_id))


@router.post("/{job_id}/hold")
async def hold_job(
    loop: Use[Loop], sql: Use[Sql], hooks: Use[Hooks], caller: Person, job_id: JobId
) -> JobInfo:
    """Start no more of a job's tasks. Those that run are left alone."""
    info = await _control(loop, sql, hooks, caller, job_id, "hold", commands.Hold(job_id))
    if info["ended_at"]:
        raise Problem(409, "job_ended", f"job {job_id} has already ended, so there is nothing to hold")
    return info


@router.post("/{job_id}/release")
async def release_job(
    loop: Use[Loop], sql: Use[Sql], hooks: Use[Hooks], caller: Person, job_id: JobId
) -> JobInfo:
    """Lift a hold."""
    return await _control(loop, sql, hooks, caller, job_id, "release", commands.Hold(job_id, held=False))


@router.post("/{job_id}/retry")
async def retry_job(
    loop: Use[Loop], sql: Use[Sql], hooks: Use[Hooks], accounts: Use[Accounts], caller: Person, job_id: JobId
) -> JobInfo:
    """Reopen a job for its failed and cancelled tasks."""
    await reopen(loop, hooks, accounts, caller, await sql.read(existing, job_id))
    return await get_job(loop, sql, caller, job_id)


async def reopen(loop: Loop, hooks: Hooks, accounts: Accounts, caller: Caller, row: RowMapping) -> None:
    job_id = row["id"]
    owner = accounts.by_name(row["owner"]) or Caller(row["owner"])
    entries = audit.of_job(caller, "retry", row)

    def apply(batch: Batch) -> None:
        cluster, stored = batch.cluster, batch.fetched
        _check_control(cluster, caller, row)
        job = cluster.jobs.get(job_id)
        if stored is None:
            raise Problem(404, "no_such_job", f"job {job_id} has just been pruned; submit it anew")
        hooks.check_work(row["owner"])
        if row["driver"]:
            raise Problem(409, "driver_job", f"job {job_id} belongs to a driver; run the driver again")
        if job and job.cancelling:
            raise Problem(409, "job_cancelling", f"job {job_id} is still being cancelled; wait, then retry")
        if job is None:
            if stored.row.state == "succeeded":
                raise Problem(
                    409, "nothing_to_retry", f"job {job_id} succeeded; submit it anew to run it again"
                )
            _check_unchanged(stored)
            # Its queue may have changed or gone, and its owner may have lost access.
            queue = batch.apply(commands.ChooseQueue(owner, row["queue"], is_retry=True))
            restore.add_job(cluster, load.build_job(stored.row, stored.stage_rows, queue), stored.after)
        batch.apply(commands.Retry(job_id, stored.records))
        batch.additions.writes += entries

    await loop.change_and_read(apply, lambda *_: None, lambda connection: load.stored_job(connection, job_id))


def _check_unchanged(stored: load.StoredJob) -> None:
    """Refuse a retry that could not run the job as it was submitted."""
    row = stored.row
    if row.submitter and row.submitter["variables"] and row.environment is None:
        problem = f"the environment of job {row.id} was erased 30 days after it ended"
        raise Problem(409, "environment_erased", f"{problem}; submit it anew")
    for other in row.awaited or ():
        if other not in stored.after and (row.after_outcomes or {}).get(str(other)) != "any":
            problem = f"job {row.id} was still waiting for job {other}, which has been removed"
            raise Problem(409, "dependency_removed", f"{problem}; submit it anew")


async def _control(
    loop: Loop,
    sql: Sql,
    hooks: Hooks,
    caller: Caller,
    job_id: int,
    action: str,
    command: commands.Command[None],
) -> JobInfo:
    await change(loop, hooks, caller, await sql.read(existing, job_id), action, command)
    return await get_job(loop, sql, caller, job_id)


async def change(
    loop: Loop, hooks: Hooks, caller: Caller, row: RowMapping, action: str, command: commands.Command[None]
) -> None:
    entries = audit.of_job(caller, action, row)

    def apply(batch: Batch) -> None:
        _check_control(batch.cluster, caller, row)
        if job := batch.cluster.jobs.get(row["id"]):
            if action == "release":
                hooks.check_work(job.owner)
            batch.apply(command)
            batch.additions.writes += entries

    await loop.change(apply)


def may_control(cluster: Cluster, caller: Caller, owner: str, queue: str) -> bool:
    return caller.name == owner or queries.administers(caller, queries.nearest_queue(cluster, queue))


def _check_control(cluster: Cluster, caller: Caller, row: RowMapping) -> None:
    if not may_control(cluster, caller, row["owner"], row["queue"]):
        message = f"job {row['id']} belongs to {row['owner']}; only they and admins may change it"
        raise Problem(403, "not_owner", message)
