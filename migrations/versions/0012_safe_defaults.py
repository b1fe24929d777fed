"""Submitters' environments, unmet dependencies, outputs' receipts, run times and outdated agents."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

JSON = sa.JSON(none_as_null=True)
_ROWS_AT_ONCE = 2000


def upgrade() -> None:
    op.create_table(
        "environments",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("variables", sa.Text(), nullable=False),
    )
    op.add_column("jobs", sa.Column("awaited", JSON))
    op.add_column("jobs", sa.Column("submitter", JSON))
    op.add_column("jobs", sa.Column("environment", sa.Text()))
    captured = sa.text("environment IS NOT NULL")
    op.create_index(
        "jobs_by_environment", "jobs", ["environment"], sqlite_where=captured, postgresql_where=captured
    )
    op.add_column("stages", sa.Column("typical_seconds", sa.Double()))
    op.add_column("attempts", sa.Column("log_cut", sa.Boolean()))
    op.add_column("attempts", sa.Column("receipt", sa.Text()))
    op.add_column("nodes", sa.Column("outdated", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.execute(
        "UPDATE stages SET typical_seconds = (SELECT avg(ended_at - started_at) FROM attempts "
        "WHERE stage_id = stages.id AND state = 'succeeded' AND reason IS NULL) WHERE ending IS NULL"
    )
    _note_unmet_dependencies()
    _complete_definitions()
    _complete_drivers()


def _note_unmet_dependencies() -> None:
    """A job whose dependencies were met has made a request, unless it was cancelled in the same instant."""
    jobs = sa.table(
        "jobs",
        *map(sa.column, ("id", "ended_at")),
        *(sa.column(it, JSON) for it in ("after_jobs", "awaited")),
    )
    requests, connection = sa.table("requests", sa.column("job_id")), op.get_bind()
    waiting = sa.select(jobs).where(
        sa.cast(jobs.c.after_jobs, sa.Text) != "[]", ~sa.exists().where(requests.c.job_id == jobs.c.id)
    )
    for row in connection.execute(waiting).all():
        awaited = row.after_jobs
        if row.ended_at is None:
            # No job could be removed while a live one waited for it.
            awaited = connection.scalars(sa.select(jobs.c.id).where(jobs.c.id.in_(awaited))).all()
        connection.execute(jobs.update().where(jobs.c.id == row.id).values(awaited=list(awaited) or None))


def _complete_definitions() -> None:
    """Give every stage each field, so that no reader needs a default."""
    stages = sa.table("stages", sa.column("id"), sa.column("definition", JSON))
    update = stages.update().where(stages.c.id == sa.bindparam("key")).values(definition=sa.bindparam("new"))
    added: dict[str, Any] = {"overwrite": False, "ship": None, "script": None}
    connection, last = op.get_bind(), 0
    while rows := connection.execute(
        sa.select(stages).where(stages.c.id > last).order_by(stages.c.id).limit(_ROWS_AT_ONCE)
    ).all():
        connection.execute(update, [{"key": row.id, "new": added | row.definition} for row in rows])
        last = rows[-1].id


def _complete_drivers() -> None:
    jobs, connection = sa.table("jobs", sa.column("id"), sa.column("driver", JSON)), op.get_bind()
    for row in connection.execute(sa.select(jobs).where(jobs.c.driver.is_not(None))).all():
        driver = {"missed_heartbeat": False} | row.driver
        connection.execute(jobs.update().where(jobs.c.id == row.id).values(driver=driver))
