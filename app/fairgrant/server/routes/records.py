"""Listings of requests, grants, copies and preemptions, and the report."""

from datetime import UTC, datetime

from fastapi import APIRouter

from fairgrant.api.views import CopyInfo, GrantInfo, Page, PreemptionInfo, ReportRow, RequestInfo
from fairgrant.features.reports import report
from fairgrant.server.http.parameters import (
    JobFilter,
    NameFilter,
    Paged,
    Person,
    TheServer,
    WithEnded,
    page_by_place,
)
from fairgrant.server.problems import Problem
from fairgrant.store import records

router = APIRouter(tags=["records"])

_WEEK = 7 * 86_400


@router.get("/requests")
async def list_requests(
    server: TheServer, caller: Person, window: Paged, job: JobFilter = None, ended: WithEnded = False
) -> Page[RequestInfo]:
    """Requests that still want a slot, or with `all` every one."""
    return await server.read(records.list_requests, window, job, ended)


@router.get("/grants")
async def list_grants(
    server: TheServer,
    caller: Person,
    window: Paged,
    job: JobFilter = None,
    node: NameFilter = None,
    ended: WithEnded = False,
) -> Page[GrantInfo]:
    """Grants that are held, or with `all` every one."""
    return await server.read(records.list_grants, window, job, node, ended)


@router.get("/copies")
async def list_copies(
    server: TheServer, caller: Person, window: Paged, job: JobFilter = None
) -> Page[CopyInfo]:
    """Speculative copies, newest first."""
    return await server.read(records.list_copies, window, job)


@router.get("/preemptions")
async def list_preemptions(
    server: TheServer, caller: Person, window: Paged, job: JobFilter = None
) -> Page[PreemptionInfo]:
    """Preemptions, newest first. `job` matches the victim or the gainer."""
    return await server.read(records.list_preemptions, window, job)


@router.get("/report")
async def get_report(
    server: TheServer,
    caller: Person,
    window: Paged,
    since: datetime | None = None,
    until: datetime | None = None,
    by: report.Grouping = "both",
) -> Page[ReportRow]:
    """Resource-hours, waits, and requested against used. A time with no offset is in UTC."""
    start, stop = period(since, until, server.loop.now(), _WEEK)
    return page_by_place(await server.read(report.report, start, stop, by), window)


def period(since: datetime | None, until: datetime | None, now: float, usual: float) -> tuple[float, float]:
    stop = now if until is None else _seconds(until)
    start = stop - usual if since is None else _seconds(since)
    if start > stop:
        raise Problem.invalid(("since", "this is later than until; swap them"))
    return max(min(start, now), 0), max(min(stop, now), 0)


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
