"""The dashboard's own queries. Each reads a bounded number of rows, however much is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Index, RowMapping, case, func, select

from fairgrant.api.views import AttemptInfo, GrantInfo, RequestInfo
from fairgrant.store.reading import attempts as attempt_store
from fairgrant.store.reading import jobs as job_store
from fairgrant.store.reading import views
from fairgrant.store.reading.attempts import NOT_WON
from fairgrant.store.tables import attempts, copies, grants, jobs, preemptions, requests, stages

SAMPLE = 500

Index(
    "attempts_not_won",
    attempts.c.job_id,
    attempts.c.state,
    attempts.c.id,
    sqlite_where=NOT_WON,
    postgresql_where=NOT_WON,
)
Index("jobs_by_name", jobs.c.name, jobs.c.id)
Index("jobs_by_owner", jobs.c.owner, jobs.c.id)
Index("jobs_by_queue", jobs.c.queue, jobs.c.id)

JOB_ORDERS: dict[str, ColumnElement[Any]] = {
    "id": jobs.c.id,
    "name": jobs.c.name,
    "owner": jobs.c.owner,
    "queue": jobs.c.queue,
    "state": jobs.c.state,
    "time": jobs.c.ended_at - jobs.c.started_at,
}

_COUNTED = ("running", "succeeded", "failed", "cancelled")
_LISTED = (
    select(
        *(jobs.c[name] for name in ("id", "name", "owner", "queue", "state", "held", "cancelling")),
        *(jobs.c[name] for name in ("submitted_at", "started_at", "ended_at")),
        jobs.c.driver.is_not(None).label("driver"),
        func.max(case((stages.c.position > 0, 0), (stages.c.definition["gang"].as_boolean(), 1))).label(
            "gang"
        ),
        *(func.sum(stages.c[name]).label(name) for name in ("size", *_COUNTED)),
    )
    .outerjoin(stages)
    .group_by(jobs.c.id)
)
_SPANS = select(
    *(attempts.c[name] for name in ("id", "job_id", "stage_id", "task", "number", "node", "state")),
    *(attempts.c[name] for name in ("speculative", "progress", "started_at", "ended_at")),
)


@dataclass(frozen=True, slots=True)
class JobFilter:
    search: str = ""
    states: tuple[str, ...] = ()
    queue: str = ""
    owner: str = ""


def matching(connection: Connection, wanted: JobFilter) -> list[ColumnElement[bool]]:
    conditions = job_store.matching(wanted.states, wanted.queue, wanted.owner, None)
    if wanted.search:
        # SQLite's LIKE ignores case already, and lowering every name would treble the cost of a search.
        contains = jobs.c.name.contains if connection.dialect.name == "sqlite" else jobs.c.name.icontains
        match: ColumnElement[bool] = contains(wanted.search, autoescape=True)
        number = wanted.search.removeprefix("#")
        conditions.append(
            match | (jobs.c.id == int(number)) if number.isdecimal() and not number[18:] else match
        )
    return conditions


def list_jobs(
    connection: Connection, wanted: JobFilter, sort: str, skip: int, limit: int, now: float
) -> list[dict[str, Any]]:
    """With their counts of tasks. `sort` is a key of JOB_ORDERS, with a minus for descending."""
    query = select(jobs.c.id).where(*matching(connection, wanted))
    key = JOB_ORDERS[sort.lstrip("-")]
    if sort.endswith("time"):
        key = func.coalesce(key, now - jobs.c.started_at, -1)
    order = (key.desc(), jobs.c.id.desc()) if sort.startswith("-") else (key, jobs.c.id)
    ids = connection.scalars(query.order_by(*order).offset(skip).limit(limit)).all()
    rows = {row["id"]: row for row in connection.execute(_LISTED.where(jobs.c.id.in_(ids))).mappings()}
    return [_listed(rows[each]) for each in ids if each in rows]


def _listed(row: RowMapping) -> dict[str, Any]:
    counts = {state: row[state] or 0 for state in _COUNTED}
    return {**row, "tasks": {"waiting": (row["size"] or 0) - sum(counts.values()), **counts}}


def job_names(connection: Connection, ids: tuple[int, ...]) -> dict[int, str]:
    query = select(jobs.c.id, jobs.c.name).where(jobs.c.id.in_(ids))
    return {row.id: row.name for row in connection.execute(query)}


def failed_jobs(connection: Connection, since: float, limit: int) -> Sequence[RowMapping]:
    """The last to fail among the latest failed jobs, if that was since then."""
    query = select(jobs.c.id, jobs.c.name, jobs.c.owner, jobs.c.ended_at).where(jobs.c.state == "failed")
    rows = connection.execute(query.order_by(jobs.c.id.desc()).limit(100)).mappings()
    return sorted((row for row in rows if row["ended_at"] >= since), key=lambda row: -row["ended_at"])[:limit]


def recent_waits(connection: Connection, since: float) -> list[tuple[str, float]]:
    """The queue and the wait of those among the latest jobs that started since then."""
    query = select(jobs.c.queue, jobs.c.submitted_at, jobs.c.started_at).order_by(jobs.c.id.desc())
    rows = connection.execute(query.limit(SAMPLE))
    return [(queue, start - submit) for queue, submit, start in rows if start is not None and start >= since]


def latest_attempts(
    connection: Connection, job_id: int, state: str, before: int | None, limit: int
) -> list[AttemptInfo]:
    query = attempt_store.SUMMARIES.where(attempts.c.job_id == job_id)
    if state:
        query = query.where(attempts.c.state == state, *([] if state == "succeeded" else [NOT_WON]))
    if before is not None:
        query = query.where(attempts.c.id < before)
    rows = connection.execute(query.order_by(attempts.c.id.desc()).limit(limit)).mappings().all()
    return attempt_store.describe(connection, job_id, rows)


def any_fell_short(connection: Connection, job_id: int) -> bool:
    short = (attempts.c.job_id == job_id, attempts.c.state.in_(("failed", "lost")), NOT_WON)
    return connection.scalar(select(attempts.c.id).where(*short).limit(1)) is not None


def measures(connection: Connection, job_id: int, stage: str) -> Sequence[RowMapping]:
    """What the attempts of a stage's last tasks took."""
    stage_id = connection.scalar(select(stages.c.id).where(stages.c.job_id == job_id, stages.c.name == stage))
    names = ("state", "started_at", "ended_at", "cpu_seconds", "peak_memory")
    query = select(*(attempts.c[name] for name in names)).where(attempts.c.stage_id == stage_id)
    return connection.execute(query.order_by(attempts.c.task.desc()).limit(SAMPLE)).mappings().all()


