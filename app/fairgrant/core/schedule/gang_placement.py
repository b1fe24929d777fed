"""Placing a gang: every member at once, on the fewest nodes, or not at all."""

from collections.abc import Mapping

from fairgrant.core.model import Cluster, Node, Request
from fairgrant.core.model.reasons import AwaitsBetterNode, NoRoom, Reserved
from fairgrant.core.schedule import placement
from fairgrant.core.schedule.reservations import Reservations

# How many slots are granted on each node, for a gang, in the order of their ranks.
Slots = dict[Node, int]


def choose(
    cluster: Cluster, request: Request, reservations: Reservations
) -> Slots | NoRoom | Reserved | AwaitsBetterNode:
    kind = request.kind
    free = {
        node: kind.members_in(node.room)
        for node in cluster.nodes.with_room(kind)
        if not placement.objection(cluster, request, node)
    }
    if sum(free.values()) < kind.gang:
        return NoRoom(kind, sum(free.values()))
    allowed = {node: reservations.members_allowed(request, node) for node in free}
    suspects = cluster.suspects.get(request.stage.job.owner, ())

    def wanted(node: Node) -> bool:
        return node.name not in request.avoid and (not request.prefer or node.name in request.prefer)

    liked = {node: count for node, count in allowed.items() if wanted(node)}
    trusted = {node: count for node, count in liked.items() if node.name not in suspects}
    if places := _pack(trusted, kind.gang) or _pack(liked, kind.gang):
        return places
    places = _pack(allowed, kind.gang)
    if places is None:
        short = next(node for node in free if allowed[node] < free[node])
        return reservations.turn_away(reservations.made[short])
    if cluster.now < request.patient_until and kind.fits_on(
        node.offer.capacity for node in placement.usable(cluster, request) if wanted(node)
    ):
        return AwaitsBetterNode(request.prefer, request.avoid, request.patient_until - cluster.now)
    return places


def _pack(free: Mapping[Node, int], members: int) -> Slots | None:
    """`free` comes tightest first. GPU nodes are used only if the others cannot hold the gang."""
    plain = {node: count for node, count in free.items() if not node.room.devices}
    pool = plain if sum(plain.values()) >= members else free
    if sum(pool.values()) < members:
        return None
    places: Slots = {}
    for roomiest in sorted(pool, key=lambda node: -pool[node]):
        if pool[roomiest] >= members:
            last = next(node for node in pool if node not in places and pool[node] >= members)
            return places | {last: members}
        places[roomiest] = pool[roomiest]
        members -= pool[roomiest]
    raise AssertionError("the pool holds the gang")
