"""Telling a bad node from a bad command. docs/cluster/nodes.md states the rules.

A job sets a node aside after a run of failures there. Failures that go on to succeed elsewhere are evidence,
and enough of it quarantines the node: for one user, or for everyone when two agree or the agent itself fails.
"""

from collections.abc import Iterator

from fairgrant.core.model import (
    EVERYONE,
    SLOW_RATIO,
    Attempt,
    Cluster,
    Grant,
    History,
    Job,
    Node,
    Quarantine,
    Request,
    Stage,
    Streak,
    Suspicion,
    Timing,
)

STRIKES = 3
# Long enough for another node to show whether the command fails there too.
PAUSE_SECONDS = 2.0
BAN_SECONDS = 30.0
QUARANTINE_SECONDS = 300.0
_MOST_DOUBLINGS = 6
# Shorter tasks say more about the machine's noise than about its speed.
_MEASURABLE_SECONDS = 0.1


def objection(cluster: Cluster, request: Request, node: Node) -> str | None:
    """What in a node's record bars this request from it."""
    job = request.stage.job
    streak = job.streaks.get(node.name) if job.streaks else None
    if job.owner in node.quarantines:
        # Work that can run nowhere else gets its chance, unless it is what was seen to fail here.
        others = (each for each in _candidates(cluster, request) if job.owner not in each.quarantines)
        if (streak and streak.accused) or any(others):
            return f"quarantined for {job.owner}"
    if streak and streak.set_aside:
        # A task's last retry is too much to stake on a node while there is hope elsewhere.
        precious = request.purpose != "first" and (streak.proven or _runs_well_elsewhere(job))
        if precious or streak.banned_until > cluster.now:
            return "set aside because this job keeps failing there"
    if request.copy and node.slow and not all(each.slow for each in _candidates(cluster, request)):
        return "slow"
    return None


def note_grant(cluster: Cluster, grant: Grant) -> None:
    """A node that was set aside is tried with one task at a time, until one succeeds there."""
    streak = grant.stage.job.streaks.get(grant.node.name)
    if streak and streak.set_aside:
        streak.banned_until, streak.tried_at = cluster.now + PAUSE_SECONDS, cluster.now
        cluster.at(streak.banned_until)


def note_success(cluster: Cluster, attempt: Attempt, timing: Timing, seconds: float) -> None:
    node, stage = attempt.grant.node, attempt.grant.stage
    job = stage.job
    timing.good_nodes.add(node.name)
    if job.driver is None:
        _note_run_time(cluster, attempt, timing, seconds)
    if node.suspicions:
        _clear(cluster, node, job.owner)
        _clear(cluster, node, EVERYONE)
    if job.owner in node.quarantines:
        del node.quarantines[job.owner]
        cluster.touch_node(node)
    if job.streaks:
        job.streaks.pop(node.name, None)
        for name, streak in job.streaks.items():
            if streak.failures >= STRIKES and not streak.proven and name in cluster.nodes.by_name:
                _ban(cluster, stage, cluster.nodes.by_name[name], streak)
    if history := stage.histories.get(attempt.task):
        for name in history.failed_on:
            if name != node.name and name in cluster.nodes.by_name:
                evidence = f"task {attempt.task} of job {job.id} failed here and succeeded on {node.name}"
                _accuse(cluster, cluster.nodes.by_name[name], job, evidence)


def note_failure(cluster: Cluster, attempt: Attempt, history: History) -> None:
    """Take note of a failed command, or of an agent's failure to launch one."""
    node, stage = attempt.grant.node, attempt.grant.stage
    job, outcome = stage.job, attempt.outcome
    reason, message = (outcome.reason, outcome.message) if outcome else (None, None)
    by_agent = reason == "launch_error"
    # A driver's commands differ, so one's success says nothing of another's failure.
    if reason == "memory_limit" or (job.driver and not by_agent):
        return
    if node.name not in history.failed_on:
        history.failed_on.append(node.name)
    if by_agent:
        node.suspicions.setdefault(EVERYONE, Suspicion())
    suspicion = node.suspicions.setdefault(job.owner, Suspicion())
    suspicion.failures += 1
    if suspicion.failures >= STRIKES:
        cluster.suspects.setdefault(job.owner, set()).add(node.name)
    if stage.timing:
        stage.timing.good_nodes.discard(node.name)
    streak = job.streaks.setdefault(node.name, Streak())
    streak.failures += 1
    streak.launch_error = (message or "no cause was given") if by_agent else None
    if streak.failures < STRIKES:
        return
    if _fails_everywhere(cluster, attempt.grant.request):
        forgive(job)
    elif not streak.set_aside or attempt.grant.turn_started_at >= streak.tried_at:
        _ban(cluster, stage, node, streak)


