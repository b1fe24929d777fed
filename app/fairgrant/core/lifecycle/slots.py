"""Giving out slots, ordering what runs in them, and taking them back."""

from fairgrant.core.lifecycle import demand, health
from fairgrant.core.model import Attempt, Cluster, Grant, Node, Request, StopCause

# A backlog holds about this much work, and its agent starts nothing from it after twice as long.
BACKLOG_SECONDS = 0.25
BACKLOG_TASKS = 1000
# With this many tasks waiting, a stage that has not been timed yet goes by its owner's like work.
_WORTH_A_GUESS = 20


def give(cluster: Cluster, request: Request, node: Node) -> Grant:
    """Grant one slot. If the request has just finished a turn there, it keeps that grant."""
    devices = node.room.take(request.kind.shape)
    idle = cluster.agenda.idle_grants.get((request, node))
    if idle:
        grant = idle.pop()
        grant.devices = devices
    else:
        cluster.counters.grant += 1
        grant = Grant(cluster.counters.grant, request, node, devices, cluster.now)
        request.grants += 1
    task = request.tasks.pop()
    request.passed_since = request.reserved = None
    occupy(cluster, grant)
    stage, job = request.stage, request.stage.job
    stage.peak_grants = max(stage.peak_grants, len(stage.grants))
    job.peak_grants = max(job.peak_grants, job.grants)
    if job.started_at is None:
        job.started_at = cluster.now
    demand.update(cluster, request)
    demand.admit(cluster, job, True)
    if job.streaks:
        health.note_grant(cluster, grant)
    if job.driver:
        job.driver.version += 1
        cluster.changes.note(grant)
    else:
        start_turn(cluster, grant, task, stage.rules.time_limit)
    job.served = cluster.root.served = cluster.root.served + 1
    for competitor in job.user.lineage:
        competitor.served = cluster.root.served
    return grant


def occupy(cluster: Cluster, grant: Grant) -> None:
    """Enter a grant, whose room is already taken, in everyone's books."""
    job = grant.stage.job
    grant.node.grants[grant.id] = grant.stage.grants[grant.id] = job.queue.grants[grant.id] = grant
    job.queue.running_jobs += not job.grants
    job.grants += 1
    job.touch()
    job.user.charge(grant.shape, 1, cluster.now)
    cluster.nodes.resort(grant.node)


def vacate(cluster: Cluster, grant: Grant) -> None:
    """Free a grant's room. The next round refills the grant if its request wins again, or else ends it."""
    node, stage, job = grant.node, grant.stage, grant.stage.job
    del node.grants[grant.id], stage.grants[grant.id], job.queue.grants[grant.id]
    job.grants -= 1
    job.touch()
    job.queue.running_jobs -= not job.grants
    job.user.charge(grant.shape, -1, cluster.now)
    node.room.give(grant.shape, grant.devices)
    cluster.nodes.resort(node)
    if node.drained or node.leaving:
        cluster.touch_node(node)
    cluster.agenda.unsettled[job] = None
    demand.update(cluster, grant.request)
    if grant.stop or grant.revoked or grant.request.kind.gang:
        _end(cluster, grant)
    else:
        cluster.agenda.idle_grants.setdefault((grant.request, node), []).append(grant)


def end_idle_grants(cluster: Cluster) -> None:
    for grants in cluster.agenda.idle_grants.values():
        for grant in grants:
            _end(cluster, grant)
    cluster.agenda.idle_grants.clear()


def _end(cluster: Cluster, grant: Grant) -> None:
    grant.ended_at = cluster.now
    cluster.changes.note(grant)
    grant.request.grants -= 1
    demand.close_if_spent(cluster, grant.request)


def start_turn(cluster: Cluster, grant: Grant, task: int, time_limit: float | None) -> None:
    grant.turn = cluster.order_for(grant)
    grant.turn_started_at = cluster.now
    grant.time_limit = time_limit
    grant.recall_order = grant.publish_order = 0
    start_attempt(cluster, grant, task, cluster.now)


def start_attempt(cluster: Cluster, grant: Grant, task: int, started_at: float) -> Attempt:
    stage, copy = grant.stage, grant.request.copy
    number = 1
    if history := stage.histories.get(task):
        number = history.attempts = history.attempts + 1
        history.request = None
        history.copies += copy is not None
        cluster.changes.note_task(stage, task)
    cluster.counters.attempt += 1
    attempt = Attempt(cluster.counters.attempt, grant, grant.turn, task, number, started_at, copy)
    grant.attempt = attempt
    stage.running.setdefault(task, []).append(attempt)
    cluster.changes.note(attempt)
    if copy:
        copy.outcome, copy.node, copy.number = "running", grant.node.name, number
    if stage.rules.speculation:
        cluster.agenda.unreviewed[stage] = None
    return attempt


def lease_backlog(cluster: Cluster, grant: Grant) -> None:
    """Queue more short tasks behind a turn's first, to spare each a round trip and a commit."""
    request, stage = grant.request, grant.stage
    timing, rules = stage.timing, stage.rules
    if request.purpose != "first" or not rules.rerun or rules.publishes or not request.tasks:
        return
    typical = timing.typical if timing else None
    if typical is None and len(request.tasks) >= _WORTH_A_GUESS:
        expected = cluster.run_times.expect(stage.job.owner, rules)
        typical = expected.seconds if expected and expected.basis == "same_work" else None
    if typical is None or grant.node.name in stage.job.streaks:
        return
    worth = int(BACKLOG_SECONDS / max(typical, 1e-6)) - 1
    # Leave the other grants their part, so that all finish together.
    count = min(worth, BACKLOG_TASKS, -(-len(request.tasks) // len(stage.grants)))
    if count > 0:
        grant.backlog = request.tasks.take(count)
        demand.update(cluster, request)


def recall(cluster: Cluster, grant: Grant) -> None:
    """Ask for a backlog's unstarted tasks. They move only once the agent has returned them."""
    if grant.backlog and not grant.recall_order:
        grant.recall_order = cluster.order_for(grant)


def stop(cluster: Cluster, grant: Grant, cause: StopCause) -> None:
    """Order a grant's processes gone. It holds its room until they are."""
    # An output that has been told to publish must be left to finish.
    if grant.stop or grant.publish_order or grant.id not in grant.node.grants:
        return
    grant.stop = cause
    grant.revoked = cause == "preempted"
    cluster.nodes.resort(grant.node)
    if grant.revoked:
        tell_driver(cluster, grant, "preempted")
    if grant.turn:
        grant.stop_order = cluster.order_for(grant)
    else:
        vacate(cluster, grant)


def tell_driver(cluster: Cluster, grant: Grant, cause: str) -> None:
    """Let a driver know that it has lost a grant. The request is not made again for it."""
    job, key = grant.stage.job, grant.request.driver_key
    if job.driver and key is not None and job.driver.requests.pop(key, None):
        job.driver.revoked[key] = cause
        job.driver.version += 1
        cluster.changes.note(job)
