"""The core's objects as rows. Each has the part that changes, and the rest, which is written once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from sqlalchemy import Connection

from fairgrant.api.units import to_outer
from fairgrant.core.model import Attempt, Copy, Grant, Job, Node, Outcome, Preemption, Queue, Request, Stage
from fairgrant.store.environments import Environment
from fairgrant.translate import Definition

Row = dict[str, Any]

_NO_OUTCOME = Outcome(0, 0, 0)


@dataclass(frozen=True, slots=True)
class Submission:
    """What is stored of a new job beyond what the core knows."""

    name: str
    after_jobs: list[int]
    idempotency_key: str | None
    fingerprint: str | None
    webhook: str | None = None
    size: int = 0  # in bytes, as stored
    submitter: Row | None = None
    environment: Environment | None = None
    shipments: Sequence[str] = ()


@dataclass(slots=True)
class Additions:
    """What the events of one batch brought that never enters the core."""

    jobs: dict[int, Submission] = field(default_factory=dict)
    stages: dict[int, Definition] = field(default_factory=dict)
    items: dict[int, list[str]] = field(default_factory=dict)
    commands: list[Row] = field(default_factory=list)
    # Run last, in the same transaction.
    writes: list[Callable[[Connection], object]] = field(default_factory=list)


def job(job: Job) -> Row:
    driver = job.driver
    return {
        "id": job.id,
        "queue": job.queue.path,
        "state": job.state,
        "held": job.held,
        "cancelling": job.cancelling,
        "admitted": job.admitted,
        "awaited": list(job.awaited) or None,
        "peak_grants": job.peak_grants,
        "started_at": job.started_at,
        "ended_at": job.ended_at,
        "driver": driver
        and {
            "heartbeat_timeout": driver.heartbeat_timeout,
            "used_keys": driver.used_keys.spans,
            "revoked": list(driver.revoked.items()),
            "version": driver.version,
            "verdict": driver.verdict,
            "missed_heartbeat": driver.missed_heartbeat,
        },
    }


def new_job(new: Job, submission: Submission) -> Row:
    return job(new) | {
        "name": submission.name,
        "owner": new.owner,
        "priority": new.priority,
        "after_jobs": submission.after_jobs,
        "after_outcomes": {str(other): how for other, how in (new.outcomes or {}).items()} or None,
        "idempotency_key": submission.idempotency_key,
        "fingerprint": submission.fingerprint,
        "submitted_at": new.submitted_at,
        "webhook": submission.webhook,
        "submitter": submission.submitter,
        "environment": submission.environment and submission.environment.digest,
    }


def stage(stage: Stage) -> Row:
    return {
        "id": stage.id,
        "ending": stage.ending,
        "size": stage.size,
        "running": len(stage.running),
        "succeeded": stage.succeeded,
        "failed": stage.failed,
        "cancelled": stage.cancelled,
        "speculating": stage.speculating,
        "speculative_requests": len(stage.copies),
        "peak_grants": stage.peak_grants,
        "typical_seconds": stage.timing and stage.timing.typical,
    }


def new_stage(new: Stage, definition: Definition) -> Row:
    fixed = {"job_id": new.job.id, "position": new.position, "name": new.rules.name}
    return stage(new) | fixed | {"definition": definition}


def task(stage: Stage, task: int) -> Row:
    history = stage.histories[task]
    return {
        "stage_id": stage.id,
        "task": task,
        "attempts": history.attempts,
        "failures": history.failures,
        "losses": history.losses,
        "copies": history.copies,
        "tried": history.tried,
        "failed_on": history.failed_on,
        "due": history.due,
        "request_id": history.request and history.request.id,
    }


def request(request: Request) -> Row:
    return {
        "id": request.id,
        "slots": len(request.tasks),
        "ranges": [] if request.purpose == "retry" else request.tasks.spans,
        "patient_until": None if request.patient_until == math.inf else request.patient_until,
        "ended_at": request.ended_at,
    }


def new_request(new: Request) -> Row:
    return request(new) | {
        "job_id": new.stage.job.id,
        "stage_id": new.stage.id,
        "kind": new.purpose,
        "resources": to_outer(dict(new.kind.shape)),
        "labels": dict(new.kind.labels),
        "prefer": sorted(new.prefer),
        "exclude": sorted(new.exclude),
        "avoid": sorted(new.avoid),
        "driver_key": new.driver_key,
        "created_at": new.created_at,
    }


def grant(grant: Grant) -> Row:
    if grant.ended_at is None:
        state = "stopping" if grant.stop else "held"
    else:
        state = "revoked" if grant.revoked else "released"
    return {
        "id": grant.id,
        "gpus": grant.devices,
        "state": state,
        "turn": grant.turn,
        "turn_started_at": grant.turn_started_at,
        "time_limit": grant.time_limit,
        "backlog": grant.backlog.spans,
        "recall_order": grant.recall_order,
        "stop_order": grant.stop_order,
        "publish_order": grant.publish_order,
        "stop": grant.stop,
        "ended_at": grant.ended_at,
    }


def new_grant(new: Grant) -> Row:
    return grant(new) | {
        "request_id": new.request.id,
        "job_id": new.stage.job.id,
        "node": new.node.name,
        "granted_at": new.granted_at,
    }


def attempt(attempt: Attempt) -> Row:
    outcome, logs = attempt.outcome or _NO_OUTCOME, attempt.early_outcome or attempt.outcome
    out, err, known = (logs.stdout, logs.stderr, True) if logs else (0, 0, False)
    return {
        "id": attempt.id,
        "state": attempt.state,
        "exit_code": outcome.exit_code,
        "signal": outcome.signal,
        "reason": attempt.reason,
        "message": attempt.message,
        "progress": attempt.progress,
        "cpu_seconds": outcome.cpu_seconds,
        "peak_memory": outcome.peak_memory,
        "stdout_bytes": len(out) if isinstance(out, bytes) else out if known else None,
        "stderr_bytes": len(err) if isinstance(err, bytes) else err if known else None,
        "stdout": out if isinstance(out, bytes) else None,
        "stderr": err if isinstance(err, bytes) else None,
        "log_cut": logs and logs.log_cut,
        "receipt": attempt.receipt,
        "started_at": attempt.started_at,
        "ended_at": attempt.ended_at,
    }


def new_attempt(new: Attempt) -> Row:
    row, held = attempt(new), new.grant
    row.update(
        job_id=held.stage.job.id,
        stage_id=held.stage.id,
        task=new.task,
        number=new.number,
        grant_id=held.id,
        turn=new.turn,
        node=held.node.name,
        speculative=new.copy is not None,
    )
    return row


def copy(copy: Copy) -> Row:
    names = ("id", "outcome", "node", "number", "slot_seconds", "saved_seconds", "ended_at")
    return {name: getattr(copy, name) for name in names}


def new_copy(new: Copy) -> Row:
    names = ("task", "request_id", "cause", "age", "threshold", "original_node", "requested_at")
    fixed = {name: getattr(new, name) for name in names}
    return copy(new) | fixed | {"job_id": new.stage.job.id, "stage_id": new.stage.id}


def preemption(record: Preemption) -> Row:
    victim, gainer = record.victim, record.request.stage.job
    return {
        "id": record.id,
        "at": record.at,
        "cause": record.cause,
        "for_queue": gainer.queue.path,
        "for_job": gainer.id,
        "queue": victim.stage.job.queue.path,
        "job_id": victim.stage.job.id,
        "grant_id": victim.id,
        "node": victim.node.name,
        "resources": to_outer(dict(victim.shape)),
        "speculative": victim.request.copy is not None,
        "lost_seconds": record.lost_seconds,
    }


def node(node: Node) -> Row:
    names = ("name", "agent", "run", "presence", "drained", "leaving", "fence", "seen_at", "ends_at")
    return (
        {name: getattr(node, name) for name in names}
        | asdict(node.offer)
        | {
            "capacity": to_outer(node.offer.capacity),
            "quarantines": {user: asdict(each) for user, each in node.quarantines.items()},
            "paces": list(node.paces),
        }
    )


def queue(queue: Queue) -> Row:
    return {
        "path": queue.path,
        "settings": queue.rules.written,
        "automatic": queue.automatic,
        "past_usage": {name: asdict(past) for name, past in queue.pasts.items()},
    }
