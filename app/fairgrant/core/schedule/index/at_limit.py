"""Queues and users whose own limits stop all their work. Rounds pass them by until something there changes.

Such a queue holds little, so it stands first in the line, and every round would begin by trying it.
"""

from fairgrant.core.model import Cluster, Competitor, Queue, QueueUser, Request
from fairgrant.core.model.reasons import JobLimit, Obstacle, QueueAtMaximum, Reserved
from fairgrant.core.schedule import admission
from fairgrant.core.schedule.reservations import Reservations


def stopped_by(
    cluster: Cluster, request: Request, obstacle: Obstacle, reservations: Reservations
) -> Competitor | None:
    """The queue or user, if any, in which this obstacle stops everything."""
    match obstacle:
        case QueueAtMaximum(queue=path) | Reserved(place=path, in_queue=True):
            return None if reservations.leaves_room_in(cluster.queues[path]) else cluster.queues[path]
        case JobLimit(queue=place, user=user, kept_for=None):
            competitor = request.stage.job.user if user or place is None else cluster.queues[place]
            return None if competitor.admitted_groups else competitor
    return None


def remember(cluster: Cluster, competitor: Competitor, reservations: Reservations) -> None:
    """Have later rounds pass it by, unless the room that they would reserve in it matters elsewhere."""
    if isinstance(competitor, Queue):
        first = reservations.first_under(competitor)
        if first and (first is cluster.firm or admission.needs_a_place(cluster, first.stage.job)):
            return
        competitor.kept_for = first
    else:
        # The limit may count their jobs in other queues.
        assert isinstance(competitor, QueueUser)
        cluster.at_limit.setdefault(competitor.name, {})[competitor] = None
    competitor.at_limit = True
    above = competitor.parent
    while above and all(it.at_limit or not it.waiting for it in above.competitors()):
        above.at_limit, above = True, above.parent
