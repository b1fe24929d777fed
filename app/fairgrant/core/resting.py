"""Queues and users whose own limits stop all their work. Rounds pass them by until something there changes.

Such a queue holds little, so it stands first in the line, and every round would begin by trying it.
"""

from fairgrant.core.cluster import Cluster
from fairgrant.core.jobs import Request
from fairgrant.core.queues import Holder
from fairgrant.core.reasons import JobLimit, Obstacle, QueueAtMaximum, Reserved
from fairgrant.core.reservations import Reservations


def put_to_rest(
    cluster: Cluster, request: Request, obstacle: Obstacle, reservations: Reservations
) -> Holder | None:
    """The queue or user, if any, in which this obstacle stops everything."""
    holder: Holder
    match obstacle:
        case QueueAtMaximum(queue=path) | Reserved(place=path, in_queue=True):
            holder = queue = cluster.queues[path]
            if reservations.leaves_room_in(queue):
                return None
            queue.kept_for = reservations.first_under(queue)
        case JobLimit(queue=place, user=user, kept_for=None):
            member = request.stage.job.member
            holder = member if user or place is None else cluster.queues[place]
            if holder.admitted_lanes:
                return None
            if user:
                # The limit may count their jobs in other queues.
                cluster.resting.setdefault(user, {})[member] = None
        case _:
            return None
    holder.resting = True
    above = holder.parent
    while above and all(it.resting or not it.limits for it in above.holders()):
        above.resting, above = True, above.parent
    return holder
