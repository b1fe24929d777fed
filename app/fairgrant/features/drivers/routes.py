"""Routes for programs that use the cluster as a resource manager. Every call is also a heartbeat."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query

from fairgrant import translate
from fairgrant.api.jobs import StageSpec
from fairgrant.api.views import DriverState, DriverTask, JobInfo
from fairgrant.core import commands, queries
from fairgrant.core.model import Job, Wish
from fairgrant.features.drivers.models import DriverEnd, DriverSpec, HandBack, RequestChanges, RunSpec
from fairgrant.features.shipping import store as shipments
from fairgrant.server.agents.timeouts import Timeouts
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.hooks import Hooks
from fairgrant.server.http.parameters import IdempotencyKey, JobId, Person, Wait, named_queue
from fairgrant.server.loop import Batch, Loop
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem
from fairgrant.server.routes import submit
from fairgrant.server.routes.jobs import get_job, readable
from fairgrant.server.signals import after
from fairgrant.server.sql import Sql
from fairgrant.store.ledger import ROW_BYTES
from fairgrant.store.reading import jobs
from fairgrant.store.rows import Submission

router = APIRouter(prefix="/drivers", tags=["drivers"])

RequestInPath = Annotated[int, Path(ge=0, le=2**53)]


@router.post("", status_code=201)
async def open_driver(
    loop: Use[Loop],
    sql: Use[Sql],
    hooks: Use[Hooks],
    timeouts: Use[Timeouts],
    caller: Person,
    spec: DriverSpec,
    idempotency_key: IdempotencyKey = None,
) -> JobInfo:
    """Open a job that has no tasks of its own."""
    named = named_queue(spec.queue)
    fingerprint = submit.fingerprint(spec, idempotency_key)
    shipped = [spec.ship] if spec.ship else []
    stored = submit.to_store(spec.submitter)
    submission = Submission(
        spec.name, [], idempotency_key, fingerprint, spec.webhook, ROW_BYTES, *stored, shipped
    )

    def add(batch: Batch) -> Job:
        for admit in hooks.admit_job:
            admit(batch, caller.name, submission.size)
        queue = batch.apply(commands.ChooseQueue(caller, named))
        job = batch.apply(commands.OpenDriver(caller.name, queue.path, spec.priority, spec.heartbeat_timeout))

        timeouts.note_driver(job.id)
        return job

    return await submit.once(loop, sql, hooks, caller, submission, add)


@router.get("/{job_id}")
async def poll_driver(
    loop: Use[Loop],
    sql: Use[Sql],
    timeouts: Use[Timeouts],
    caller: Person,
    job_id: JobId,
    version: Annotated[int | None, Query(description="With `wait`: the version already seen.")] = None,
    wait: Wait = 0,
) -> DriverState:
    """A driver's requests, grants and revocations. The reply is held up to half the heartbeat timeout."""
    timeout = await _check(sql, timeouts, caller, job_id)
    until = after(min(wait, timeout / 2))
    with loop.signals.listen("job", job_id) as listener:
        while state := await loop.inspect(lambda cluster: _state(cluster.jobs.get(job_id))):
            if state["version"] != version or not await listener.wait(until):
                return state
    row, stages = await sql.read(readable, job_id, caller), await sql.read(jobs.stage_rows, job_id)
    return {
        "job": job_id,
        "version": row["driver"]["version"] + sum(stage["size"] for stage in stages),
        "open": False,
        "waiting": [],
        "grants": [],
        "revoked": [],
        "peak_grants": {stage["name"]: stage["peak_grants"] for stage in stages},
    }


@router.post("/{job_id}/requests")
async def change_requests(
    loop: Use[Loop],
    sql: Use[Sql],
    timeouts: Use[Timeouts],
    caller: Person,
    job_id: JobId,
    changes: RequestChanges,
) -> DriverState:
    """Add requests, then release others. Repeats and unknown ids are ignored."""
    wishes = [
        Wish(
            each.id,
            each.type,
            translate.kind_of(each.resources, each.require),
            frozenset(each.prefer) - frozenset(each.exclude),
            frozenset(each.exclude),
            each.prefer_wait,
        )
        for each in changes.add
    ]

    def act(batch: Batch, job: Job) -> None:
        known = set(job.stages)
        batch.apply(commands.AddRequests(job_id, wishes))
        for each in changes.add:
            if each.type not in known and each.type in job.stages:
                known.add(each.type)
                blank = StageSpec.model_construct(
                    name=each.type, command=[], resources=each.resources, rerun=False
                )
                batch.additions.stages[job.stages[each.type].id] = translate.stage_definition(blank)
        batch.apply(commands.ReleaseRequests(job_id, changes.release))

    await _act(loop, sql, timeouts, caller, job_id, act)
    return await poll_driver(loop, sql, timeouts, caller, job_id)


