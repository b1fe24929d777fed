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


class Outlook(NamedTuple):
    """When a slot will fit, and what will be left beside it then."""

    start: float
    in_the_way: int
    spare: Room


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
    room.take(shape)
    return Outlook(start, count, room)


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
    """It lasts from round to round, and looks again only at the nodes that have changed."""

    def __init__(self, nodes: Nodes, kind: Kind) -> None:
        self._nodes = nodes
        self._shape = kind.unit
        self._version = nodes.version
        self._places = {node: self._place(node) for node in nodes.suitable(kind)}
        self._sorted = sorted(self._places.values())

    def walk(self) -> Iterator[Node]:
        for node in self._nodes.changed_since(self._version):
            if node in self._places:
                del self._sorted[bisect_left(self._sorted, self._places[node])]
                self._places[node] = self._place(node)
                insort(self._sorted, self._places[node])
        self._version = self._nodes.version
        return (self._nodes.by_name[place[-1]] for place in self._sorted)

    def _place(self, node: Node) -> tuple[float, int, bool, str]:
        view = on_node(node, self._shape)
        return view.start, view.in_the_way, bool(node.room.devices), node.name
