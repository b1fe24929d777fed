"""Keeping room for a request that does not fit yet, and letting other work use the gap (EASY backfilling).

Nothing is stored: each round works out afresh where and when the request can start.
"""

import heapq
import math
from collections.abc import Collection, Iterable, Iterator, Set
from itertools import islice

from fairgrant.core.lifecycle import lifetimes
from fairgrant.core.model import (
    Availability,
    Claim,
    Cluster,
    Grant,
    Job,
    Node,
    Queue,
    Request,
    Reservation,
    Room,
    RoundsReservations,
    Shape,
    first_fit,
    in_leaving_order,
    scaled,
)
from fairgrant.core.model.reasons import NoRoom, Obstacle, QueueAtMaximum, Reserved
from fairgrant.core.schedule import admission, placement

# Requests for separate hardware each get a reservation, up to this many.
MOST_RESERVATIONS = 8
# Under a queue's maximum GPUs are an amount like any other, not devices.
_AMOUNT = "amount of "


def after_stops(node: Node, claims: Iterable[Claim], victims: Collection[Grant] = ()) -> Room:
    """A node's room once its stopping grants have gone and its claims have been met."""
    room = node.room.copy()
    for grant in node.grants.values():
        if grant.stop or grant in victims:
            room.give(grant.shape, grant.devices)
    for claim in claims:
        if claim.node is node:
            room.take(claim.request.kind.unit)
    return room


