"""How many agents the waiting work could use, found by packing it into the agents that pools could have."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fairgrant.api.features.pools import LABEL
from fairgrant.api.limits import leaving_seconds
from fairgrant.api.units import to_inner
from fairgrant.connection.local import own_account
from fairgrant.core import queries
from fairgrant.core.model import (
    Amounts,
    Cluster,
    Job,
    Kind,
    KindGroup,
    Node,
    Offer,
    Queue,
    Request,
    Room,
    Shape,
    add,
    plus,
    resolve,
    scaled,
)
from fairgrant.features.pools.records import Pool

# A look ends after this many requests, in all and in one group.
MOST_REQUESTS = 10_000
_MOST_IN_A_GROUP = 5_000

Misfit = Literal["labels", "size", "time", "account"]
_ACCOUNT = own_account()  # allocations belong to the server's


class AgentModel:
    """A pool's agent as it would be on joining."""

    def __init__(self, pool: Pool, *, as_root: bool) -> None:
        settings = pool.settings
        self.pool = pool
        self.capacity = to_inner(settings.resources)
        labels = settings.labels | {LABEL: pool.name}
        closed: Literal["mapped", "private"] = "mapped" if as_root else "private"
        offer = Offer(
            self.capacity, labels, accounts="shared" if settings.trust_everyone else closed, account=_ACCOUNT
        )
        self._node = Node(pool.name, "", 0, offer, Room.empty(self.capacity))
        # As long again as it keeps for leaving is allowed for starting.
        self.longest_task = settings.time_limit - 2 * leaving_seconds(settings.time_limit)

    def misfit(self, cluster: Cluster, request: Request) -> Misfit | None:
        """Time comes last, since it alone can differ within a group."""
        kind, node = request.kind, self._node
        if not node.has_labels(kind):
            return "labels"
        if not node.could_hold(kind):
            return "size"
        if queries.account_objection(cluster, request.stage.job.owner, node):
            return "account"
        return "time" if queries.seconds_needed(request) > self.longest_task else None


def suited(cluster: Cluster, models: Sequence[AgentModel], request: Request) -> list[AgentModel]:
    """The pools that would start agents for it. GPUs are not taken for work that can do without them."""
    found = [each for each in models if each.pool.limit and not each.misfit(cluster, request)]
    return [each for each in found if "gpu" not in each.capacity] or found


@dataclass(slots=True)
class Need:
    agents: dict[str, int] = field(default_factory=dict)  # by pool, besides those that have arrived
    wanted: set[str] = field(default_factory=set)  # the pools that work waits for, whatever their limits


class _Bins:
    """The agents that one pool has coming, and then those that it may ask for."""

    def __init__(self, model: AgentModel, now: float) -> None:
        self.capacity = model.capacity
        self.coming = len(model.pool.coming)
        self.most = self.coming + model.pool.room(now)
        self.rooms: list[Room] = []
        self._first_open: dict[Shape, int] = {}

    def fill(self, shape: Shape, count: int, most: int) -> int:
        """Returns how many slots are left over."""
        place = self._first_open.get(shape, 0)
        while count and place < most:
            if place == len(self.rooms):
                self.rooms.append(Room.empty(self.capacity))
            count -= _take(self.rooms[place], shape, count)
            place += bool(count)
        self._first_open[shape] = place
        return count


