"""Nodes, and an index that finds the tightest fit among them."""

import re
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from operator import attrgetter
from typing import TYPE_CHECKING, Literal

from fairgrant.core.grants import Grant
from fairgrant.core.resources import Amounts, Kind, Room, Shape, add, shape_of

if TYPE_CHECKING:
    from fairgrant.core.outlooks import Index, Leaver, Outlook

NodeState = Literal["ready", "draining", "drained", "quarantined", "lost", "offline"]
EVERYONE = "*"

SLOW_RATIO = 1.5
_SLOW_SAMPLES = 3
_QUANTITY = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([a-z]?)(?:i?b|i)?")


@dataclass(slots=True)
class Quarantine:
    since: float
    until: float
    evidence: list[str]


@dataclass(slots=True)
class Suspicion:
    """One user's unbroken run of failures on a node, or under EVERYONE the agent's own."""

    failures: int = 0
    evidence: list[str] = field(default_factory=list)
    quarantines: int = 0


@dataclass(frozen=True, slots=True)
class Offer:
    capacity: Amounts
    labels: dict[str, str] = field(default_factory=dict)
    host: str = ""
    version: str = ""
    accounts: Literal["mapped", "trusting", "private", "shared"] = "shared"
    enforcement: Literal["cgroups", "watchdog"] = "watchdog"
    account: str = ""  # the agent's own
    outdated: bool = False  # the agent is older than the server, and could not run tasks as asked


@dataclass(frozen=True, slots=True)
class GpuReading:
    """For showing, and never for deciding."""

    name: str
    model: str | None = None
    memory: int | None = None
    memory_used: int | None = None
    busy: float | None = None


@lru_cache(maxsize=4096)
def _satisfies(label: str | None, wanted: str) -> bool:
    """`40G+` is satisfied by 40G or more, in the same unit."""
    if label is None or label == wanted or not wanted.endswith("+"):
        return label == wanted
    has, least = _QUANTITY.fullmatch(label.lower()), _QUANTITY.fullmatch(wanted[:-1].lower())
    return bool(has and least and has[2] == least[2] and float(has[1]) >= float(least[1]))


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
    outlooks: dict[Shape, "Outlook"] = field(default_factory=dict)
    leavers: list["Leaver"] = field(default_factory=list)  # what those were worked out from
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

    def has_labels(self, kind: Kind) -> bool:
        return all(_satisfies(self.offer.labels.get(key), value) for key, value in kind.labels)

    def could_hold(self, kind: Kind) -> bool:
        return self.has_labels(kind) and all(
            self.offer.capacity.get(name, 0) >= amount for name, amount in kind.unit
        )


class Nodes:
    """Every node by name. Those that take grants are also kept sorted, fullest first and GPU nodes last."""

    def __init__(self) -> None:
        self.by_name: dict[str, Node] = {}
        self.capacity: Amounts = {}
        # Those that may object to some request: for a quarantine, an account, or their own end.
        self.wary: set[Node] = set()
        self.version = 0  # rises with each change to a node's grants
        self.soonest: dict[Kind, Index] = {}
        self._open: dict[str, Shape] = {}
        self._sorted: list[tuple[bool, int, int, int, str]] = []
        self._suitable: dict[Kind, dict[Node, None]] = {}
        self._changed: dict[Node, int] = {}  # each with its version, the latest last

    def review(self, node: Node) -> bool:
        """Take note of a change to a node's state or offer, and say whether the live cluster changed."""
        self.by_name[node.name] = node
        offered = shape_of(node.offer.capacity) if node.state == "ready" else None
        is_wary = offered is not None and (
            node.quarantines or node.refusals or node.ends_at is not None or node.offer.accounts == "private"
        )
        (self.wary.add if is_wary else self.wary.discard)(node)
        if offered == self._open.get(node.name):
            return False
        self.capacity = dict(self.capacity)
        add(self.capacity, self._open.pop(node.name, ()), -1)
        if offered is not None:
            self._open[node.name] = offered
            add(self.capacity, offered)
        self._suitable.clear()
        self.soonest.clear()
        self.resort(node)
        return True

    def resort(self, node: Node) -> None:
        """Take note of a change to a node's free room, or to when its grants will end."""
        node.outlooks.clear()
        node.first_deadline = None
        if node.place is not None:
            del self._sorted[bisect_left(self._sorted, node.place)], self._changed[node]
            node.place = None
        if node.name in self._open:
            free = node.room.free
            has_gpus = bool(node.room.devices)
            node.place = (has_gpus, free.get("gpu", 0), free.get("cpu", 0), free.get("memory", 0), node.name)
            insort(self._sorted, node.place)
            self._changed[node] = self.version = self.version + 1

    def changed_since(self, version: int) -> Iterator[Node]:
        return takewhile(lambda node: self._changed[node] > version, reversed(self._changed))

    def with_room(self, kind: Kind) -> Iterator[Node]:
        """Nodes where a slot fits now, tightest first."""
        if kind.labels and len(suitable := self.suitable(kind)) * 2 < len(self._open):
            yield from sorted((it for it in suitable if it.room.fits(kind.shape)), key=attrgetter("place"))
            return
        wants = dict(kind.shape)
        gpu, cpu, memory = wants.get("gpu", 0), wants.get("cpu", 0), wants.get("memory", 0)
        place = bisect_left(self._sorted, (bool(gpu), gpu, cpu))
        while place < len(self._sorted):
            has_gpus, free_gpu, free_cpu, free_memory, name = self._sorted[place]
            if free_cpu < cpu or free_memory < memory:
                # Leap over all that are as short.
                place = bisect_left(self._sorted, (has_gpus, free_gpu, max(free_cpu, cpu), memory), place + 1)
                continue
            node = self.by_name[name]
            if node.room.fits(kind.shape) and (not kind.labels or node.has_labels(kind)):
                yield node
            place += 1

    def count_open(self) -> int:
        return len(self._open)

    def has_room(self, kind: Kind) -> bool:
        if not kind.gang:
            return any(self.with_room(kind))
        return sum(kind.members_in(node.room) for node in self.with_room(kind)) >= kind.gang

    def suitable(self, kind: Kind) -> dict[Node, None]:
        """Nodes that take grants and would fit a slot if they were empty; none for a gang too large."""
        if kind not in self._suitable:
            if len(self._suitable) > 4096:
                self._suitable.clear()
            nodes = (self.by_name[name] for name in sorted(self._open))
            found = dict.fromkeys(node for node in nodes if node.could_hold(kind))
            enough = not kind.gang or kind.fits_on(node.offer.capacity for node in found)
            self._suitable[kind] = found if enough else {}
        return self._suitable[kind]
