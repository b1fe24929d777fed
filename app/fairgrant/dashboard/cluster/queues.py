"""The tree of queues, and one queue."""

from typing import Any

from fastapi import APIRouter, Response

from fairgrant.dashboard import charts
from fairgrant.dashboard import queries as pages
from fairgrant.dashboard.cluster import queue_form, tree
from fairgrant.dashboard.visit import PageNumber, Visit, Visitor, Word
from fairgrant.dashboard.work import jobs
from fairgrant.server.http.parameters import QueueInPath
from fairgrant.server.problems import Problem

router = APIRouter()

ROWS = 100
# A larger tree starts folded.
_UNFOLDED_QUEUES = 40


def _rows(visit: Visit, queues: tree.Tree, top: str, resource: str, page: int) -> dict[str, Any]:
    search, busy_only = visit.query.get("search", "").strip().lower(), visit.query.get("show") == "busy"
    every = list(queues.walk(top, None))
    parents = {path for path, _ in every if path in queues.children}
    asked = visit.query.get("open", "all" if len(every) <= _UNFOLDED_QUEUES else "none")
    opened = parents if asked == "all" else parents.intersection(f"root.{name}" for name in asked.split(","))
    rows = [(path, 0) for path, _ in every if search in path.lower()] if search else queues.walk(top, opened)
    shown = [row for row in rows if not busy_only or tree.is_busy(queues.queues[row[0]])]
    bars = tree.bars(queues, shown[(page - 1) * ROWS : page * ROWS], resource, nested=not search)

    def toggled(path: str) -> str:
        return visit.here(open=",".join(sorted(each[5:] for each in opened ^ {path})) or "none")

    return {
        "tree": queues,
        "resource": resource,
        "bars": bars,
        "scale": tree.scale(queues, bars, resource),
        "opened": opened,
        "parents": parents,
        "toggled": None if search else toggled,
        "page": page,
        "more": len(shown) > page * ROWS,
    }


@router.get("/queues")
async def queues_page(visit: Visitor, resource: Word = "", page: PageNumber = 1) -> Response:
    queues = await visit.look(tree.Tree)
    return await visit.page(
        "cluster/queues.html", **_rows(visit, queues, "root", queues.resource(resource), page)
    )


@router.get("/queues/{path}")
async def queue_page(
    visit: Visitor, path: QueueInPath, resource: Word = "", span: Word = "", page: PageNumber = 1
) -> Response:
    queues = await visit.look(tree.Tree)
    if path not in queues.queues:
        raise Problem(404, "no_such_queue", f"there is no queue {path}; it may have been removed")
    period, resource = charts.Period.of(visit, span), queues.resource(resource)
    chart = charts.over_time(
        period,
        await period.points(visit, f"queue:{resource}"),
        resource,
        charts.line("Used", "area", visit.colour(path), charts.number(path)),
        charts.line("Fair share", "limit", "text", charts.number(path, 1)),
    )
    live = pages.JobFilter(states=("waiting", "running"), queue=path)
    return await visit.page(
        "cluster/queue.html",
        queue=queues.queues[path],
        own={name: tree.bars(queues, [(path, 0)], name)[0] for name in queues.resources},
        settings=queue_form.described(queues.queues[path]),
        period=period,
        chart=chart,
        listing=await jobs.listing(visit, live, "id", 1, 10),
        **_rows(visit, queues, path, resource, page),
    )
