"""The whole of the live state."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fairgrant.core.model.changes import Changes
from fairgrant.core.model.kept_room import Claim, RoundsReservations
from fairgrant.core.model.node_index import Nodes
from fairgrant.core.model.resources import Amounts, Kind
from fairgrant.core.model.run_times import RunTimes
from fairgrant.core.model.settings import ClusterRules, QueueRules
from fairgrant.core.model.state import Grant, Job, Node, Queue, QueueUser, Request, Stage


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
class Agenda:
    """What commands have left for the next round, and when its costly steps are next due. None is stored."""

    idle_grants: dict[tuple[Request, Node], list[Grant]] = field(default_factory=dict)
    unsettled: dict[Job, None] = field(default_factory=dict)  # these may have stages to open or end
    unreviewed: dict[Stage, None] = field(default_factory=dict)  # these may have stragglers
    reshaped: bool = True  # the queues or the cluster's capacity have changed
    starving: bool = False  # some queue was starved at the last review
    shares_fresh_until: float = -1e18
    shares_review_at: float | None = None
    fade_at: float | None = None


class Cluster:
    def __init__(self, now: float = 0.0) -> None:
        self.now = now
        self.counters = Counters()
        self.rules = ClusterRules()
        self.root = Queue("root", None, QueueRules())
        self.queues = {"root": self.root}
        self.nodes = Nodes()
        self.jobs: dict[int, Job] = {}
        # See `commands.SetAccounts`. With None, as in a replay, anyone may use any node.
        self.accounts: Mapping[str, str | None] | None = None
        self.admins: frozenset[str] = frozenset()

        self.changes = Changes()
        self.agenda = Agenda()

        # What rounds remember. A restart forgets it, or learns it again.
        self.run_times = RunTimes()
        self.suspects: dict[str, set[str]] = {}  # by user, the nodes where all their work has been failing
        self.claims: list[Claim] = []
        self.reservations = RoundsReservations()
        self.firm: Request | None = None  # its reservation holds whatever the order of the queues
        self.swept = (now, 0)  # the time, and the count of grants, of the last search for a starving request

        # Indexes, which follow from the rest.
        self.dependants: dict[int, dict[Job, None]] = {}
        self.wanted: dict[Kind, int] = {}  # slots
        self.copies: dict[Request, None] = {}
        self.at_limit: dict[str, dict[QueueUser, None]] = {}  # by user, at their limit of running jobs
        self.shown_demands: tuple[float, dict[Queue, Amounts]] = -1e18, {}  # and until when they will do

        self._timers: list[tuple[float, int, Callable[..., None] | None, tuple[Any, ...]]] = []
        self._timers_set = 0

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def touch_node(self, node: Node) -> None:
        self.changes.nodes[node.name] = None
        if self.nodes.review(node):
            self.changes.resized[node.name] = None
            self.agenda.reshaped = True

    def order_for(self, grant: Grant) -> int:
        """The number for a new order about a grant."""
        self.counters.order += 1
        self.changes.note(grant)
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
