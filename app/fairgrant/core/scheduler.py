"""One round of scheduling: serve the waiting line in policy order until nothing more fits."""

from collections.abc import Collection
from itertools import starmap

from fairgrant.core import (
    accounts,
    configure,
    drivers,
    health,
    lifecycle,
    limits,
    placement,
    preemption,
    resting,
    seating,
    slots,
    speculation,
)
from fairgrant.core.cluster import Cluster
from fairgrant.core.grants import Grant
from fairgrant.core.jobs import Request
from fairgrant.core.nodes import Node
from fairgrant.core.openings import Openings
from fairgrant.core.queues import Holder
from fairgrant.core.reasons import JobLimit, NoRoom, Obstacle, QueueAtMaximum, Reserved
from fairgrant.core.reservations import Reservations
from fairgrant.core.resources import Kind
from fairgrant.core.tree import Twig

# A request that others have passed for this long, and this often, keeps its reservation whatever the order.
PATIENCE_SECONDS = 600.0
PATIENCE_GRANTS = 50
# How many requests a round tries to fit into the gap before a reservation.
BACKFILL_DEPTH = 1000


def schedule(cluster: Cluster) -> None:
    """Act on the events applied since the last round, and on the passing of time."""
    cluster.fire_timers()
    while True:
        drivers.revoke_idle_grants(cluster)
        configure.settle_queues(cluster)
        lifecycle.settle(cluster)
        round_ = Round(cluster)
        round_.serve_line()
        speculation.review(cluster)
        round_.serve_copies()
        slots.end_idle_grants(cluster)
        preemption.review(cluster)
        if not cluster.unsettled:
            break
    # New copies have deadlines of their own to watch.
    speculation.review(cluster)


def examine(cluster: Cluster, request: Request, reservations: Reservations) -> seating.Seats | Obstacle:
    """The slots that a request would get now, or what stops it."""
    job = request.stage.job
    if limit := limits.job_limit(cluster, job, reservations.jobs) or limits.queue_maximum(request):
        return limit
    if request.kind.gang:
        return seating.choose(cluster, request, reservations)
    answer = placement.choose(cluster, request, reservations.barrier)
    return {answer: 1} if isinstance(answer, Node) else answer


def line_of(request: Request) -> Holder:
    """Whose requests this one stands among in order of priority."""
    job = request.stage.job
    return job.member if job.queue.rules.policy.separates_users else job.queue


