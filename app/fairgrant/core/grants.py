"""Grants, the attempts that run under them, and the records that they leave."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from fairgrant.core.jobs import Request, Stage
from fairgrant.core.ranges import Ranges
from fairgrant.core.resources import Shape

if TYPE_CHECKING:
    from fairgrant.core.nodes import Node

AttemptState = Literal["running", "succeeded", "failed", "cancelled", "lost", "preempted", "superseded"]
StopCause = Literal["cancelled", "preempted", "superseded"]
CopyCause = Literal["overdue", "stalled", "slow", "small_stage"]


@dataclass(slots=True)
class Outcome:
    """How an attempt ended, as its agent saw it."""

    task: int
    started_at: float
    seconds: float
    exit_code: int | None = None
    signal: int | None = None
    reason: str | None = None
    message: str | None = None
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    # A small log itself, or the length of one in a file. The core only carries them.
    stdout: bytes | int = 0
    stderr: bytes | int = 0
    log_cut: bool = False


@dataclass(slots=True, eq=False)
class Attempt:
    id: int
    grant: "Grant"
    turn: int
    task: int
    number: int
    started_at: float
    copy: "Copy | None" = None
    state: AttemptState = "running"
    reason: str | None = None
    message: str | None = None
    ended_at: float | None = None
    outcome: Outcome | None = None
    # Once its output is ready: what identifies that, and its logs. Both outlast the loss of its node.
    receipt: str | None = None
    early_outcome: Outcome | None = None
    progress: float | None = None
    progressed_at: float = 0.0
    longest_silence: float = 0.0
    ready: bool = False  # it is a gang's member, and its output waits for those of the others
    doomed_at: float = 0.0  # when its gang began to be stopped
    trail: tuple[tuple[float, float], ...] = ()  # some of its reports, as progress and time
    outran_copy: bool = False  # a copy was dropped as hopeless, so only a stall earns it another


@dataclass(slots=True, eq=False)
class Grant:
    """One slot on one node. A *turn* is one run order: an attempt, and perhaps a backlog behind it."""

    id: int
    request: Request
    node: "Node"
    devices: tuple[int, ...]
    granted_at: float
    turn: int = 0
    turn_started_at: float = 0.0
    time_limit: float | None = None
    attempt: Attempt | None = None
    backlog: Ranges = field(default_factory=Ranges)
    # The numbers of further orders about this turn, or 0.
    recall_order: int = 0
    stop_order: int = 0
    publish_order: int = 0
    stop: StopCause | None = None
    ended_at: float | None = None
    revoked: bool = False

    @property
    def stage(self) -> Stage:
        return self.request.stage

    @property
    def shape(self) -> Shape:
        return self.request.kind.shape

    @property
    def deadline(self) -> float:
        """When its time limit says that it will be free."""
        if self.stop:
            return self.turn_started_at
        if self.time_limit is None or self.request.purpose == "driver":
            return math.inf
        return self.turn_started_at + self.time_limit


@dataclass(slots=True, eq=False)
class Copy:
    """The record of one speculative copy."""

    id: int
    stage: Stage
    task: int
    cause: CopyCause
    age: float  # of the attempt that was copied
    threshold: float
    original_node: str
    requested_at: float
    request_id: int
    outcome: Literal["waiting", "running", "won", "lost", "dropped", "failed", "withdrawn"] = "waiting"
    node: str | None = None
    number: int | None = None
    slot_seconds: float = 0.0
    saved_seconds: float | None = None
    ended_at: float | None = None


@dataclass(frozen=True, slots=True)
class Preemption:
    id: int
    at: float
    cause: Literal["minimum", "fair_share"]
    request: Request
    victim: Grant
    lost_seconds: float
