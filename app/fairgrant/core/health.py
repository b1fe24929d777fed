"""Telling a bad node from a bad command.

A job shuns a node after a run of failures there. Failures that go on to succeed elsewhere are evidence, and
enough of it quarantines the node: for one user, or for everyone when two agree or the agent itself fails.
"""

from fairgrant.core.cluster import Cluster
from fairgrant.core.grants import Attempt
from fairgrant.core.jobs import History, Job, Stage, Streak, Timing
from fairgrant.core.nodes import EVERYONE, Node, Quarantine, Suspicion

STRIKES = 3
# Long enough for another node to show whether the command fails there too.
PAUSE_SECONDS = 2.0
SHUN_SECONDS = 30.0
QUARANTINE_SECONDS = 300.0
_MOST_DOUBLINGS = 6
# Shorter tasks say more about the machine's noise than about its speed.
_MEASURABLE_SECONDS = 0.1


def note_success(cluster: Cluster, attempt: Attempt, timing: Timing, seconds: float) -> None:
    node, stage = attempt.grant.node, attempt.grant.stage
    job = stage.job
    timing.good_nodes.add(node.name)
    if timing.typical and timing.typical >= _MEASURABLE_SECONDS and len(timing.good_nodes) > 1:
        _note_pace(cluster, node, seconds / timing.typical)
    if node.suspicions:
        _clear(cluster, node, job.owner)
        _clear(cluster, node, EVERYONE)
    if job.streaks:
        job.streaks.pop(node.name, None)
        for name, streak in job.streaks.items():
            if streak.failures >= STRIKES and not streak.proven and name in cluster.nodes.by_name:
                _shun(cluster, stage, cluster.nodes.by_name[name], streak)
    if history := stage.histories.get(attempt.task):
        for name in history.failed_on:
            if name != node.name and name in cluster.nodes.by_name:
                evidence = f"task {attempt.task} of job {job.id} failed here and succeeded on {node.name}"
                _accuse(cluster, cluster.nodes.by_name[name], job.owner, evidence)


def note_failure(cluster: Cluster, attempt: Attempt, history: History) -> None:
    node, stage = attempt.grant.node, attempt.grant.stage
    job = stage.job
    if attempt.reason == "memory_limit":
        return
    if node.name not in history.failed_on:
        history.failed_on.append(node.name)
    suspicion = node.suspicions.setdefault(job.owner, Suspicion())
    suspicion.failures += 1
    if suspicion.failures >= STRIKES:
        cluster.suspects.setdefault(job.owner, set()).add(node.name)
    if stage.timing:
        stage.timing.good_nodes.discard(node.name)
    streak = job.streaks.setdefault(node.name, Streak())
    streak.failures += 1
    if all(other.name in job.streaks for other in cluster.nodes.suitable(attempt.grant.request.kind)):
        forgive(job)
    elif streak.failures >= STRIKES and streak.shunned_until <= cluster.now:
        _shun(cluster, stage, node, streak)


def note_launch_error(cluster: Cluster, attempt: Attempt) -> None:
    node = attempt.grant.node
    node.suspicions.setdefault(EVERYONE, Suspicion())
    job = attempt.grant.stage.job
    _accuse(
        cluster, node, EVERYONE, f"could not launch task {attempt.task} of job {job.id}: {attempt.message}"
    )


def note_lost_race(cluster: Cluster, loser: Attempt, winner: Attempt) -> None:
    took = cluster.now - winner.started_at
    if loser.grant.node is not winner.grant.node and took >= _MEASURABLE_SECONDS:
        _note_pace(cluster, loser.grant.node, (cluster.now - loser.started_at) / took)


def forgive(job: Job) -> None:
    """Stop shunning nodes: the job fails everywhere, or has nowhere else to go."""
    for streak in job.streaks.values():
        streak.shunned_until, streak.proven = 0.0, False


def lift_all(cluster: Cluster, node: Node) -> None:
    for user in list(node.suspicions):
        _clear(cluster, node, user)
    node.quarantines.clear()
    node.paces.clear()
    for job in cluster.jobs.values():
        job.streaks.pop(node.name, None)


def begin_probation(cluster: Cluster, node: Node, user: str) -> None:
    """Let the node back in, one strike short of a longer quarantine."""
    quarantine = node.quarantines.get(user)
    if quarantine is None or quarantine.until > cluster.now:
        return
    del node.quarantines[user]
    suspicion = node.suspicions.setdefault(user, Suspicion(quarantines=1))
    suspicion.evidence = quarantine.evidence[1 - STRIKES :]
    if cluster.nodes.by_name.get(node.name) is node:
        cluster.touch_node(node)


def _shun(cluster: Cluster, stage: Stage, node: Node, streak: Streak) -> None:
    good = stage.timing.good_nodes if stage.timing else None
    streak.proven = bool(good)
    seconds = SHUN_SECONDS * 2 ** min(streak.bans, _MOST_DOUBLINGS) if good else PAUSE_SECONDS
    streak.shunned_until = cluster.now + seconds
    cluster.at(streak.shunned_until)
    if good:
        streak.bans += 1
        evidence = (
            f"{streak.failures} attempts of job {stage.job.id} in a row failed here "
            f"while others succeeded on {min(good)}"
        )
        _accuse(cluster, node, stage.job.owner, evidence)


def _accuse(cluster: Cluster, node: Node, user: str, evidence: str) -> None:
    # With no suspicion left, the node has since run this user's work well.
    suspicion = node.suspicions.get(user)
    if suspicion is None or EVERYONE in node.quarantines:
        return
    suspicion.evidence = [*suspicion.evidence[-9:], evidence]
    accusers = {name: each.evidence for name, each in node.suspicions.items() if each.evidence}
    agreed = [f"{name}: {line}" for name, lines in accusers.items() for line in lines[-STRIKES:]]
    if len(accusers.keys() - {EVERYONE}) > 1 and len(agreed) >= STRIKES:
        _quarantine(cluster, node, EVERYONE, agreed)
    elif len(suspicion.evidence) >= STRIKES and user not in node.quarantines:
        _quarantine(cluster, node, user, suspicion.evidence)


def _quarantine(cluster: Cluster, node: Node, user: str, evidence: list[str]) -> None:
    suspicion = node.suspicions.setdefault(user, Suspicion())
    until = cluster.now + QUARANTINE_SECONDS * 2 ** min(suspicion.quarantines, _MOST_DOUBLINGS)
    suspicion.quarantines += 1
    node.quarantines[user] = Quarantine(cluster.now, until, list(evidence))
    cluster.at(until, begin_probation, node, user)
    cluster.touch_node(node)


def _clear(cluster: Cluster, node: Node, user: str) -> None:
    if node.suspicions.pop(user, None) and user in cluster.suspects:
        cluster.suspects[user].discard(node.name)


def _note_pace(cluster: Cluster, node: Node, pace: float) -> None:
    was_slow = node.slow
    node.paces.append(pace)
    if node.slow != was_slow:
        cluster.changes.nodes[node.name] = None
