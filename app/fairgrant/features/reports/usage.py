"""What pruned jobs used, summed by the hour, so that reports outlast them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import BigInteger, Connection, Double, Text, case, func, select
from sqlalchemy.dialects import postgresql, sqlite

from fairgrant.store.tables import attempts, define, grants, jobs, primary, requests

HOUR = 3600
GRANTED = "granted:"  # and a resource's name; in its units times seconds

# By hour and measure. `carried` counts attempts that were running as the hour began.
Usage = dict[tuple[int, str], float]

past_usage = define(
    "past_usage",
    hour=primary(BigInteger),
    queue=primary(Text),
    owner=primary(Text),
    measure=primary(Text),
    amount=Double,
)


def _hours(start: float, end: float) -> Iterator[tuple[int, float]]:
    """Each hour that a span touches, with its seconds in that hour."""
    hour = int(start // HOUR)
    yield hour, min(end, (hour + 1) * HOUR) - start
    while (hour := hour + 1) * HOUR < end:
        yield hour, min(end - hour * HOUR, HOUR)


def measure(connection: Connection, job_ids: Sequence[int]) -> dict[int, Usage]:
    """What `report` would count of each of these ended jobs."""
    found: dict[int, Usage] = {job_id: defaultdict(float) for job_id in job_ids}
    started = select(jobs.c.id, jobs.c.submitted_at, jobs.c.started_at).where(jobs.c.id.in_(job_ids))
    for job_id, submitted, start in connection.execute(started.where(jobs.c.started_at.is_not(None))):
        for name, amount in (("jobs", 1), ("waited", start - submitted), ("longest_wait", start - submitted)):
            found[job_id][int(start // HOUR), name] = amount
    held = (
        select(grants.c.job_id, grants.c.granted_at, grants.c.ended_at, requests.c.resources)
        .join(requests, requests.c.id == grants.c.request_id)
        .where(grants.c.job_id.in_(job_ids), grants.c.ended_at.is_not(None))
    )
    for job_id, start, end, resources in connection.execute(held.execution_options(yield_per=2000)):
        for hour, seconds in _hours(start, end):
            for name, amount in resources.items():
                found[job_id][hour, GRANTED + name] += amount * seconds
    ran = select(*attempts.c["job_id", "started_at", "ended_at", "cpu_seconds", "peak_memory"]).where(
        attempts.c.job_id.in_(job_ids), attempts.c.ended_at.is_not(None)
    )
    for job_id, start, end, cpu, memory in connection.execute(ran.execution_options(yield_per=2000)):
        usage = found[job_id]
        for hour, seconds in _hours(start, end):
            usage[hour, "carried" if hour * HOUR > start else "attempts"] += 1
            usage[hour, "cpu_seconds"] += (cpu or 0) * (seconds / (end - start) if end > start else 1)
            usage[hour, "byte_seconds"] += (memory or 0) * seconds
    return found


def add(connection: Connection, of_jobs: Iterable[tuple[str, str, Usage]]) -> None:
    """Given each job's queue, owner and usage."""
    sums: dict[tuple[int, str, str, str], float] = defaultdict(float)
    for queue, owner, usage in of_jobs:
        for (hour, name), amount in usage.items():
            key = (hour, queue, owner, name)
            sums[key] = max(sums[key], amount) if name == "longest_wait" else sums[key] + amount
    if not sums:
        return
    insert = (sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert)(past_usage)
    old, new = past_usage.c.amount, insert.excluded.amount
    merged = case((past_usage.c.measure != "longest_wait", old + new), (old > new, old), else_=new)
    connection.execute(
        insert.on_conflict_do_update(index_elements=past_usage.primary_key, set_={"amount": merged}),
        [dict(zip(past_usage.c.keys(), (*key, amount), strict=True)) for key, amount in sums.items()],
    )


def between(connection: Connection, since: float, until: float) -> Iterator[tuple[str, str, str, float]]:
    """Queue, owner, measure and amount over every hour that the period touches."""
    table, first = past_usage.c, int(since // HOUR)
    query = (
        select(table.queue, table.owner, table.measure, func.sum(table.amount), func.max(table.amount))
        .where(table.hour >= first, table.hour < -int(-until // HOUR))
        .where((table.measure != "carried") | (table.hour == first))
        .group_by(table.queue, table.owner, table.measure)
    )
    for queue, owner, name, total, most in connection.execute(query) if since < until else ():
        yield queue, owner, name, most if name == "longest_wait" else total
