"""Every node, and the indexes that find the tightest fit and the earliest room without a scan."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import takewhile
from operator import attrgetter

from fairgrant.core.model.resources import Amounts, Kind, Shape, add, shape_of
from fairgrant.core.model.state import Node

_MOST_INDEXES = 64
# When a node will have room, how many grants are in the way, whether it has GPUs, and its name.
_Place = tuple[float, int, bool, str]
_UNKNOWN = -1
_deadline = attrgetter("deadline")


class Nodes:
    """Every node by name. Those that take grants are also kept sorted, fullest first and GPU nodes last."""

    def __init__(self) -> None:
        self.by_name: dict[str, Node] = {}
        self.capacity: Amounts = {}
        # Those that may object to some request: for a quarantine, an account, or their own end.
        self.restricted: set[Node] = set()
        self.version = 0  # rises with each change to a node's grants
        self._by_free_time: dict[Kind, _ByFreeTime] = {}
        self._open: dict[str, Shape] = {}
        self._sorted: list[tuple[bool, int, int, int, str]] = []
        self._suitable: dict[Kind, dict[Node, None]] = {}
        self._changed: dict[Node, int] = {}  # each with its version, the latest last

    def review(self, node: Node) -> bool:
        """Take note of a change to a node's state or offer, and say whether the live cluster changed."""
        self.by_name[node.name] = node
        offered = shape_of(node.offer.capacity) if node.state == "ready" else None
        is_restricted = offered is not None and (
            node.quarantines or node.refusals or node.ends_at is not None or node.offer.accounts == "private"
        )
        (self.restricted.add if is_restricted else self.restricted.discard)(node)
        if offered == self._open.get(node.name):
            return False
        self.capacity = dict(self.capacity)
        add(self.capacity, self._open.pop(node.name, ()), -1)
        if offered is not None:
            self._open[node.name] = offered
            add(self.capacity, offered)
        self._suitable.clear()
        self._by_free_time.clear()
        self.resort(node)
        return True

    def resort(self, node: Node) -> None:
        """Take note of a change to a node's free room, or to when its grants will end."""
        node.availability.clear()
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

    def soonest(self, kind: Kind) -> Iterator[Node]:
        """The nodes that suit a kind, in the order in which they will have room for it."""
        if kind not in self._by_free_time:
            if len(self._by_free_time) >= _MOST_INDEXES:
                del self._by_free_time[next(iter(self._by_free_time))]
            self._by_free_time[kind] = _ByFreeTime(self, kind)
        return self._by_free_time[kind].walk()


class _ByFreeTime:
    """It lasts from round to round. A node that changes is given only a bound on its place.

    Most change again before a walk reaches them, so their free times are never worked out.
    """

    def __init__(self, nodes: Nodes, kind: Kind) -> None:
        self._nodes = nodes
        self._shape = kind.unit
        self._version = nodes.version
        self._places = {node: self._bound(node) for node in nodes.suitable(kind)}
        self._sorted = sorted(self._places.values())

    def walk(self) -> Iterator[Node]:
        for node in self._nodes.changed_since(self._version):
            if node in self._places:
                self._move(node, self._bound(node))
        self._version = self._nodes.version
        at = 0
        while at < len(self._sorted):
            _, in_the_way, _, name = self._sorted[at]
            node = self._nodes.by_name[name]
            if in_the_way == _UNKNOWN:
                view = node.when_free(self._shape)
                self._move(node, (view.start, view.in_the_way, bool(node.room.devices), name))
            else:
                yield node
                at += 1

    def _bound(self, node: Node) -> _Place:
        if node.first_deadline is None:
            node.first_deadline = min(map(_deadline, node.grants.values()), default=-math.inf)
        return -math.inf if node.room.fits(self._shape) else node.first_deadline, _UNKNOWN, False, node.name

    def _move(self, node: Node, place: _Place) -> None:
        if place != self._places[node]:
            del self._sorted[bisect_left(self._sorted, self._places[node])]
            self._places[node] = place
            insort(self._sorted, place)
