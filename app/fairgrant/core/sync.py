"""Nodes coming and going, and what their agents report.

Reports are matched against the state and orders are read off it, so a lost, doubled or late message, or a
restart of the server, changes nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from fairgrant.core import accounts, attempts, demand, gangs, health, slots, speculation
from fairgrant.core.cluster import Cluster
from fairgrant.core.errors import Refusal
from fairgrant.core.grants import Attempt, AttemptState, Grant, Outcome
from fairgrant.core.nodes import Node, Offer
from fairgrant.core.ranges import Ranges
from fairgrant.core.resources import Room

DEPARTED_SECONDS = 600.0


@dataclass(slots=True)
class Running:
    task: int
    started_at: float
    progress: float | None = None
    progressed_at: float = 0.0
    ready: bool = False  # it exited 0, and its output waits to be published
    receipt: str | None = None
    outcome: Outcome | None = None


@dataclass(slots=True)
class TurnReport:
    turn: int
    outcomes: Sequence[Outcome] = ()
    running: Running | None = None
    closed: bool = True

    @property
    def over(self) -> bool:
        return self.closed and self.running is None


def greet(cluster: Cluster, name: str, agent: str, run: int, offer: Offer) -> Node:
    """Find the node that an agent speaks for, making or restarting it if need be."""
    node = cluster.nodes.by_name.get(name)
    if node is None:
        # It may be a forgotten node with stale work, so it takes grants only once it has been heard.
        node = Node(name, agent, run, offer, Room.empty(offer.capacity), presence="lost")
        cluster.touch_node(node)
    elif node.agent != agent and node.presence == "present":
        message = f"another agent is already running as {name!r}; stop it, or choose another --name"
        raise Refusal("conflict", "name_taken", message)
    elif node.agent == agent and run < node.run:
        message = f"a newer agent with this state folder is running as {name!r}; give each its own --state"
        raise Refusal("conflict", "stale_run", message)
    elif (node.agent, node.run) != (agent, run):
        lose(cluster, node, "its agent was restarted")
        node.agent, node.run, node.offer, node.room = agent, run, offer, Room.empty(offer.capacity)
        node.presence, node.leaving, node.fence = "present", False, 0
        node.refusals.clear()
        cluster.touch_node(node)
    node.seen_at = cluster.now
    return node


def hear(cluster: Cluster, node: Node, reports: Sequence[TurnReport], applied: int) -> list[int]:
    """Apply an agent's reports. Returns the turns that it still runs and that are no longer its own."""
    turns = {grant.turn: grant for grant in node.grants.values() if grant.turn} if reports else {}
    stale = []
    for report in reports:
        if grant := turns.pop(report.turn, None):
            hear_turn(cluster, grant, report)
        elif not report.over:
            stale.append(report.turn)
    if node.presence == "lost" and not stale and applied >= node.fence:
        node.presence = "present"
        cluster.touch_node(node)
    return stale


def hear_turn(cluster: Cluster, grant: Grant, report: TurnReport) -> None:
    for outcome in report.outcomes:
        outcome.started_at = min(max(outcome.started_at, grant.turn_started_at), cluster.now)
        if attempt := _attempt_at(cluster, grant, outcome.task, outcome.started_at):
            if outcome.reason == accounts.REFUSED:
                accounts.note_refusal(cluster, attempt, outcome.message)
            _end(cluster, attempt, *attempts.judge(attempt, outcome), outcome.message)
    if running := report.running:
        started_at = min(max(running.started_at, grant.turn_started_at), cluster.now)
        if attempt := _attempt_at(cluster, grant, running.task, started_at):
            _note_running(cluster, attempt, running)
    if report.closed:
        _return_backlog(cluster, grant)
    if report.over:
        if grant.attempt:
            cause = grant.stop or "lost"
            _end(cluster, grant.attempt, cause, grant.stop or "agent_stopped", "it was never started")
        _finish_turn(cluster, grant)


