"""Reading jobs, and what they were submitted with."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json
from sqlalchemy import ColumnElement, Connection, RowMapping, bindparam, exists, func, or_, select

from fairgrant.api.views import JobInfo, Page
from fairgrant.core.model import User
from fairgrant.store.direct import Lookup, execute
from fairgrant.store.reading import views
from fairgrant.store.reading.paging import Window
from fairgrant.store.tables import commands, items, jobs, stages
from fairgrant.translate import Definition

_JOB = Lookup(select(jobs).where(jobs.c.id == bindparam("id")))
_BY_KEY = Lookup(
    select(jobs).where(jobs.c.owner == bindparam("owner"), jobs.c.idempotency_key == bindparam("key"))
)
_STAGES = Lookup(select(stages).where(stages.c.job_id == bindparam("id")).order_by(stages.c.position))
_DEFINITION = Lookup(select(stages.c.definition).where(stages.c.id == bindparam("id")))
_KEYS_IN_USE = (
    "SELECT asked.* FROM json_to_recordset(%s::json) AS asked (owner text, key text), "
    "LATERAL (SELECT FROM jobs WHERE owner = asked.owner AND idempotency_key = asked.key LIMIT 1) AS found"
)


def may_read(user: User, owner: str) -> bool:
    """Whether a user may see a job's environment and logs."""
    return user.admin or user.name == owner


def in_queue(path: str) -> ColumnElement[bool]:
    """Jobs in a queue or below it. Not by LIKE, which ignores case on SQLite alone."""
    return or_(jobs.c.queue == path, func.substr(jobs.c.queue, 1, len(path) + 1) == f"{path}.")


def job_row(connection: Connection, job_id: int) -> RowMapping | None:
    return next(iter(_JOB.rows(connection, id=job_id)), None)


def job_rows_by_key(connection: Connection, asked: Sequence[tuple[str, str]]) -> Sequence[RowMapping]:
    """The jobs that have these owners and idempotency keys."""
    if connection.dialect.name != "sqlite":
        # Nearly all are new, and that is found out in one round trip, with no transaction around it.
        connection.execution_options(isolation_level="AUTOCOMMIT")
        document = to_json([{"owner": owner, "key": key} for owner, key in asked]).decode()
        asked = execute(connection, _KEYS_IN_USE, [document], prepare=False).fetchall()
    return [row for owner, key in asked for row in _BY_KEY.rows(connection, owner=owner, key=key)]


def stage_rows(connection: Connection, job_id: int) -> Sequence[RowMapping]:
    return _STAGES.rows(connection, id=job_id)


def describe(connection: Connection, rows: Sequence[RowMapping], viewer: User) -> list[JobInfo]:
    by_job: dict[int, Any] = defaultdict(list)
    if len(rows) == 1:
        by_job[rows[0]["id"]] = stage_rows(connection, rows[0]["id"])
    elif rows:
        query = select(stages).where(stages.c.job_id.in_([row["id"] for row in rows]))
        for stage in connection.execute(query.order_by(stages.c.job_id, stages.c.position)).mappings():
            by_job[stage["job_id"]].append(stage)
    return [views.job(row, by_job[row["id"]], may_read(viewer, row["owner"])) for row in rows]


def matching(
    states: Sequence[str], queue: str | None, owner: str | None, search: str | None, ids: Sequence[int] = ()
) -> list[ColumnElement[bool]]:
    conditions: list[ColumnElement[bool]] = []
    if ids:
        conditions.append(jobs.c.id.in_(ids))
    if states:
        conditions.append(jobs.c.state.in_(states))
    if queue:
        conditions.append(in_queue(queue))
    if owner:
        conditions.append(jobs.c.owner == owner)
    if search:
        conditions.append(jobs.c.name.icontains(search, autoescape=True))
    return conditions


def changeable(
    connection: Connection, action: str, conditions: Sequence[ColumnElement[bool]], up_to: int | None
) -> Sequence[RowMapping]:
    """The matching jobs that "cancel" or "retry" would change, oldest first."""
    query = select(jobs.c.id, jobs.c.owner, jobs.c.queue, jobs.c.driver).where(
        *conditions, ~jobs.c.cancelling
    )
    if action == "cancel":
        query = query.where(jobs.c.state.in_(("waiting", "running")))
    else:
        spoilt = exists().where(stages.c.job_id == jobs.c.id, stages.c.failed + stages.c.cancelled > 0)
        query = query.where(jobs.c.state != "succeeded", jobs.c.driver.is_(None), spoilt)
    if up_to is not None:
        query = query.where(jobs.c.id <= up_to)
    return connection.execute(query.order_by(jobs.c.id)).mappings().all()


def list_jobs(
    connection: Connection, viewer: User, window: Window, conditions: Sequence[ColumnElement[bool]]
) -> Page[JobInfo]:
    rows, cursor = window.read(connection, select(jobs).where(*conditions), jobs.c.id, newest_first=True)
    return {"items": describe(connection, rows, viewer), "next": cursor}


def definition(connection: Connection, stage_id: int) -> Definition:
    found: Definition = _DEFINITION.rows(connection, id=stage_id)[0]["definition"]
    return found


def item_chunk(connection: Connection, stage_id: int, chunk: int) -> list[str]:
    query = select(items.c.texts).where(items.c.stage_id == stage_id, items.c.chunk == chunk)
    texts: list[str] = connection.execute(query).scalar_one()
    return texts


def command(connection: Connection, stage_id: int, task: int) -> Definition:
    query = select(commands.c.definition).where(commands.c.stage_id == stage_id, commands.c.task == task)
    found: Definition = connection.execute(query).scalar_one()
    return found


def command_by_key(connection: Connection, job_id: int, key: str) -> tuple[str, int] | None:
    """The stage and the task of a driver's command."""
    query = (
        select(stages.c.name, commands.c.task)
        .join(stages, stages.c.id == commands.c.stage_id)
        .where(commands.c.job_id == job_id, commands.c.key == key)
    )
    row = connection.execute(query).first()
    return (row.name, row.task) if row else None


def specification(connection: Connection, row: RowMapping) -> dict[str, Any]:
    """A job as a body for POST /jobs."""
    specs = []
    for stage in stage_rows(connection, row["id"]):
        spec = {"name": stage["name"], **stage["definition"]}
        for derived in ("members", "batch", "warnings"):
            spec.pop(derived, None)
        if spec.pop("has_items"):
            query = select(items.c.texts).where(items.c.stage_id == stage["id"]).order_by(items.c.chunk)
            spec["items"] = [text for texts in connection.scalars(query) for text in texts]
        elif not spec["grid"]:
            spec["count"] = stage["size"]
        specs.append({name: value for name, value in spec.items() if value is not None})
    names = ("name", "queue", "priority", "after_jobs", "after_outcomes", "webhook")
    return {name: row[name] for name in names if row[name] is not None} | {"stages": specs}
