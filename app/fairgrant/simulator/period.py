"""A stretch of a cluster's own past, as a replay needs it."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fairgrant.core.model import StageRules
from fairgrant.simulator.machine import Run, Start


@dataclass(slots=True)
class PastStage:
    rules: StageRules
    size: int
    # By task: what its attempts did by their own nature, so without those that were lost or preempted.
    runs: dict[int, list[Run]] = field(default_factory=dict)
    copy_seconds: dict[int, float] = field(default_factory=dict)
    typical: float = math.inf  # stands in for tasks that never ran, and copies that were never made
    task_waits: list[float] = field(default_factory=list)

    def behaviour(self, start: Start) -> Run:
        if start.is_copy:
            return Run(self.copy_seconds.get(start.task, self.typical))
        runs = self.runs.get(start.task)
        return runs[min(start.failures, len(runs) - 1)] if runs else Run(self.typical)


@dataclass(slots=True)
class PastJob:
    id: int
    owner: str
    queue: str
    priority: int
    submitted_at: float
    stages: list[PastStage]
    after: list[int] = field(default_factory=list)
    outlasts: frozenset[int] = frozenset()  # those of `after` that need not succeed
    cancelled_at: float | None = None
    # Its real start and end, if it is one of the period's own jobs. The others only take up room.
    ran: tuple[float, float] | None = None


class Change(NamedTuple):
    """Of a node's offer, a queue's settings, or the rules. `value` is None when the subject went away."""

    at: float
    kind: str
    subject: str
    value: Any


@dataclass(frozen=True, slots=True)
class Period:
    since: float
    jobs: list[PastJob]
    changes: list[Change]  # those from before `since` count as made then
    turn_seconds: float
