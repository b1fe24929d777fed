"""Placing a gang: every member at once, on the fewest nodes, or not at all."""

from collections.abc import Mapping

from fairgrant.core import placement
from fairgrant.core.cluster import Cluster
from fairgrant.core.jobs import Request
from fairgrant.core.nodes import Node
from fairgrant.core.reasons import AwaitsBetterNode, NoRoom, Reserved
from fairgrant.core.reservations import Reservations

# How many members go on each node, in the order of their ranks.
Seats = dict[Node, int]


def choose(
    cluster: Cluster, request: Request, reservations: Reservations
) -> Seats | NoRoom | Reserved | AwaitsBetterNode:
    kind = request.kind
    free = {
        node: kind.members_in(node.room)
        for node in cluster.nodes.with_room(kind)
        if not placement.objection(cluster, request, node)
    }
    if sum(free.values()) < kind.gang:
        return NoRoom(kind, sum(free.values()))
    if barrier := reservations.queue_barrier(request):
        return barrier
    open_seats = {node: reservations.members_allowed(request, node) for node in free}
    suspects = cluster.suspects.get(request.stage.job.owner, ())

    def wanted(node: Node) -> bool:
        return node.name not in request.avoid and (not request.prefer or node.name in request.prefer)

    liked = {node: count for node, count in open_seats.items() if wanted(node)}
    trusted = {node: count for node, count in liked.items() if node.name not in suspects}
    if seats := _pack(trusted, kind.gang) or _pack(liked, kind.gang):
        return seats
    seats = _pack(open_seats, kind.gang)
    if seats is None:
        short = next(node for node in free if open_seats[node] < free[node])
        return reservations.turn_away(reservations.made[short])
    if cluster.now < request.patient_until and kind.fits_on(
        node.offer.capacity for node in placement.usable(cluster, request) if wanted(node)
    ):
        return AwaitsBetterNode(request.prefer, request.avoid, request.patient_until - cluster.now)
    return seats


def _pack(free: Mapping[Node, int], members: int) -> Seats | None:
    """`free` comes tightest first. GPU nodes are used only if the others cannot hold the gang."""
    plain = {node: count for node, count in free.items() if not node.room.devices}
    pool = plain if sum(plain.values()) >= members else free
    if sum(pool.values()) < members:
        return None
    seats: Seats = {}
    for roomiest in sorted(pool, key=lambda node: -pool[node]):
        if pool[roomiest] >= members:
            last = next(node for node in pool if node not in seats and pool[node] >= members)
            return seats | {last: members}
        seats[roomiest] = pool[roomiest]
        members -= pool[roomiest]
    raise AssertionError("the pool holds the gang")
