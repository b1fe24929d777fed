"""When a job will start and end: run a snapshot forward with every task slow, and with every task quick."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

from fairgrant.core import commands, restore
from fairgrant.core.model import Job, Node, Room, Stage
from fairgrant.simulator.machine import Behaviour, Run, Simulation, Start
from fairgrant.simulator.snapshot import JobState, Snapshot, StageState

# The range is widened by this factor each way, for work that has not been submitted yet.
_MARGIN = 1.25
_LAUNCH_SECONDS = 1.0
# A long sweep is run as fewer, longer tasks: at least this many, and this many for each slot.
_TASKS, _WAVES = 100, 8

Range = tuple[float, float]


class Forecast(NamedTuple):
    start: Range | None = None  # None once it has started, or where it cannot be known
    end: Range | None = None


def forecast(
    snapshot: Snapshot, job_id: int, *, with_end: bool = True, out_of_time: Callable[[], bool] = lambda: False
) -> Forecast:
    target = next((job for job in snapshot.jobs if job.id == job_id), None)
    if target is None:
        return Forecast()
    waits = not any(stage.running for stage in target.stages)
    slow, quick = _Projection(snapshot, slow=True), _Projection(snapshot, slow=False)

    def when(has_happened: Callable[[Job], object]) -> Range | None:
        late = slow.run_until(job_id, has_happened, out_of_time)
        early = late and quick.run_until(job_id, has_happened, out_of_time)
        if late is None or early is None:
            return None
        # Quicker tasks can also bring on an order that is worse for this job.
        least, most = (max(pick(*early, *late) - snapshot.now, 0) for pick in (min, max))
        return snapshot.now + least / _MARGIN, snapshot.now + most * _MARGIN + _LAUNCH_SECONDS

    start = when(lambda job: job.started_at is not None) if waits else None
    knowable = with_end and (start or not waits)
    return Forecast(start, when(lambda job: job.ending) if knowable else None)


class _Projection:
    def __init__(self, snapshot: Snapshot, slow: bool) -> None:
        self._simulation = Simulation(snapshot.now)
        self._rounds = self._simulation.rounds()
        self._jobs: dict[int, Job] = {}
        self._slow = slow
        # Each merged task holds its slot for longer than a real one would.
        self._merged: dict[Stage, float] = {}
        self._blur = 0.0
        self._build(snapshot)
        self._resumed = self._simulation.cluster.counters.attempt

    def run_until(
        self, job_id: int, has_happened: Callable[[Job], object], out_of_time: Callable[[], bool]
    ) -> Range | None:
        cluster, job = self._simulation.cluster, self._jobs[job_id]
        while not has_happened(job):
            changes = next(self._rounds, None)
            if changes is None or out_of_time():
                return None
            for attempt in changes.attempts:
                if attempt.id > self._resumed and attempt.grant.stage.job is not job:
                    self._blur = max(self._blur, self._merged.get(attempt.grant.stage, 0))
        return cluster.now - self._blur, cluster.now

    def _build(self, snapshot: Snapshot) -> None:
        cluster = self._simulation.cluster
        cluster.rules, cluster.root.served = snapshot.rules, snapshot.served
        cluster.swept = snapshot.now, snapshot.served
        for path, state in snapshot.queues.items():
            restore.add_queue(cluster, path, state.rules, state.automatic, deepcopy(state.pasts))
        for name, offer, takes_grants, ends_at in snapshot.nodes:
            node = Node(
                name, name, 0, offer, Room.empty(offer.capacity), drained=not takes_grants, ends_at=ends_at
            )
            node.refusals.update(snapshot.refusals.get(name, {}))
            restore.add_node(cluster, node)
        self._simulation.apply(commands.SetAccounts(snapshot.accounts, snapshot.admins))
        restore.settle(cluster)
        for job in snapshot.jobs:
            self._submit(job, snapshot.now)
        restore.settle(cluster)
        for job in snapshot.jobs:
            self._resume(job)
        for path, state in snapshot.queues.items():
            for competitor in cluster.queues[path].competitors() if path in cluster.queues else ():
                competitor.served = state.served.get(competitor.name, 0)
                competitor.touch()
        if firm := self._jobs.get(snapshot.firm or 0):
            cluster.firm = next((stage.first for stage in firm.stages.values() if stage.first), None)

    def _submit(self, state: JobState, now: float) -> None:
        cluster = self._simulation.cluster
        # Ids are kept, since jobs wait for each other by them.
        cluster.counters.job = state.id - 1
        plans = [self._plan(stage, now) for stage in state.stages]
        stages = [(stage.rules, len(stage.running) + stage.waiting) for stage, _, _ in plans]
        fields = state.priority, state.held, state.awaited, state.outcomes
        job = self._jobs[state.id] = self._simulation.apply(
            commands.Submit(state.owner, state.queue, stages, *fields)
        )
        job.due = state.due
        self._simulation.behave(job, [behaviour for _, behaviour, _ in plans])
        self._merged.update(zip(job.stages.values(), (blur for _, _, blur in plans), strict=True))

    def _plan(self, stage: StageState, now: float) -> tuple[StageState, Behaviour, float]:
        """The stage as it will be run, what its tasks do, and how much longer than real ones they are."""
        rules = stage.rules
        limit = rules.time_limit
        seconds = [each.spread.guess(self._slow, now - each.started_at, limit) for each in stage.running]
        each = stage.spread.guess(self._slow, 0, limit)
        merged = 1.0
        if stage.waiting > _TASKS and not rules.kind.gang:
            room = rules.kind.most_on(
                node.offer.capacity for node in self._simulation.cluster.nodes.suitable(rules.kind)
            )
            count = min(stage.waiting, max(_TASKS, _WAVES * min(room, rules.max_running or room)))
            merged = stage.waiting / count
            stage = replace(stage, waiting=count, rules=replace(rules, time_limit=limit and limit * merged))

        def behaviour(start: Start) -> Run:
            return Run(seconds[start.task] if start.task < len(seconds) else each * merged)

        return stage, behaviour, each * (merged - 1) if merged > 1 and each < math.inf else 0.0

    def _resume(self, state: JobState) -> None:
        """Give back the grants that the job holds, each at the time that its attempt began."""
        cluster, job = self._simulation.cluster, self._jobs[state.id]
        for planned, stage in zip(state.stages, job.stages.values(), strict=True):
            for running in planned.running if stage.first else ():
                assert stage.first is not None
                restore.start_task(
                    cluster, stage.first, cluster.nodes.by_name[running.node], running.started_at
                )
        if state.admitted and not job.ending:
            restore.admit(cluster, job)
        job.served = state.served
