"""What the end of an attempt means for its task: success, a retry, or failure."""

import math

from fairgrant.core.lifecycle import accounts, demand, health, slots
from fairgrant.core.model import (
    Attempt,
    AttemptState,
    Cluster,
    Ending,
    History,
    Outcome,
    Ranges,
    Stage,
    Timing,
)

MAX_LOSSES = 3
# The reasons of attempts that cost their task nothing.
NEVER_BEGAN = (accounts.REFUSED, "agent_outdated")
FIRST_RETRY_DELAY = 1.0
LONGEST_RETRY_DELAY = 300.0
# How long a retry waits for a node that it has not failed on.
RETRY_PATIENCE = 10.0


def judge(attempt: Attempt, outcome: Outcome) -> tuple[AttemptState, str | None]:
    """Keep an agent's account of how an attempt ended, and give the state and the reason that it comes to."""
    attempt.outcome = outcome
    attempt.started_at = outcome.started_at
    reason = outcome.reason
    state: AttemptState
    if reason == "stopped" and attempt.grant.stop:
        state = reason = attempt.grant.stop
    elif reason in ("stopped", "agent_stopped", "launch_error", *NEVER_BEGAN):
        state = "lost"
    elif outcome.exit_code == 0 and reason in (None, "output_exists", "output_recovered"):
        state = "succeeded"
    else:
        state, reason = "failed", reason or ("signal" if outcome.signal else "exit_code")
    return state, reason


def record_end(
    cluster: Cluster, attempt: Attempt, state: AttemptState, reason: str | None, message: str | None
) -> None:
    attempt.state, attempt.reason, attempt.message = state, reason, message
    if attempt.receipt and not attempt.grant.publish_order:
        attempt.receipt = None  # it was never chosen
    outcome = attempt.outcome
    attempt.ended_at = min(outcome.started_at + outcome.seconds, cluster.now) if outcome else cluster.now
    cluster.changes.note(attempt)


def end(
    cluster: Cluster, attempt: Attempt, state: AttemptState, reason: str | None, message: str | None = None
) -> None:
    grant, task = attempt.grant, attempt.task
    stage = grant.stage
    live = stage.running.get(task, [])
    decided = attempt not in live
    if decided or (state != "succeeded" and grant.stop == "superseded"):
        state, reason, message = "superseded", "superseded", None
    elif state == "failed" and grant.stop:
        state = reason = grant.stop
    record_end(cluster, attempt, state, reason, message)
    grant.attempt = None
    if attempt.copy:
        _close_record(cluster, attempt, decided)
    if decided:
        return
    live.remove(attempt)
    if stage.rules.speculation:
        cluster.agenda.unreviewed[stage] = None
    if state == "succeeded":
        succeed(cluster, attempt, live)
    else:
        _fall_short(cluster, attempt, live)


def supersede_rivals(cluster: Cluster, winner: Attempt, live: list[Attempt]) -> None:
    stage = winner.grant.stage
    if request := stage.copies.get(winner.task):
        demand.empty(cluster, request)
    for rival in live:
        if rival is winner or rival.grant.stop:
            continue
        if winner.copy and rival.number < winner.number:
            winner.copy.saved_seconds = _time_left(rival, cluster.now)
            cluster.changes.note(winner)
            health.note_lost_race(cluster, rival, winner)
        if rival.copy:
            rival.copy.outcome = "lost"
            cluster.changes.note(rival)
        slots.stop(cluster, rival.grant, "superseded")


def _time_left(attempt: Attempt, now: float) -> float:
    """An estimate: from its progress, or else that it would have run as long again."""
    age = now - attempt.started_at
    left = age * (1 - attempt.progress) / attempt.progress if attempt.progress else age
    return max(min(left, (attempt.grant.time_limit or math.inf) - age), 0.0)


def _close_record(cluster: Cluster, attempt: Attempt, decided: bool) -> None:
    copy = attempt.copy
    assert copy is not None
    if attempt.state == "succeeded":
        copy.outcome = "won"
    elif copy.outcome == "running":
        copy.outcome = "lost" if decided else "failed" if attempt.state in ("failed", "lost") else "dropped"
    if copy.outcome != "won":
        copy.saved_seconds = None
    copy.ended_at = cluster.now
    copy.slot_seconds = cluster.now - attempt.grant.granted_at


