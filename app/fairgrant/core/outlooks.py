"""When a slot will be free, going by the time limits of the tasks in its way."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fairgrant.core.grants import Grant
from fairgrant.core.nodes import Node, Nodes
from fairgrant.core.resources import Kind, Room, Shape

_MOST_INDEXES = 64


@dataclass(frozen=True, slots=True)
class Outlook:
    """When a slot will fit, and what will be left beside it then."""

    start: float
    in_the_way: int
    spare: Room


def outlook(room: Room, holders: Iterable[tuple[Grant, Shape, tuple[int, ...]]], shape: Shape) -> Outlook:
    """Free the holders, soonest first, until the slot fits.

    Those with no time limit go oldest first, so newcomers never join the set that the request waits for.
    """
    room, start, count = room.copy(), -math.inf, 0
    short = room.lacks(shape)
    in_order = sorted(
        (it.deadline, it.turn, place, held, devices) for place, (it, held, devices) in enumerate(holders)
    )
    for deadline, _, _, held, devices in in_order:
        if not short and (deadline > start or start == math.inf):
            break
        if not short or any(name in short for name, _ in held):
            start, count = deadline, count + 1
        elif deadline == math.inf:
            continue
        room.give(held, devices)
        short = short and room.lacks(shape)
    room.take(shape)
    return Outlook(start, count, room)


def on_node(node: Node, shape: Shape) -> Outlook:
    if shape not in node.outlooks:
        holders = ((grant, grant.shape, grant.devices) for grant in node.grants.values())
        node.outlooks[shape] = outlook(node.room, holders, shape)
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
