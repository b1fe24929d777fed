"""What agents report of their turns.

Reports are matched against the state and orders are read off it, so a lost, doubled or late message, or a
restart of the server, changes nothing.
"""

from collections.abc import Sequence

from fairgrant.core.lifecycle import accounts, attempts, demand, gangs, slots
from fairgrant.core.model import (
    Attempt,
    AttemptState,
    Cluster,
    Grant,
    Node,
    Outcome,
    Ranges,
    Running,
    TurnReport,
)

# A report joins an attempt's trail once the attempt is this many times as old as at the last that did.
_TRAIL_SPACING = 1.1


def apply_all(cluster: Cluster, node: Node, reports: Sequence[TurnReport], applied: int) -> list[int]:
    """Apply an agent's reports. Returns the turns that it still runs and that are no longer its own."""
    turns = {grant.turn: grant for grant in node.grants.values() if grant.turn} if reports else {}
    stale = []
    for report in reports:
        if grant := turns.pop(report.turn, None):
            apply_one(cluster, grant, report)
        elif not report.over:
            stale.append(report.turn)
    for grant in list(node.grants.values()) if node.offer.outdated else ():
        # It was granted before the server knew the agent's version.
        if grant.attempt and grant.turn > applied:
            outcome = Outcome(grant.attempt.task, cluster.now, 0, reason="agent_outdated")
            apply_one(cluster, grant, TurnReport(grant.turn, [outcome]))
    if node.presence == "lost" and not stale and applied >= node.fence:
        node.presence = "present"
        cluster.touch_node(node)
    return stale


def apply_one(cluster: Cluster, grant: Grant, report: TurnReport) -> None:
    for outcome in report.outcomes:
        outcome.started_at = min(max(outcome.started_at, grant.turn_started_at), cluster.now)
        if attempt := _attempt_at(cluster, grant, outcome.task, outcome.started_at):
            if outcome.reason == accounts.REFUSED:
                accounts.note_refusal(cluster, attempt, outcome.message)
            end_attempt(cluster, attempt, *attempts.judge(attempt, outcome), outcome.message)
    if running := report.running:
        started_at = min(max(running.started_at, grant.turn_started_at), cluster.now)
        if attempt := _attempt_at(cluster, grant, running.task, started_at):
            _note_running(cluster, attempt, running)
    if report.closed:
        return_backlog(cluster, grant)
    if report.over:
        if grant.attempt:
            cause = grant.stop or "lost"
            end_attempt(cluster, grant.attempt, cause, grant.stop or "agent_stopped", "it was never started")
        _finish_turn(cluster, grant)


def end_attempt(
    cluster: Cluster, attempt: Attempt, state: AttemptState, reason: str | None, message: str | None
) -> None:
    end = gangs.end if attempt.grant.request.kind.gang else attempts.end
    end(cluster, attempt, state, reason, message)


def _attempt_at(cluster: Cluster, grant: Grant, task: int, started_at: float) -> Attempt | None:
    """The turn's attempt at a task, or None if its end is already known."""
    if grant.attempt:
        return grant.attempt if grant.attempt.task == task else None
    if not grant.backlog.discard(task):
        return None
    cluster.changes.note(grant)
    cluster.changes.note(grant.stage)
    return slots.start_attempt(cluster, grant, task, started_at)


def _note_running(cluster: Cluster, attempt: Attempt, running: Running) -> None:
    grant, stage = attempt.grant, attempt.grant.stage
    fresh = running.progressed_at >= attempt.progressed_at
    if running.progress is not None and running.progress != attempt.progress and fresh:
        _note_progress(cluster, attempt, running.progress, min(running.progressed_at, cluster.now))
    if not running.ready or grant.stop or grant.publish_order:
        return
    if running.receipt and not attempt.receipt:
        attempt.receipt, attempt.early_outcome = running.receipt, running.outcome
        cluster.changes.note(attempt)
    if stage.rules.kind.gang:
        gangs.note_ready(cluster, attempt)
    else:
        # The first to be ready publishes. Its rivals are stopped in the same commit, so no second can.
        grant.publish_order = cluster.order_for(grant)
        attempts.supersede_rivals(cluster, attempt, stage.running[attempt.task])


def return_backlog(cluster: Cluster, grant: Grant) -> None:
    if not grant.backlog:
        return
    tasks, grant.backlog = grant.backlog, Ranges()
    stage = grant.stage
    cluster.changes.note(grant)
    if stage.job.cancelling:
        stage.cancelled += len(tasks)
    else:
        grant.request.tasks.update(tasks)
    demand.update(cluster, grant.request)
    if stage.rules.speculation:
        cluster.agenda.unreviewed[stage] = None


def _finish_turn(cluster: Cluster, grant: Grant) -> None:
    driver = grant.stage.job.driver
    if driver and not grant.stop:
        # A driver keeps its grant between commands.
        grant.turn = 0
        driver.version += 1
        cluster.changes.note(grant)
        cluster.changes.note(grant.stage.job)
    else:
        slots.vacate(cluster, grant)


def _note_progress(cluster: Cluster, attempt: Attempt, progress: float, time: float) -> None:
    if attempt.progress is not None:
        attempt.longest_silence = max(attempt.longest_silence, time - attempt.progressed_at)
    attempt.progress, attempt.progressed_at = progress, time
    cluster.changes.note(attempt)
    stage, began = attempt.grant.stage, attempt.started_at
    if stage.rules.speculation:
        cluster.agenda.unreviewed[stage] = None
        # Progress that falls, as when a task starts a second phase, begins the trail afresh.
        if not attempt.trail or progress <= attempt.trail[-1][0]:
            attempt.trail = ((progress, time),)
        elif time - began >= _TRAIL_SPACING * (attempt.trail[-1][1] - began):
            attempt.trail += ((progress, time),)