def _end(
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
    cluster.changes.grants[grant] = None
    cluster.touch_stage(grant.stage)
    return slots.start_attempt(cluster, grant, task, started_at)


def _note_running(cluster: Cluster, attempt: Attempt, running: Running) -> None:
    grant, stage = attempt.grant, attempt.grant.stage
    fresh = running.progressed_at >= attempt.progressed_at
    if running.progress is not None and running.progress != attempt.progress and fresh:
        speculation.note_progress(cluster, attempt, running.progress, min(running.progressed_at, cluster.now))
    if not running.ready or grant.stop or grant.publish_order:
        return
    if running.receipt and not attempt.receipt:
        attempt.receipt, attempt.early_outcome = running.receipt, running.outcome
        cluster.changes.attempts[attempt] = None
    if stage.rules.kind.gang:
        gangs.note_ready(cluster, attempt)
    else:
        # The first to be ready publishes. Its rivals are stopped in the same commit, so no second can.
        grant.publish_order = cluster.order_for(grant)
        attempts.supersede_rivals(cluster, attempt, stage.running[attempt.task])


def _return_backlog(cluster: Cluster, grant: Grant) -> None:
    if not grant.backlog:
        return
    tasks, grant.backlog = grant.backlog, Ranges()
    stage = grant.stage
    cluster.changes.grants[grant] = None
    if stage.job.cancelling:
        stage.cancelled += len(tasks)
    else:
        grant.request.tasks.update(tasks)
    demand.update(cluster, grant.request)
    if stage.rules.speculation:
        cluster.unreviewed[stage] = None


def _finish_turn(cluster: Cluster, grant: Grant) -> None:
    driver = grant.stage.job.driver
    if driver and not grant.stop:
        # A driver keeps its grant between commands.
        grant.turn = 0
        driver.version += 1
        cluster.changes.grants[grant] = None
        cluster.changes.jobs[grant.stage.job] = None
    else:
        slots.vacate(cluster, grant)


def wind_down(cluster: Cluster, node: Node) -> None:
    """The agent is shutting down: it finishes what it has, and takes no more."""
    if not node.leaving:
        node.leaving = True
        cluster.touch_node(node)


def leave(cluster: Cluster, node: Node) -> None:
    lose(cluster, node, "its agent left")
    node.presence = "offline"


def lose(cluster: Cluster, node: Node, why: str) -> None:
    """Give up on a node's attempts, and free what its grants held."""
    node.presence, node.fence = "lost", cluster.counters.order
    node.gpu_readings = ()
    cluster.touch_node(node)
    for grant in list(node.grants.values()):
        grant.revoked = True
        slots.tell_driver(cluster, grant, "node_lost")
        _return_backlog(cluster, grant)
        if grant.attempt:
            _end(cluster, grant.attempt, "lost", "node_lost", f"node {node.name} was lost: {why}")
        slots.vacate(cluster, grant)


def find_node(cluster: Cluster, name: str) -> Node:
    if name not in cluster.nodes.by_name:
        raise Refusal("missing", "no_such_node", f"there is no node {name!r}; `fairgrant nodes` lists them")
    return cluster.nodes.by_name[name]


def drain(cluster: Cluster, node: Node) -> None:
    node.drained = True
    cluster.touch_node(node)
    for grant in node.grants.values():
        slots.recall(cluster, grant)


def resume(cluster: Cluster, node: Node) -> None:
    node.drained = False
    node.refusals.clear()
    health.lift_all(cluster, node)
    cluster.touch_node(node)


def forget(cluster: Cluster, node: Node) -> None:
    if node.presence == "present":
        raise Refusal("conflict", "node_present", f"node {node.name!r} is connected; stop its agent first")
    del cluster.nodes.by_name[node.name]
    cluster.changes.nodes[node.name] = None


def forget_departed(cluster: Cluster) -> None:
    """Nodes that were to end do not come back, and would pile up. A drain is kept in case one does."""
    for node in list(cluster.nodes.by_name.values()):
        if node.ends_at is not None and node.presence != "present" and not node.drained:
            gone_at = node.seen_at if node.presence == "offline" else node.ends_at
            if cluster.now > gone_at + DEPARTED_SECONDS:
                forget(cluster, node)
