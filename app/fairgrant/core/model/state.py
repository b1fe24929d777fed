"""The live objects: queues, jobs, stages, requests, grants, attempts and nodes.

Each refers to the others, so they share a module. What changes them is in `lifecycle/`.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from fairgrant.core.model.availability import Availability, Departure, first_fit, in_leaving_order
from fairgrant.core.model.policies import UNIT_WEIGHT, Contender
from fairgrant.core.model.ranges import Ranges
from fairgrant.core.model.records import (
    EVERYONE,
    FINE,
    AttemptState,
    Condition,
    CopyCause,
    Ending,
    GpuReading,
    NodeState,
    Offer,
    Outcome,
    Past,
    Purpose,
    Quarantine,
    StopCause,
    Streak,
    Suspicion,
    Timing,
    satisfies,
)
from fairgrant.core.model.resources import Amounts, Kind, Room, Shape, add, plus
from fairgrant.core.model.settings import NO_NAMES, QueueRules, StageRules, resolve
from fairgrant.core.model.tree import Entry, Group, Key

SLOW_RATIO = 1.5
_SLOW_SAMPLES = 3


@dataclass(slots=True, eq=False)
class Job:
    id: int
    owner: str
    queue: Queue
    user: QueueUser
    priority: int
    submitted_at: float
    stages: dict[str, Stage] = field(default_factory=dict)
    # Jobs that it still waits for, each with how it ended if it has.
    awaited: dict[int, Ending | None] = field(default_factory=dict)
    outcomes: Mapping[int, Condition] | None = None  # wanted of those, where it is not success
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
    groups: dict[KindGroup, JobGroup] = field(default_factory=dict)
    served: int = 0  # the cluster's count of grants at its last one, or else at its submit
    due: float = 0.0  # its place in line under `shortest`: the submit time, plus a handicap for its size

    def accepts(self, other: int, ending: Ending | None) -> bool:
        """Whether such an end of a job that it follows lets it start."""
        wanted = self.outcomes.get(other, "success") if self.outcomes else "success"
        return ending is not None and wanted in ("any", "success" if ending == "succeeded" else "failure")

    def touch(self) -> None:
        """Take note that its place in line may have changed."""
        for job_group in self.groups.values():
            job_group.touch()

    @property
    def state(self) -> Ending | Literal["waiting", "running"]:
        return self.ending or ("running" if self.grants else "waiting")


@dataclass(slots=True)
class Driver:
    """What a job has in place of fixed tasks when a program outside makes its requests."""

    heartbeat_timeout: float
    used_keys: Ranges = field(default_factory=Ranges)
    requests: dict[int, Request] = field(default_factory=dict)
    # Keys whose grants were taken away, with the cause, until the driver releases them.
    revoked: dict[int, str] = field(default_factory=dict)
    version: int = 0
    verdict: Ending | None = None
    missed_heartbeat: bool = False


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
    first: Request | None = None
    requests: dict[int, Request] = field(default_factory=dict)
    retries: dict[frozenset[str], Request] = field(default_factory=dict)
    copies: dict[int, Request] = field(default_factory=dict)  # by task, while they wait for a grant
    grants: dict[int, Grant] = field(default_factory=dict)
    # The live attempts of each undecided task, oldest first.
    running: dict[int, list[Attempt]] = field(default_factory=dict)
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
    request: Request | None = None  # waiting in this request


class Request(Entry["Request"]):
    """A wish for one slot for each of `tasks`."""

    __slots__ = (
        "avoid",
        "copy",
        "created_at",
        "driver_key",
        "ended_at",
        "exclude",
        "grants",
        "group",
        "id",
        "kind",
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
        self.group: KindGroup | None = None
        self.copy: Copy | None = None
        self.driver_key: int | None = None
        self.reserved: Node | None = None
        # The time, and the cluster's count of grants, when it began to wait at the front of its line.
        self.passed_since: tuple[float, int] | None = None

    def join(self, group: KindGroup) -> None:
        groups = self.stage.job.groups
        if group not in groups:
            groups[group] = JobGroup(group)
        self.above, self.group = groups[group], group
        groups[group].size += 1
        self.touch()

    def leave(self) -> None:
        if self.group is not None:
            job_group = self.stage.job.groups[self.group]
            job_group.drop(self)
            job_group.size -= 1
            if not job_group.size:
                self.group.drop(self.stage.job.groups.pop(self.group))
        self.above = self.group = None

    def refresh(self) -> Request | None:
        return self if self.wanted else None


@dataclass(slots=True, eq=False)
class Grant:
    """One slot on one node. A *turn* is one run order: an attempt, and perhaps a backlog behind it."""

    id: int
    request: Request
    node: Node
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
class Attempt:
    id: int
    grant: Grant
    turn: int
    task: int
    number: int
    started_at: float
    copy: Copy | None = None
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
    aborted_at: float = 0.0  # when its gang began to be stopped
    trail: tuple[tuple[float, float], ...] = ()  # some of its reports, as progress and time
    outran_copy: bool = False  # a copy was dropped as hopeless, so only a stall earns it another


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


@dataclass(slots=True, eq=False)
class Node:
    name: str
    agent: str
    run: int
    offer: Offer
    room: Room
    presence: Literal["present", "lost", "offline"] = "present"
    seen_at: float = 0.0
    drained: bool = False  # by an admin; it outlasts the agent
    leaving: bool = False  # the agent is shutting down
    ends_at: float | None = None  # when the agent will be made to
    # A lost node is trusted again once it has seen past this order, so that no older one can still start.
    fence: int = 0
    grants: dict[int, Grant] = field(default_factory=dict)
    quarantines: dict[str, Quarantine] = field(default_factory=dict)
    suspicions: dict[str, Suspicion] = field(default_factory=dict)
    # Users whose accounts its agent could not use, each with its words and the time of the next try.
    refusals: dict[str, tuple[str, float]] = field(default_factory=dict)
    # Its latest run times, each as a multiple of what the same work takes elsewhere.
    paces: deque[float] = field(default_factory=lambda: deque(maxlen=_SLOW_SAMPLES))
    kept_pace_at: float = 0.0  # when a task last ended here in its usual time
    gpu_readings: tuple[GpuReading, ...] = ()
    # The rest is kept by `node_index`.
    availability: dict[Shape, Availability] = field(default_factory=dict)
    departures: list[Departure] = field(default_factory=list)  # what those were worked out from
    first_deadline: float | None = None  # of its grants, once that has been asked
    place: tuple[bool, int, int, int, str] | None = None

    @property
    def state(self) -> NodeState:
        if self.presence != "present":
            return self.presence
        if self.drained or self.leaving or self.offer.outdated:
            return "draining" if self.grants else "drained"
        return "quarantined" if EVERYONE in self.quarantines else "ready"

    @property
    def slow(self) -> bool:
        return len(self.paces) == _SLOW_SAMPLES and min(self.paces) > SLOW_RATIO

    def when_free(self, shape: Shape) -> Availability:
        if not self.availability:
            self.departures = in_leaving_order(self.grants.values())
        if shape not in self.availability:
            self.availability[shape] = first_fit(self.room, self.departures, shape)
        return self.availability[shape]

    def has_labels(self, kind: Kind) -> bool:
        return all(satisfies(self.offer.labels.get(key), value) for key, value in kind.labels)

    def could_hold(self, kind: Kind) -> bool:
        return self.has_labels(kind) and all(
            self.offer.capacity.get(name, 0) >= amount for name, amount in kind.unit
        )


class Competitor(Group["Request"]):
    """A queue, or a user within a leaf: something that competes with its siblings."""

    __slots__ = (
        "admitted_groups",
        "at_limit",
        "lineage",
        "minimum",
        "name",
        "parent",
        "pending",
        "served",
        "usage",
        "waiting",
        "weight",
    )

    def __init__(self, name: str, parent: Queue | None) -> None:
        super().__init__(parent)
        self.name = name
        self.parent = parent
        self.lineage: tuple[Competitor, ...] = (self, *parent.lineage) if parent else (self,)
        self.usage: Amounts = {}
        self.pending: Amounts = {}
        # How many requests wait here, by kind and time limit, with infinity for none.
        self.waiting: dict[Kind, dict[float, int]] = {}
        self.admitted_groups = 0
        self.at_limit = False  # see schedule/index/at_limit.py
        self.minimum: Amounts = {}
        self.weight = UNIT_WEIGHT
        self.served = 0

    def contender(self, head: Request, usage: Amounts | None = None) -> Contender:
        """As it stands, or as it would with other usage."""
        charged = usage = self.usage if usage is None else usage
        if self.parent and self.parent.half_life:
            past = self.parent.pasts.get(self.name)
            faded = {name: int(value * FINE) for name, value in past.average.items()} if past else {}
            charged = plus(faded, {name: amount * FINE for name, amount in usage.items()})
        job = head.stage.job
        place, served = job.id, self.served
        if job.queue.backfill == "shortest" and isinstance(self, QueueUser):
            place = served = (int(job.due * 1000) << 64) + job.id
        return Contender(
            name=self.name,
            usage=usage,
            demand=plus(self.usage, self.pending),
            charged=charged,
            weight=self.weight,
            minimum=self.minimum,
            wants=dict(head.kind.shape),
            priority=job.priority,
            submitted=place,
            served=served,
            has_children=isinstance(self, Queue) and (bool(self.children) or job.user.usage != self.usage),
        )

    def count_waiting(self, kind: Kind, time_limit: float, change: int) -> None:
        counts = self.waiting.setdefault(kind, {})
        counts[time_limit] = counts.get(time_limit, 0) + change
        if not counts[time_limit]:
            del counts[time_limit]
            if not counts:
                del self.waiting[kind]

    def remember(self, now: float) -> None:
        """Fold the time since the last change of usage into the past."""
        if self.parent and self.parent.half_life:
            past = self.parent.pasts.setdefault(self.name, Past(now))
            past.advance(now, self.usage, self.parent.half_life)


class Queue(Competitor):
    __slots__ = (
        "admitted",
        "automatic",
        "backfill",
        "capacity",
        "children",
        "grants",
        "half_life",
        "jobs",
        "kept_for",
        "maximum",
        "pasts",
        "path",
        "preempt_after",
        "preempt_threshold",
        "protected",
        "queues",
        "rules",
        "running_jobs",
        "starved_since",
        "takes_turns",
        "users",
    )

    def __init__(self, name: str, parent: Queue | None, rules: QueueRules, automatic: bool = False) -> None:
        super().__init__(name, parent)
        self.path: str = f"{parent.path}.{name}" if parent else name
        # This queue and those above it.
        self.queues: tuple[Queue, ...] = (self, *parent.queues) if parent else (self,)
        self.rules = rules
        self.automatic = automatic
        self.children: dict[str, Queue] = {}
        self.users: dict[str, QueueUser] = {}
        self.jobs: dict[int, Job] = {}
        self.grants: dict[int, Grant] = {}
        self.running_jobs = 0
        # Jobs here and below that count against limits on running jobs: by user, and in all under None.
        self.admitted: dict[str | None, int] = {}
        self.pasts: dict[str, Past] = {}
        self.starved_since: float | None = None
        # While it is at its limit, the request for which the room under its maximum is reserved.
        self.kept_for: Request | None = None
        self.takes_turns, self.backfill = True, "easy"
        self.settle({})

    def settle(self, capacity: Amounts) -> None:
        """Work out what the rules come to, given the parent's and the size of the cluster."""
        rules, parent = self.rules, self.parent
        self.capacity = capacity
        self.weight = rules.weight
        self.maximum: Amounts = resolve(
            parent.rules.child_maximum if parent and self.automatic else rules.maximum, capacity
        )
        self.minimum = {
            name: min(amount, self.maximum.get(name, amount))
            for name, amount in resolve(rules.minimum, capacity).items()
        }
        self.protected: bool = rules.protected or bool(parent and parent.protected)
        ordering = self.takes_turns, self.backfill
        self.takes_turns = rules.policy.separates_users
        self.backfill = rules.backfill or (parent.backfill if parent else "easy")
        self.half_life: float | None = rules.half_life or (parent.half_life if parent else None)
        self.preempt_after: float | None = parent.preempt_after if parent else None
        if rules.preempt_after is not None:
            self.preempt_after = rules.preempt_after
        self.preempt_threshold: float = parent.preempt_threshold if parent else 1.0
        if rules.preempt_threshold is not None:
            self.preempt_threshold = rules.preempt_threshold
        if ordering != (self.takes_turns, self.backfill):
            for job in self.jobs.values():
                job.touch()
        self.at_limit, self.kept_for = False, None
        for competitor in self.competitors():
            competitor.at_limit = False
            competitor.touch()

    @property
    def is_leaf(self) -> bool:
        return self.parent is not None and not self.children and not self.rules.parent

    @property
    def is_strict(self) -> bool:
        """Whether work here that cannot start still holds back what stands behind it."""
        return bool(self.maximum) or not self.takes_turns or (self.backfill == "none" and not self.children)

    def competitors(self) -> list[Competitor]:
        return [*self.children.values(), *self.users.values()]

    def walk(self) -> Iterator[Queue]:
        """This queue and all below it, parents first."""
        yield self
        for name in sorted(self.children):
            yield from self.children[name].walk()

    def rank(self, child: Competitor, head: Request) -> Key:
        if len(self.children) + len(self.users) == 1:
            return ()
        return self.rules.policy.key(child.contender(head), self.capacity), child.name


