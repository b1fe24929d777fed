"""Learning the run times of users' work afresh after a start, from the stages that ended last."""

from sqlalchemy import Connection, select

from fairgrant import translate
from fairgrant.core.model import RunTimes
from fairgrant.store.tables import attempts, jobs, stages

_STAGES = 1000


def relearn(connection: Connection, run_times: RunTimes) -> None:
    one_run = (
        select(attempts.c.ended_at - attempts.c.started_at)
        .where(
            attempts.c.stage_id == stages.c.id, attempts.c.state == "succeeded", attempts.c.reason.is_(None)
        )
        .limit(1)
        .scalar_subquery()
    )
    query = (
        select(jobs.c.owner, stages.c.name, stages.c.definition, one_run)
        .join_from(stages, jobs)
        .where(stages.c.ending.is_not(None), stages.c.succeeded > 0, jobs.c.driver.is_(None))
        .order_by(stages.c.id.desc())
        .limit(_STAGES)
    )
    for owner, name, definition, seconds in reversed(connection.execute(query).all()):
        if seconds is not None:
            run_times.learn(owner, translate.stage_rules(name, definition), seconds)
