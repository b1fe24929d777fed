"""Use, waiting work and shares over time."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Literal, TypeVar

from fastapi import APIRouter, Query
from pydantic import AfterValidator

from fairgrant.api.features.history import ClusterPoint, SharePoint
from fairgrant.api.fields import resource_name
from fairgrant.api.views import Page
from fairgrant.features.history import store as history
from fairgrant.features.history.recorder import Recorder
from fairgrant.features.history.store import Point
from fairgrant.server.http.parameters import Paged, Person, seconds_of
from fairgrant.server.loop import Loop
from fairgrant.server.parts import Use
from fairgrant.server.sql import Sql
from fairgrant.store.reading.paging import Window
from fairgrant.store.reading.views import timestamp

Item = TypeVar("Item")

router = APIRouter(prefix="/history", tags=["records"])

Since = Annotated[datetime | None, Query(description="An hour ago by default. With no offset, in UTC.")]


async def points(sql: Sql, recorder: Recorder, series: str, since: float, step: int) -> list[Point]:
    return await sql.read(history.read, series, since, step, recorder.unsaved)


def fairness_index(point: Point) -> float | None:
    total, defined = point.numbers["index"]
    return min(round(total / defined, 4), 1) if defined else None


@router.get("")
async def get_history(
    loop: Use[Loop],
    sql: Use[Sql],
    recorder: Use[Recorder],
    caller: Person,
    window: Paged,
    since: Since = None,
) -> Page[ClusterPoint]:
    """The cluster, oldest first. The further back `since` is, the longer the steps."""
    start, step = _period(loop, since)
    work = await points(sql, recorder, "work", start, step)
    resources = {point.at: point.numbers for point in await points(sql, recorder, "resources", start, step)}
    return _page(
        [point for point in work if point.at in resources],
        window,
        lambda point: {
            "at": timestamp(point.at),
            "seconds": point.seconds,
            "capacity": {name: capacity for name, (_, capacity) in resources[point.at].items()},
            "used": {name: used for name, (used, _) in resources[point.at].items()},
            "running": point.numbers["running"][0],
            "waiting": point.numbers["waiting"][0],
            "starts_per_second": point.numbers["starts"][0],
            "fairness_index": fairness_index(point),
        },
    )


@router.get("/shares")
async def get_share_history(
    loop: Use[Loop],
    sql: Use[Sql],
    recorder: Use[Recorder],
    caller: Person,
    window: Paged,
    by: Literal["queue", "user"] = "queue",
    resource: Annotated[str, AfterValidator(resource_name)] = "cpu",
    since: Since = None,
) -> Page[SharePoint]:
    """Use against fair share, oldest first."""
    return _page(
        await points(sql, recorder, f"{by}:{resource}", *_period(loop, since)),
        window,
        lambda point: {
            "at": timestamp(point.at),
            "seconds": point.seconds,
            "used": {name: used for name, (used, _) in point.numbers.items()},
            "fair_share": {name: share for name, (_, share) in point.numbers.items()},
        },
    )


def _period(loop: Loop, since: datetime | None) -> tuple[float, int]:
    now = loop.now()
    start = now - 3600 if since is None else seconds_of(since)
    return start, history.step_for(now - start)


def _page(found: Sequence[Point], window: Window, describe: Callable[[Point], Item]) -> Page[Item]:
    rest = [point for point in found if window.cursor is None or round(point.at * 1000) > window.cursor]
    cursor = str(round(rest[window.limit - 1].at * 1000)) if rest[window.limit :] else None
    return {"items": [describe(point) for point in rest[: window.limit]], "next": cursor}
