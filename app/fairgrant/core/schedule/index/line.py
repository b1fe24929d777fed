"""The waiting requests in fair order, less those that are known to be stopped."""

from collections.abc import Callable, Collection
from itertools import starmap

from fairgrant.core.lifecycle import accounts
from fairgrant.core.model import Cluster, Competitor, Entry, Key, Kind, Queue, Request
from fairgrant.core.model.reasons import (
    AwaitsBetterNode,
    JobLimit,
    NoRoom,
    Obstacle,
    QueueAtMaximum,
    Reserved,
)
from fairgrant.core.schedule.index import at_limit
from fairgrant.core.schedule.index.room import FreeRoom
from fairgrant.core.schedule.reservations import Reservations

# How many requests a round tries to fit into the gap before a reservation.
BACKFILL_DEPTH = 1000


class WaitingLine:
    """One round's view of the line. Call `restore` at its end."""

    def __init__(self, cluster: Cluster, reservations: Reservations) -> None:
        self._cluster = cluster
        self._reservations = reservations
        self._room = FreeRoom(cluster, reservations)
        self._skipped: list[Entry[Request]] = []
        self._hopeless: set[Kind] = set()  # for the rest of the round, whatever their time limits
        self._wanting_nodes: set[Competitor] = set()
        self._served_before = cluster.root.served
        self._tries = 0
        self._has_blocked = self._is_spent = False

    def next(self) -> Request | None:
        root = self._cluster.root
        request = None if self._is_spent else root.refresh()
        if request is None or not self._skipped:
            return request
        return None if root.at_limit else _first(root, self._is_worth_a_visit)

    def hold_back(self, entry: Entry[Request]) -> None:
        """Give nothing more from here in this round."""
        entry.skipped = True
        entry.touch()
        self._skipped.append(entry)

    def pass_over(self, request: Request, obstacle: Obstacle, lacks_only_room: bool) -> None:
        """Leave out the request, and whatever else the same obstacle is sure to stop."""
        cluster, job = self._cluster, request.stage.job
        self._has_blocked |= lacks_only_room
        self._tries += isinstance(obstacle, Reserved)
        stops_kind = (
            isinstance(obstacle, JobLimit | QueueAtMaximum)
            or not self._room.admits(request.kind, job.user.waiting[request.kind])
            or not accounts.may_use_the_free_nodes(cluster, request)
        )
        assert request.group is not None
        if isinstance(obstacle, NoRoom | AwaitsBetterNode) or (
            isinstance(obstacle, Reserved) and not obstacle.in_queue
        ):
            self._wanting_nodes.update(job.user.lineage)
        if stopped := at_limit.stopped_by(cluster, request, obstacle, self._reservations):
            self.hold_back(stopped)
            # Otherwise the next round could find another order there, or reserve a node.
            if stopped.served <= self._served_before and stopped not in self._wanting_nodes:
                at_limit.remember(cluster, stopped, self._reservations)
        elif (stops_kind and (lacks_only_room or not request.exclude)) or self._tries > BACKFILL_DEPTH:
            self.hold_back(request.group)
        else:
            self.hold_back(request)
        if lacks_only_room and not any(queue.is_strict for queue in job.queue.queues):
            # Together, or the path above them would be sorted again for each.
            for group in job.user.groups.values():
                if not group.skipped and not self._is_worth_a_try(group.kind, job.user.waiting[group.kind]):
                    self.hold_back(group)
        # The round goes on at least until the first request that lacks only room is known.
        self._is_spent = self._has_blocked and not any(
            starmap(self._room.admits, cluster.root.waiting.items())
        )

    def restore(self) -> None:
        for entry in self._skipped:
            entry.skipped = False
            entry.touch()

    def _is_worth_a_visit(self, competitor: Competitor) -> bool:
        for kind, time_limits in competitor.waiting.items():
            if kind not in self._hopeless and self._is_worth_a_try(kind, time_limits):
                return True
        return False

    def _is_worth_a_try(self, kind: Kind, time_limits: Collection[float]) -> bool:
        """Whether such a request could start, or be the first of its kind to have room reserved."""
        if self._room.admits(kind, time_limits):
            return True
        if kind in self._reservations.kept.kinds or (self._has_blocked and self._reservations.is_complete):
            if self._room.is_shut(kind):
                self._hopeless.add(kind)
            return False
        return bool(self._cluster.nodes.suitable(kind))


def _first(competitor: Competitor, is_worth_a_visit: Callable[[Competitor], bool]) -> Request | None:
    """The request that would be next, were the queues and users not worth a visit out of the line."""
    if not isinstance(competitor, Queue):
        return competitor.ranked[0][2] if competitor.ranked else None
    if competitor.is_strict:
        is_worth_a_visit = bool
    best: tuple[Key, Request] | None = None
    for key, child, head in competitor.ranked:
        if best and best[0] < key:
            break
        assert isinstance(child, Competitor)
        if not child.at_limit and is_worth_a_visit(child) and (found := _first(child, is_worth_a_visit)):
            # A child's place depends on what it would start next.
            place = key if found is head else competitor.rank(child, found)
            if best is None or place < best[0]:
                best = place, found
    return best[1] if best else None
