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
    Why,
)
from fairgrant.core import commands, queries, restore
from fairgrant.core.model import Cluster
from fairgrant.server import waiting
from fairgrant.server.auth import audit
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.context import Server
from fairgrant.server.http.parameters import (
    LARGEST_ID,
    JobId,
    NameFilter,
    Paged,
    Person,
    TheServer,
    Wait,
    page_by_place,
)
from fairgrant.server.loop import Batch
from fairgrant.server.problems import Problem
from fairgrant.server.routes.submit import named_queue
from fairgrant.server.signals import after
from fairgrant.store import attempts, jobs, load
from fairgrant.store.views import timestamp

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
    server: TheServer,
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
    return await server.read(jobs.list_jobs, caller, window, conditions)


@router.get("/{job_id}")
async def get_job(server: TheServer, caller: Person, job_id: JobId, wait: Wait = 0) -> JobInfo:
    """A job. With `wait`, the reply is held until the job has ended or the time is up."""
    if wait:
        until = after(wait)
        with server.signals.listen("ended", job_id) as listener:
            while await server.loop.inspect(lambda cluster: job_id in cluster.jobs):
                if not await listener.wait(until):
                    break
    return await server.glance(
        lambda connection: jobs.describe(connection, [existing(connection, job_id)], caller)[0]
    )


@router.get("/{job_id}/spec")
async def get_spec(server: TheServer, caller: Person, job_id: JobId) -> dict[str, Any]:
    """The job as a body for `POST /jobs`, items included."""
    row = await server.read(readable, job_id, caller)
    if row["driver"]:
        raise Problem(409, "driver_job", f"job {job_id} belongs to a driver, so it has no fixed tasks")
    return await server.read(jobs.specification, row)


@router.get("/{job_id}/attempts")
async def list_attempts(
    server: TheServer,
    caller: Person,
    job_id: JobId,
    window: Paged,
    stage: NameFilter = None,
    task: Annotated[int | None, Query(ge=0, le=limits.TASKS_PER_JOB * 100)] = None,
    state: AttemptState | None = None,
    node: NameFilter = None,
) -> Page[AttemptInfo]:
    """A job's attempts, oldest first."""
    await server.read(existing, job_id)
    return await server.read(attempts.list_attempts, job_id, window, stage, task, state, node)


@router.get("/{job_id}/failures")
async def list_failures(
    server: TheServer, caller: Person, job_id: JobId, window: Paged
) -> Page[FailureGroup]:
    """Unsuccessful tasks by cause, the largest group first."""
    await server.read(existing, job_id)
    return page_by_place(await server.read(attempts.failures, job_id), window)


@router.get("/{job_id}/why")
async def get_why(server: TheServer, caller: Person, job_id: JobId) -> Why:
    """Why a job's tasks wait, and when it should start and end, where that can be known."""
    reasons = await server.loop.inspect(lambda cluster: waiting.reasons(cluster, server, job_id))
    if not reasons:
        await server.read(existing, job_id)
    start, end = await server.estimates.of(job_id)
    return {"reasons": reasons, "estimated_start": _estimate(start), "estimated_end": _estimate(end)}


def _estimate(times: tuple[float, float] | None) -> Estimate | None:
    return None if times is None else {"earliest": timestamp(times[0]), "latest": timestamp(times[1])}


@router.post("/{job_id}/cancel")
async def cancel_job(server: TheServer, caller: Person, job_id: JobId) -> JobInfo:
    """Stop a job. It is `cancelling` until its processes are gone. Cancelling an ended job does nothing."""
    return await _control(server, caller, job_id, "cancel", commands.Cancel(job_id))


@router.post("/{job_id}/hold")
async def hold_job(server: TheServer, caller: Person, job_id: JobId) -> JobInfo:
    """Start no more of a job's tasks. Those that run are left alone."""
    info = await _control(server, caller, job_id, "hold", commands.Hold(job_id))
    if info["ended_at"]:
        raise Problem(409, "job_ended", f"job {job_id} has already ended, so there is nothing to hold")
    return info


@router.post("/{job_id}/release")
async def release_job(server: TheServer, caller: Person, job_id: JobId) -> JobInfo:
    """Lift a hold."""
    return await _control(server, caller, job_id, "release", commands.Hold(job_id, held=False))


@router.post("/{job_id}/retry")
async def retry_job(server: TheServer, caller: Person, job_id: JobId) -> JobInfo:
    """Reopen a job for its failed and cancelled tasks."""
    await reopen(server, caller, await server.read(existing, job_id))
    return await get_job(server, caller, job_id)


async def reopen(server: Server, caller: Caller, row: RowMapping) -> None:
    job_id = row["id"]
    owner = server.accounts.by_name(row["owner"]) or Caller(row["owner"])
    entries = audit.of_job(caller, "retry", row)

    def apply(batch: Batch) -> None:
        cluster, stored = batch.cluster, batch.fetched
        _check_control(cluster, caller, row)
        job = cluster.jobs.get(job_id)
        if stored is None:
            raise Problem(404, "no_such_job", f"job {job_id} has just been pruned; submit it anew")
        server.operations.quotas.check_room(row["owner"])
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

    await server.loop.change(apply, lambda *_: None, lambda connection: load.stored_job(connection, job_id))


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
    server: Server, caller: Caller, job_id: int, action: str, command: commands.Command[None]
) -> JobInfo:
    await change(server, caller, await server.read(existing, job_id), action, command)
    return await get_job(server, caller, job_id)


async def change(
    server: Server, caller: Caller, row: RowMapping, action: str, command: commands.Command[None]
) -> None:
    entries = audit.of_job(caller, action, row)

    def apply(batch: Batch) -> None:
        _check_control(batch.cluster, caller, row)
        if job := batch.cluster.jobs.get(row["id"]):
            if action == "release":
                server.operations.quotas.check_room(job.owner)
            batch.apply(command)
            batch.additions.writes += entries

    await server.loop.change(apply, lambda *_: None)


def may_control(cluster: Cluster, caller: Caller, owner: str, queue: str) -> bool:
    return caller.name == owner or queries.administers(caller, queries.nearest_queue(cluster, queue))


def _check_control(cluster: Cluster, caller: Caller, row: RowMapping) -> None:
    if not may_control(cluster, caller, row["owner"], row["queue"]):
        message = f"job {row['id']} belongs to {row['owner']}; only they and admins may change it"
        raise Problem(403, "not_owner", message)
