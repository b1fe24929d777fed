"""What one request would get now, and giving it that."""

from fairgrant.core.lifecycle import slots
from fairgrant.core.model import Cluster, Grant, Node, Request
from fairgrant.core.model.reasons import Obstacle
from fairgrant.core.schedule import admission, gang_placement, placement
from fairgrant.core.schedule.gang_placement import Slots
from fairgrant.core.schedule.reservations import Reservations


def examine(cluster: Cluster, request: Request, reservations: Reservations) -> Slots | Obstacle:
    """The slots that a request would get now, or what stops it."""
    job = request.stage.job
    if limit := admission.barred(cluster, job, reservations) or admission.queue_maximum(request):
        return limit
    if barrier := reservations.queue_barrier(request):
        return barrier
    if request.kind.gang:
        return gang_placement.choose(cluster, request, reservations)
    answer = placement.choose(cluster, request, reservations.barrier)
    return {answer: 1} if isinstance(answer, Node) else answer


class Granter:
    """Makes the grants of one round."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.reservations = Reservations(cluster)
        self.granted: list[Grant] = []
        cluster.reservations = self.reservations.kept

    def try_to_grant(self, request: Request) -> Obstacle | None:
        answer = examine(self.cluster, request, self.reservations)
        if not isinstance(answer, dict):
            return answer
        self.grant(request, answer)
        return None

    def grant(self, request: Request, places: Slots) -> None:
        for node, count in places.items():
            for _ in range(count):
                self.reservations.note_grant(request, node)
                self.granted.append(slots.give(self.cluster, request, node))
