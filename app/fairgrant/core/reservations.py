"""Keeping room for a request that does not fit yet, and letting other work use the gap (EASY backfilling).

Nothing is stored: each round works out afresh where and when the request can start, from the time limits of
the tasks in its way.
"""

import heapq
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from fairgrant.core import lifetimes, placement
from fairgrant.core.cluster import Cluster
from fairgrant.core.grants import Grant
from fairgrant.core.jobs import Job, Request
from fairgrant.core.nodes import Node
from fairgrant.core.queues import Queue
from fairgrant.core.reasons import Reserved
from fairgrant.core.resources import Room, Shape, scaled

# Requests for separate hardware each get a reservation, up to this many.
MOST_RESERVATIONS = 8
# Under a queue's maximum GPUs are an amount like any other, not devices.
_AMOUNT = "amount of "


@dataclass(frozen=True, slots=True)
class Outlook:
    """When a slot will fit, and what will be left beside it then."""

    start: float
    in_the_way: int
    spare: Room


@dataclass(slots=True)
class Reservation:
    request: Request
    place: Node | Queue
    start: float
    spare: Room
    turned_away: bool = False


@dataclass(frozen=True, slots=True)
class Claim:
    """Room that preemption is freeing for a starved queue."""

    request: Request
    node: Node


def outlook(room: Room, holders: Iterable[tuple[Grant, Shape, tuple[int, ...]]], shape: Shape) -> Outlook:
    """Free the holders, soonest first, until the slot fits.

    Those with no time limit go oldest first, so newcomers never join the set that the request waits for.
    """
    room, start, count = room.copy(), -math.inf, 0
    for grant, held, devices in sorted(holders, key=lambda each: (each[0].deadline, each[0].turn)):
        if room.fits(shape) and (grant.deadline > start or start == math.inf):
            break
        if room.fits(shape) or not _no_use(room, held, shape):
            start, count = grant.deadline, count + 1
        elif grant.deadline == math.inf:
            continue
        room.give(held, devices)
    room.take(shape)
    return Outlook(start, count, room)


def _outlook_on(node: Node, shape: Shape) -> Outlook:
    if shape not in node.outlooks:
        holders = ((grant, grant.shape, grant.devices) for grant in node.grants.values())
        node.outlooks[shape] = outlook(node.room, holders, shape)
    return node.outlooks[shape]


def _no_use(room: Room, held: Shape, shape: Shape) -> bool:
    short = {name for name, amount in shape if not room.fits(((name, amount),))}
    return all(name not in short for name, _ in held)


def after_stops(node: Node, claims: Iterable[Claim], doomed: Collection[Grant] = ()) -> Room:
    """A node's room once its stopping grants have gone and its claims have been met."""
    room = node.room.copy()
    for grant in node.grants.values():
        if grant.stop or grant in doomed:
            room.give(grant.shape, grant.devices)
    for claim in claims:
        if claim.node is node:
            room.take(claim.request.kind.unit)
    return room


