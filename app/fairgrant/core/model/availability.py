"""When a slot will be free, going by the time limits of the tasks in its way."""

import math
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from fairgrant.core.model.resources import Room, Shape


class Availability(NamedTuple):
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
Departure = tuple[float, int, int, Shape, tuple[int, ...]]
_as_departure = attrgetter("deadline", "turn", "id", "request.kind.shape", "devices")


def in_leaving_order(grants: Iterable[object]) -> list[Departure]:
    """Those with no time limit go oldest first, so newcomers never join the set that a request waits for."""
    return sorted(map(_as_departure, grants))


def first_fit(room: Room, departures: Iterable[Departure], shape: Shape) -> Availability:
    """Free what they hold, one after another, until the slot fits."""
    room, start, count = room.copy(), -math.inf, 0
    short = room.lacks(shape)
    for deadline, _, _, held, devices in departures:
        if not short and (deadline > start or start == math.inf):
            break
        if not short or not short.isdisjoint(dict(held)):
            start, count = deadline, count + 1
        elif deadline == math.inf:
            continue
        room.give(held, devices)
        short = short and room.lacks(shape)
    return Availability(start, count, room, shape)
