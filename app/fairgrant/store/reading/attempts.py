"""Reading attempts, their failures and their small logs."""

import shlex
from collections.abc import Iterator, Sequence
from functools import cache

from sqlalchemy import Connection, RowMapping, case, exists, func, select, text

from fairgrant.api.placeholders import describe_task
from fairgrant.api.views import AttemptInfo, FailureGroup, Page
from fairgrant.store import tables
from fairgrant.store.reading import jobs, views
from fairgrant.store.reading.paging import Window
from fairgrant.store.tables import ITEMS_PER_CHUNK, attempts

MOST_FAILURE_GROUPS = 100

# Written out, because SQLite uses a partial index only for a query with the very same words.
NOT_WON = text("state <> 'succeeded'")
SUMMARIES = select(*(column for column in attempts.c if column.name not in ("stdout", "stderr")))


def describe(connection: Connection, job_id: int, rows: Sequence[RowMapping]) -> list[AttemptInfo]:
    """Attempts of one job, each with its stage's name and its item."""
    stages = {row["id"]: row for row in jobs.stage_rows(connection, job_id)} if rows else {}

    @cache
    def chunk(stage_id: int, number: int) -> list[str]:
        return jobs.item_chunk(connection, stage_id, number)

    def item(stage: RowMapping, task: int) -> str | None:
        definition = stage["definition"]
        if definition["has_items"]:
            return chunk(stage["id"], task // ITEMS_PER_CHUNK)[task % ITEMS_PER_CHUNK]
        if not definition["command"]:
            return shlex.join(jobs.command(connection, stage["id"], task)["command"])[:500]
        return describe_task(task, None, definition["grid"])

    return [
        views.attempt(row, stages[row["stage_id"]]["name"], item(stages[row["stage_id"]], row["task"]))
        for row in rows
    ]


def list_attempts(
    connection: Connection,
    job_id: int,
    window: Window,
    stage: str | None = None,
    task: int | None = None,
    state: str | None = None,
    node: str | None = None,
) -> Page[AttemptInfo]:
    query = SUMMARIES.where(attempts.c.job_id == job_id)
    if stage is not None or task is not None:
        ids = [row["id"] for row in jobs.stage_rows(connection, job_id) if stage in (None, row["name"])]
        # For one task, leave the planner only the index that leads straight to it.
        query = (query if task is None else SUMMARIES).where(attempts.c.stage_id.in_(ids))
    if state == "running":
        query = query.where(attempts.c.ended_at.is_(None))
    for column, value in ((attempts.c.task, task), (attempts.c.state, state), (attempts.c.node, node)):
        if value is not None:
            query = query.where(column == value)
    rows, cursor = window.read(connection, query, attempts.c.id)
    return {"items": describe(connection, job_id, rows), "next": cursor}


def failures(connection: Connection, job_id: int) -> list[FailureGroup]:
    """Tasks that have not succeeded, by the cause of their latest failure or loss."""
    other = attempts.alias()
    overtaken = exists().where(
        other.c.stage_id == attempts.c.stage_id,
        other.c.task == attempts.c.task,
        (other.c.state == "succeeded")
        | ((other.c.number > attempts.c.number) & other.c.state.in_(("failed", "lost"))),
    )
    gangs = [row["id"] for row in jobs.stage_rows(connection, job_id) if row["definition"]["gang"]]
    # A gang's failures stand singly and first: those of its last incarnation, in the order that they came.
    alone = case((attempts.c.stage_id.in_(gangs), attempts.c.id), else_=0).label("alone")
    order = (func.max(attempts.c.number).desc(), func.min(attempts.c.ended_at)) if gangs else ()
    query = (
        select(func.count(), func.min(attempts.c.id), alone)
        .where(attempts.c.job_id == job_id, attempts.c.state.in_(("failed", "lost")), ~overtaken, NOT_WON)
        .group_by(attempts.c.stage_id, attempts.c.reason, attempts.c.exit_code, attempts.c.signal, "alone")
        .order_by(*order, func.count().desc(), func.min(attempts.c.id))
        .limit(MOST_FAILURE_GROUPS)
    )
    counts = {example: count for count, example, _ in connection.execute(query)}
    rows = connection.execute(SUMMARIES.where(attempts.c.id.in_(counts))).mappings().all()
    examples = {info["id"]: info for info in describe(connection, job_id, rows)}
    return [{"count": count, "example": examples[example]} for example, count in counts.items()]


def for_log(connection: Connection, stage_id: int, task: int, number: int | None) -> RowMapping | None:
    """The numbered attempt; or else the winner, or the latest that did not lose to another."""
    query = select(attempts).where(attempts.c.stage_id == stage_id, attempts.c.task == task)
    if number is not None:
        query = query.where(attempts.c.number == number)
    order = (attempts.c.state != "succeeded", attempts.c.state == "superseded", attempts.c.number.desc())
    return connection.execute(query.order_by(*order).limit(1)).mappings().first()


def logs_in_files(connection: Connection, latest: int | None) -> Iterator[tuple[int, int, int, str, int]]:
    """The job, turn, task, stream and size of each ended log in a file: all, or the latest attempts'."""
    last = connection.scalar(select(func.max(attempts.c.id))) or 0
    for stream in ("stdout", "stderr"):
        size = attempts.c[f"{stream}_bytes"]
        query = select(attempts.c.job_id, attempts.c.turn, attempts.c.task, size).where(
            attempts.c.id > last - (latest or last),
            attempts.c[stream].is_(None),
            size > 0,
            # A removed job's files go before its attempts do.
            exists().where(tables.jobs.c.id == attempts.c.job_id),
        )
        for job, turn, task, known in connection.execute(query):
            yield job, turn, task, stream, known
