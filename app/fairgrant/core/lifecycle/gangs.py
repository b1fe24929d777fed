"""A gang succeeds, fails and retries as a whole.

An *incarnation* is one attempt at every rank, all with the same number. A member that exits 0 gives up its
grant but stays `running`, with its outcome held, until all have. The first to fall short stops the rest.
"""

from fairgrant.core.lifecycle import attempts, health, slots
from fairgrant.core.model import Attempt, AttemptState, Cluster, Stage

# The reason given to members that were stopped because of another.
BYSTANDER = "gang_failed"


def members(stage: Stage) -> dict[int, Attempt]:
    """The live attempts of the present incarnation, by rank."""
    return {rank: live[0] for rank, live in stage.running.items()}


def has_exited(member: Attempt) -> bool:
    return member.outcome is not None or member.ready or member.grant.publish_order > 0


def first_cause(stage: Stage) -> str | None:
    """Why the incarnation is being stopped, if it is."""
    for (member,) in stage.running.values():
        if member.reason:
            return member.message if member.reason == BYSTANDER else f"rank {member.task}: {member.message}"
        if member.grant.stop:
            return f"the gang was {member.grant.stop}"
    return None


def fail(cluster: Cluster, stage: Stage, rank: int, reason: str, message: str) -> None:
    """Stop the incarnation, and blame a member, even one that has exited 0. Only the first cause counts."""
    if rank in stage.running and first_cause(stage) is None:
        (culprit,) = stage.running[rank]
        _abort(cluster, culprit, "failed", f"rank {rank}: {message}")
        culprit.reason, culprit.message = reason, message
        slots.stop(cluster, culprit.grant, "cancelled")
        _end_those_that_exited(cluster, stage)


def note_ready(cluster: Cluster, member: Attempt) -> None:
    """The member has exited 0, and its turn waits for an order to publish or to stop."""
    if not member.ready:
        member.ready = True
        _go_on_if_all_have_exited(cluster, member.grant.stage)


def end(
    cluster: Cluster, member: Attempt, state: AttemptState, reason: str | None, message: str | None
) -> None:
    """Take note that a member's processes are gone."""
    stage, stop = member.grant.stage, member.grant.stop
    member.grant.attempt = None
    if member.reason:
        _end_aborted(cluster, member, state, reason, message)
    elif state == "succeeded":
        member.message = message
        cluster.changes.note(member)
        _go_on_if_all_have_exited(cluster, stage)
    else:
        if stop and state == "failed":
            state, reason, message = stop, stop, None
        _abort(cluster, member, state, _describe(member, state, reason, message))
        _close(cluster, member, state, reason, message)
        _end_those_that_exited(cluster, stage)


def _go_on_if_all_have_exited(cluster: Cluster, stage: Stage) -> None:
    """Publish, and then succeed. So a gang whose command fails anywhere publishes nothing."""
    cluster.changes.note(stage)
    # From the end, where those that started last are.
    if not all(has_exited(member) for (member,) in reversed(stage.running.values())):
        return
    waiting = [member.grant for member in members(stage).values() if member.grant.attempt]
    if waiting and first_cause(stage):
        return
    for grant in waiting:
        grant.publish_order = grant.publish_order or cluster.order_for(grant)
    if not waiting:
        for member in members(stage).values():
            assert member.outcome
            attempts.record_end(cluster, member, "succeeded", member.outcome.reason, member.outcome.message)
            attempts.succeed(cluster, member, [])


def _describe(member: Attempt, state: AttemptState, reason: str | None, message: str | None) -> str:
    outcome = member.outcome
    if state in ("preempted", "cancelled"):
        return f"the gang was {state}"
    if outcome and reason in ("exit_code", "signal"):
        message = f"killed by signal {outcome.signal}" if outcome.signal else f"exit code {outcome.exit_code}"
    return f"rank {member.task} on {member.grant.node.name}: {message or reason}"


def _abort(cluster: Cluster, culprit: Attempt, state: AttemptState, cause: str) -> None:
    """Charge every rank alike for one member's fate, and stop the others."""
    stage, node = culprit.grant.stage, culprit.grant.node
    cluster.changes.note(stage)
    refused = culprit.outcome is not None and culprit.outcome.reason in attempts.NEVER_BEGAN
    for member in members(stage).values():
        history = attempts.history_of(cluster, stage, member.task, member.number)
        history.failures += state == "failed"
        history.losses += state == "lost" and not refused
        history.due = cluster.now + (attempts.retry_delay(history) if state == "failed" else 0)
        if state in ("failed", "lost"):
            history.tried = [node.name]
        if member is not culprit:
            slots.stop(cluster, member.grant, "preempted" if state == "preempted" else "cancelled")
        member.reason = state if state in ("preempted", "cancelled") else BYSTANDER
        member.message, member.aborted_at = cause, cluster.now
        cluster.changes.note(member)
    if state == "failed" or (culprit.outcome and culprit.outcome.reason == "launch_error"):
        health.note_failure(cluster, culprit, stage.histories[culprit.task])


def _end_those_that_exited(cluster: Cluster, stage: Stage) -> None:
    for member in members(stage).values():
        if member.grant.attempt is not member:
            _end_aborted(cluster, member, "succeeded", None, None)


def _end_aborted(
    cluster: Cluster, member: Attempt, state: AttemptState, reason: str | None, message: str | None
) -> None:
    if member.reason == "preempted":
        state, reason, message = "preempted", "preempted", None
    elif member.reason == "cancelled":
        state, reason, message = "cancelled", "cancelled", None
    elif member.reason != BYSTANDER:
        state, reason, message = "failed", member.reason, member.message
    elif not _fell_short_by_itself(member, state):
        state, reason, message = "cancelled", BYSTANDER, member.message
    _close(cluster, member, state, reason, message)


def _fell_short_by_itself(member: Attempt, state: AttemptState) -> bool:
    """It may even have been the first to, and its report the slower."""
    outcome = member.outcome
    too_early = outcome is None or outcome.started_at + outcome.seconds <= member.aborted_at
    return state in ("failed", "lost") and too_early


def _close(
    cluster: Cluster, member: Attempt, state: AttemptState, reason: str | None, message: str | None
) -> None:
    stage = member.grant.stage
    attempts.record_end(cluster, member, state, reason, message)
    del stage.running[member.task]
    history = stage.histories[member.task]
    if attempts.is_spent(stage, history) and reason != "cancelled":
        attempts.finish_task(cluster, stage, member.task, "failed")
    elif stage.job.cancelling:
        attempts.finish_task(cluster, stage, member.task, "cancelled")
    elif not stage.running:
        for rank in stage.histories:
            cluster.at(history.due or 0, attempts.retry_when_due, stage, rank)
