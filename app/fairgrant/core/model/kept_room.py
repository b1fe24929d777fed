"""Room that is kept for waiting requests. `schedule/reservations.py` and `preemption.py` decide on it."""

from collections.abc import Set
from dataclasses import dataclass, field, replace

from fairgrant.core.model.resources import Kind, Room
from fairgrant.core.model.state import Node, Queue, Request


@dataclass(slots=True)
class Reservation:
    request: Request
    place: Node | Queue
    start: float
    spare: Room
    turned_away: bool = False
    drawn_on: bool = False


@dataclass(frozen=True, slots=True)
class Claim:
    """Room that preemption is freeing for a starved queue."""

    request: Request
    node: Node


@dataclass(slots=True)
class RoundsReservations:
    """Those of one round. They are never stored, and outlast it only so that `why` can tell of them."""

    made: dict[Node | Queue, Reservation] = field(default_factory=dict)
    asked: dict[Request, None] = field(default_factory=dict)  # in order, the requests that want room kept
    served: dict[Request, None] = field(default_factory=dict)  # those of them that get it
    kinds: set[Kind] = field(default_factory=set)  # of the requests that have asked for a node
    unplaced: list[Request] = field(default_factory=list)  # those of them that have yet to be given one
    capped: dict[Queue, Request] = field(default_factory=dict)  # the first to wait under each maximum
    contested: Set[Node] = frozenset()  # the nodes that any of the placed ones could use

    def copy(self) -> "RoundsReservations":
        made = {place: replace(each) for place, each in self.made.items()}
        return replace(self, made=made, unplaced=list(self.unplaced), served=dict(self.served))