def note_lost_race(cluster: Cluster, loser: Attempt, winner: Attempt) -> None:
    took = cluster.now - winner.started_at
    if loser.grant.node is not winner.grant.node and took >= _MEASURABLE_SECONDS:
        _note_pace(cluster, loser, (cluster.now - loser.started_at) / took)


def forgive(job: Job) -> bool:
    """The job fails everywhere, or has nowhere else to go. Says whether any node had been set aside."""
    aside = [streak for streak in job.streaks.values() if streak.set_aside]
    for streak in aside:
        streak.set_aside = streak.proven = False
        streak.bans = 0
    return bool(aside)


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


def _candidates(cluster: Cluster, request: Request) -> Iterator[Node]:
    return (node for node in cluster.nodes.suitable(request.kind) if node.name not in request.exclude)


def _is_failing(job: Job, node: Node) -> bool:
    return node.name in job.streaks and job.streaks[node.name].failures >= STRIKES


def _runs_well_elsewhere(job: Job) -> bool:
    grants = (grant for stage in job.stages.values() for grant in stage.grants.values())
    return any(not _is_failing(job, grant.node) for grant in grants)


def _fails_everywhere(cluster: Cluster, request: Request) -> bool:
    """On every node that could hold it, or on two while nothing speaks for the others."""
    job, timing = request.stage.job, request.stage.timing
    failing = [_is_failing(job, node) for node in _candidates(cluster, request)]
    if all(failing):
        return True
    return sum(failing) > 1 and not (timing and timing.good_nodes) and not _runs_well_elsewhere(job)


def _ban(cluster: Cluster, stage: Stage, node: Node, streak: Streak) -> None:
    good = stage.timing.good_nodes if stage.timing else None
    if good and not streak.accused:
        streak.bans = 0
    seconds = (BAN_SECONDS if good else PAUSE_SECONDS) * 2 ** min(streak.bans, _MOST_DOUBLINGS)
    streak.bans += 1
    streak.set_aside, streak.proven = True, bool(good)
    streak.banned_until = streak.tried_at = cluster.now + seconds
    cluster.at(streak.banned_until)
    if good:
        streak.accused = True
        evidence = (
            f"{streak.failures} attempts of job {stage.job.id} in a row failed here "
            f"while others succeeded on {min(good)}"
        )
        _accuse(cluster, node, stage.job, evidence)


def _accuse(cluster: Cluster, node: Node, job: Job, evidence: str) -> None:
    user, streak = job.owner, job.streaks.get(node.name)
    if streak and streak.launch_error:
        user, evidence = EVERYONE, f"{evidence}; the agent could not launch it: {streak.launch_error}"
    # With no suspicion left, the node has since run this user's work well.
    suspicion = node.suspicions.get(user)
    if suspicion is None or EVERYONE in node.quarantines:
        return
    suspicion.evidence = [*suspicion.evidence[-9:], evidence]
    accusers = {name: each.evidence for name, each in node.suspicions.items() if each.evidence}
    accusers.pop(EVERYONE, None)
    agreed = [f"{name}: {line}" for name, lines in accusers.items() for line in lines[-STRIKES:]]
    if len(accusers) > 1 and len(agreed) >= STRIKES:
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


def _note_run_time(cluster: Cluster, attempt: Attempt, timing: Timing, seconds: float) -> None:
    if timing.typical is None or timing.typical < _MEASURABLE_SECONDS:
        return
    usual = timing.typical
    if seconds > SLOW_RATIO * usual and timing.recent:
        # Where many tasks are long, a long one says little of its node.
        usual = max(usual, sorted(timing.recent)[len(timing.recent) * 3 // 4])
    if len(timing.good_nodes) > 1:
        _note_pace(cluster, attempt, seconds / usual)
    elif seconds <= SLOW_RATIO * usual:
        attempt.grant.node.kept_pace_at = cluster.now


def _note_pace(cluster: Cluster, attempt: Attempt, pace: float) -> None:
    node = attempt.grant.node
    if pace <= SLOW_RATIO:
        node.kept_pace_at = cluster.now
    elif node.kept_pace_at > attempt.started_at:
        # The longest tasks end last on any node. Others kept pace beside this one, so blame the task.
        return
    was_slow = node.slow
    node.paces.append(pace)
    if node.slow != was_slow:
        cluster.changes.nodes[node.name] = None