@router.post("/{job_id}/requests/{request_id}/hand-back")
async def hand_back(
    loop: Use[Loop],
    sql: Use[Sql],
    timeouts: Use[Timeouts],
    caller: Person,
    job_id: JobId,
    request_id: RequestInPath,
    body: HandBack,
) -> DriverState:
    """Return a grant, and ask for one like it on another node."""
    command = commands.HandBack(job_id, request_id, body.replacement)
    await _act(loop, sql, timeouts, caller, job_id, lambda batch, _: batch.apply(command))
    return await poll_driver(loop, sql, timeouts, caller, job_id)


@router.post("/{job_id}/requests/{request_id}/run")
async def run_command(
    loop: Use[Loop],
    sql: Use[Sql],
    hooks: Use[Hooks],
    timeouts: Use[Timeouts],
    caller: Person,
    job_id: JobId,
    request_id: RequestInPath,
    spec: RunSpec,
) -> DriverTask:
    """Run a command under a grant. Its result and logs are those of the job's attempts."""
    found: list[tuple[str, int]] = []

    def act(batch: Batch, job: Job) -> None:
        hooks.check_work(job.owner)
        grant = batch.apply(commands.RunCommand(job_id, request_id, spec.time_limit))
        stage, definition = grant.stage, spec.model_dump(exclude={"key"})
        if shipped:
            definition["ship"] = shipped[0]
        row = {"stage_id": stage.id, "task": stage.size - 1, "job_id": job_id, "key": spec.key}
        batch.additions.commands.append(row | {"definition": definition})
        found[:] = [(stage.rules.name, stage.size - 1)]

    await _check(sql, timeouts, caller, job_id)
    shipped = await sql.read(shipments.of_job, job_id) if spec.cwd is None else ()
    async with sql.lock(job_id, spec.key):
        if earlier := await sql.read(jobs.command_by_key, job_id, spec.key):
            found.append(earlier)
        else:
            await _act(loop, sql, timeouts, caller, job_id, act)
    return {"stage": found[0][0], "task": found[0][1]}


@router.post("/{job_id}/close")
async def close_driver(
    loop: Use[Loop],
    sql: Use[Sql],
    timeouts: Use[Timeouts],
    caller: Person,
    job_id: JobId,
    end: DriverEnd | None = None,
) -> JobInfo:
    """Give back every grant, stop what still runs, and end the job in the given state."""
    await _check(sql, timeouts, caller, job_id)

    def apply(batch: Batch) -> None:
        if job_id in batch.cluster.jobs:
            batch.apply(commands.CloseDriver(job_id, (end or DriverEnd()).state))

    await loop.change(apply)
    return await get_job(loop, sql, caller, job_id)


async def _check(sql: Sql, timeouts: Timeouts, caller: Caller, job_id: int) -> float:
    """Refuse anyone else's job, count the call as a heartbeat, and give the heartbeat timeout."""
    row = await sql.read(readable, job_id, caller)
    if not row["driver"]:
        raise Problem(409, "not_a_driver", f"job {job_id} is an ordinary job, not a driver's")
    if caller.name == row["owner"]:
        timeouts.note_driver(job_id)
    return float(row["driver"]["heartbeat_timeout"])


async def _act(
    loop: Loop, sql: Sql, timeouts: Timeouts, caller: Caller, job_id: int, act: Callable[[Batch, Job], None]
) -> None:
    await _check(sql, timeouts, caller, job_id)

    def apply(batch: Batch) -> None:
        job = batch.cluster.jobs.get(job_id)
        if job is None or job.cancelling:
            message = f"job {job_id} was closed or cancelled, or missed its heartbeat; open a new driver"
            raise Problem(409, "driver_ended", message)
        act(batch, job)

    await loop.change(apply)


def _state(job: Job | None) -> DriverState | None:
    if job is None or job.driver is None:
        return None
    revoked: list[Any] = [{"request": key, "cause": cause} for key, cause in job.driver.revoked.items()]
    return {
        "job": job.id,
        # The end of a command is news even when its grant has already been released or revoked.
        "version": job.driver.version + sum(stage.finished for stage in job.stages.values()),
        "open": not job.cancelling,
        "waiting": [key for key, request in job.driver.requests.items() if request.tasks],
        "grants": [
            {
                "request": key,
                "grant": grant.id,
                "type": grant.stage.rules.name,
                "node": grant.node.name,
                "gpus": list(grant.devices),
                "task": grant.attempt.task if grant.attempt else None,
            }
            for key, grant in queries.driver_grants(job).items()
        ],
        "revoked": revoked,
        "peak_grants": {name: stage.peak_grants for name, stage in job.stages.items()},
    }
