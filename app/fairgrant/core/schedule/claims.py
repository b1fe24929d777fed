"""Giving the room that preemption has freed to the requests that it was freed for."""

from fairgrant.core.model import Request
from fairgrant.core.schedule import admission, placement
from fairgrant.core.schedule.offers import Granter, examine
from fairgrant.core.schedule.reservations import Reservations


def serve(granter: Granter) -> None:
    cluster = granter.cluster
    for request in dict.fromkeys(claim.request for claim in cluster.claims if claim.request.kind.gang):
        _serve_gang(granter, request)
    single = [claim for claim in cluster.claims if not claim.request.kind.gang]
    cluster.claims = [claim for claim in cluster.claims if claim.request.kind.gang]
    for claim in single:
        request, node = claim.request, claim.node
        kept = sum(other.request is request for other in cluster.claims)
        if (
            request.wanted <= kept
            or node.state != "ready"
            or placement.objection(cluster, request, node)
            or admission.barred(cluster, request.stage.job)
        ):
            continue
        if node.room.fits(request.kind.shape) and not admission.queue_maximum(request):
            granter.grant(request, {node: 1})
        elif any(grant.stop for grant in node.grants.values()):
            cluster.claims.append(claim)
    granter.reservations.hold_claims()


def _serve_gang(granter: Granter, request: Request) -> None:
    cluster = granter.cluster
    own = [claim for claim in cluster.claims if claim.request is request]
    cluster.claims = [claim for claim in cluster.claims if claim.request is not request]
    if not request.wanted or any(claim.node.state != "ready" for claim in own):
        return
    others = Reservations(cluster)
    others.hold_claims()
    answer = examine(cluster, request, others)
    if isinstance(answer, dict):
        granter.grant(request, answer)
    elif any(grant.stop for node in {claim.node for claim in own} for grant in node.grants.values()):
        cluster.claims += own
