"""Listings of requests, grants, copies and preemptions."""

from fastapi import APIRouter
from sqlalchemy import ColumnElement, Table, select

from fairgrant.api.views import CopyInfo, GrantInfo, Page, PreemptionInfo, RequestInfo
from fairgrant.server.http.parameters import JobFilter, NameFilter, Paged, Person, WithEnded
from fairgrant.server.parts import Use
from fairgrant.server.sql import Sql
from fairgrant.store.reading import views
from fairgrant.store.tables import copies, grants, preemptions, requests

router = APIRouter(tags=["records"])


@router.get("/requests")
async def list_requests(
    sql: Use[Sql], caller: Person, window: Paged, job: JobFilter = None, ended: WithEnded = False
) -> Page[RequestInfo]:
    """Requests that still want a slot, or with `all` every one."""
    live = () if ended else (requests.c.ended_at.is_(None), requests.c.slots > 0)
    query = views.REQUESTS.where(*live, *_equal(requests, job_id=job))
    return await sql.read(window.page, query, requests.c.id, views.request)


@router.get("/grants")
async def list_grants(
    sql: Use[Sql],
    caller: Person,
    window: Paged,
    job: JobFilter = None,
    node: NameFilter = None,
    ended: WithEnded = False,
) -> Page[GrantInfo]:
    """Grants that are held, or with `all` every one."""
    live = () if ended else (grants.c.ended_at.is_(None),)
    query = views.GRANTS.where(*live, *_equal(grants, job_id=job, node=node))
    return await sql.read(window.page, query, grants.c.id, views.grant)


@router.get("/copies")
async def list_copies(sql: Use[Sql], caller: Person, window: Paged, job: JobFilter = None) -> Page[CopyInfo]:
    """Speculative copies, newest first."""
    query = views.COPIES.where(*_equal(copies, job_id=job))
    return await sql.read(window.page, query, copies.c.id, views.copy, newest_first=True)


@router.get("/preemptions")
async def list_preemptions(
    sql: Use[Sql], caller: Person, window: Paged, job: JobFilter = None
) -> Page[PreemptionInfo]:
    """Preemptions, newest first. `job` matches the victim or the gainer."""
    query = select(preemptions)
    if job is not None:
        query = query.where((preemptions.c.job_id == job) | (preemptions.c.for_job == job))
    return await sql.read(window.page, query, preemptions.c.id, views.preemption, newest_first=True)


def _equal(table: Table, **wanted: object) -> list[ColumnElement[bool]]:
    return [table.c[name] == value for name, value in wanted.items() if value is not None]
