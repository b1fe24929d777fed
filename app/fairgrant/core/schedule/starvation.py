"""Keeping a wide request from being passed for ever.

A reservation goes to whoever is first in the order, and the order changes. So one request at a time may be
made *firm*: each round then reserves for it before any other, until it starts.
"""

from fairgrant.core.model import Cluster, Competitor, Request
from fairgrant.core.schedule import admission
from fairgrant.core.schedule.offers import Granter

# A request that others have passed for this long, and this often, keeps its reservation whatever the order.
PATIENCE_SECONDS = 600.0
PATIENCE_GRANTS = 50

# For each line, its first request that lacked only room in this round, and the count of grants by then.
Blocked = dict[Competitor, tuple[Request, int]]


def line_of(request: Request) -> Competitor:
    """Whose requests this one stands among in order of priority."""
    job = request.stage.job
    return job.user if job.queue.rules.policy.separates_users else job.queue


def serve_firm(granter: Granter) -> None:
    cluster = granter.cluster
    request, cluster.firm = cluster.firm, None
    if request is None or not request.wanted:
        return
    cluster.root.refresh()
    first = line_of(request).refresh()
    if first and first is not request and admission.could_start(cluster, first):
        if first.stage.job.priority > request.stage.job.priority:
            return
        if first.stage.job.queue.backfill == "shortest":
            # Only so many can ever come before it in its own line, so the first of them holds its place.
            request, first.passed_since = first, request.passed_since
    obstacle = granter.try_to_grant(request)
    if obstacle and granter.reservations.hold_room_for(request, obstacle):
        cluster.firm = request
        # Or else a node and the room under a maximum could each be free only while the other is not.
        for queue in request.stage.job.queue.queues:
            if queue.maximum:
                granter.reservations.wait_under_maximum(request, queue)


def watch(granter: Granter, blocked: Blocked) -> None:
    """Make a reservation firm where the changing order of the queues could keep taking it away."""
    cluster = granter.cluster
    kept_idle = {each.request for each in granter.reservations.made.values() if each.turned_away}
    cluster.firm = cluster.firm or _longest_overdue(cluster, blocked)
    for place, (request, granted_before) in enumerate(blocked.values()):
        if not request.wanted or not _has_weight(request):
            continue
        if request.passed_since is None and (place == 0 or len(granter.granted) > granted_before):
            request.passed_since = cluster.now, cluster.root.served
        if cluster.firm is None and request in kept_idle and not request.stage.job.user.usage:
            cluster.firm = request


def _longest_overdue(cluster: Cluster, blocked: Blocked) -> Request | None:
    """Now and then look at every line, since a round may never reach one.

    A firm request goes ahead of the fair order, so making one too often would distort the shares.
    """
    if not _long_ago(cluster, cluster.swept, PATIENCE_SECONDS / 10):
        return None
    cluster.swept = cluster.now, cluster.root.served
    cluster.root.refresh()
    firsts = {line: request for line, (request, _) in blocked.items() if request.wanted}
    for head in cluster.root.heads():
        if line_of(head) not in firsts and admission.could_start(cluster, head):
            firsts[line_of(head)] = head
    overdue = {}
    for line, request in firsts.items():
        if request.passed_since is None and not line.usage and _has_weight(request):
            request.passed_since = cluster.swept
        if request.passed_since and _long_ago(cluster, request.passed_since, PATIENCE_SECONDS):
            overdue[request] = request.passed_since
    return min(overdue, key=overdue.__getitem__, default=None)


def _has_weight(request: Request) -> bool:
    return all(queue.weight for queue in request.stage.job.queue.queues)


def _long_ago(cluster: Cluster, moment: tuple[float, int], seconds: float) -> bool:
    return cluster.now - moment[0] >= seconds and cluster.root.served - moment[1] >= PATIENCE_GRANTS
