"""Pruning old jobs, and deleting one."""

from fastapi import APIRouter

from fairgrant.api.features.operations import Pruned
from fairgrant.api.features.settings import Pruning
from fairgrant.features.retention import store as pruning
from fairgrant.features.retention.pruner import Pruner
from fairgrant.server.auth import audit
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.http.parameters import Admin, JobId, Person
from fairgrant.server.loop import Loop
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem
from fairgrant.server.routes.jobs import existing
from fairgrant.server.sql import Sql

router = APIRouter(tags=["operations"])


@router.post("/prune")
async def prune(loop: Use[Loop], pruner: Use[Pruner], caller: Admin, what: Pruning) -> Pruned:
    """Remove old jobs, or only their logs. Reports keep their usage."""
    return await prune_as_of(loop, pruner, caller, what, loop.now())


async def prune_as_of(loop: Loop, pruner: Pruner, caller: Caller, what: Pruning, moment: float) -> Pruned:
    if not what.dry_run:
        # First, since pruning takes many commits and may be cut short.
        await loop.write(audit.Entry(caller, "prune", **what.model_dump(exclude={"dry_run"})))
    before = moment - what.older_than
    try:
        return await pruner.prune(before, logs_only=what.logs_only, dry_run=what.dry_run)
    except OSError as error:
        raise Problem(
            507, "disk_full", f"log files cannot be deleted ({error}); check the data folder"
        ) from None


@router.delete("/jobs/{job_id}", status_code=204, tags=["jobs"])
async def delete_job(
    loop: Use[Loop], sql: Use[Sql], pruner: Use[Pruner], caller: Person, job_id: JobId
) -> None:
    """Remove a job that has ended, with its logs. Reports keep its usage."""
    row = await sql.read(existing, job_id)
    if not caller.admin and caller.name != row["owner"]:
        raise Problem(
            403, "not_owner", f"job {job_id} belongs to {row['owner']}; only they and admins may delete it"
        )
    entries = audit.of_job(caller, "remove", row)
    if await pruner.remove(await sql.read(pruning.summaries, [job_id]), *entries):
        pruner.wake()
        return
    await sql.read(existing, job_id)
    awaiting = await loop.inspect(
        lambda cluster: [job.id for job in cluster.dependants.get(job_id, ()) if job_id not in cluster.jobs]
    )
    if awaiting:
        raise Problem(
            409, "job_awaited", f"job {awaiting[0]} is waiting for job {job_id}; cancel that one first"
        )
    raise Problem(409, "job_live", f"job {job_id} has not ended; cancel it, or wait")
