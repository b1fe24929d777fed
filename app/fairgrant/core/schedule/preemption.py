"""Noticing starved queues, and taking room back for those that have waited long enough."""

import heapq
import math
from collections.abc import Iterator, Sequence
from itertools import combinations, islice, product
from typing import Literal

from fairgrant.core.lifecycle import slots
from fairgrant.core.model import (
    Amounts,
    Claim,
    Cluster,
    Grant,
    KindGroup,
    Node,
    Preemption,
    Queue,
    Request,
    Room,
    add,
    binding_minimum,
)
from fairgrant.core.schedule import admission, placement, shares
from fairgrant.core.schedule.reservations import Reservations, after_stops

Cause = Literal["minimum", "fair_share"]

# Shares cost a pass over every queue and group, so reviews are this far apart, or a millisecond for each.
REVIEW_SECONDS = 0.2
CLAIMS_PER_REVIEW = 64
# Past this many sets of victims on one node, a greedy choice stands in for the best one.
_SEARCH_LIMIT = 500


def review(cluster: Cluster, reservations: Reservations) -> None:
    if len(cluster.queues) <= 2 or not (cluster.wanted or cluster.agenda.starving):
        return
    if cluster.now < cluster.agenda.shares_fresh_until:
        _review_at(cluster, cluster.agenda.shares_fresh_until)
        return
    groups = shares.count_groups(cluster)
    cluster.agenda.shares_fresh_until = cluster.now + max(
        REVIEW_SECONDS, (len(cluster.queues) + groups) / 1000
    )
    plan = _Plan(cluster, reservations)
    cluster.agenda.starving = False
    ripe = []
    for leaf in cluster.queues.values():
        if not leaf.jobs or not any(plan.starved(request) for request in plan.lacking_room(leaf)):
            leaf.starved_since = None
            continue
        cluster.agenda.starving = True
        if leaf.starved_since is None:
            leaf.starved_since = cluster.now
        if leaf.preempt_after is None:
            continue
        if cluster.now < leaf.starved_since + leaf.preempt_after:
            _review_at(cluster, leaf.starved_since + leaf.preempt_after)
        else:
            ripe.append(leaf)
    # Every queue gets what fits within its share before any gets the task that takes it past.
    for within_share, leaf in product((True, False), ripe):
        plan.reclaim(leaf, within_share)


def _review_at(cluster: Cluster, time: float) -> None:
    pending = cluster.agenda.shares_review_at
    if pending is None or pending <= cluster.now or time < pending:
        cluster.agenda.shares_review_at = time
        cluster.at(time)