class Reservations:
    """The reservations of one round. Each is worked out only when other work would otherwise pass it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._unplaced: list[Request] = []
        self._capped: dict[Queue, Request] = {}
        self._contested: set[Node] = set()
        self._considered = 0
        self.made: dict[Node | Queue, Reservation] = {}
        # Each keeps a place under the limits on running jobs, or smaller jobs would always take it.
        self.jobs: dict[Job, None] = {}

    def hold_claims(self) -> None:
        for claim in self._cluster.claims:
            self.jobs[claim.request.stage.job] = None
            if claim.node not in self.made:
                spare = after_stops(claim.node, self._cluster.claims)
                self.made[claim.node] = Reservation(claim.request, claim.node, -math.inf, spare)

    def wait_for_node(self, request: Request) -> None:
        if self._considered < MOST_RESERVATIONS:
            self._considered += 1
            self._unplaced.append(request)
            self.jobs[request.stage.job] = None

    def wait_under_maximum(self, request: Request, queue: Queue) -> None:
        self.jobs[self._capped.setdefault(queue, request).stage.job] = None

    def work_out(self) -> None:
        for request in self._unplaced:
            if len(self._contested) == self._cluster.nodes.count_open():
                break
            nodes = list(placement.usable(self._cluster, request))
            unclaimed = [node for node in nodes if node not in self._contested and node not in self.made]
            self._contested.update(nodes)
            (self._reserve_nodes if request.kind.gang else self._reserve_node)(request, unclaimed)
        self._unplaced.clear()

    def barrier(self, request: Request, node: Node) -> Reserved | None:
        """The reservation that a grant on this node would delay."""
        for reservation in self._touched(request, node):
            if not reservation.spare.fits(_as_seen_by(reservation.place, request.kind.shape)):
                return self.turn_away(reservation)
        return None

    def queue_barrier(self, request: Request) -> Reserved | None:
        """The reservation under a queue's maximum that a whole gang would delay."""
        whole = scaled(request.kind.shape, request.kind.gang)
        for reservation in self._touched(request, None):
            if not reservation.spare.fits(_as_seen_by(reservation.place, whole)):
                return self.turn_away(reservation)
        return None

    def members_allowed(self, request: Request, node: Node) -> int:
        """How many of a gang's members could start on a node now, and delay no reservation there."""
        spares = [each.spare for each in self._touched(request, node) if each.place is node]
        return min(request.kind.members_in(room) for room in (node.room, *spares))

    def turn_away(self, reservation: Reservation) -> Reserved:
        reservation.turned_away = True
        place = reservation.place
        name = place.path if isinstance(place, Queue) else place.name
        seconds = max(reservation.start - self._cluster.now, 0)
        return Reserved(reservation.request.stage.job.id, name, isinstance(place, Queue), seconds)

    def outlasts_claims(self, request: Request, node: Node) -> bool:
        """Whether a claim here would take the room of a firm reservation that only newcomers still delay.

        Starved queues go before it while its first obstacles run, but endless ones must not starve it.
        """
        firm = self._cluster.firm
        if firm is None or firm.passed_since is None:
            return False
        return any(
            each.request is firm
            and not each.spare.fits(_as_seen_by(each.place, request.kind.unit))
            and all(grant.turn_started_at > firm.passed_since[0] for grant in _grants_of(each.place))
            for each in self._touched(request, node)
        )

    def note_grant(self, request: Request, node: Node) -> None:
        for reservation in self._touched(request, node):
            reservation.spare.take(_as_seen_by(reservation.place, request.kind.shape))

    def near(self, request: Request, node: Node) -> bool:
        """Whether a grant stands in a reservation's gap, where a backlog could outstay its welcome."""
        return node in self.made or any(queue in self.made for queue in request.stage.job.queue.queues)

    def _touched(self, request: Request, node: Node | None) -> list[Reservation]:
        """The reservations that a grant would still be running at the start of."""
        if not (self.made or self._unplaced or self._capped):
            return []
        self.work_out()
        places: list[Node | Queue] = [node] if node else []
        for queue in request.stage.job.queue.queues:
            if queue in self._capped:
                places.append(queue)
                if queue not in self.made:
                    self._reserve_headroom(queue, self._capped[queue])
        limit = None if request.stage.job.queue.backfill == "none" else request.stage.rules.time_limit
        end = math.inf if limit is None else self._cluster.now + limit
        return [
            reservation
            for place in places
            if (reservation := self.made.get(place))
            and reservation.request is not request
            and not end <= reservation.start < math.inf
        ]

    def _reserve_node(self, request: Request, nodes: list[Node]) -> None:
        now, best = self._cluster.now, None
        for node in nodes:
            view = _outlook_on(node, request.kind.shape)
            if lifetimes.ends_too_soon(node, request, now if view.start == math.inf else view.start):
                continue
            # Staying put on a tie is what lets a node drain when no task has a time limit.
            count = view.in_the_way if view.start == math.inf else 0
            rank = (max(view.start, now), count, node is not request.reserved, bool(node.room.devices))
            if best is None or rank < best[0]:
                best = rank, node, view
        if best:
            _, node, view = best
            request.reserved = node
            self.made[node] = Reservation(request, node, view.start, view.spare.copy())

    def _reserve_nodes(self, request: Request, nodes: list[Node]) -> None:
        """Keep a gang the slots that will be free soonest. They only get nearer, so it cannot starve."""
        kind, now = request.kind, self._cluster.now
        step = kind.per_node or 1

        def slots_on(node: Node) -> Iterator[tuple[float, int, bool, str, int, Outlook, Node]]:
            for count in range(step, min(kind.most_on([node.offer.capacity]), kind.gang) + 1, step):
                view = _outlook_on(node, scaled(kind.shape, count))
                yield (
                    max(view.start, now),
                    view.in_the_way,
                    bool(node.room.devices),
                    node.name,
                    count,
                    view,
                    node,
                )

        soonest = list(islice(heapq.merge(*map(slots_on, nodes)), kind.gang // step))
        if len(soonest) == kind.gang // step:
            for *_, view, node in soonest:
                self.made[node] = Reservation(request, node, soonest[-1][0], view.spare.copy())

    def _reserve_headroom(self, queue: Queue, request: Request) -> None:
        free = {_AMOUNT + name: most - queue.usage.get(name, 0) for name, most in queue.maximum.items()}
        holders = ((grant, _as_seen_by(queue, grant.shape), ()) for grant in _grants_of(queue))
        whole = scaled(request.kind.shape, request.kind.gang or 1)
        view = outlook(Room(free), holders, _as_seen_by(queue, whole))
        start = max([view.start, *(each.start for each in self.made.values() if each.request is request)])
        self.made[queue] = Reservation(request, queue, start, view.spare)


def _grants_of(place: Node | Queue) -> Iterable[Grant]:
    holders = [place] if isinstance(place, Node) else place.walk()
    return (grant for holder in holders for grant in holder.grants.values())


def _as_seen_by(place: Node | Queue, shape: Shape) -> Shape:
    if isinstance(place, Node):
        return shape
    return tuple((_AMOUNT + name, amount) for name, amount in shape if name in place.maximum)
