"""A plain, slow scheduler, which the real one must agree with.

It sorts every waiting request from scratch before each grant, tries them one at a time, and scans every node
for each question. It shares with the product only the rules: the policies, the limits and the reservations.
"""

from contextlib import contextmanager
from unittest import mock

from fairgrant.core.model import Node, Nodes, availability, place_in_line
from fairgrant.core.schedule import placement, rounds, starvation


def serve_line(granter):
    cluster, passed, blocked = granter.cluster, set(), {}
    while request := _next_in(cluster.root, passed):
        job = request.stage.job
        obstacle = granter.try_to_grant(request)
        if obstacle is None or rounds._has_lifted_bans(cluster, request, obstacle):
            continue
        passed.add(request)
        if granter.reservations.hold_room_for(request, obstacle):
            blocked.setdefault(starvation.line_of(request), (request, len(granter.granted)))
            if job.queue.backfill == "none":
                passed.update(_waiting(job.queue))
    return blocked


def _waiting(leaf):
    stages = [stage for job in leaf.jobs.values() for stage in job.stages.values()]
    return [request for stage in stages for request in stage.requests.values() if request.wanted]


def _next_in(queue, passed):
    """Each child, or each user of a leaf, puts forward its own next request. The policy picks among them."""
    firsts = {child: _next_in(child, passed) for child in queue.children.values()}
    for request in sorted(set(_waiting(queue)) - passed, key=place_in_line):
        firsts.setdefault(request.stage.job.user, request)
    ranked = [(queue.rank(each, request), request) for each, request in firsts.items() if request]
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _ready(nodes):
    return [node for _, node in sorted(nodes.by_name.items()) if node.state == "ready"]


def _with_room(nodes, kind):
    def tightness(node):
        return (
            bool(node.room.devices),
            *(node.room.free.get(it, 0) for it in ("gpu", "cpu", "memory")),
            node.name,
        )

    fitting = [node for node in _ready(nodes) if node.has_labels(kind) and node.room.fits(kind.shape)]
    return iter(sorted(fitting, key=tightness))


def _suitable(nodes, kind):
    found = [node for node in _ready(nodes) if node.could_hold(kind)]
    return dict.fromkeys(found if kind.fits_on(node.offer.capacity for node in found) else ())


def _when_free(node, shape):
    return availability.first_fit(node.room, availability.in_leaving_order(node.grants.values()), shape)


def _soonest(nodes, kind):
    def wait(node):
        free = _when_free(node, kind.unit)
        return free.start, free.in_the_way, bool(node.room.devices), node.name

    return iter(sorted(_suitable(nodes, kind), key=wait))


def _usable_set(cluster, request):
    return {
        it for it in _suitable(cluster.nodes, request.kind) if not placement.objection(cluster, request, it)
    }


@contextmanager
def in_place_of_the_indexes():
    with (
        mock.patch.object(rounds, "_serve_line", serve_line),
        mock.patch.object(placement, "usable_set", _usable_set),
        mock.patch.object(Node, "when_free", _when_free),
        mock.patch.multiple(Nodes, with_room=_with_room, suitable=_suitable, soonest=_soonest),
    ):
        yield
