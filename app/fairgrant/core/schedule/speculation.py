"""When to copy a slow attempt, and when to give up on the copy. docs/guides/stragglers.md states the rule."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from statistics import median

from fairgrant.core.lifecycle import attempts, demand, slots
from fairgrant.core.model import (
    Attempt,
    Cluster,
    Copy,
    CopyCause,
    History,
    Ranges,
    SpeculationRules,
    Stage,
    Timing,
)

# In medians. Progress is trusted from EARLY on, a copy is judged from TRIAL on, and silence is a STALL.
EARLY = 0.5
TRIAL = 0.25
STALL = 0.5
# Nor is silence a stall until it is this many times the longest that has turned out harmless.
SILENCE = 1.5
# An attempt with this many medians still to go is worth copying before it is overdue.
FAR_BEHIND = 2.0
# Progress is seldom even. A copy is kept if it would win were the original this many times as far off.
DOUBT = 4.0
# A review looks at every running task, so a stage with more than these is not reviewed at each of its events.
_FEW_TASKS = 100
_PAUSE_PER_TASK = 1e-4


@dataclass(frozen=True, slots=True)
class Baseline:
    """What a stage's finished tasks say of the rest. Without a median, only `after` applies."""

    median: float | None
    overdue: float
    hung: float
    stall: float


def baseline(stage: Stage, rules: SpeculationRules) -> Baseline | None:
    timing = stage.timing
    needed = max(min(max(3, math.ceil(rules.quantile * stage.size)), stage.size - 1), 1)
    if timing and timing.recent and stage.succeeded >= needed:
        middle = median(timing.recent)
        overdue = max(rules.threshold * middle, rules.min_age)
        stall = max(STALL * middle, SILENCE * timing.longest_silence, rules.min_age)
        return Baseline(middle, overdue, max(2 * max(timing.recent), overdue), stall)
    if rules.after is not None:
        overdue = max(rules.after, rules.min_age)
        return Baseline(None, overdue, 2 * overdue, overdue)
    return None


def review(cluster: Cluster) -> None:
    stages, cluster.agenda.unreviewed = cluster.agenda.unreviewed, {}
    for stage in stages:
        rules, job = stage.rules.speculation, stage.job
        if rules is None or not stage.running or job.cancelling or job.held:
            continue
        # While first attempts wait there is no room for copies, and looking would be wasted.
        if any(request.wanted for request in stage.requests.values()):
            continue
        if _is_put_off(cluster, stage):
            continue
        if measure := baseline(stage, rules):
            _review_stage(cluster, stage, rules, measure)


def _is_put_off(cluster: Cluster, stage: Stage) -> bool:
    timing = stage.timing
    if timing and timing.review_at is not None and timing.review_at <= cluster.now:
        timing.review_at = None
        return False
    if len(stage.running) <= _FEW_TASKS:
        return False
    look_again(cluster, stage, cluster.now + len(stage.running) * _PAUSE_PER_TASK)
    return True


