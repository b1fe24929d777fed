"""When a slot will be free, going by the time limits of the tasks in its way."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from fairgrant.core.grants import Grant
from fairgrant.core.nodes import Node, Nodes
from fairgrant.core.resources import Kind, Room, Shape

_MOST_INDEXES = 64
# When a node will have room, how many grants are in the way, whether it has GPUs, and its name.
_Place = tuple[float, int, bool, str]
_UNKNOWN = -1
_deadline = attrgetter("deadline")


class Outlook(NamedTuple):
    """When a slot will fit, and what will be free then."""

    start: float
    in_the_way: int
    room: Room
    shape: Shape

    def spare(self) -> Room:
        """What will be left beside the slot."""
        room = self.room.copy()
        room.take(self.shape)
        return room


# When a grant will be gone, its turn and id, what it holds, and its devices.
Leaver = tuple[float, int, int, Shape, tuple[int, ...]]
_as_leaver = attrgetter("deadline", "turn", "id", "request.kind.shape", "devices")


def in_leaving_order(grants: Iterable[Grant]) -> list[Leaver]:
    """Those with no time limit go oldest first, so newcomers never join the set that a request waits for."""
    return sorted(map(_as_leaver, grants))


def outlook(room: Room, leavers: Iterable[Leaver], shape: Shape) -> Outlook:
    """Free what they hold, one after another, until the slot fits."""
    room, start, count = room.copy(), -math.inf, 0
    short = room.lacks(shape)
    for deadline, _, _, held, devices in leavers:
        if not short and (deadline > start or start == math.inf):
            break
        if not short or not short.isdisjoint(dict(held)):
            start, count = deadline, count + 1
        elif deadline == math.inf:
            continue
        room.give(held, devices)
        short = short and room.lacks(shape)
    return Outlook(start, count, room, shape)


def on_node(node: Node, shape: Shape) -> Outlook:
    if not node.outlooks:
        node.leavers = in_leaving_order(node.grants.values())
    if shape not in node.outlooks:
        node.outlooks[shape] = outlook(node.room, node.leavers, shape)
    return node.outlooks[shape]


def soonest(nodes: Nodes, kind: Kind) -> Iterator[Node]:
    """The nodes that suit a kind, in the order in which they will have room for it."""
    if kind not in nodes.soonest:
        if len(nodes.soonest) >= _MOST_INDEXES:
            del nodes.soonest[next(iter(nodes.soonest))]
        nodes.soonest[kind] = Index(nodes, kind)
    return nodes.soonest[kind].walk()


class Index:
    """It lasts from round to round. A node that changes is given only a bound on its place.

    Most change again before a walk reaches them, so their outlooks are never worked out.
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
                view = on_node(node, self._shape)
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
