"""Accepting a job, exactly once."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from fastapi import APIRouter
from pydantic import BaseModel
from pydantic_core import to_json

from fairgrant import translate
from fairgrant.api.jobs import JobSpec
from fairgrant.api.queues import full_path
from fairgrant.api.submitter import Submitter
from fairgrant.api.views import JobInfo
from fairgrant.core import commands
from fairgrant.core.model import Job
from fairgrant.features.scripts import service as scripts
from fairgrant.features.users.routes import get_webhook_secret
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.context import Server
from fairgrant.server.http.parameters import IdempotencyKey, Person, TheServer, one_at_a_time
from fairgrant.server.loop import Batch
from fairgrant.server.problems import Problem, unavailable
from fairgrant.store import jobs, load, rows, views
from fairgrant.store.environments import Environment
from fairgrant.store.rows import Submission
from fairgrant.store.tables import ITEMS_PER_CHUNK

router = APIRouter(tags=["jobs"])

Answer = TypeVar("Answer")

_TASKS_ON_THE_LOOP = 2000


@router.post("/jobs", status_code=201)
async def submit_job(
    server: TheServer, caller: Person, spec: JobSpec, idempotency_key: IdempotencyKey = None
) -> JobInfo:
    """Submit a job. The reply comes once it is durable."""
    mark = await _off_loop_if(_is_large(spec), lambda: _checked_fingerprint(spec, idempotency_key))
    if spec.stages[0].script is None:
        return await _submit(server, caller, spec, idempotency_key, mark, {})
    async with scripts.settled(server, caller.name, spec) as of_script:
        return await _submit(server, caller, spec, idempotency_key, mark, of_script)


def _is_large(spec: JobSpec) -> bool:
    return sum(stage.size for stage in spec.stages if stage.items or stage.output) > _TASKS_ON_THE_LOOP


async def _off_loop_if(is_slow: bool, work: Callable[[], Answer]) -> Answer:
    return await asyncio.to_thread(work) if is_slow else work()


def _checked_fingerprint(spec: JobSpec, key: str | None) -> str | None:
    try:
        spec.check_outputs()
    except ValueError as error:
        raise Problem.invalid(("output", str(error))) from None
    return fingerprint(spec, key)


async def _submit(
    server: Server,
    caller: Caller,
    spec: JobSpec,
    key: str | None,
    mark: str | None,
    of_script: dict[str, Any],
) -> JobInfo:
    named = named_queue(spec.queue)
    definitions = [translate.stage_definition(stage) | of_script for stage in spec.stages]
    stages = [
        (translate.stage_rules(stage.name, definition), stage.size)
        for stage, definition in zip(spec.stages, definitions, strict=True)
    ]
    shipped = list({stage.ship for stage in spec.stages if stage.ship})
    after_jobs = list(dict.fromkeys(spec.after_jobs))
    name = spec.title
    size = len(to_json([name, spec.webhook, definitions, after_jobs, [stage.items for stage in spec.stages]]))
    submission = Submission(name, after_jobs, key, mark, spec.webhook, size, *to_store(spec.submitter))

    def apply(batch: Batch) -> Job:
        after = batch.fetched or {}
        if unknown := [other for other in after_jobs if other not in after]:
            raise Problem.invalid(
                ("after_jobs", f"there is no job {unknown[0]}; `fairgrant jobs` lists them")
            )
        server.operations.quotas.admit(batch, caller.name, submission.size)
        queue = batch.apply(commands.ChooseQueue(caller, named, [rules.kind.shape for rules, _ in stages]))
        if of_script:
            of_script["batch"]["variables"]["SLURM_JOB_PARTITION"] = queue.path.removeprefix("root.")
        job = batch.apply(
            commands.Submit(
                caller.name, queue.path, stages, spec.priority, spec.held, after, spec.after_outcomes
            )
        )
        batch.additions.jobs[job.id] = submission
        server.shipments.record(batch, job.id, shipped)
        for stage, given, definition in zip(job.stages.values(), spec.stages, definitions, strict=True):
            batch.additions.stages[stage.id] = definition
            if given.items:
                batch.additions.items[stage.id] = given.items
        return job

    fetch = (lambda connection: load.endings(connection, after_jobs)) if after_jobs else None

    def commit() -> Awaitable[JobInfo]:
        return server.loop.change(apply, lambda batch, job: accepted(server, batch, job), fetch)

    return await once(
        server, caller, submission, lambda: server.shipments.naming(caller.name, shipped, commit)
    )


def named_queue(name: str | None) -> str | None:
    try:
        return None if name is None else full_path(name)
    except ValueError as error:
        raise Problem.invalid(("queue", str(error))) from None


def fingerprint(body: BaseModel, key: str | None) -> str | None:
    """Only what was asked for counts, so that a repeat matches after an upgrade, or from another shell."""
    if key is None:
        return None
    return hashlib.sha256(
        body.model_dump_json(exclude_unset=True, exclude={"submitter"}).encode()
    ).hexdigest()


def to_store(submitter: Submitter | None) -> tuple[rows.Row | None, Environment | None]:
    if submitter is None:
        return None, None
    facts = {"variables": len(submitter.env), **submitter.model_dump(exclude={"env"})}
    return facts, Environment.of(submitter.env) if submitter.env else None


def accepted(server: Server, batch: Batch, job: Job) -> JobInfo:
    """Describe a job from the rows just written, and keep at hand what its first orders will need."""
    added = batch.additions
    for stage in job.stages.values():
        if stage.grants:
            server.remember(added.stages[stage.id], jobs.definition, stage.id)
            if items := added.items.get(stage.id):
                server.remember(items[:ITEMS_PER_CHUNK], jobs.item_chunk, stage.id, 0)
    stage_rows = [rows.new_stage(stage, added.stages[stage.id]) for stage in job.stages.values()]
    return views.job(rows.new_job(job, added.jobs[job.id]), stage_rows, with_env=True)


async def once(
    server: Server, caller: Caller, submission: Submission, create: Callable[[], Awaitable[JobInfo]]
) -> JobInfo:
    key = submission.idempotency_key
    if key is None:
        await _check_webhook(server, caller, submission.webhook)
        return await create()
    async with one_at_a_time(server, (caller.name, key)):
        # An earlier try whose commit is in doubt has landed, or never will, only once the loop has reloaded.
        if server.loop.trouble:
            raise unavailable(server.loop.trouble)
        earlier = await server.keys.job_row(caller.name, key)
        if earlier is None:
            await _check_webhook(server, caller, submission.webhook)
            return await create()
    if earlier["fingerprint"] != submission.fingerprint:
        message = f"this Idempotency-Key made job {earlier['id']} from another body; use a new key"
        raise Problem(409, "key_reused", message)
    return (await server.read(jobs.describe, [earlier], caller))[0]


async def _check_webhook(server: Server, caller: Caller, url: str | None) -> None:
    if url is not None:
        if refusal := server.operations.webhooks.refusal(url):
            raise Problem.invalid(("webhook", refusal))
        # It is made at first need.
        await get_webhook_secret(server, caller, caller.name)