class Reservations:
    """The reservations of one round. Each is worked out only when other work would otherwise pass it."""

    def __init__(self, cluster: Cluster, kept: RoundsReservations | None = None) -> None:
        """With `kept`, it answers questions about a past round, and nothing in it reaches a later one."""
        self._cluster = cluster
        self._is_trial = kept is not None
        self.kept = kept.copy() if kept else RoundsReservations()
        self.made = self.kept.made
        self.version = 0  # rises whenever room is granted or reserved

    @property
    def is_complete(self) -> bool:
        """Whether no further request could have a node reserved."""
        kept = self.kept
        return len(kept.kinds) >= MOST_RESERVATIONS or len(kept.contested) == self._cluster.nodes.count_open()

    def hold_claims(self) -> None:
        for claim in self._cluster.claims:
            self.kept.asked[claim.request] = self.kept.served[claim.request] = None
            if claim.node not in self.made:
                spare = after_stops(claim.node, self._cluster.claims)
                self.made[claim.node] = Reservation(claim.request, claim.node, -math.inf, spare)

    def hold_room_for(self, request: Request, obstacle: Obstacle) -> bool:
        """Reserve for a request that lacks only room, and say whether it is one.

        Of each kind, only the first has a node reserved.
        """
        lacks_room = isinstance(obstacle, QueueAtMaximum | NoRoom | Reserved)
        if not lacks_room or not admission.could_start(self._cluster, request):
            return False
        if isinstance(obstacle, QueueAtMaximum):
            self.wait_under_maximum(request, self._cluster.queues[obstacle.queue])
        elif request.kind not in self.kept.kinds and not (
            isinstance(obstacle, Reserved) and obstacle.in_queue
        ):
            self.kept.kinds.add(request.kind)
            self.version += 1
            if len(self.kept.kinds) <= MOST_RESERVATIONS:
                self.kept.unplaced.append(request)
                self.kept.asked[request] = None
        return True

    def wait_under_maximum(self, request: Request, queue: Queue) -> None:
        first = self.kept.capped.setdefault(queue, request)
        self.kept.asked[first] = self.kept.served[first] = None

    def work_out(self) -> None:
        nodes = self._cluster.nodes
        kept = self.kept
        for request in kept.unplaced:
            if len(kept.contested) == nodes.count_open():
                break
            usable = placement.usable_set(self._cluster, request)
            unclaimed = usable - kept.contested if kept.contested else usable
            kept.contested = kept.contested | usable if kept.contested else usable
            if unclaimed:
                kept.served[request] = None
                (self._reserve_nodes if request.kind.gang else self._reserve_node)(request, unclaimed)
        kept.unplaced.clear()

    def __iter__(self) -> Iterator[Job]:
        """The jobs that room is kept for. Each also keeps a place under the limits on running jobs."""
        self.work_out()
        return iter(
            dict.fromkeys(request.stage.job for request in self.kept.asked if request in self.kept.served)
        )

    def open_until(self, node: Node, shape: Shape) -> float:
        """By when a slot that starts here now must end, to delay no reservation."""
        self.work_out()
        reservation = self.made.get(node)
        if reservation is None or reservation.spare.fits(shape):
            return math.inf
        reservation.turned_away = True
        return reservation.start if reservation.start < math.inf else -math.inf

    def first_under(self, queue: Queue) -> Request | None:
        """The request for which room under a queue's maximum is reserved."""
        return self.kept.capped.get(queue, queue.kept_for)

    def leaves_room_in(self, queue: Queue) -> bool:
        """False if no waiting request could start under a queue's maximum without delaying a reservation."""
        for kind, time_limits in queue.waiting.items():
            whole = scaled(kind.shape, kind.gang or 1)
            if any(queue.usage.get(n, 0) + more > queue.maximum.get(n, math.inf) for n, more in whole):
                continue
            self.work_out()
            kept = self._under(queue)
            # Worked out afresh, one that has been drawn on may have more to spare.
            if (
                not kept
                or kept.drawn_on
                or kept.request.kind == kind
                or kept.spare.fits(_as_seen_by(queue, whole))
            ):
                return True
            if self._cluster.now + min(time_limits) <= kept.start < math.inf:
                return True
            kept.turned_away = True
        return False

    def barrier(self, request: Request, node: Node) -> Reserved | None:
        """The reservation that a grant on this node would delay."""
        for reservation in self._touched(request, node):
            if not reservation.spare.fits(_as_seen_by(reservation.place, request.kind.shape)):
                return self.turn_away(reservation)
        return None

    def queue_barrier(self, request: Request) -> Reserved | None:
        """The reservation under a queue's maximum that a slot, or a whole gang, would delay."""
        if not any(queue.maximum for queue in request.stage.job.queue.queues):
            return None
        whole = scaled(request.kind.shape, request.kind.gang or 1)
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
        self.version += 1
        for reservation in self._touched(request, node):
            reservation.drawn_on = True
            reservation.spare.take(_as_seen_by(reservation.place, request.kind.shape))

    def near(self, request: Request, node: Node) -> bool:
        """Whether a grant stands in a reservation's gap, where a backlog could outstay its welcome."""
        return node in self.made or any(queue in self.made for queue in request.stage.job.queue.queues)

    def _touched(self, request: Request, node: Node | None) -> list[Reservation]:
        """The reservations that a grant would still be running at the start of."""
        self.work_out()
        places: list[Node | Queue] = [node] if node else []
        places += [queue for queue in request.stage.job.queue.queues if queue.maximum and self._under(queue)]
        if not self.made:
            return []
        limit = None if request.stage.job.queue.backfill == "none" else request.stage.rules.time_limit
        end = math.inf if limit is None else self._cluster.now + limit
        return [
            reservation
            for place in places
            if (reservation := self.made.get(place))
            and reservation.request is not request
            and not end <= reservation.start < math.inf
        ]

    def _under(self, queue: Queue) -> Reservation | None:
        if queue not in self.made and (request := self.first_under(queue)):
            self._reserve_headroom(queue, request)
        return self.made.get(queue)

    def _soonest(self, request: Request, nodes: Set[Node]) -> Iterator[Node]:
        return (it for it in self._cluster.nodes.soonest(request.kind) if self._may_keep(request, it, nodes))

    def _may_keep(self, request: Request, node: Node, nodes: Set[Node]) -> bool:
        if node not in nodes or node in self.made:
            return False
        start = node.when_free(request.kind.unit).start
        return start == math.inf or not lifetimes.ends_too_soon(node, request, start)

    def _reserve_node(self, request: Request, nodes: Set[Node]) -> None:
        def wait(node: Node) -> tuple[float, int]:
            view = node.when_free(request.kind.shape)
            return max(view.start, self._cluster.now), view.in_the_way if view.start == math.inf else 0

        if (node := next(self._soonest(request, nodes), None)) is None:
            return
        # Staying put on a tie is what lets a node drain when no task has a time limit.
        if (kept := request.reserved) and self._may_keep(request, kept, nodes) and wait(kept) <= wait(node):
            node = kept
        if not self._is_trial:
            request.reserved = node
        view = node.when_free(request.kind.shape)
        self.made[node] = Reservation(request, node, view.start, view.spare())

    def _reserve_nodes(self, request: Request, nodes: Set[Node]) -> None:
        """Keep a gang the slots that will be free soonest. They only get nearer, so it cannot starve."""
        kind, now = request.kind, self._cluster.now
        step = kind.per_node or 1
        needed = kind.gang // step

        def slots_on(node: Node) -> Iterator[tuple[float, int, bool, str, int, Availability, Node]]:
            for count in range(step, min(kind.most_on([node.offer.capacity]), kind.gang) + 1, step):
                view = node.when_free(scaled(kind.shape, count))
                yield (
                    max(view.start, now),
                    view.in_the_way,
                    bool(node.room.devices),
                    node.name,
                    count,
                    view,
                    node,
                )

        soonest = list(
            islice(heapq.merge(*map(slots_on, islice(self._soonest(request, nodes), needed))), needed)
        )
        if len(soonest) == needed:
            for *_, view, node in soonest:
                self.made[node] = Reservation(request, node, soonest[-1][0], view.spare())

    def _reserve_headroom(self, queue: Queue, request: Request) -> None:
        free = {_AMOUNT + name: most - queue.usage.get(name, 0) for name, most in queue.maximum.items()}
        departures = in_leaving_order(_grants_of(queue))
        competitors = ((end, turn, id, _as_seen_by(queue, held), ()) for end, turn, id, held, _ in departures)
        whole = scaled(request.kind.shape, request.kind.gang or 1)
        view = first_fit(Room(free), competitors, _as_seen_by(queue, whole))
        start = max([view.start, *(each.start for each in self.made.values() if each.request is request)])
        self.made[queue] = Reservation(request, queue, start, view.spare())


def _grants_of(place: Node | Queue) -> Iterable[Grant]:
    competitors = [place] if isinstance(place, Node) else place.walk()
    return (grant for competitor in competitors for grant in competitor.grants.values())


def _as_seen_by(place: Node | Queue, shape: Shape) -> Shape:
    if isinstance(place, Node):
        return shape
    return tuple((_AMOUNT + name, amount) for name, amount in shape if name in place.maximum)