class _Plan:
    """The cluster as it will be once every stop and claim made so far has taken effect."""

    def __init__(self, cluster: Cluster, reservations: Reservations) -> None:
        self._cluster = cluster
        self._reservations = reservations
        self._shares = shares.split(cluster.root, cluster.nodes.capacity, shares.real_demands(cluster))
        self._usage = {queue: dict(queue.usage) for queue in cluster.queues.values()}
        self._claims_left = CLAIMS_PER_REVIEW
        self._settled = False
        # Decided on, but not yet acted on: room for a gang is taken whole or not at all.
        self._chosen: dict[Grant, None] = {}
        self._claims = list(cluster.claims)
        # The least that one more claim can cost on each node, for the group and nodes last asked about.
        self._priced: tuple[KindGroup | None, list[Node]] | None = None
        self._prices: list[tuple[tuple[int, int, float], int]] = []

    def lacking_room(self, leaf: Queue) -> Iterator[Request]:
        """The leaf's next requests that nothing but a lack of room is stopping."""
        cluster = self._cluster
        for request in list(leaf.heads()):
            cap = admission.queue_maximum(request)
            if not (cap and cap.queue == leaf.path) and admission.could_start(cluster, request):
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

    def reclaim(self, leaf: Queue, within_share: bool) -> None:
        cluster = self._cluster
        self._count_stops_and_claims()
        for head in self.lacking_room(leaf):
            assert head.group is not None
            for request in list(islice(head.group.requests(), CLAIMS_PER_REVIEW)):
                if not self._reclaim_for(request, within_share):
                    break
        if not self._claims_left:
            _review_at(cluster, cluster.now + REVIEW_SECONDS)

    def _reclaim_for(self, request: Request, within_share: bool) -> bool:
        """Claim room for as much of a request as starvation allows, and say whether that was all of it."""
        cluster, job = self._cluster, request.stage.job
        if self._would_be_barred(request):
            return False
        claimed = sum(claim.request is request for claim in cluster.claims)
        for _ in range(not claimed if request.kind.gang else request.wanted - claimed):
            usage, share = self._usage[job.queue], self._shares[job.queue]
            if within_share and any(usage.get(n, 0) + more > share[n] for n, more in request.kind.shape):
                return False
            cause = self.starved(request, usage)
            find_room = self._claim_for_gang if request.kind.gang else self._claim_one
            if cause is None or not self._claims_left or not find_room(request):
                return False
            self._act(request, cause)
        return True

    def _claim_one(self, request: Request) -> bool:
        if found := self._cheapest_node(request):
            self._claim(request, *found)
        return bool(found)

    def _claim_for_gang(self, request: Request) -> bool:
        """Claim free room first, and then fill the nodes where the first slot costs least."""
        kind, before = request.kind, len(self._claims)
        usage = {queue: dict(amounts) for queue, amounts in self._usage.items()}
        needed = kind.gang // (kind.per_node or 1)
        left = dict.fromkeys(placement.usable(self._cluster, request), 1 if kind.per_node else needed)

        def fill(node: Node, preempting: bool) -> None:
            while left[node] and len(self._claims) < before + needed:
                victims = self._victims(request, node)
                if victims is None or (victims and not preempting):
                    return
                self._claim(request, node, victims)
                left[node] -= 1

        for node in left:
            fill(node, preempting=False)
        costs = {node: self._cost(found) for node in left if (found := self._victims(request, node))}
        for node in sorted(costs, key=costs.__getitem__):
            fill(node, preempting=True)
            # Members of a victim gang leave room on other nodes too.
            for other in dict.fromkeys(grant.node for grant in self._chosen if grant.node in left):
                fill(other, preempting=False)
        by_choice = not self._chosen and self._cluster.now < request.patient_until
        if len(self._claims) == before + needed and not by_choice:
            return True
        self._usage, self._claims, self._chosen = usage, self._claims[:before], {}
        return False

    def _claim(self, request: Request, node: Node, victims: Sequence[Grant]) -> None:
        for victim in _with_their_gangs(victims):
            self._chosen[victim] = None
            self._shift(victim.request, -1)
        self._claims.append(Claim(request, node))
        self._shift(request, request.kind.per_node or 1)

    def _act(self, request: Request, cause: Cause) -> None:
        cluster = self._cluster
        for victim in self._chosen:
            cluster.counters.preemption += 1
            lost = self._lost_seconds(victim)
            record = Preemption(cluster.counters.preemption, cluster.now, cause, request, victim, lost)
            cluster.changes.preemptions.append(record)
            slots.stop(cluster, victim, "preempted")
        self._chosen = {}
        cluster.claims = list(self._claims)
        self._claims_left -= 1

    def _would_be_barred(self, request: Request) -> bool:
        """Whether jobs that are already being made room for would use up a limit on running jobs."""
        coming = dict.fromkeys(claim.request.stage.job for claim in self._cluster.claims)
        return admission.barred(self._cluster, request.stage.job, coming) is not None

    def _count_stops_and_claims(self) -> None:
        if self._settled:
            return
        self._settled = True
        for queue in self._cluster.queues.values():
            for grant in queue.grants.values():
                if grant.stop:
                    self._shift(grant.request, -1)
        for claim in self._cluster.claims:
            self._shift(claim.request, claim.request.kind.per_node or 1)

    def _shift(self, request: Request, times: int) -> None:
        for queue in request.stage.job.queue.queues:
            if queue in self._usage:
                add(self._usage[queue], request.kind.shape, times)

    def _cheapest_node(self, request: Request) -> tuple[Node, Sequence[Grant]] | None:
        """A claim only raises the cost of other nodes, so a run of like claims prices few of them again."""
        nodes = list(placement.usable(self._cluster, request))
        if self._priced != (request.group, nodes):
            self._priced = request.group, nodes
            self._prices = [(self._cost(()), place) for place in range(len(nodes))]
        while self._prices:
            last, place = self._prices[0]
            victims = self._victims(request, nodes[place])
            if victims is None:
                heapq.heappop(self._prices)
            elif (cost := self._cost(victims)) > last:
                heapq.heapreplace(self._prices, (cost, place))
            else:
                # Room may be left over here, and a gang frees room elsewhere too.
                self._prices[0] = self._cost(()), place
                if any(victim.request.kind.gang for victim in victims):
                    self._priced = None
                # Free room that the request is merely passing up for a better node is no cause to act.
                waiting_by_choice = not victims and self._cluster.now < request.patient_until
                return None if waiting_by_choice else (nodes[place], victims)
        return None

    def _victims(self, request: Request, node: Node) -> Sequence[Grant] | None:
        """The cheapest grants to stop for one more claim on a node, or None if none would do."""
        if self._reservations.outlasts_claims(request, node):
            return None
        leaf, room = request.stage.job.queue, after_stops(node, self._claims, self._chosen)
        if self._frees_enough(request, room, ()):
            return ()
        exposed = (
            grant for grant in node.grants.values() if grant not in self._chosen and _exposed(grant, leaf)
        )
        pool = [grant for grant in exposed if self._can_spare(request, [grant])]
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
                if (
                    cheaper
                    and self._frees_enough(request, room, victims)
                    and self._can_spare(request, victims)
                ):
                    best = victims
        return best

    def _greedy(self, request: Request, room: Room, pool: Sequence[Grant]) -> Sequence[Grant] | None:
        victims: list[Grant] = []
        for grant in pool:
            if self._can_spare(request, [*victims, grant]):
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
        if not room.fits(request.kind.unit):
            return False
        for queue in request.stage.job.queue.queues:
            if queue.maximum:
                usage = self._without(queue, _with_their_gangs(victims))
                if any(
                    usage.get(n, 0) + more > queue.maximum.get(n, math.inf) for n, more in request.kind.unit
                ):
                    return False
        return True

    def _can_spare(self, request: Request, victims: Sequence[Grant]) -> bool:
        """Whether each victim's queue would keep its share, so that it has no cause to preempt back.

        A gang is judged by the members whose room is needed, or else one could hold a whole cluster for ever.
        """
        for victim in victims:
            leaf = victim.stage.job.queue
            left, share = self._without(leaf, victims), self._shares[leaf]
            if not any(left.get(name, 0) >= share.get(name, 0) for name in _measures(victim.request)):
                return False
            for name, _ in victim.shape:
                if left.get(name, 0) < min(leaf.minimum.get(name, 0), share.get(name, 0)):
                    return False
        return all(self._outranks(request, each, victims) for each in {victim.request for victim in victims})

    def _outranks(self, request: Request, other: Request, victims: Sequence[Grant]) -> bool:
        """Whether the order would give it the room too, or else it would lose it and preempt again."""
        lines = (reversed(each.stage.job.queue.queues) for each in (request, other))
        ours, theirs = next(pair for pair in zip(*lines, strict=False) if pair[0] is not pair[1])
        assert ours.parent is not None
        policy, capacity = ours.parent.rules.policy, ours.capacity
        starved = ours.contender(request, self._usage[ours])
        victim = theirs.contender(other, self._without(theirs, victims))
        starved.served = victim.served + 1  # a tie is no ground
        return bool(policy.key(starved, capacity) <= policy.key(victim, capacity))

    def _without(self, queue: Queue, victims: Sequence[Grant]) -> Amounts:
        usage = dict(self._usage[queue])
        for victim in victims:
            if queue in victim.stage.job.queue.queues:
                add(usage, victim.shape, -1)
        return usage

    def _cost(self, victims: Sequence[Grant]) -> tuple[int, int, float]:
        """Copies go first; then the fewest victims, then the least lost work."""
        victims = _with_their_gangs(victims)
        originals = sum(victim.request.copy is None for victim in victims)
        return originals, len(victims), sum(self._lost_seconds(victim) for victim in victims)

    def _lost_seconds(self, grant: Grant) -> float:
        return self._cluster.now - grant.attempt.started_at if grant.attempt else 0.0


def _with_their_gangs(victims: Sequence[Grant]) -> Sequence[Grant]:
    whole = (each.stage.grants.values() if each.request.kind.gang else (each,) for each in victims)
    return list(dict.fromkeys(grant for grants in whole for grant in grants))


def _measures(request: Request) -> list[str]:
    parent = request.stage.job.queue.parent
    assert parent is not None
    return parent.rules.policy.measures(dict(request.kind.shape))


def _exposed(grant: Grant, starved: Queue) -> bool:
    job = grant.stage.job
    if grant.stop or grant.publish_order or job.queue is starved or job.queue.protected:
        return False
    return grant.stage.rules.rerun or job.driver is not None