def latest_requests(connection: Connection, job_id: int, limit: int) -> list[RequestInfo]:
    query = views.REQUESTS.where(requests.c.job_id == job_id).order_by(requests.c.id.desc())
    return [views.request(row) for row in connection.execute(query.limit(limit)).mappings()]


def latest_grants(connection: Connection, job_id: int, limit: int) -> list[GrantInfo]:
    query = views.GRANTS.where(grants.c.job_id == job_id).order_by(grants.c.id.desc())
    return [views.grant(row) for row in connection.execute(query.limit(limit)).mappings()]


def spans(connection: Connection, job_id: int | None, limit: int) -> list[dict[str, Any]]:
    """The latest attempts of a job or of all, each with its stage's name."""
    query = _SPANS if job_id is None else _SPANS.where(attempts.c.job_id == job_id)
    keys = query.selected_columns.keys()
    rows = connection.execute(query.order_by(attempts.c.id.desc()).limit(limit)).all()
    named = select(stages.c.id, stages.c.name).where(stages.c.id.in_({row.stage_id for row in rows}))
    names = {row.id: row.name for row in connection.execute(named)}
    return [dict(zip(keys, row, strict=True), stage=names[row.stage_id]) for row in rows]


def attempts_of_tasks(connection: Connection, tasks: tuple[tuple[int, int], ...]) -> Sequence[RowMapping]:
    """Every attempt of these tasks, each given as its stage's id and its index."""
    found: list[RowMapping] = []
    for stage_id in sorted({stage_id for stage_id, _ in tasks}):
        indexes = [task for other, task in tasks if other == stage_id]
        query = _SPANS.where(attempts.c.stage_id == stage_id, attempts.c.task.in_(indexes))
        found += connection.execute(query).mappings()
    return found


def latest_copies(connection: Connection, job_id: int | None, limit: int) -> Sequence[RowMapping]:
    query = views.COPIES
    if job_id is not None:
        query = query.where(copies.c.job_id == job_id)
    return connection.execute(query.order_by(copies.c.id.desc()).limit(limit)).mappings().all()


def copy_totals(connection: Connection, job_id: int | None) -> dict[str, float]:
    """How the latest copies of a job, or of all, turned out."""
    latest = select(copies.c.outcome, copies.c.slot_seconds, copies.c.saved_seconds)
    if job_id is not None:
        latest = latest.where(copies.c.job_id == job_id)
    rows = latest.order_by(copies.c.id.desc()).limit(2 * SAMPLE).subquery()
    query = select(
        rows.c.outcome, func.count(), func.sum(rows.c.slot_seconds), func.sum(rows.c.saved_seconds)
    )
    totals = dict.fromkeys(("won", "lost", "live", "withdrawn", "spent", "saved", "count"), 0.0)
    for outcome, count, spent, saved in connection.execute(query.group_by(rows.c.outcome)):
        group = "live" if outcome in ("waiting", "running") else outcome
        totals[group if group in totals else "lost"] += count
        totals["count"] += count
        totals["spent"] += spent
        totals["saved"] += saved or 0
    return totals | {"cut": totals["count"] == 2 * SAMPLE}


def latest_preemptions(connection: Connection, before: int | None, limit: int) -> Sequence[RowMapping]:
    query = select(preemptions) if before is None else select(preemptions).where(preemptions.c.id < before)
    return connection.execute(query.order_by(preemptions.c.id.desc()).limit(limit)).mappings().all()