def succeed(cluster: Cluster, attempt: Attempt, live: list[Attempt]) -> None:
    stage, outcome = attempt.grant.stage, attempt.outcome
    if live or stage.copies:
        supersede_rivals(cluster, attempt, live)
    if outcome and outcome.reason is None:
        timing = stage.timing = stage.timing or Timing()
        health.note_success(cluster, attempt, timing, outcome.seconds)
        last = outcome.seconds if timing.typical is None else timing.typical
        timing.typical = last + (outcome.seconds - last) / 8
        timing.recent.append(outcome.seconds)
        if attempt.progress is not None:
            closing = outcome.started_at + outcome.seconds - attempt.progressed_at
            timing.longest_silence = max(timing.longest_silence, attempt.longest_silence, closing)
    del stage.running[attempt.task]
    finish_task(cluster, stage, attempt.task, "succeeded")


def _fall_short(cluster: Cluster, attempt: Attempt, live: list[Attempt]) -> None:
    grant, task = attempt.grant, attempt.task
    stage = grant.stage
    history = history_of(cluster, stage, task, attempt.number)
    refused = attempt.reason in NEVER_BEGAN
    if attempt.state in ("failed", "lost") and not refused and grant.node.name not in history.tried:
        history.tried.append(grant.node.name)
    if attempt.state == "failed":
        history.failures += attempt.copy is None
        health.note_failure(cluster, attempt, history)
    elif attempt.state == "lost" and not refused:
        history.losses += attempt.copy is None
        if attempt.reason == "launch_error":
            health.note_failure(cluster, attempt, history)
    elif attempt.state == "preempted":
        history.copies -= attempt.copy is not None
    if live:
        return
    del stage.running[task]
    if request := stage.copies.get(task):
        demand.empty(cluster, request)
    spent = is_spent(stage, history) and not refused
    if attempt.state in ("failed", "lost") and spent:
        finish_task(cluster, stage, task, "failed")
    elif stage.job.cancelling or stage.job.driver:
        finish_task(cluster, stage, task, "cancelled")
    elif spent:
        finish_task(cluster, stage, task, "failed")
    elif attempt.state == "failed":
        history.due = cluster.now + retry_delay(history)
        cluster.at(history.due, retry_when_due, stage, task)
    else:
        requeue(cluster, stage, task)


def is_spent(stage: Stage, history: History) -> bool:
    return history.failures > stage.rules.retries or history.losses >= MAX_LOSSES or not stage.rules.rerun


def retry_delay(history: History) -> float:
    return min(FIRST_RETRY_DELAY * 2.0 ** min(max(history.failures - 1, 0), 16), LONGEST_RETRY_DELAY)


def history_of(cluster: Cluster, stage: Stage, task: int, attempts: int) -> History:
    cluster.changes.note_task(stage, task)
    if task not in stage.histories:
        stage.histories[task] = History(attempts)
    return stage.histories[task]


def finish_task(cluster: Cluster, stage: Stage, task: int, ending: Ending) -> None:
    if ending == "succeeded":
        stage.succeeded += 1
    elif ending == "failed":
        stage.failed += 1
    else:
        stage.cancelled += 1
    if stage.histories.pop(task, None):
        cluster.changes.note_task(stage, task)
    cluster.agenda.unsettled[stage.job] = None


def retry_when_due(cluster: Cluster, stage: Stage, task: int) -> None:
    history = stage.histories.get(task)
    if stage.rules.kind.gang and stage.running:
        return
    if history and history.due is not None and history.due <= cluster.now:
        requeue(cluster, stage, task)


def requeue(cluster: Cluster, stage: Stage, task: int) -> None:
    """Have a task wait again, with the others that last went wrong on the same node."""
    history = stage.histories[task]
    avoid = frozenset(history.tried[-3:])
    request = stage.retries.get(avoid)
    if request is None:
        request = demand.open_request(cluster, stage, "retry", Ranges())
        request.avoid = avoid
        demand.enlist(cluster, request)
    if avoid and not request.tasks:
        request.patient_until = cluster.now + RETRY_PATIENCE
        cluster.at(request.patient_until)
    history.due, history.request = None, request
    cluster.changes.note_task(stage, task)
    request.tasks.add(task, task + 1)
    demand.update(cluster, request)
