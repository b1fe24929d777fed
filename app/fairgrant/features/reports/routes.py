"""Reading the report."""

from datetime import datetime

from fastapi import APIRouter

from fairgrant.api.views import Page, ReportRow
from fairgrant.features.reports import report
from fairgrant.server.http.parameters import Paged, Person, page_by_place, period
from fairgrant.server.loop import Loop
from fairgrant.server.parts import Use
from fairgrant.server.sql import Sql

router = APIRouter(tags=["records"])


_WEEK = 7 * 86_400


@router.get("/report")
async def get_report(
    loop: Use[Loop],
    sql: Use[Sql],
    caller: Person,
    window: Paged,
    since: datetime | None = None,
    until: datetime | None = None,
    by: report.Grouping = "both",
) -> Page[ReportRow]:
    """Resource-hours, waits, and requested against used. A time with no offset is in UTC."""
    start, stop = period(since, until, loop.now(), _WEEK)
    return page_by_place(await sql.read(report.report, start, stop, by), window)