class Round:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._reservations = cluster.reservations = Reservations(cluster)
        self._parked: list[Twig] = []
        self._granted: list[Grant] = []
        self._openings = Openings(cluster, self._reservations)
        self._reserving: set[Kind] = set()
        self._hopeless: set[Kind] = set()  # for the rest of the round, whatever their time limits
        # The first request of each line that could not be served, with the count of grants by then.
        self._blocked: dict[Holder, tuple[Request, int]] = {}
        self._tries = 0

    def serve_line(self) -> None:
        cluster = self._cluster
        self._serve_claims()
        self._serve_firm()
        while (request := self._next()) is not None:
            answer = examine(cluster, request, self._reservations)
            if isinstance(answer, dict):
                self._grant(request, answer)
            elif not self._pass_over(request, answer):
                break
        for twig in self._parked:
            twig.parked = False
            twig.touch()
        self._watch_for_starvation()
        for grant in self._granted:
            if not self._reservations.near(grant.request, grant.node):
                slots.lease_backlog(cluster, grant)

    def serve_copies(self) -> None:
        """Copies get what is left, and never what a reservation is keeping."""
        for request in list(self._cluster.copies):
            stage = request.stage
            if stage.job.held or len(stage.grants) >= (stage.rules.max_running or 1 << 62):
                continue
            answer = examine(self._cluster, request, self._reservations)
            if isinstance(answer, dict):
                self._grant(request, answer)

    def _next(self) -> Request | None:
        root = self._cluster.root
        request = root.refresh()
        if request is None or not self._parked:
            return request
        return None if root.resting else root.first(self._is_worth_a_visit)

    def _is_worth_a_visit(self, holder: Holder) -> bool:
        for kind, time_limits in holder.limits.items():
            if kind not in self._hopeless and self._is_worth_a_try(kind, time_limits):
                return True
        return False

    def _is_worth_a_try(self, kind: Kind, time_limits: Collection[float]) -> bool:
        """Whether such a request could start, or be the first of its kind to have room reserved."""
        if self._openings.admit(kind, time_limits):
            return True
        if kind in self._reserving or (self._blocked and self._reservations.is_complete):
            if self._openings.is_shut(kind):
                self._hopeless.add(kind)
            return False
        return bool(self._cluster.nodes.suitable(kind))

    def _grant(self, request: Request, seats: seating.Seats) -> None:
        self._openings.look_again()
        for node, count in seats.items():
            for _ in range(count):
                self._reservations.note_grant(request, node)
                self._granted.append(slots.give(self._cluster, request, node))

    def _serve_claims(self) -> None:
        cluster = self._cluster
        for request in dict.fromkeys(claim.request for claim in cluster.claims if claim.request.kind.gang):
            self._serve_gang_claims(request)
        claims = [claim for claim in cluster.claims if not claim.request.kind.gang]
        cluster.claims = [claim for claim in cluster.claims if claim.request.kind.gang]
        for claim in claims:
            request, node = claim.request, claim.node
            kept = sum(other.request is request for other in cluster.claims)
            if (
                request.wanted <= kept
                or node.state != "ready"
                or placement.objection(cluster, request, node)
                or limits.job_limit(cluster, request.stage.job)
            ):
                continue
            if node.room.fits(request.kind.shape) and not limits.queue_maximum(request):
                self._grant(request, {node: 1})
            elif any(grant.stop for grant in node.grants.values()):
                cluster.claims.append(claim)
        self._reservations.hold_claims()

    def _serve_gang_claims(self, request: Request) -> None:
        cluster = self._cluster
        own = [claim for claim in cluster.claims if claim.request is request]
        cluster.claims = [claim for claim in cluster.claims if claim.request is not request]
        if not request.wanted or any(claim.node.state != "ready" for claim in own):
            return
        others = Reservations(cluster)
        others.hold_claims()
        answer = examine(cluster, request, others)
        if isinstance(answer, dict):
            self._grant(request, answer)
        elif any(grant.stop for node in {claim.node for claim in own} for grant in node.grants.values()):
            cluster.claims += own

    def _serve_firm(self) -> None:
        cluster = self._cluster
        request, cluster.firm = cluster.firm, None
        if request is None or not request.wanted:
            return
        cluster.root.refresh()
        first = line_of(request).refresh()
        if first and first is not request and self._could_start(first):
            if first.stage.job.priority > request.stage.job.priority:
                return
            if first.stage.job.queue.backfill == "shortest":
                # Only so many can ever come before it in its own line, so the first of them holds its place.
                request, first.passed_since = first, request.passed_since
        answer = examine(cluster, request, self._reservations)
        if isinstance(answer, dict):
            self._grant(request, answer)
        elif self._wait_for_room(request, answer):
            cluster.firm = request
            # Or else a node and the room under a maximum could each be free only while the other is not.
            for queue in request.stage.job.queue.queues:
                if queue.maximum:
                    self._reservations.wait_under_maximum(request, queue)

    def _could_start(self, request: Request) -> bool:
        cap = limits.queue_maximum(request)
        too_large = cap is not None and cap.wanted > cap.maximum
        return (
            not too_large
            and not limits.job_limit(self._cluster, request.stage.job)
            and self._has_node(request)
        )

    def _has_node(self, request: Request) -> bool:
        return any(placement.usable(self._cluster, request))

    def _wait_for_room(self, request: Request, obstacle: Obstacle) -> bool:
        """Reserve for a request that lacks only room, and say whether it is one."""
        if not isinstance(obstacle, QueueAtMaximum | NoRoom | Reserved) or not self._could_start(request):
            return False
        if isinstance(obstacle, QueueAtMaximum):
            self._reservations.wait_under_maximum(request, self._cluster.queues[obstacle.queue])
        elif request.kind not in self._reserving and not (
            isinstance(obstacle, Reserved) and obstacle.in_queue
        ):
            self._reserving.add(request.kind)
            self._reservations.wait_for_node(request)
            self._openings.look_again()
        return True

    def _pass_over(self, request: Request, obstacle: Obstacle) -> bool:
        """Set aside all that the obstacle stops, and say whether the round should go on."""
        cluster, job = self._cluster, request.stage.job
        stranded = job.streaks and isinstance(obstacle, NoRoom) and not self._has_node(request)
        if stranded and health.forgive(job):
            return True
        waits = self._wait_for_room(request, obstacle)
        if waits:
            self._blocked.setdefault(line_of(request), (request, len(self._granted)))
        whole_lane = isinstance(obstacle, JobLimit | QueueAtMaximum)
        whole_lane = whole_lane or not self._openings.admit(request.kind, job.member.limits[request.kind])
        whole_lane = whole_lane or not accounts.admitted_where_room_is(cluster, request)
        self._tries += isinstance(obstacle, Reserved)
        twig: Twig | None = request
        if stopped := resting.put_to_rest(cluster, request, obstacle, self._reservations):
            twig = stopped
        elif waits and job.queue.backfill == "none":
            twig = job.queue
        elif (whole_lane and (waits or not request.exclude)) or self._tries > BACKFILL_DEPTH:
            twig = request.lane
        assert twig is not None
        self._park(twig)
        if waits and not any(queue.is_strict for queue in job.queue.queues):
            # Together, or the path above them would be sorted again for each.
            for lane in job.member.lanes.values():
                if not lane.parked and not self._is_worth_a_try(lane.kind, job.member.limits[lane.kind]):
                    self._park(lane)
        # Go on at least until the first request that lacks only room is known.
        return not self._blocked or any(starmap(self._openings.admit, cluster.root.limits.items()))

    def _park(self, twig: Twig) -> None:
        twig.parked = True
        twig.touch()
        self._parked.append(twig)

    def _watch_for_starvation(self) -> None:
        """Make a reservation firm where the changing order of the queues could keep taking it away."""
        cluster = self._cluster
        kept_idle = {each.request for each in self._reservations.made.values() if each.turned_away}
        cluster.firm = cluster.firm or self._longest_overdue()
        for place, (request, granted_before) in enumerate(self._blocked.values()):
            if not request.wanted or not _has_weight(request):
                continue
            if request.passed_since is None and (place == 0 or len(self._granted) > granted_before):
                request.passed_since = cluster.now, cluster.root.served
            if cluster.firm is None and request in kept_idle and not request.stage.job.member.usage:
                cluster.firm = request

    def _longest_overdue(self) -> Request | None:
        """Now and then look at every line, since a round may never reach one. Rarity keeps shares intact."""
        cluster = self._cluster
        if not _long_ago(cluster, cluster.swept, PATIENCE_SECONDS / 10):
            return None
        cluster.swept = cluster.now, cluster.root.served
        cluster.root.refresh()
        firsts = {line: request for line, (request, _) in self._blocked.items() if request.wanted}
        for head in cluster.root.heads():
            if line_of(head) not in firsts and self._could_start(head):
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
