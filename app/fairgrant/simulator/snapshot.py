"""What a forecast needs of the live cluster, as values that the scheduling loop will never change."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean, pstdev
from typing import NamedTuple

from fairgrant.core.model import (
    Basis,
    Cluster,
    ClusterRules,
    Condition,
    Ending,
    Grant,
    Job,
    Offer,
    Past,
    QueueRules,
    Stage,
    StageRules,
)

# Past this many jobs, grants, nodes and queues together, taking a snapshot would hold up the loop.
MOST_THINGS = 5_000
_ENOUGH_SAMPLES = 20


def _bell(spread: float) -> list[float]:
    return [math.exp(NormalDist(0, spread).inv_cdf((step + 0.5) / 50)) for step in range(50)]


_ROUGH, _CLOSE = _bell(0.5), _bell(0.15)


class Spread(NamedTuple):
    """The run times that a task may have: `centre` times any of the sorted `factors`."""

    centre: float = 1.0
    factors: Sequence[float] = ()

    def guess(self, slow: bool, age: float, limit: float | None) -> float:
        """The run time of a slow task that has reached this age, or of a quick one."""
        first = bisect_right(self.factors, age / self.centre)
        if (left := len(self.factors) - first) > 2:
            # The outer tenths are left out: they would make every range too wide to use.
            factor = self.factors[first + int((0.9 if slow else 0.1) * left)]
            return min(self.centre * factor, limit or math.inf)
        return max(limit or math.inf, age) if slow else age


class Running(NamedTuple):
    node: str
    started_at: float
    spread: Spread


@dataclass(frozen=True, slots=True)
class StageState:
    rules: StageRules
    running: list[Running]
    waiting: int
    spread: Spread  # of the mean run time of those that wait


@dataclass(frozen=True, slots=True)
class JobState:
    id: int
    owner: str
    queue: str
    priority: int
    due: float
    served: int
    held: bool
    admitted: bool
    awaited: Mapping[int, Ending | None]
    stages: list[StageState]
    outcomes: Mapping[int, Condition] | None = None


class QueueState(NamedTuple):
    rules: QueueRules
    automatic: bool
    served: dict[str, int]  # of its children or users
    pasts: dict[str, Past]


@dataclass(frozen=True, slots=True)
class Snapshot:
    now: float
    rules: ClusterRules
    served: int
    queues: dict[str, QueueState]
    nodes: list[tuple[str, Offer, bool, float | None]]  # each with whether it takes grants, and its end
    jobs: list[JobState]
    firm: int | None  # the job whose reservation is
    accounts: Mapping[str, str | None] | None
    admins: frozenset[str]
    refusals: dict[str, dict[str, tuple[str, float]]]  # by node


def take(cluster: Cluster) -> Snapshot | None:
    nodes = cluster.nodes.by_name.values()
    if len(cluster.jobs) + len(cluster.queues) + sum(1 + len(node.grants) for node in nodes) > MOST_THINGS:
        return None
    errors = {
        basis: sorted(each)
        for basis, each in cluster.run_times.errors.items()
        if len(each) >= _ENOUGH_SAMPLES
    }
    return Snapshot(
        cluster.now,
        cluster.rules,
        cluster.root.served,
        {
            queue.path: QueueState(
                queue.rules,
                queue.automatic,
                {it.name: it.served for it in queue.competitors()},
                deepcopy(queue.pasts),
            )
            for queue in cluster.root.walk()
        },
        [(it.name, it.offer, it.state == "ready", it.ends_at) for it in nodes if it.presence == "present"],
        [_job(cluster, job, errors) for _, job in sorted(cluster.jobs.items()) if not job.cancelling],
        cluster.firm.stage.job.id if cluster.firm else None,
        cluster.accounts,
        cluster.admins,
        {node.name: dict(node.refusals) for node in nodes if node.refusals},
    )


def _job(cluster: Cluster, job: Job, errors: Mapping[Basis, Sequence[float]]) -> JobState:
    stages = [
        state
        for stage in job.stages.values()
        if stage.ending is None
        for state in (_driver_stages(stage) if job.driver else [_stage(cluster, stage, errors)])
    ]
    fields = job.priority, job.due, job.served, job.held, job.admitted, dict(job.awaited)
    return JobState(job.id, job.owner, job.queue.path, *fields, stages, job.outcomes)


def _stage(cluster: Cluster, stage: Stage, errors: Mapping[Basis, Sequence[float]]) -> StageState:
    rules, recent = stage.rules, stage.timing.recent if stage.timing else ()
    one = mean = Spread()
    if recent and (centre := fmean(recent)):
        one = Spread(1, sorted(recent)) if len(recent) >= _ENOUGH_SAMPLES else Spread(centre, _ROUGH)
        alike = (
            len(recent) > 2
            and pstdev(recent) / math.sqrt(min(len(recent), stage.waiting or 1)) < 0.15 * centre
        )
        mean = Spread(centre, _CLOSE if alike else _ROUGH)
    elif expected := cluster.run_times.expect(stage.job.owner, rules):
        prior = _ROUGH if expected.basis == "same_work" else ()
        one = mean = Spread(expected.seconds, errors.get(expected.basis, prior))
    grants = [grant for grant in stage.grants.values() if not grant.stop and grant.request.copy is None]
    running = [_running(grant, one) for grant in grants]
    waiting = stage.waiting + sum(grant.stop == "preempted" for grant in stage.grants.values())
    after = tuple(name for name in rules.after if stage.job.stages[name].ending != "succeeded")
    kind = rules.kind
    if kind.gang:
        # It is either all running or all to run.
        kind, waiting = (kind._replace(gang=0, per_node=0), 0) if running else (kind, stage.size)
    return StageState(replace(rules, kind=kind, after=after, speculation=None), running, waiting, mean)


def _running(grant: Grant, spread: Spread) -> Running:
    attempt = grant.attempt
    started_at = attempt.started_at if attempt else grant.turn_started_at
    if attempt and attempt.progress and attempt.progress >= 0.05 and attempt.progressed_at > started_at:
        spread = Spread((attempt.progressed_at - started_at) / attempt.progress, _CLOSE)
    return Running(grant.node.name, started_at, spread)


def _driver_stages(stage: Stage) -> Iterator[StageState]:
    """A driver's slots, each held for nobody knows how long."""
    for kind in dict.fromkeys(request.kind for request in stage.requests.values()):
        held = [grant for grant in stage.grants.values() if grant.request.kind == kind]
        yield StageState(
            StageRules(f"{stage.rules.name} {kind}", kind),
            [Running(grant.node.name, grant.granted_at, Spread()) for grant in held],
            sum(len(request.tasks) for request in stage.requests.values() if request.kind == kind),
            Spread(),
        )
