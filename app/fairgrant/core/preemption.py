"""Noticing starved queues, and taking room back for those that have waited long enough."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import Literal

from fairgrant.core import limits, placement, shares, slots
from fairgrant.core.cluster import Cluster
from fairgrant.core.grants import Grant, Preemption
from fairgrant.core.jobs import Request
from fairgrant.core.nodes import Node
from fairgrant.core.policies import binding_minimum
from fairgrant.core.queues import Queue
from fairgrant.core.reservations import Claim, after_stops
from fairgrant.core.resources import Amounts, Room, add

Cause = Literal["minimum", "fair_share"]

# Shares cost a pass over every queue, so they are reviewed no more often than this.
REVIEW_SECONDS = 0.2
CLAIMS_PER_REVIEW = 64
# Past this many sets of victims on one node, a greedy choice stands in for the best one.
_SEARCH_LIMIT = 500


def review(cluster: Cluster) -> None:
    if len(cluster.queues) <= 2 or not (cluster.wanted or cluster.starving):
        return
    due = cluster.shares_reviewed_at + max(REVIEW_SECONDS, len(cluster.queues) / 1000)
    if cluster.now < due:
        _review_at(cluster, due)
        return
    cluster.shares_reviewed_at = cluster.now
    plan = _Plan(cluster)
    cluster.starving = False
    for leaf in cluster.queues.values():
        if not leaf.jobs or not any(plan.starved(request) for request in plan.hopeful(leaf)):
            leaf.starved_since = None
            continue
        cluster.starving = True
        if leaf.starved_since is None:
            leaf.starved_since = cluster.now
        if leaf.preempt_after is None:
            continue
        if cluster.now < leaf.starved_since + leaf.preempt_after:
            _review_at(cluster, leaf.starved_since + leaf.preempt_after)
        else:
            plan.reclaim(leaf)


def _review_at(cluster: Cluster, time: float) -> None:
    pending = cluster.shares_review_at
    if pending is None or pending <= cluster.now or time < pending:
        cluster.shares_review_at = time
        cluster.at(time)


class _Plan:
    """The cluster as it will be once every stop and claim made so far has taken effect."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._shares = shares.fair_shares(cluster)
        self._usage = {queue: dict(queue.usage) for queue in cluster.queues.values()}
        self._claims_left = CLAIMS_PER_REVIEW
        self._settled = False

    def hopeful(self, leaf: Queue) -> Iterator[Request]:
        """The leaf's next requests that nothing but a lack of room is stopping."""
        cluster = self._cluster
        for request in list(leaf.heads()):
            cap = limits.queue_maximum(request)
            own_cap = cap is not None and (cap.queue == leaf.path or cap.wanted > cap.maximum)
            barred = own_cap or limits.job_limit(cluster, request.stage.job)
            if not barred and any(placement.usable(cluster, request)):
                yield request
                if leaf.backfill == "none":
                    return

    def starved(self, request: Request, usage: Amounts | None = None) -> Cause | None:
        leaf = request.stage.job.queue
        share, usage = self._shares[leaf], leaf.usage if usage is None else usage
        floor = binding_minimum(leaf.contender(request), leaf.capacity)
        if floor and usage.get(floor, 0) < min(leaf.minimum[floor], share.get(floor, 0)):
            return "minimum"
        names = _measures(request)
        if all(usage.get(name, 0) < share.get(name, 0) * leaf.preempt_threshold for name in names):
            return "fair_share"
        return None

    def reclaim(self, leaf: Queue) -> None:
        cluster = self._cluster
        self._count_stops_and_claims()
        for head in self.hopeful(leaf):
            assert head.lane is not None
            for request in list(islice(head.lane.requests(), CLAIMS_PER_REVIEW)):
                if not self._reclaim_for(request):
                    break
        if not self._claims_left:
            _review_at(cluster, cluster.now + REVIEW_SECONDS)

    def _reclaim_for(self, request: Request) -> bool:
        """Claim room for as much of a request as starvation allows, and say whether that was all of it."""
        cluster, job = self._cluster, request.stage.job
        if not job.admitted and self._would_pass_job_limit(request):
            return False
        for _ in range(request.wanted - sum(claim.request is request for claim in cluster.claims)):
            cause = self.starved(request, self._usage[job.queue])
            found = self._cheapest_node(request) if cause and self._claims_left else None
            if cause is None or found is None:
                return False
            node, victims = found
            for victim in victims:
                cluster.counters.preemption += 1
                lost = self._lost_seconds(victim)
                record = Preemption(cluster.counters.preemption, cluster.now, cause, request, victim, lost)
                cluster.changes.preemptions.append(record)
                self._shift(victim.request, -1)
                slots.stop(cluster, victim, "preempted")
            cluster.claims.append(Claim(request, node))
            self._shift(request, 1)
            self._claims_left -= 1
        return True

    def _would_pass_job_limit(self, request: Request) -> bool:
        """Whether jobs that are already being made room for would use up a limit on running jobs."""
        job = request.stage.job
        claimants = {claim.request.stage.job for claim in self._cluster.claims} - {job}
        coming = sum(not other.admitted and other.queue is job.queue for other in claimants)
        return limits.job_limit(self._cluster, job, coming) is not None

    def _count_stops_and_claims(self) -> None:
        if self._settled:
            return
        self._settled = True
        for queue in self._cluster.queues.values():
            for grant in queue.grants.values():
                if grant.stop:
                    self._shift(grant.request, -1)
        for claim in self._cluster.claims:
            self._shift(claim.request, 1)

    def _shift(self, request: Request, times: int) -> None:
        for queue in request.stage.job.queue.queues:
            if queue in self._usage:
                add(self._usage[queue], request.kind.shape, times)

    def _cheapest_node(self, request: Request) -> tuple[Node, Sequence[Grant]] | None:
        best: tuple[tuple[int, int, float], Node, Sequence[Grant]] | None = None
        for node in placement.usable(self._cluster, request):
            room = after_stops(node, self._cluster.claims)
            if self._frees_enough(request, room, ()):
                # Free room that the request is merely passing up for a better node is no cause to act.
                waiting_by_choice = self._cluster.now < request.patient_until
                return None if waiting_by_choice else (node, ())
            victims = self._victims(request, node, room)
            if victims and (best is None or self._cost(victims) < best[0]):
                best = self._cost(victims), node, victims
        return best[1:] if best else None

    def _victims(self, request: Request, node: Node, room: Room) -> Sequence[Grant] | None:
        leaf = request.stage.job.queue
        pool = [grant for grant in node.grants.values() if _exposed(grant, leaf) and self._can_spare([grant])]
        pool.sort(key=lambda grant: self._cost([grant]))
        if not self._frees_enough(request, room, pool):
            return None
        best = self._greedy(request, room, pool)
        searched = 0
        for size in range(1, len(best or pool) + 1):
            searched += math.comb(len(pool), size)
            if searched > _SEARCH_LIMIT:
                break
            for victims in combinations(pool, size):
                cheaper = best is None or self._cost(victims) < self._cost(best)
                if cheaper and self._frees_enough(request, room, victims) and self._can_spare(victims):
                    best = victims
        return best

    def _greedy(self, request: Request, room: Room, pool: Sequence[Grant]) -> Sequence[Grant] | None:
        victims: list[Grant] = []
        for grant in pool:
            if self._can_spare([*victims, grant]):
                victims.append(grant)
            if self._frees_enough(request, room, victims):
                for spared in reversed(victims[:-1]):
                    rest = [victim for victim in victims if victim is not spared]
                    if self._frees_enough(request, room, rest):
                        victims = rest
                return victims
        return None

    def _frees_enough(self, request: Request, room: Room, victims: Sequence[Grant]) -> bool:
        room = room.copy()
        for victim in victims:
            room.give(victim.shape, victim.devices)
        if not room.fits(request.kind.shape):
            return False
        for queue in request.stage.job.queue.queues:
            if queue.maximum:
                usage = self._without(queue, victims)
                if any(
                    usage.get(n, 0) + more > queue.maximum.get(n, math.inf) for n, more in request.kind.shape
                ):
                    return False
        return True

    def _can_spare(self, victims: Sequence[Grant]) -> bool:
        """Whether each victim's queue would keep its share, so that it has no cause to preempt back."""
        for victim in victims:
            leaf = victim.stage.job.queue
            left, share = self._without(leaf, victims), self._shares[leaf]
            if not any(left.get(name, 0) >= share.get(name, 0) for name in _measures(victim.request)):
                return False
            for name, _ in victim.shape:
                if left.get(name, 0) < min(leaf.minimum.get(name, 0), share.get(name, 0)):
                    return False
        return True

    def _without(self, queue: Queue, victims: Sequence[Grant]) -> Amounts:
        usage = dict(self._usage[queue])
        for victim in victims:
            if queue in victim.stage.job.queue.queues:
                add(usage, victim.shape, -1)
        return usage

    def _cost(self, victims: Sequence[Grant]) -> tuple[int, int, float]:
        """Copies go first; then the fewest victims, then the least lost work."""
        originals = sum(victim.request.copy is None for victim in victims)
        return originals, len(victims), sum(self._lost_seconds(victim) for victim in victims)

    def _lost_seconds(self, grant: Grant) -> float:
        return self._cluster.now - grant.attempt.started_at if grant.attempt else 0.0


def _measures(request: Request) -> list[str]:
    parent = request.stage.job.queue.parent
    assert parent is not None
    return parent.rules.policy.measures(dict(request.kind.shape))


def _exposed(grant: Grant, starved: Queue) -> bool:
    job = grant.stage.job
    if grant.stop or grant.publish_order or job.queue is starved or job.queue.protected:
        return False
    return grant.stage.rules.rerun or job.driver is not None
