"""Rows as the REST routes show them."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, cast

from sqlalchemy import select

from fairgrant.api import views
from fairgrant.api.stages import execution_of
from fairgrant.api.units import format_duration
from fairgrant.store.tables import copies, grants, jobs, requests, stages

Row = Mapping[Any, Any]

_TASK_STATES = ("running", "succeeded", "failed", "cancelled")
_COPY_CAUSES = {
    "overdue": "it had run for {age}, past the threshold of {threshold}",
    "stalled": "its progress had stopped, {age} in",
    "slow": "after {age}, its progress put it far behind its peers",
    "small_stage": "it had run for {age}, past the {threshold} allowed while too few tasks have ended",
}


# What `request`, `grant` and `copy` describe.
_STAGE = stages.c.name.label("stage")

REQUESTS = select(requests, _STAGE, jobs.c.queue).join(stages, stages.c.id == requests.c.stage_id).join(jobs)
GRANTS = (
    select(grants, requests.c.kind, requests.c.resources, _STAGE, jobs.c.queue)
    .join(requests, requests.c.id == grants.c.request_id)
    .join(stages, stages.c.id == requests.c.stage_id)
    .join(jobs)
)
COPIES = select(copies, _STAGE).join(stages, stages.c.id == copies.c.stage_id)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def maybe_timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else timestamp(seconds)


def pick(row: Row, *names: str) -> Any:
    """These columns, with times as text."""
    return {name: maybe_timestamp(row[name]) if name.endswith("_at") else row[name] for name in names}


def stage(row: Row, with_env: bool) -> views.StageInfo:
    counts = pick(row, *_TASK_STATES)
    info = (
        execution_of(row["definition"])
        | row["definition"]
        | pick(row, "name", "speculating", "speculative_requests", "peak_grants")
    )
    del info["has_items"], info["members"]
    for derived in ("batch", "warnings"):
        info.pop(derived, None)
    info.update(
        state=row["ending"] or ("running" if row["running"] else "waiting"),
        tasks={"waiting": row["size"] - sum(counts.values()), **counts},
        count=row["size"],
        env=info["env"] if with_env else None,
        script=info["script"]["text"] if with_env and info["script"] else None,
    )
    return cast(views.StageInfo, info)


def job(row: Row, stage_rows: Sequence[Row], with_env: bool) -> views.JobInfo:
    described: list[Any] = [stage(each, with_env) for each in stage_rows]
    info = pick(row, "id", "name", "owner", "queue", "priority", "state", "held", "cancelling", "after_jobs")
    info.update(
        pick(row, "peak_grants", "submitted_at", "started_at", "ended_at"),
        after_outcomes=row["after_outcomes"] or {},
        warnings=[text for each in stage_rows if with_env for text in each["definition"].get("warnings", ())],
        driver=row["driver"] is not None,
        missed_heartbeat=row["driver"] is not None and row["driver"]["missed_heartbeat"],
        webhook=row["webhook"] if with_env else None,
        submitter=_submitter(row) if with_env else None,
        tasks={
            state: sum(each["tasks"][state] for each in described) for state in ("waiting", *_TASK_STATES)
        },
        speculating=sum(each["speculating"] for each in described),
        speculative_requests=sum(each["speculative_requests"] for each in described),
        stages=described,
    )
    return cast(views.JobInfo, info)


def _submitter(row: Row) -> Row | None:
    facts = row["submitter"]
    return facts and {**facts, "erased": bool(facts["variables"]) and row["environment"] is None}


def attempt(row: Row, stage_name: str, item: str | None) -> views.AttemptInfo:
    info = pick(row, "id", "task", "number", "node", "state", "speculative", "exit_code", "signal", "reason")
    info.update(
        pick(row, "message", "progress", "cpu_seconds", "peak_memory", "stdout_bytes", "stderr_bytes"),
        **pick(row, "started_at", "ended_at"),
        job=row["job_id"],
        stage=stage_name,
        item=item,
        grant=row["grant_id"],
        log_cut=bool(row["log_cut"]),
    )
    return cast(views.AttemptInfo, info)


def request(row: Row) -> views.RequestInfo:
    info = pick(row, "id", "stage", "queue", "kind", "resources", "prefer", "created_at", "ended_at")
    info.update(job=row["job_id"], count=row["slots"], exclude=sorted({*row["exclude"], *row["avoid"]}))
    return cast(views.RequestInfo, info)


def grant(row: Row) -> views.GrantInfo:
    info = pick(row, "id", "stage", "queue", "node", "resources", "gpus", "state", "granted_at", "ended_at")
    info.update(job=row["job_id"], request=row["request_id"], speculative=row["kind"] == "copy")
    return cast(views.GrantInfo, info)


def copy(row: Row) -> views.CopyInfo:
    info = pick(row, "id", "stage", "task", "cause", "outcome", "original_node", "node", "threshold")
    info.update(
        pick(row, "slot_seconds", "requested_at", "ended_at"),
        job=row["job_id"],
        attempt=row["number"],
        estimated_saved_seconds=row["saved_seconds"],
        message=_COPY_CAUSES[row["cause"]].format(
            age=format_duration(row["age"]), threshold=format_duration(row["threshold"])
        ),
    )
    return cast(views.CopyInfo, info)


def preemption(row: Row) -> views.PreemptionInfo:
    info = pick(row, "id", "cause", "for_queue", "for_job", "queue", "node", "resources", "speculative")
    info.update(at=timestamp(row["at"]), job=row["job_id"], lost_seconds=row["lost_seconds"])
    return cast(views.PreemptionInfo, info)