class QueueUser(Competitor):
    """One user's part of a leaf. However many jobs they submit, they compete as one."""

    __slots__ = ("groups",)

    def __init__(self, name: str, leaf: Queue) -> None:
        super().__init__(name, leaf)
        self.groups: dict[tuple[Kind, bool], KindGroup] = {}

    def rank(self, child: KindGroup, head: Request) -> Key:
        return place_in_line(head)

    def charge(self, shape: Shape, times: int, now: float) -> None:
        for competitor in self.lineage:
            competitor.remember(now)
            add(competitor.usage, shape, times)
        self.wake()

    def wake(self) -> None:
        """Take note of a change to what it holds or wants."""
        assert self.parent is not None
        self.at_limit = False
        for queue in self.parent.queues:
            queue.at_limit, queue.kept_for = False, None
        self.touch()


class KindGroup(Group["Request"]):
    """One user's waiting requests that the same obstacle would stop, so a round can skip them at once."""

    __slots__ = ("admitted", "kind", "wanted")

    def __init__(self, user: QueueUser, kind: Kind, admitted: bool) -> None:
        super().__init__(user)
        self.kind = kind
        self.admitted = admitted
        self.wanted = 0

    def rank(self, child: JobGroup, head: Request) -> Key:
        return place_in_line(head)

    def heads(self) -> Iterator[Request]:
        if self.ranked:
            yield self.ranked[0][2]

    def requests(self) -> Iterator[Request]:
        """All of them, as last sorted."""
        for _, job_group, _ in self.ranked:
            assert isinstance(job_group, JobGroup)
            yield from (request for _, _, request in job_group.ranked)


class JobGroup(Group["Request"]):
    """One job's requests in a group, so that a change in the job's place moves them all at once."""

    __slots__ = ("size",)

    def __init__(self, group: KindGroup) -> None:
        super().__init__(group)
        self.size = 0

    def rank(self, child: Request, head: Request) -> Key:
        return head.order


def place_in_line(request: Request) -> Key:
    """Among one user's requests. Jobs of equal priority take turns, so a sweep holds up no later job."""
    job = request.stage.job
    if job.queue.backfill == "shortest":
        return -job.priority, job.due, request.order
    if not job.queue.takes_turns:
        return request.order
    return -job.priority, job.grants, job.served, job.started_at is not None, request.order
