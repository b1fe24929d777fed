"""Settings, limits, the audit, pruning, webhooks and the server's look at itself."""

from typing import Annotated

from fastapi import APIRouter, Query

from fairgrant.api.features.operations import AuditEntry, Check, DeliveryInfo, LimitInfo, Pruned, SettingsInfo
from fairgrant.api.features.settings import Pruning, SettingsChange
from fairgrant.api.fields import Title
from fairgrant.api.views import Page
from fairgrant.features.doctor import checks as doctor
from fairgrant.features.retention import store as pruning
from fairgrant.features.webhooks import store as webhooks
from fairgrant.server.auth import audit
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.context import Server
from fairgrant.server.http.parameters import (
    Admin,
    JobId,
    Limit,
    NameCursor,
    NameFilter,
    Paged,
    Person,
    TheServer,
    page_by_name,
    page_by_place,
)
from fairgrant.server.problems import Problem
from fairgrant.server.routes.jobs import existing, readable
from fairgrant.store.audit import list_entries

router = APIRouter(tags=["operations"])


@router.get("/settings")
async def get_settings(server: TheServer, caller: Person) -> SettingsInfo:
    """Retention, users' limits and the hosts for webhooks."""
    return server.operations.settings


@router.patch("/settings")
async def change_settings(server: TheServer, caller: Admin, change: SettingsChange) -> SettingsInfo:
    """Change the settings that are named, with effect at once."""
    return await server.operations.change_settings(caller, change)


@router.get("/limits")
async def list_limits(
    server: TheServer, caller: Person, limit: Limit = 100, cursor: NameCursor = None
) -> Page[LimitInfo]:
    """Waiting jobs and stored bytes beside their limits: everyone's for an admin, or else the caller's."""
    quotas = server.operations.quotas
    people = {name for name, user in server.accounts.users.items() if user["role"] != "agent"}
    names = people | (+quotas.stored).keys() if caller.admin else {caller.name}
    return page_by_name([(name, quotas.describe(name)) for name in names], limit, cursor)


@router.get("/audit")
async def list_audit(
    server: TheServer,
    caller: Admin,
    window: Paged,
    user: NameFilter = None,
    action: Annotated[Title | None, Query(description="Like queue.set, or queue for all of them.")] = None,
    subject: Annotated[Title | None, Query()] = None,
) -> Page[AuditEntry]:
    """What admins have changed, newest first."""
    return await server.read(list_entries, window, user, action, subject)


@router.post("/prune")
async def prune(server: TheServer, caller: Admin, what: Pruning) -> Pruned:
    """Remove old jobs, or only their logs. Reports keep their usage."""
    return await prune_as_of(server, caller, what, server.loop.now())


async def prune_as_of(server: Server, caller: Caller, what: Pruning, moment: float) -> Pruned:
    if not what.dry_run:
        # First, since pruning takes many commits and may be cut short.
        await server.operations.write(audit.Entry(caller, "prune", **what.model_dump(exclude={"dry_run"})))
    before = moment - what.older_than
    try:
        return await server.operations.pruner.prune(before, logs_only=what.logs_only, dry_run=what.dry_run)
    except OSError as error:
        raise Problem(
            507, "disk_full", f"log files cannot be deleted ({error}); check the data folder"
        ) from None


@router.delete("/jobs/{job_id}", status_code=204, tags=["jobs"])
async def delete_job(server: TheServer, caller: Person, job_id: JobId) -> None:
    """Remove a job that has ended, with its logs. Reports keep its usage."""
    row = await server.read(existing, job_id)
    if not caller.admin and caller.name != row["owner"]:
        raise Problem(
            403, "not_owner", f"job {job_id} belongs to {row['owner']}; only they and admins may delete it"
        )
    entries = audit.of_job(caller, "remove", row)
    if await server.operations.pruner.remove(await server.read(pruning.summaries, [job_id]), *entries):
        server.operations.pruner.wake()
        return
    await server.read(existing, job_id)
    awaiting = await server.loop.inspect(
        lambda cluster: [job.id for job in cluster.dependants.get(job_id, ()) if job_id not in cluster.jobs]
    )
    if awaiting:
        raise Problem(
            409, "job_awaited", f"job {awaiting[0]} is waiting for job {job_id}; cancel that one first"
        )
    raise Problem(409, "job_live", f"job {job_id} has not ended; cancel it, or wait")


@router.get("/jobs/{job_id}/webhooks", tags=["jobs"])
async def list_deliveries(
    server: TheServer, caller: Person, job_id: JobId, window: Paged
) -> Page[DeliveryInfo]:
    """A job's webhooks, oldest first: one for each time that it has ended."""
    await server.read(readable, job_id, caller)
    return page_by_place(await server.read(webhooks.of_job, job_id), window)


@router.get("/doctor")
async def list_checks(server: TheServer, caller: Person, window: Paged) -> Page[Check]:
    """What is well and what is not. Admins get more checks."""
    return page_by_place(await doctor.examine(server, caller), window)
