"""When to copy a slow attempt, and when to give up on the copy. docs/speculation.md states the rule."""

import math
from dataclasses import dataclass
from statistics import median

from fairgrant.core import attempts, demand, slots
from fairgrant.core.cluster import Cluster
from fairgrant.core.grants import Attempt, Copy, CopyCause
from fairgrant.core.jobs import Stage, Timing
from fairgrant.core.ranges import Ranges
from fairgrant.core.settings import SpeculationRules

# In medians. Progress is trusted from EARLY on, a copy is judged from TRIAL on, and silence is a STALL.
EARLY = 0.5
TRIAL = 0.25
STALL = 0.5
# An attempt with this many medians still to go is worth copying before it is overdue.
FAR_BEHIND = 2.0


@dataclass(frozen=True, slots=True)
class Yardstick:
    """What a stage's finished tasks say of the rest. Without a median, only `after` applies."""

    median: float | None
    overdue: float
    hung: float
    stall: float


def yardstick(stage: Stage, rules: SpeculationRules) -> Yardstick | None:
    timing = stage.timing
    needed = max(min(max(3, math.ceil(rules.quantile * stage.size)), stage.size - 1), 1)
    if timing and timing.recent and stage.succeeded >= needed:
        middle = median(timing.recent)
        overdue = max(rules.threshold * middle, rules.min_age)
        stall = max(STALL * middle, 1.5 * timing.longest_silence, rules.min_age)
        return Yardstick(middle, overdue, max(2 * max(timing.recent), overdue), stall)
    if rules.after is not None:
        overdue = max(rules.after, rules.min_age)
        return Yardstick(None, overdue, 2 * overdue, overdue)
    return None


def review(cluster: Cluster) -> None:
    stages, cluster.unreviewed = cluster.unreviewed, {}
    for stage in stages:
        rules, job = stage.rules.speculation, stage.job
        if rules is None or not stage.running or job.cancelling or job.held:
            continue
        # While first attempts wait there is no room for copies, and looking would be wasted.
        if any(request.wanted for request in stage.requests.values()):
            continue
        if measure := yardstick(stage, rules):
            _review_stage(cluster, stage, rules, measure)


def _review_stage(cluster: Cluster, stage: Stage, rules: SpeculationRules, measure: Yardstick) -> None:
    now, next_look = cluster.now, math.inf
    wanted: list[tuple[float, Attempt, CopyCause]] = []
    copies = len(stage.copies)
    for task, live in stage.running.items():
        racing = [attempt for attempt in live if not attempt.grant.stop]
        if not racing or any(attempt.grant.publish_order or attempt.grant.backlog for attempt in racing):
            continue
        original = racing[0]
        history = stage.histories.get(task)
        may_copy = history is None or history.copies < rules.max_per_task
        if len(racing) > 1:
            due = _drop_at(original, racing[1], measure, now, may_copy)
            if due > now:
                copies, next_look = copies + 1, min(next_look, due)
                continue
            _drop(cluster, original, racing[1], measure)
        due, cause = _copy_at(original, rules, measure, now)
        if task in stage.copies:
            if due > now:
                demand.empty(cluster, stage.copies[task])
                copies, next_look = copies - 1, min(next_look, due)
        elif may_copy and due <= now:
            wanted.append((original.started_at, original, cause))
        elif may_copy:
            next_look = min(next_look, due)
    allowed = rules.max_copies or max(10, stage.peak_grants // 10)
    wanted.sort(key=lambda each: (each[0], each[1].id))
    for _, original, cause in wanted[: max(allowed - copies, 0)]:
        _request_copy(cluster, original, cause, measure)
    _look_again(cluster, stage, next_look)


def _time_left(attempt: Attempt) -> float:
    """Projected from its last report."""
    if not attempt.progress:
        return math.inf
    return (attempt.progressed_at - attempt.started_at) * (1 - attempt.progress) / attempt.progress


def _copy_at(
    attempt: Attempt, rules: SpeculationRules, measure: Yardstick, now: float
) -> tuple[float, CopyCause]:
    """When a lone attempt earns a copy, if nothing more is heard of it."""
    overdue = attempt.started_at + measure.overdue
    if measure.median is None:
        return overdue, "small_stage"
    if attempt.progress is None:
        return overdue, "overdue"
    youngest = attempt.started_at + max(EARLY * measure.median, rules.min_age)
    moments: list[tuple[float, CopyCause]] = [
        (max(attempt.progressed_at + measure.stall, youngest), "stalled")
    ]
    if not attempt.outran_copy:
        left = _time_left(attempt)
        if attempt.progress and left > FAR_BEHIND * measure.median:
            moments.append((youngest, "slow"))
        elif left > measure.median:
            moments.append((overdue, "overdue"))
    return min(moments)


def _drop_at(original: Attempt, copy: Attempt, measure: Yardstick, now: float, replaceable: bool) -> float:
    """When a running copy should be stopped: it has hung, or cannot win."""
    if copy.progress is None or measure.median is None:
        return copy.started_at + measure.hung if replaceable else math.inf
    hung = copy.progressed_at + measure.stall if replaceable else math.inf
    if _advancing(original, measure, now) and _ends(original) <= _ends(copy):
        return min(hung, copy.started_at + TRIAL * measure.median)
    return hung


def _ends(attempt: Attempt) -> float:
    return attempt.progressed_at + _time_left(attempt)


def _advancing(attempt: Attempt, measure: Yardstick, now: float) -> bool:
    return bool(attempt.progress) and now < attempt.progressed_at + measure.stall


def _drop(cluster: Cluster, original: Attempt, copy: Attempt, measure: Yardstick) -> None:
    original.outran_copy = _advancing(original, measure, cluster.now) and _advancing(
        copy, measure, cluster.now
    )
    history = attempts.history_of(cluster, copy.grant.stage, copy.task, copy.number)
    if copy.grant.node.name not in history.tried:
        history.tried.append(copy.grant.node.name)
    slots.stop(cluster, copy.grant, "superseded")


def _request_copy(cluster: Cluster, original: Attempt, cause: CopyCause, measure: Yardstick) -> None:
    stage, task, node = original.grant.stage, original.task, original.grant.node.name
    history = attempts.history_of(cluster, stage, task, original.number)
    request = demand.open_request(cluster, stage, "copy", Ranges([(task, task + 1)]))
    request.avoid, request.patient_until = frozenset([node, *history.tried]), math.inf
    cluster.counters.copy += 1
    age = cluster.now - original.started_at
    request.copy = Copy(
        cluster.counters.copy, stage, task, cause, age, measure.overdue, node, cluster.now, request.id
    )
    cluster.changes.copies[request.copy] = None
    demand.enlist(cluster, request)


def _look_again(cluster: Cluster, stage: Stage, time: float) -> None:
    timing = stage.timing = stage.timing or Timing()
    pending = timing.review_at
    if time < math.inf and (pending is None or pending <= cluster.now or time < pending):
        timing.review_at = time
        cluster.at(time, _mark, stage)


def _mark(cluster: Cluster, stage: Stage) -> None:
    cluster.unreviewed[stage] = None
