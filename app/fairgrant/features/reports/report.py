"""Who used what over a period. Work that straddles an edge counts for the part inside."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Text, case, cast, func, or_, select

from fairgrant.api.views import ReportRow
from fairgrant.features.reports import usage
from fairgrant.store.tables import attempts, grants, jobs, requests

Grouping = Literal["queue", "user", "both"]

_HOUR = 3600


@dataclass
class _Totals:
    jobs: int = 0
    attempts: int = 0
    waited: float = 0.0
    longest_wait: float = 0.0
    granted: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    cpu_seconds: float = 0.0
    byte_seconds: float = 0.0


def report(connection: Connection, since: float, until: float, by: Grouping) -> list[ReportRow]:
    if since >= until:
        return []
    totals: dict[tuple[str | None, str | None], _Totals] = defaultdict(_Totals)
    who = (jobs.c.queue, jobs.c.owner)

    def of(queue: str, owner: str) -> _Totals:
        return totals[None if by == "user" else queue, None if by == "queue" else owner]

    def inside(start: ColumnElement[Any], end: ColumnElement[Any]) -> ColumnElement[Any]:
        return case((end < until, end), else_=until) - case((start > since, start), else_=since)

    wait = jobs.c.started_at - jobs.c.submitted_at
    waits = select(*who, func.count(), func.sum(wait), func.max(wait)).group_by(*who)
    for queue, owner, count, waited, longest in connection.execute(
        waits.where(jobs.c.started_at >= since, jobs.c.started_at < until)
    ):
        total = of(queue, owner)
        total.jobs += count
        total.waited += waited
        total.longest_wait = max(total.longest_wait, longest)

    size = cast(requests.c.resources, Text)
    held = (
        select(*who, func.min(requests.c.id), func.sum(inside(grants.c.granted_at, grants.c.ended_at)))
        .select_from(grants)
        .join(requests, requests.c.id == grants.c.request_id)
        .join(jobs, jobs.c.id == grants.c.job_id)
        .where(grants.c.granted_at < until, or_(grants.c.ended_at.is_(None), grants.c.ended_at > since))
        .group_by(*who, size)
        .subquery()
    )
    sized = select(held, requests.c.resources).join(requests, requests.c.id == held.c[2])
    for queue, owner, _, seconds, resources in connection.execute(sized):
        for name, amount in resources.items():
            of(queue, owner).granted[name] += amount * seconds

    part, whole = (
        inside(attempts.c.started_at, attempts.c.ended_at),
        attempts.c.ended_at - attempts.c.started_at,
    )
    cpu = func.sum(attempts.c.cpu_seconds * case((whole > 0, part / whole), else_=1.0))
    used = (
        select(*who, func.count(), cpu, func.sum(attempts.c.peak_memory * part))
        .join_from(attempts, jobs, jobs.c.id == attempts.c.job_id)
        .where(attempts.c.ended_at > since, attempts.c.started_at < until)
        .group_by(*who)
    )
    for queue, owner, count, cpu_seconds, byte_seconds in connection.execute(used):
        total = of(queue, owner)
        total.attempts += count
        total.cpu_seconds += cpu_seconds or 0
        total.byte_seconds += byte_seconds or 0
    for queue, owner, measure, amount in usage.between(connection, since, until):
        _add_pruned(of(queue, owner), measure, amount)
    return [_row(*key, total) for key, total in sorted(totals.items())]


def _add_pruned(total: _Totals, measure: str, amount: float) -> None:
    if measure.startswith(usage.GRANTED):
        name = measure.removeprefix(usage.GRANTED)
        total.granted[name] += amount
    elif measure in ("attempts", "carried"):
        total.attempts += round(amount)
    elif measure == "jobs":
        total.jobs += round(amount)
    elif measure == "longest_wait":
        total.longest_wait = max(total.longest_wait, amount)
    else:
        setattr(total, measure, getattr(total, measure) + amount)


def _row(queue: str | None, user: str | None, total: _Totals) -> ReportRow:
    return {
        "queue": queue,
        "user": user,
        "jobs": total.jobs,
        "attempts": total.attempts,
        "mean_wait": total.waited / total.jobs if total.jobs else None,
        "max_wait": total.longest_wait if total.jobs else None,
        "granted_hours": {name: seconds / _HOUR for name, seconds in sorted(total.granted.items())},
        "used_hours": {"cpu": total.cpu_seconds / _HOUR, "memory": total.byte_seconds / _HOUR},
    }
