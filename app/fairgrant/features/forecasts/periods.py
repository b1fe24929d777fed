"""Reading a period of history for a what-if."""

import math
from collections import defaultdict
from dataclasses import replace
from statistics import median
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, or_, select

from fairgrant import translate
from fairgrant.core.model import StageRules
from fairgrant.simulator.machine import Run
from fairgrant.simulator.period import Change, PastJob, PastStage, Period
from fairgrant.store.tables import attempts, copies, grants, jobs, requests, stages, timeline

MOST_JOBS = 100_000
MOST_ATTEMPTS = 500_000


def read_period(connection: Connection, since: float, until: float, now: float) -> Period:
    """The jobs that were submitted in it and have ended, and all that they shared the cluster with.

    Raises ValueError if there are none, or too many.
    """
    own = jobs.c.submitted_at.between(since, until) & jobs.c.started_at.is_not(None) & jobs.c.driver.is_(None)
    query = select(func.min(jobs.c.submitted_at), func.max(jobs.c.ended_at))
    first, last = connection.execute(query.where(own, jobs.c.ended_at.is_not(None))).one()
    if first is None:
        raise ValueError("no job that was submitted in that period has run to its end; choose a longer one")
    about = (jobs.c.submitted_at <= last) & or_(jobs.c.ended_at.is_(None), jobs.c.ended_at >= first)
    for table, most in ((jobs, MOST_JOBS), (attempts, MOST_ATTEMPTS)):
        rows = select(table.c.id).select_from(
            jobs if table is jobs else table.join(jobs, jobs.c.id == table.c.job_id)
        )
        if connection.scalar(rows.where(about).offset(most).limit(1)) is not None:
            raise ValueError(
                f"that period has more {table.name} than the limit of {most:,}; choose a shorter one"
            )
    past, by_stage = _jobs(connection, about, own, first, now)
    turn_seconds = _fill_stages(connection, about & jobs.c.driver.is_(None), past, by_stage, first)
    everything = [*past.values(), *_drivers_slots(connection, about, first, now)]
    changes = select(timeline.c.at, timeline.c.kind, timeline.c.subject, timeline.c.value).order_by(
        timeline.c.id
    )
    latest = (
        select(func.max(timeline.c.id))
        .where(timeline.c.at <= first)
        .group_by(timeline.c.kind, timeline.c.subject)
    )
    found = connection.execute(changes.where(timeline.c.id.in_(latest) | (timeline.c.at > first)))
    return Period(first, everything, [Change(*row) for row in found], turn_seconds)


def _jobs(
    connection: Connection, about: ColumnElement[bool], own: ColumnElement[bool], first: float, now: float
) -> tuple[dict[int, PastJob], dict[int, PastStage]]:
    past, by_stage = {}, {}
    about = about & jobs.c.driver.is_(None)
    for row in connection.execute(select(jobs, own.label("own")).where(about).order_by(jobs.c.id)):
        job = past[row.id] = PastJob(
            row.id, row.owner, row.queue, row.priority, max(row.submitted_at, first), [], row.after_jobs
        )
        job.outlasts = frozenset(map(int, row.after_outcomes or ()))
        job.ran = (row.started_at, row.ended_at) if row.own and row.ended_at is not None else None
        job.cancelled_at = now if row.ended_at is None else row.ended_at if row.state == "cancelled" else None
    for row in connection.execute(select(stages).join(jobs).where(about).order_by(stages.c.id)):
        # A job may have been submitted since the rows above were read.
        if row.job_id in past:
            by_stage[row.id] = PastStage(translate.stage_rules(row.name, row.definition), row.size)
            past[row.job_id].stages.append(by_stage[row.id])
    return past, by_stage


def _fill_stages(
    connection: Connection,
    about: ColumnElement[bool],
    past: dict[int, PastJob],
    by_stage: dict[int, PastStage],
    first: float,
) -> float:
    """Give each stage its run times, and return what a turn cost beyond the attempts in it."""
    won = select(copies).join(jobs, jobs.c.id == copies.c.job_id).where(about, copies.c.outcome == "won")
    saved = {(row.stage_id, row.task): row.saved_seconds or 0 for row in connection.execute(won)}
    names = "job_id stage_id task number grant_id turn state reason speculative started_at ended_at"
    query = (
        select(
            *(attempts.c[name] for name in names.split()),
            (grants.c.ended_at - grants.c.granted_at).label("held"),
        )
        .join(jobs, jobs.c.id == attempts.c.job_id)
        .join(grants, grants.c.id == attempts.c.grant_id)
        .where(about)
    )
    idle: dict[int, float] = {}
    turns: dict[int, set[int]] = defaultdict(set)
    times: dict[int, list[float]] = defaultdict(list)
    for row in connection.execute(query.order_by(attempts.c.id)):
        if (stage := by_stage.get(row.stage_id)) is None:
            continue
        seconds = math.inf if row.ended_at is None else max(row.ended_at - max(row.started_at, first), 0)
        _add_attempt(stage, row, seconds, saved.get((row.stage_id, row.task), 0))
        if row.number == 1:
            stage.task_waits.append(row.started_at - past[row.job_id].submitted_at)
        if row.state == "succeeded":
            times[row.stage_id].append(row.ended_at - row.started_at)
        if row.held is not None and row.ended_at is not None:
            idle[row.grant_id] = idle.get(row.grant_id, row.held) - (row.ended_at - row.started_at)
            turns[row.grant_id].add(row.turn)
    for stage_id, seen in times.items():
        by_stage[stage_id].typical = median(seen)
    # A grant that sat through an outage says nothing of the usual cost.
    usual = [grant for grant, seconds in idle.items() if 0 <= seconds <= 2 * len(turns[grant])]
    return sum(idle[grant] for grant in usual) / (sum(len(turns[grant]) for grant in usual) or 1)


def _add_attempt(stage: PastStage, row: Any, seconds: float, saved: float) -> None:
    if row.speculative:
        stage.copy_seconds[row.task] = seconds if row.state == "succeeded" else math.inf
    elif row.state in ("succeeded", "failed"):
        stage.runs.setdefault(row.task, []).append(Run(seconds, row.state == "failed"))
    elif row.state == "superseded":
        stage.runs.setdefault(row.task, []).append(Run(seconds + saved))
    elif row.reason == "gang_failed":
        stage.runs.setdefault(row.task, []).append(Run(math.inf))


def _drivers_slots(
    connection: Connection, about: ColumnElement[bool], first: float, now: float
) -> list[PastJob]:
    """Each grant of a driver as a job of one task, which only takes up room."""
    query = (
        select(
            grants.c.id, grants.c.granted_at, grants.c.ended_at, jobs.c.owner, jobs.c.queue, jobs.c.priority
        )
        .add_columns(requests.c.created_at, requests.c.resources, requests.c.labels)
        .join(jobs, jobs.c.id == grants.c.job_id)
        .join(requests, requests.c.id == grants.c.request_id)
        .where(about, jobs.c.driver.is_not(None), or_(grants.c.ended_at.is_(None), grants.c.ended_at > first))
        .limit(MOST_JOBS)
    )
    found = []
    for row in connection.execute(query):
        stage = PastStage(StageRules("main", translate.kind_of(row.resources, row.labels)), 1)
        stage = replace(stage, typical=max((row.ended_at or now) - max(row.granted_at, first), 0))
        found.append(
            PastJob(-row.id, row.owner, row.queue, row.priority, max(row.created_at, first), [stage])
        )
    return found
