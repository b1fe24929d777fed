"""Reading requests, grants, copies and preemptions."""

from sqlalchemy import Connection, or_, select

from fairgrant.api.views import CopyInfo, GrantInfo, Page, PreemptionInfo, RequestInfo
from fairgrant.store import views
from fairgrant.store.paging import Window
from fairgrant.store.tables import copies, grants, jobs, preemptions, requests, stages

_STAGE = stages.c.name.label("stage")

REQUESTS = select(requests, _STAGE, jobs.c.queue).join(stages, stages.c.id == requests.c.stage_id).join(jobs)
GRANTS = (
    select(grants, requests.c.kind, requests.c.resources, _STAGE, jobs.c.queue)
    .join(requests, requests.c.id == grants.c.request_id)
    .join(stages, stages.c.id == requests.c.stage_id)
    .join(jobs)
)
COPIES = select(copies, _STAGE).join(stages, stages.c.id == copies.c.stage_id)


def list_requests(connection: Connection, window: Window, job: int | None, ended: bool) -> Page[RequestInfo]:
    query = REQUESTS
    if not ended:
        query = query.where(requests.c.ended_at.is_(None), requests.c.slots > 0)
    if job is not None:
        query = query.where(requests.c.job_id == job)
    rows, cursor = window.read(connection, query, requests.c.id)
    return {"items": [views.request(row) for row in rows], "next": cursor}


def list_grants(
    connection: Connection, window: Window, job: int | None, node: str | None, ended: bool
) -> Page[GrantInfo]:
    query = GRANTS
    if not ended:
        query = query.where(grants.c.ended_at.is_(None))
    if job is not None:
        query = query.where(grants.c.job_id == job)
    if node is not None:
        query = query.where(grants.c.node == node)
    rows, cursor = window.read(connection, query, grants.c.id)
    return {"items": [views.grant(row) for row in rows], "next": cursor}


def list_copies(connection: Connection, window: Window, job: int | None) -> Page[CopyInfo]:
    query = COPIES
    if job is not None:
        query = query.where(copies.c.job_id == job)
    rows, cursor = window.read(connection, query, copies.c.id, newest_first=True)
    return {"items": [views.copy(row) for row in rows], "next": cursor}


def list_preemptions(connection: Connection, window: Window, job: int | None) -> Page[PreemptionInfo]:
    query = select(preemptions)
    if job is not None:
        query = query.where(or_(preemptions.c.job_id == job, preemptions.c.for_job == job))
    rows, cursor = window.read(connection, query, preemptions.c.id, newest_first=True)
    return {"items": [views.preemption(row) for row in rows], "next": cursor}
