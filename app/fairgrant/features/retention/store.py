"""Removing ended jobs and their logs.

A job goes in two steps. One short commit sums up its usage, deletes it and leaves a note in `removals`. The
rest of its rows, which nothing reads any more, then go a few thousand at a time.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Table, exists, func, or_, select, tuple_

from fairgrant.features.reports import usage
from fairgrant.features.shipping.store import outputs, shipments
from fairgrant.features.webhooks.store import deliveries
from fairgrant.server.auth.audit import audit
from fairgrant.store import environments, tables
from fairgrant.store.tables import (
    Id,
    attempts,
    commands,
    copies,
    define,
    grants,
    jobs,
    preemptions,
    primary,
    requests,
    stages,
    timeline,
)

JOBS_AT_ONCE = 200
ROWS_AT_ONCE = 5000
PRUNED_LOG = b"[fairgrant: this log has been pruned]\n"

removals = define(
    "removals",
    job_id=primary(Id),
    stage_id=primary(Id),  # one of its stages, or 0
)

BY_JOB = (attempts, grants, requests, copies, commands, preemptions, outputs, shipments)
BY_STAGE = (tables.items, tables.tasks)

_SUMMARY = select(*jobs.c["id", "queue", "owner", "ended_at", "record_bytes", "log_bytes"])
_STREAMS = [(attempts.c[name], attempts.c[f"{name}_bytes"]) for name in ("stdout", "stderr")]


def summaries(connection: Connection, job_ids: Sequence[int]) -> Sequence[Row[Any]]:
    return connection.execute(_SUMMARY.where(jobs.c.id.in_(job_ids), jobs.c.ended_at.is_not(None))).all()


def ended_before(
    connection: Connection, moment: float, logs_only: bool, last: Row[Any] | None
) -> Sequence[Row[Any]]:
    """The next few after `last`. A job whose webhook is pending stays until that is settled."""
    pending = exists().where(deliveries.c.job_id == jobs.c.id, deliveries.c.next_try_at.is_not(None))
    query = _SUMMARY.where(jobs.c.ended_at < moment, jobs.c.log_bytes > 0 if logs_only else ~pending)
    if last:
        query = query.where(tuple_(jobs.c.ended_at, jobs.c.id) > (last.ended_at, last.id))
    return connection.execute(query.order_by(jobs.c.ended_at, jobs.c.id).limit(JOBS_AT_ONCE)).all()


def unchanged(connection: Connection, seen: Sequence[Row[Any]]) -> list[Row[Any]]:
    """As they are now, those that have been neither retried nor removed since they were seen."""
    ends = {row.id: row.ended_at for row in seen}
    return [row for row in summaries(connection, list(ends)) if row.ended_at == ends[row.id]]


def remove(connection: Connection, rows: Sequence[Row[Any]], used: Mapping[int, usage.Usage]) -> None:
    if not (ids := [row.id for row in rows]):
        return
    usage.add(connection, [(row.queue, row.owner, used[row.id]) for row in rows])
    of_stages = select(stages.c.job_id, stages.c.id).where(stages.c.job_id.in_(ids))
    connection.execute(removals.insert().from_select(["job_id", "stage_id"], of_stages))
    connection.execute(removals.insert(), [{"job_id": job_id, "stage_id": 0} for job_id in ids])
    for column in (deliveries.c.job_id, stages.c.job_id, jobs.c.id):
        connection.execute(column.table.delete().where(column.in_(ids)))
    environments.erase_unused(connection)


def removed_jobs(connection: Connection) -> Sequence[int]:
    return connection.scalars(
        select(removals.c.job_id).where(removals.c.stage_id == 0).limit(JOBS_AT_ONCE)
    ).all()


def clear_some(connection: Connection, job_ids: Sequence[int]) -> bool:
    """Delete some of the rows that removed jobs have left. True once there are none."""
    stage_ids = select(removals.c.stage_id).where(removals.c.job_id.in_(job_ids))
    wanted = [(table, table.c.job_id.in_(job_ids)) for table in BY_JOB]
    wanted += [(table, table.c.stage_id.in_(stage_ids)) for table in BY_STAGE]
    left = ROWS_AT_ONCE
    for table, condition in wanted:
        left -= _delete_some(connection, table, condition, left)
        if not left:
            return False
    connection.execute(removals.delete().where(removals.c.job_id.in_(job_ids)))
    return True


def _delete_some(connection: Connection, table: Table, condition: ColumnElement[bool], most: int) -> int:
    some = select(*table.primary_key).where(condition).limit(most).correlate(None)
    return connection.execute(table.delete().where(tuple_(*table.primary_key).in_(some))).rowcount


def turns_with_files(connection: Connection, job_ids: Sequence[int], before: float) -> set[int]:
    """Those with a pushed log, those whose node was lost, and those whose pruning may have been cut short."""
    pushed = or_(
        *(log.is_(None) & (func.coalesce(size, 1) > 0) | (log == PRUNED_LOG) for log, size in _STREAMS)
    )
    query = select(attempts.c.turn).where(
        attempts.c.job_id.in_(job_ids), attempts.c.ended_at <= before, pushed
    )
    return set(connection.scalars(query.distinct()))


def attempts_with_logs(connection: Connection, job_ids: Sequence[int], before: float) -> Sequence[int]:
    logged = or_(*(func.coalesce(size, 1) > 0 for _, size in _STREAMS))
    query = select(attempts.c.id).where(attempts.c.job_id.in_(job_ids), attempts.c.ended_at <= before, logged)
    return connection.scalars(query).all()


def blank_logs(connection: Connection, attempt_ids: Sequence[int]) -> None:
    """Leave a line in each log's place, so that nobody takes the task to have been silent."""
    for log, size in _STREAMS:
        logged = attempts.update().where(attempts.c.id.in_(attempt_ids), func.coalesce(size, 1) > 0)
        connection.execute(logged.values({log: PRUNED_LOG, size: len(PRUNED_LOG)}))


def forget_log_bytes(connection: Connection, rows: Iterable[Row[Any]]) -> None:
    for row in rows:
        left = jobs.c.log_bytes - row.log_bytes
        connection.execute(jobs.update().where(jobs.c.id == row.id).values(log_bytes=left))


def trim_timeline(connection: Connection, moment: float) -> bool:
    """Drop some entries that had been replaced by then. True once there are none."""
    old = timeline.c.at < moment
    latest = select(func.max(timeline.c.id)).where(old).group_by(timeline.c.kind, timeline.c.subject)
    replaced = old & timeline.c.id.not_in(latest.correlate(None))
    return _delete_some(connection, timeline, replaced, ROWS_AT_ONCE) < ROWS_AT_ONCE


def trim_audit(connection: Connection, moment: float) -> bool:
    return _delete_some(connection, audit, audit.c.at < moment, ROWS_AT_ONCE) < ROWS_AT_ONCE
