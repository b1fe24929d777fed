"""The live state, and a note of everything that has changed since the last commit."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fairgrant.core.grants import Attempt, Copy, Grant, Preemption
from fairgrant.core.habits import Habits
from fairgrant.core.jobs import Job, Request, Stage
from fairgrant.core.nodes import Node, Nodes
from fairgrant.core.queues import Member, Queue
from fairgrant.core.resources import Amounts, Kind
from fairgrant.core.settings import ClusterRules, QueueRules

if TYPE_CHECKING:
    from fairgrant.core.reservations import Claim, Reservations


@dataclass(slots=True)
class Counters:
    """The last id given to each sort of thing. None is ever used twice."""

    job: int = 0
    stage: int = 0
    request: int = 0
    grant: int = 0
    attempt: int = 0
    order: int = 0
    copy: int = 0
    preemption: int = 0


@dataclass(slots=True)
class Changes:
    """Dicts serve as ordered sets here and throughout the core, so that every run goes the same way."""

    jobs: dict[Job, None] = field(default_factory=dict)
    stages: dict[Stage, None] = field(default_factory=dict)
    histories: dict[tuple[Stage, int], None] = field(default_factory=dict)
    requests: dict[Request, None] = field(default_factory=dict)
    grants: dict[Grant, None] = field(default_factory=dict)
    attempts: dict[Attempt, None] = field(default_factory=dict)
    copies: dict[Copy, None] = field(default_factory=dict)
    preemptions: list[Preemption] = field(default_factory=list)
    nodes: dict[str, None] = field(default_factory=dict)
    queues: dict[str, None] = field(default_factory=dict)
    # Those nodes and queues whose capacity or settings changed, for the dated record.
    resized: dict[str, None] = field(default_factory=dict)
    configured: dict[str, None] = field(default_factory=dict)
    rules: bool = False
    # Nodes that have new orders to collect.
    ordered: dict[str, None] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any(getattr(self, name) for name in self.__slots__)


class Cluster:
    def __init__(self, now: float = 0.0) -> None:
        self.now = now
        self.counters = Counters()
        self.changes = Changes()
        self.rules = ClusterRules()
        self.root = Queue("root", None, QueueRules())
        self.queues = {"root": self.root}
        self.nodes = Nodes()
        self.habits = Habits()
        self.jobs: dict[int, Job] = {}
        self.dependants: dict[int, dict[Job, None]] = {}
        # How many slots of each kind are wanted, so that a round can see at once when nothing fits.
        self.wanted: dict[Kind, int] = {}
        self.resting: dict[str, dict[Member, None]] = {}  # by user, at their limit of running jobs
        self.copies: dict[Request, None] = {}
        self.claims: list[Claim] = []
        # The request whose reservation holds whatever the order of the queues.
        self.firm: Request | None = None
        self.swept = (now, 0)  # the time, and the count of grants, of the last search for a starving request
        self.reservations: Reservations | None = None  # the last round's
        # See `accounts.assign`. None where there are no users, as in a replay, and anyone may use any node.
        self.accounts: Mapping[str, str | None] | None = None
        self.admins: frozenset[str] = frozenset()
        # Nodes on which all of a user's work has been failing of late.
        self.suspects: dict[str, set[str]] = {}

        # Left by events for the next round to deal with.
        self.idle_grants: dict[tuple[Request, Node], list[Grant]] = {}
        self.unsettled: dict[Job, None] = {}
        self.unreviewed: dict[Stage, None] = {}
        self.reshaped = True
        self.starving = False
        self.shares_fresh_until = -1e18
        self.shares_review_at: float | None = None
        self.shown_demands: tuple[float, dict[Queue, Amounts]] = -1e18, {}  # and until when they will do
        self.fade_at: float | None = None

        self._timers: list[tuple[float, int, Callable[..., None] | None, tuple[Any, ...]]] = []
        self._timers_set = 0

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def touch_stage(self, stage: Stage) -> None:
        self.changes.stages[stage] = None
        self.changes.jobs[stage.job] = None

    def touch_node(self, node: Node) -> None:
        self.changes.nodes[node.name] = None
        if self.nodes.review(node):
            self.changes.resized[node.name] = None
            self.reshaped = True

    def order_for(self, grant: Grant) -> int:
        """The number for a new order about a grant."""
        self.counters.order += 1
        self.changes.grants[grant] = None
        self.changes.ordered[grant.node.name] = None
        return self.counters.order

    def at(self, time: float, action: Callable[..., None] | None = None, *arguments: Any) -> None:
        """Hold a round at that time, after `action(cluster, *arguments)` if there is one."""
        self._timers_set += 1
        heapq.heappush(self._timers, (time, self._timers_set, action, arguments))

    @property
    def next_deadline(self) -> float | None:
        return self._timers[0][0] if self._timers else None

    def fire_timers(self) -> None:
        while self._timers and self._timers[0][0] <= self.now:
            _, _, action, arguments = heapq.heappop(self._timers)
            if action:
                action(self, *arguments)
