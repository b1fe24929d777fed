"""The core with a virtual clock and virtual agents. No scheduling rule lives here.

How long an attempt takes is known only to its virtual agent, and reaches the core when the attempt ends.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fairgrant.core import sync
from fairgrant.core.cluster import Changes, Cluster
from fairgrant.core.grants import Grant, Outcome
from fairgrant.core.jobs import Job, Stage
from fairgrant.core.nodes import Node, Offer
from fairgrant.core.scheduler import schedule
from fairgrant.core.slots import BACKLOG_SECONDS

# With nothing running or to come, timers that start nothing for this long never will.
_STILL_SECONDS = 6 * 3600
# Past usage fades on a timer, so after this many rounds of that alone the clock takes growing strides.
_STILL_ROUNDS = 20


class Run(NamedTuple):
    seconds: float
    fails: bool = False


# From a task's index, its failures so far and whether this is a copy, to what the attempt does.
Behaviour = Callable[[int, int, bool], Run]


@dataclass(slots=True)
class _Turn:
    grant: Grant
    number: int
    backlog: Iterator[int]
    task: int = 0
    started_at: float = 0.0


class Simulation:
    """`turn_seconds` is what it costs to get a turn's first task started."""

    def __init__(self, now: float, turn_seconds: float = 0.0) -> None:
        self.cluster = Cluster(now)
        self._turn_seconds = turn_seconds
        self._behaviours: dict[Stage, Behaviour] = {}
        self._turns: dict[Grant, _Turn] = {}
        self._events: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._serial = 0

    def at(self, time: float, action: Callable[..., object], *arguments: Any) -> None:
        """At one instant, all that is due happens before a single round."""
        self._serial += 1
        heapq.heappush(self._events, (time, self._serial, action, arguments))

    def add_node(self, name: str, offer: Offer) -> Node:
        self._serial += 1
        node = sync.greet(self.cluster, name, name, self._serial, offer)
        sync.hear(self.cluster, node, [], self.cluster.counters.order)
        return node

    def behave(self, job: Job, behaviours: Sequence[Behaviour]) -> None:
        self._behaviours.update(zip(job.stages.values(), behaviours, strict=True))

    def rounds(self) -> Iterator[Changes]:
        """Run until nothing more can happen, giving what each round changed."""
        cluster, last_event, still = self.cluster, self.cluster.now, 0
        while True:
            while self._events and self._events[0][0] <= cluster.now:
                _, _, action, arguments = heapq.heappop(self._events)
                action(*arguments)
                last_event = cluster.now
            schedule(cluster)
            changes = cluster.take_changes()
            self._obey(changes)
            yield changes
            timer = cluster.next_deadline if cluster.jobs else None
            still = 0 if self._events else still + 1
            if timer is not None and still > _STILL_ROUNDS:
                timer = max(timer, cluster.now + (cluster.now - last_event) / 4)
            if timer is None or (not self._events and timer > last_event + _STILL_SECONDS):
                timer = math.inf
            upcoming = min(timer, self._events[0][0] if self._events else math.inf)
            if upcoming == math.inf:
                return
            cluster.now = max(cluster.now, upcoming)

    def _obey(self, changes: Changes) -> None:
        for grant in changes.grants:
            turn = self._turns.get(grant)
            if grant.ended_at is not None:
                self._turns.pop(grant, None)
                continue
            if grant.attempt and (turn is None or turn.number != grant.turn):
                # The spans are copied, since the core strikes tasks off the grant's as they start.
                backlog = (task for start, stop in list(grant.backlog.spans) for task in range(start, stop))
                turn = self._turns[grant] = _Turn(grant, grant.turn, backlog)
                self._start(turn, grant.attempt.task, grant.turn_started_at + self._turn_seconds)
            if turn and grant.stop:
                self.at(self.cluster.now + self._turn_seconds, self._end, turn, turn.task, None, "stopped")
        for job in changes.jobs:
            if job.ending:
                for stage in job.stages.values():
                    del self._behaviours[stage]

    def _start(self, turn: _Turn, task: int, now: float) -> None:
        grant = turn.grant
        history = grant.stage.histories.get(task)
        failures = history.failures if history else 0
        run = self._behaviours[grant.stage](task, failures, grant.request.copy is not None)
        turn.task, turn.started_at = task, now
        if grant.time_limit is not None and run.seconds > grant.time_limit:
            self.at(now + grant.time_limit, self._end, turn, task, None, "time_limit")
        elif run.seconds < math.inf:
            self.at(now + run.seconds, self._end, turn, task, int(run.fails), None)

    def _end(self, turn: _Turn, task: int, exit_code: int | None, reason: str | None) -> None:
        grant, now = turn.grant, self.cluster.now
        if self._turns.get(grant) is not turn or (turn.task != task and reason != "stopped"):
            return
        outcome = Outcome(turn.task, turn.started_at, max(now - turn.started_at, 0), exit_code, None, reason)
        closed = grant.stop or grant.recall_order or now > grant.turn_started_at + 2 * BACKLOG_SECONDS
        following = None if closed or exit_code != 0 else next(turn.backlog, None)
        if following is None:
            del self._turns[grant]
        else:
            self._start(turn, following, now)
        running = None if following is None else sync.Running(following, now)
        report = sync.TurnReport(turn.number, [outcome], running, following is None)
        sync.hear_turn(self.cluster, grant, report)