def _take(room: Room, shape: Shape, most: int) -> int:
    if any(name == "gpu" for name, _ in shape):
        taken = 0
        while taken < most and room.fits(shape):
            room.take(shape)
            taken += 1
        return taken
    taken = min(most, *(room.free.get(name, 0) // amount for name, amount in shape))
    add(room.free, shape, -taken)
    return taken


class _Packing:
    def __init__(self, cluster: Cluster, models: Sequence[AgentModel]) -> None:
        self._cluster = cluster
        self._models = sorted(models, key=lambda each: ("gpu" in each.capacity, each.pool.name))
        self._bins = {each: _Bins(each, cluster.now) for each in models}
        self._wanted: set[AgentModel] = set()
        self._jobs: dict[Job, None] = {}  # those that would begin
        self._added: dict[Queue, Amounts] = {}
        self._spare: dict[Node, Room] = {}
        # A maximum that is a part of the cluster is nothing while there are no nodes.
        largest: Counter[str] = Counter()
        for each in models:
            largest |= Counter(each.capacity)
        self._grown = plus(cluster.nodes.capacity, largest)

    def run(self) -> Need:
        budget = MOST_REQUESTS
        for group in self._groups():
            for _, request in zip(range(min(budget, _MOST_IN_A_GROUP)), group.requests(), strict=False):
                budget -= 1
                if not self._count(request):
                    break
        agents = {model.pool.name: len(bins.rooms) for model, bins in self._bins.items()}
        return Need(agents, {model.pool.name for model in self._wanted})

    def _groups(self) -> Iterator[KindGroup]:
        self._cluster.root.refresh()
        for queue in self._cluster.queues.values():
            for member in queue.users.values():
                yield from member.groups.values()

    def _count(self, request: Request) -> bool:
        """Says whether the rest of its group is worth a look."""
        cluster, job, kind = self._cluster, request.stage.job, request.kind
        misfits = [each.misfit(cluster, request) for each in self._models if each.pool.limit]
        models = suited(cluster, self._models, request) if None in misfits else []
        if not models:
            return "time" in misfits
        headroom = self._headroom(job, kind)
        if headroom < (kind.gang or 1) or (
            job not in self._jobs and queries.barred(cluster, job, self._jobs)
        ):
            return False
        self._wanted.update(models)
        if cluster.now < request.patient_until and any(queries.usable_nodes(cluster, request)):
            return True
        wanted = min(request.wanted, headroom)
        placed = self._place_gang(request, models) if kind.gang else self._place(kind.shape, wanted, models)
        if placed:
            if not job.admitted:
                self._jobs[job] = None
            for queue in job.queue.queues:
                add(self._added.setdefault(queue, {}), kind.shape, placed)
        return placed == wanted or "time" in misfits

    def _headroom(self, job: Job, kind: Kind) -> int:
        """How many slots the maximums above the job leave."""
        slots = 1 << 62
        for queue in job.queue.queues:
            bound = (
                queue.parent.rules.child_maximum if queue.parent and queue.automatic else queue.rules.maximum
            )
            maximum, added = resolve(bound, self._grown), self._added.get(queue, {})
            for name, amount in kind.shape:
                if name in maximum:
                    slots = min(
                        slots, (maximum[name] - queue.usage.get(name, 0) - added.get(name, 0)) // amount
                    )
        return slots

    def _place(self, shape: Shape, wanted: int, models: Sequence[AgentModel]) -> int:
        left, every = wanted, [self._bins[each] for each in models]
        for bins in every:
            left = bins.fill(shape, left, max(bins.coming, len(bins.rooms)))
        for bins in every:
            left = bins.fill(shape, left, bins.most)
        return wanted - left

    def _place_gang(self, request: Request, models: Sequence[AgentModel]) -> int:
        """A gang is placed whole or not at all, and the agents that have come for it already are counted."""
        cluster, kind = self._cluster, request.kind
        rooms = [
            self._spare.get(node) or self._spare.setdefault(node, node.room.copy())
            for node in cluster.nodes.with_room(kind)
            if not queries.node_objection(cluster, request, node)
        ]
        every = [self._bins[each] for each in models]
        rooms += [room for bins in every for room in bins.rooms]
        # A failing pool may try only one agent, which must be asked for if the gang is ever to start.
        possible = sum(
            kind.members_in(Room.empty(bins.capacity)) * max(model.pool.limit - _taken(model.pool, bins), 0)
            for model, bins in zip(models, every, strict=True)
        )
        if sum(map(kind.members_in, rooms)) + possible < kind.gang:
            return 0
        left = kind.gang
        for room in rooms:
            left -= _place_members(room, kind, left)
        for only_coming in (True, False):
            for bins in every:
                while left and len(bins.rooms) < (bins.coming if only_coming else bins.most):
                    bins.rooms.append(Room.empty(bins.capacity))
                    left -= _place_members(bins.rooms[-1], kind, left)
        return kind.gang


def _taken(pool: Pool, bins: _Bins) -> int:
    return len(pool.live) - bins.coming + len(bins.rooms)


def _place_members(room: Room, kind: Kind, most: int) -> int:
    members = min(kind.members_in(room), most)
    if members:
        room.take(scaled(kind.shape, members))
    return members


def measure(cluster: Cluster, pools: Mapping[str, Pool], *, as_root: bool) -> Need:
    if not cluster.wanted:
        return Need()
    return _Packing(cluster, [AgentModel(each, as_root=as_root) for each in pools.values()]).run()
