"""One round of scheduling. docs/internals/round.md walks through it."""

from fairgrant.core.lifecycle import configure, drivers, health, jobs, slots
from fairgrant.core.model import Cluster, Request
from fairgrant.core.model.reasons import NoRoom, Obstacle
from fairgrant.core.schedule import claims, placement, preemption, speculation, starvation
from fairgrant.core.schedule.index.line import WaitingLine
from fairgrant.core.schedule.offers import Granter


def run(cluster: Cluster) -> None:
    """Act on the commands applied since the last round, and on the passing of time."""
    cluster.fire_timers()
    while True:
        drivers.revoke_idle_grants(cluster)
        configure.settle_queues(cluster)
        jobs.settle(cluster)

        granter = Granter(cluster)
        claims.serve(granter)
        starvation.serve_firm(granter)
        blocked = _serve_line(granter)
        starvation.watch(granter, blocked)
        _add_backlogs(granter)

        speculation.review(cluster)
        _serve_copies(granter)
        slots.end_idle_grants(cluster)
        preemption.review(cluster, granter.reservations)
        if not cluster.agenda.unsettled:
            break
    # New copies have deadlines of their own to watch.
    speculation.review(cluster)


def _serve_line(granter: Granter) -> starvation.Blocked:
    """Take the waiting requests in fair order. Grant what fits, and reserve room for what does not.

    Later requests still start where they delay no reservation, which is backfilling.
    """
    cluster, reservations = granter.cluster, granter.reservations
    blocked: starvation.Blocked = {}
    line = WaitingLine(cluster, reservations)
    while request := line.next():
        obstacle = granter.try_to_grant(request)
        if obstacle is None or _has_lifted_bans(cluster, request, obstacle):
            continue
        lacks_only_room = reservations.hold_room_for(request, obstacle)
        if lacks_only_room:
            blocked.setdefault(starvation.line_of(request), (request, len(granter.granted)))
            if request.stage.job.queue.backfill == "none":
                line.hold_back(request.stage.job.queue)
        line.pass_over(request, obstacle, lacks_only_room)
    line.restore()
    return blocked


def _has_lifted_bans(cluster: Cluster, request: Request, obstacle: Obstacle) -> bool:
    """A job that has set aside every node that it could use gets them all back, and is tried again."""
    job = request.stage.job
    is_stranded = job.streaks and isinstance(obstacle, NoRoom) and not any(placement.usable(cluster, request))
    return bool(is_stranded and health.forgive(job))


def _add_backlogs(granter: Granter) -> None:
    for grant in granter.granted:
        if not granter.reservations.near(grant.request, grant.node):
            slots.lease_backlog(granter.cluster, grant)


def _serve_copies(granter: Granter) -> None:
    """Copies get what is left, and never what a reservation is keeping."""
    for request in list(granter.cluster.copies):
        stage = request.stage
        if not stage.job.held and len(stage.grants) < (stage.rules.max_running or 1 << 62):
            granter.try_to_grant(request)
