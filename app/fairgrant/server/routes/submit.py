"""Accepting a job, exactly once."""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel
from pydantic_core import to_json
from sqlalchemy import Connection

from fairgrant import translate
from fairgrant.api.jobs import JobSpec
from fairgrant.api.submitter import Submitter
from fairgrant.api.views import JobInfo
from fairgrant.core import commands
from fairgrant.core.model import Job
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.hooks import Hooks
from fairgrant.server.http.parameters import IdempotencyKey, Person, named_queue
from fairgrant.server.loop import Batch, Loop
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem, checking, unavailable
from fairgrant.server.sql import Sql
from fairgrant.store import environments, load, rows
from fairgrant.store.environments import Environment
from fairgrant.store.reading import jobs, views
from fairgrant.store.rows import Submission
from fairgrant.store.tables import ITEMS_PER_CHUNK
from fairgrant.translate import Definition

router = APIRouter(tags=["jobs"])


_TASKS_ON_THE_LOOP = 2000


@router.post("/jobs", status_code=201)
async def submit_job(
    loop: Use[Loop],
    sql: Use[Sql],
    hooks: Use[Hooks],
    caller: Person,
    spec: JobSpec,
    idempotency_key: IdempotencyKey = None,
) -> JobInfo:
    """Submit a job. The reply comes once it is durable."""
    check = partial(_checked_fingerprint, spec, idempotency_key)
    mark = await asyncio.to_thread(check) if _is_large(spec) else check()
    async with AsyncExitStack() as stack:
        extras: Definition = {}
        for hook in hooks.around_spec:
            await stack.enter_async_context(hook(caller, spec, extras))
        return await _submit(loop, sql, hooks, caller, spec, idempotency_key, mark, extras)


def _is_large(spec: JobSpec) -> bool:
    return sum(stage.size for stage in spec.stages if stage.items or stage.output) > _TASKS_ON_THE_LOOP


def _checked_fingerprint(spec: JobSpec, key: str | None) -> str | None:
    with checking("output"):
        spec.check_outputs()
    return fingerprint(spec, key)


async def _submit(
    loop: Loop,
    sql: Sql,
    hooks: Hooks,
    caller: Caller,
    spec: JobSpec,
    key: str | None,
    mark: str | None,
    extras: Definition,
) -> JobInfo:
    named = named_queue(spec.queue)
    definitions = [translate.stage_definition(stage) | extras for stage in spec.stages]
    stages = [
        (translate.stage_rules(stage.name, definition), stage.size)
        for stage, definition in zip(spec.stages, definitions, strict=True)
    ]
    shipped = list({stage.ship for stage in spec.stages if stage.ship})
    after_jobs = list(dict.fromkeys(spec.after_jobs))
    name = spec.title
    size = len(to_json([name, spec.webhook, definitions, after_jobs, [stage.items for stage in spec.stages]]))
    submission = Submission(
        name, after_jobs, key, mark, spec.webhook, size, *to_store(spec.submitter), shipped
    )

    def add(batch: Batch) -> Job:
        after = batch.fetched or {}
        if unknown := [other for other in after_jobs if other not in after]:
            raise Problem.invalid(
                ("after_jobs", f"there is no job {unknown[0]}; `fairgrant jobs` lists them")
            )
        for admit in hooks.admit_job:
            admit(batch, caller.name, size)
        queue = batch.apply(commands.ChooseQueue(caller, named, [rules.kind.shape for rules, _ in stages]))

        job = batch.apply(
            commands.Submit(
                caller.name, queue.path, stages, spec.priority, spec.held, after, spec.after_outcomes
            )
        )

        for stage, given, definition in zip(job.stages.values(), spec.stages, definitions, strict=True):
            batch.additions.stages[stage.id] = definition
            if given.items:
                batch.additions.items[stage.id] = given.items
        return job

    fetch = (lambda connection: load.endings(connection, after_jobs)) if after_jobs else None

    return await once(loop, sql, hooks, caller, submission, add, fetch)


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


def _accepted(sql: Sql, batch: Batch, job: Job) -> JobInfo:
    """Describe a job from the rows just written, and keep at hand what its first orders will need."""
    added = batch.additions
    if job.grants:
        facts, environment = added.jobs[job.id].submitter, added.jobs[job.id].environment
        submitter = environments.as_submitter(facts, environment.text if environment else None)
        sql.cache.put((environments.submitter_of, job.id), submitter)
    for stage in job.stages.values():
        if stage.grants:
            sql.cache.put((jobs.definition, stage.id), added.stages[stage.id])
            if items := added.items.get(stage.id):
                sql.cache.put((jobs.item_chunk, stage.id, 0), items[:ITEMS_PER_CHUNK])
    stage_rows = [rows.new_stage(stage, added.stages[stage.id]) for stage in job.stages.values()]
    return views.job(rows.new_job(job, added.jobs[job.id]), stage_rows, with_env=True)


async def once(
    loop: Loop,
    sql: Sql,
    hooks: Hooks,
    caller: Caller,
    submission: Submission,
    add: Callable[[Batch], Job],
    fetch: Callable[[Connection], Any] | None = None,
) -> JobInfo:
    """Commit the job that `add` gives the core, unless its idempotency key has made one already."""

    def apply(batch: Batch) -> Job:
        job = add(batch)
        batch.additions.jobs[job.id] = submission
        for hook in hooks.on_new_job:
            hook(batch, job)
        return job

    async with AsyncExitStack() as stack:
        if (key := submission.idempotency_key) is not None:
            await stack.enter_async_context(sql.lock(caller.name, key))
            # An earlier try whose commit is in doubt has landed, or never will, only after a reload.
            if loop.trouble:
                raise unavailable(loop.trouble)
            if earlier := await sql.job_by_key(caller.name, key):
                if earlier["fingerprint"] != submission.fingerprint:
                    message = (
                        f"this Idempotency-Key made job {earlier['id']} from another body; use a new key"
                    )
                    raise Problem(409, "key_reused", message)
                return (await sql.read(jobs.describe, [earlier], caller))[0]
        for hook in hooks.around_new_job:
            await stack.enter_async_context(hook(caller, submission))
        return await loop.change_and_read(apply, lambda batch, job: _accepted(sql, batch, job), fetch)