def _review_stage(cluster: Cluster, stage: Stage, rules: SpeculationRules, measure: Baseline) -> None:
    now, next_look = cluster.now, math.inf
    wanted: list[tuple[float, Attempt, CopyCause]] = []
    copies = len(stage.copies)
    for task, live in stage.running.items():
        racing = [attempt for attempt in live if not attempt.grant.stop]
        if not racing or any(attempt.grant.publish_order or attempt.grant.backlog for attempt in racing):
            continue
        original = racing[0]
        history = stage.histories.get(task)
        may_copy = history is None or history.copies < rules.max_per_task * _lives(stage, history)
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
    allowed = rules.max_copies or max(10, stage.peak_grants // 2)
    wanted.sort(key=lambda each: (each[0], each[1].id))
    for _, original, cause in wanted[: max(allowed - copies, 0)]:
        request_copy(cluster, original, cause, measure.overdue)
    look_again(cluster, stage, next_look)


def _lives(stage: Stage, history: History) -> int:
    """Each retry that a task has earned may be copied as its first attempt was."""
    return 1 + min(history.failures, stage.rules.retries)


def _time_left(attempt: Attempt) -> float:
    """Projected from its last report."""
    if not attempt.progress:
        return math.inf
    return (attempt.progressed_at - attempt.started_at) * (1 - attempt.progress) / attempt.progress


def _copy_at(
    attempt: Attempt, rules: SpeculationRules, measure: Baseline, now: float
) -> tuple[float, CopyCause]:
    """When a lone attempt earns a copy, if nothing more is heard of it."""
    overdue = attempt.started_at + measure.overdue
    if measure.median is None:
        return overdue, "small_stage"
    if attempt.progress is None:
        return overdue, "overdue"
    youngest = attempt.started_at + max(EARLY * measure.median, rules.min_age)
    moments: list[tuple[float, CopyCause]] = [(max(_stalls_at(attempt, measure), youngest), "stalled")]
    if not attempt.outran_copy:
        moments.append((overdue, "overdue"))
        if attempt.progress and _time_left(attempt) > FAR_BEHIND * measure.median:
            moments.append((youngest, "slow"))
    return min(moments)


def _drop_at(original: Attempt, copy: Attempt, measure: Baseline, now: float, replaceable: bool) -> float:
    """When a running copy should be stopped: it has hung, or cannot win."""
    if copy.progress is None or measure.median is None:
        return copy.started_at + measure.hung if replaceable else math.inf
    hung = _stalls_at(copy, measure) if replaceable else math.inf
    if _advancing(original, measure, now) and _is_hopeless(copy, original):
        return min(hung, copy.started_at + TRIAL * measure.median)
    return hung


def _is_hopeless(copy: Attempt, original: Attempt) -> bool:
    """Both do the same work, so their speeds are compared over the same stretch of it."""
    if not copy.trail or not original.trail or not copy.progress or not original.progress:
        return False
    (first, first_at), last = copy.trail[0], copy.progress
    if not first < last <= original.progress or _ends(copy) < _ends(original):
        return False
    copy_took = copy.progressed_at - first_at
    original_took = _time_at(original, last) - _time_at(original, first)
    lead = original.progressed_at - _time_at(original, last)
    return DOUBT * _time_left(original) * (original_took - copy_took) <= lead * copy_took


def _time_at(attempt: Attempt, progress: float) -> float:
    """When it passed a point that it has passed."""
    points = [(0.0, attempt.started_at), *attempt.trail, (attempt.progress or 0.0, attempt.progressed_at)]
    place = max(bisect_left(points, (progress,)), 1)
    (before, before_at), (after, after_at) = points[place - 1], points[place]
    if after <= progress:
        return after_at
    return before_at + (after_at - before_at) * (progress - before) / (after - before)


def _ends(attempt: Attempt) -> float:
    return attempt.progressed_at + _time_left(attempt)


def _stalls_at(attempt: Attempt, measure: Baseline) -> float:
    return attempt.progressed_at + max(measure.stall, SILENCE * attempt.longest_silence)


def _advancing(attempt: Attempt, measure: Baseline, now: float) -> bool:
    return bool(attempt.progress) and now < _stalls_at(attempt, measure)


def _drop(cluster: Cluster, original: Attempt, copy: Attempt, measure: Baseline) -> None:
    original.outran_copy = _advancing(original, measure, cluster.now) and _advancing(
        copy, measure, cluster.now
    )
    history = attempts.history_of(cluster, copy.grant.stage, copy.task, copy.number)
    if copy.grant.node.name not in history.tried:
        history.tried.append(copy.grant.node.name)
    slots.stop(cluster, copy.grant, "superseded")


def request_copy(cluster: Cluster, original: Attempt, cause: CopyCause, threshold: float) -> None:
    stage, task, node = original.grant.stage, original.task, original.grant.node.name
    history = attempts.history_of(cluster, stage, task, original.number)
    request = demand.open_request(cluster, stage, "copy", Ranges([(task, task + 1)]))
    request.avoid, request.patient_until = frozenset([node, *history.tried]), math.inf
    cluster.counters.copy += 1
    age = cluster.now - original.started_at
    request.copy = Copy(
        cluster.counters.copy, stage, task, cause, age, threshold, node, cluster.now, request.id
    )
    demand.enlist(cluster, request)


def look_again(cluster: Cluster, stage: Stage, time: float) -> None:
    timing = stage.timing = stage.timing or Timing()
    pending = timing.review_at
    if time < math.inf and (pending is None or pending <= cluster.now or time < pending):
        timing.review_at = time
        cluster.at(time, _mark, stage)


def _mark(cluster: Cluster, stage: Stage) -> None:
    cluster.agenda.unreviewed[stage] = None
