"""Jobs, their stages and tasks, and the requests that they make."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from fairgrant.core.queues import Lane, Member, Queue, Strand
from fairgrant.core.ranges import Ranges
from fairgrant.core.resources import Kind
from fairgrant.core.settings import NO_NAMES, StageRules
from fairgrant.core.tree import Twig

if TYPE_CHECKING:
    from fairgrant.core.grants import Attempt, Copy, Grant
    from fairgrant.core.nodes import Node

Ending = Literal["succeeded", "failed", "cancelled"]
Outcome = Literal["success", "failure", "any"]
Purpose = Literal["first", "retry", "copy", "driver"]


@dataclass(slots=True)
class Streak:
    """A job's unbroken run of failures on one node."""

    failures: int = 0
    launch_error: str | None = None  # if the latest was the agent's own
    set_aside: bool = False
    proven: bool = False  # the same stage succeeds elsewhere
    accused: bool = False  # it has been proven, at some time
    shuns: int = 0
    shunned_until: float = 0.0
    tried_at: float = 0.0  # only the failure of a turn begun since then lengthens the wait


@dataclass(slots=True)
class Driver:
    """What a job has in place of fixed tasks when a program outside makes its requests."""

    heartbeat_timeout: float
    used_keys: Ranges = field(default_factory=Ranges)
    requests: dict[int, "Request"] = field(default_factory=dict)
    # Keys whose grants were taken away, with the cause, until the driver releases them.
    revoked: dict[int, str] = field(default_factory=dict)
    version: int = 0
    verdict: Ending | None = None
    missed_heartbeat: bool = False


@dataclass(slots=True, eq=False)
class Job:
    id: int
    owner: str
    queue: Queue
    member: Member
    priority: int
    submitted_at: float
    stages: dict[str, "Stage"] = field(default_factory=dict)
    # Jobs that it still waits for, each with how it ended if it has.
    awaited: dict[int, Ending | None] = field(default_factory=dict)
    outcomes: Mapping[int, Outcome] | None = None  # wanted of those, where it is not success
    held: bool = False
    cancelling: bool = False
    admitted: bool = False  # counts against limits on running jobs
    has_webhook: bool = False  # the core only carries these two
    environment: str | None = None
    grants: int = 0
    peak_grants: int = 0
    started_at: float | None = None
    ended_at: float | None = None
    ending: Ending | None = None
    driver: Driver | None = None
    streaks: dict[str, Streak] = field(default_factory=dict)
    strands: dict[Lane, Strand] = field(default_factory=dict)
    served: int = 0  # the cluster's count of grants at its last one, or else at its submit
    due: float = 0.0  # its place in line under `shortest`: the submit time, plus a handicap for its size

    def accepts(self, other: int, ending: Ending | None) -> bool:
        """Whether such an end of a job that it follows lets it start."""
        wanted = self.outcomes.get(other, "success") if self.outcomes else "success"
        return ending is not None and wanted in ("any", "success" if ending == "succeeded" else "failure")

    def touch(self) -> None:
        """Take note that its place in line may have changed."""
        for strand in self.strands.values():
            strand.touch()

    @property
    def state(self) -> Ending | Literal["waiting", "running"]:
        return self.ending or ("running" if self.grants else "waiting")


@dataclass(slots=True, eq=False)
class History:
    """What is remembered of an unfinished task that has needed more than one attempt."""

    attempts: int
    failures: int = 0
    losses: int = 0
    copies: int = 0
    tried: list[str] = field(default_factory=list)
    failed_on: list[str] = field(default_factory=list)
    due: float | None = None  # waiting out the delay before a retry
    request: "Request | None" = None  # waiting in this request


@dataclass(slots=True, eq=False)
class Timing:
    """How long a stage's tasks have taken. It guides backlogs and copies, and need not be exact."""

    typical: float | None = None
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=1000))
    longest_silence: float = 0.0  # between the progress reports of attempts that went on to succeed
    good_nodes: set[str] = field(default_factory=set)  # where the latest result was a success
    review_at: float | None = None


@dataclass(slots=True, eq=False)
class Stage:
    id: int
    job: Job
    position: int
    rules: StageRules
    size: int
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    peak_grants: int = 0
    ending: Ending | None = None
    # Holds the tasks that have never been attempted. None until the stage's turn comes.
    first: "Request | None" = None
    requests: dict[int, "Request"] = field(default_factory=dict)
    retries: dict[frozenset[str], "Request"] = field(default_factory=dict)
    copies: dict[int, "Request"] = field(default_factory=dict)  # by task, while they wait for a grant
    grants: dict[int, "Grant"] = field(default_factory=dict)
    # The live attempts of each undecided task, oldest first.
    running: dict[int, list["Attempt"]] = field(default_factory=dict)
    histories: dict[int, History] = field(default_factory=dict)
    timing: Timing | None = None

    @property
    def finished(self) -> int:
        return self.succeeded + self.failed + self.cancelled

    @property
    def waiting(self) -> int:
        return self.size - self.finished - len(self.running)

    @property
    def speculating(self) -> int:
        if self.rules.speculation is None:
            return 0
        copied = (task for task, live in self.running.items() if any(each.copy for each in live))
        return len(self.copies.keys() | copied)


class Request(Twig):
    """A wish for one slot for each of `tasks`."""

    __slots__ = (
        "avoid",
        "copy",
        "created_at",
        "driver_key",
        "ended_at",
        "exclude",
        "grants",
        "id",
        "kind",
        "lane",
        "order",
        "passed_since",
        "patient_until",
        "prefer",
        "purpose",
        "reserved",
        "stage",
        "tasks",
        "wanted",
    )

    def __init__(self, id: int, stage: Stage, purpose: Purpose, tasks: Ranges, created_at: float) -> None:
        super().__init__(None)
        self.id = id
        self.stage = stage
        self.purpose = purpose
        self.tasks = tasks
        self.created_at = created_at
        self.ended_at: float | None = None
        self.kind: Kind = stage.rules.kind
        self.prefer = stage.rules.prefer
        self.exclude = stage.rules.exclude
        self.avoid = NO_NAMES
        # Until then it waits for a preferred node, or one that it does not avoid.
        self.patient_until = created_at + stage.rules.prefer_wait if self.prefer else 0.0
        # A task that has run before goes ahead of its stage's new ones, so that it is not left to the end.
        self.order = (-stage.job.priority, stage.job.id, stage.position, purpose == "first", id)
        self.wanted = 0  # slots that it could use now
        self.grants = 0
        self.lane: Lane | None = None
        self.copy: Copy | None = None
        self.driver_key: int | None = None
        self.reserved: Node | None = None
        # The time, and the cluster's count of grants, when it began to wait at the front of its line.
        self.passed_since: tuple[float, int] | None = None

    def join(self, lane: Lane) -> None:
        strands = self.stage.job.strands
        if lane not in strands:
            strands[lane] = Strand(lane)
        self.above, self.lane = strands[lane], lane
        strands[lane].size += 1
        self.touch()

    def leave(self) -> None:
        if self.lane is not None:
            strand = self.stage.job.strands[self.lane]
            strand.drop(self)
            strand.size -= 1
            if not strand.size:
                self.lane.drop(self.stage.job.strands.pop(self.lane))
        self.above = self.lane = None

    def refresh(self) -> "Request | None":
        return self if self.wanted else None
