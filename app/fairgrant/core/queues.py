"""Queues, the users within a leaf, and what each holds and wants."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fairgrant.core.policies import UNIT_WEIGHT, Contender
from fairgrant.core.resources import Amounts, Kind, Shape, add, plus
from fairgrant.core.settings import QueueRules, resolve
from fairgrant.core.tree import Branch, Key

if TYPE_CHECKING:
    from fairgrant.core.grants import Grant
    from fairgrant.core.jobs import Job, Request

# Past usage is an average, so it needs finer steps than usage does.
_FINE = 1 << 20


@dataclass(slots=True)
class Past:
    """Usage averaged over time, with older moments fading."""

    at: float
    average: dict[str, float] = field(default_factory=dict)

    def advance(self, now: float, usage: Amounts, half_life: float) -> None:
        kept = 0.5 ** (max(now - self.at, 0) / half_life)
        self.average = {
            name: value
            for name in sorted(self.average.keys() | usage.keys())
            if (value := self.average.get(name, 0) * kept + usage.get(name, 0) * (1 - kept)) * _FINE >= 1
        }
        self.at = now


class Holder(Branch):
    """A queue, or a user within a leaf: something that competes with its siblings."""

    __slots__ = (
        "admitted_lanes",
        "limits",
        "line",
        "minimum",
        "name",
        "parent",
        "pending",
        "resting",
        "served",
        "usage",
        "weight",
    )

    def __init__(self, name: str, parent: "Queue | None") -> None:
        super().__init__(parent)
        self.name = name
        self.parent = parent
        self.line: tuple[Holder, ...] = (self, *parent.line) if parent else (self,)
        self.usage: Amounts = {}
        self.pending: Amounts = {}
        # How many requests wait here, by kind and time limit, with infinity for none.
        self.limits: dict[Kind, dict[float, int]] = {}
        self.admitted_lanes = 0
        self.resting = False  # see resting.py
        self.minimum: Amounts = {}
        self.weight = UNIT_WEIGHT
        self.served = 0

    def contender(self, head: "Request", usage: Amounts | None = None) -> Contender:
        """As it stands, or as it would with other usage."""
        charged = usage = self.usage if usage is None else usage
        if self.parent and self.parent.half_life:
            past = self.parent.pasts.get(self.name)
            faded = {name: int(value * _FINE) for name, value in past.average.items()} if past else {}
            charged = plus(faded, {name: amount * _FINE for name, amount in usage.items()})
        job = head.stage.job
        place, served = job.id, self.served
        if job.queue.backfill == "shortest" and isinstance(self, Member):
            place = served = (int(job.due * 1000) << 64) + job.id
        return Contender(
            name=self.name,
            usage=usage,
            demand=plus(self.usage, self.pending),
            charged=charged,
            weight=self.weight,
            minimum=self.minimum,
            wants=dict(head.kind.shape),
            priority=job.priority,
            submitted=place,
            served=served,
            has_children=isinstance(self, Queue) and (bool(self.children) or job.member.usage != self.usage),
        )

    def count_waiting(self, kind: Kind, time_limit: float, change: int) -> None:
        counts = self.limits.setdefault(kind, {})
        counts[time_limit] = counts.get(time_limit, 0) + change
        if not counts[time_limit]:
            del counts[time_limit]
            if not counts:
                del self.limits[kind]

    def first(self, is_worth_a_visit: Callable[["Holder"], bool]) -> "Request | None":
        """The request that would be next, were the queues and users not worth a visit out of the line."""
        return self.ranked[0][2] if self.ranked else None

    def remember(self, now: float) -> None:
        """Fold the time since the last change of usage into the past."""
        if self.parent and self.parent.half_life:
            past = self.parent.pasts.setdefault(self.name, Past(now))
            past.advance(now, self.usage, self.parent.half_life)


class Queue(Holder):
    __slots__ = (
        "admitted",
        "automatic",
        "backfill",
        "capacity",
        "children",
        "grants",
        "half_life",
        "jobs",
        "kept_for",
        "maximum",
        "members",
        "pasts",
        "path",
        "preempt_after",
        "preempt_threshold",
        "protected",
        "queues",
        "rules",
        "running_jobs",
        "starved_since",
        "takes_turns",
    )

    def __init__(self, name: str, parent: "Queue | None", rules: QueueRules, automatic: bool = False) -> None:
        super().__init__(name, parent)
        self.path: str = f"{parent.path}.{name}" if parent else name
        # This queue and those above it.
        self.queues: tuple[Queue, ...] = (self, *parent.queues) if parent else (self,)
        self.rules = rules
        self.automatic = automatic
        self.children: dict[str, Queue] = {}
        self.members: dict[str, Member] = {}
        self.jobs: dict[int, Job] = {}
        self.grants: dict[int, Grant] = {}
        self.running_jobs = 0
        # Jobs here and below that count against limits on running jobs: by user, and in all under None.
        self.admitted: dict[str | None, int] = {}
        self.pasts: dict[str, Past] = {}
        self.starved_since: float | None = None
        # While it rests, the request for which the room under its maximum is reserved.
        self.kept_for: Request | None = None
        self.takes_turns, self.backfill = True, "easy"
        self.settle({})

    def settle(self, capacity: Amounts) -> None:
        """Work out what the rules come to, given the parent's and the size of the cluster."""
        rules, parent = self.rules, self.parent
        self.capacity = capacity
        self.weight = rules.weight
        self.maximum: Amounts = resolve(
            parent.rules.child_maximum if parent and self.automatic else rules.maximum, capacity
        )
        self.minimum = {
            name: min(amount, self.maximum.get(name, amount))
            for name, amount in resolve(rules.minimum, capacity).items()
        }
        self.protected: bool = rules.protected or bool(parent and parent.protected)
        ordering = self.takes_turns, self.backfill
        self.takes_turns = rules.policy.separates_users
        self.backfill = rules.backfill or (parent.backfill if parent else "easy")
        self.half_life: float | None = rules.half_life or (parent.half_life if parent else None)
        self.preempt_after: float | None = parent.preempt_after if parent else None
        if rules.preempt_after is not None:
            self.preempt_after = rules.preempt_after
        self.preempt_threshold: float = parent.preempt_threshold if parent else 1.0
        if rules.preempt_threshold is not None:
            self.preempt_threshold = rules.preempt_threshold
        if ordering != (self.takes_turns, self.backfill):
            for job in self.jobs.values():
                job.touch()
        self.resting, self.kept_for = False, None
        for holder in self.holders():
            holder.resting = False
            holder.touch()

    @property
    def is_leaf(self) -> bool:
        return self.parent is not None and not self.children and not self.rules.parent

    @property
    def is_strict(self) -> bool:
        """Whether work here that cannot start still holds back what stands behind it."""
        return bool(self.maximum) or not self.takes_turns or (self.backfill == "none" and not self.children)

    def holders(self) -> list[Holder]:
        return [*self.children.values(), *self.members.values()]

    def walk(self) -> Iterator["Queue"]:
        """This queue and all below it, parents first."""
        yield self
        for name in sorted(self.children):
            yield from self.children[name].walk()

    def rank(self, child: Holder, head: "Request") -> Key:
        if len(self.children) + len(self.members) == 1:
            return ()
        return self.rules.policy.key(child.contender(head), self.capacity), child.name

    def first(self, is_worth_a_visit: Callable[[Holder], bool]) -> "Request | None":
        if self.is_strict:
            is_worth_a_visit = bool
        best: tuple[Key, Request] | None = None
        for key, child, head in self.ranked:
            if best and best[0] < key:
                break
            assert isinstance(child, Holder)
            if not child.resting and is_worth_a_visit(child) and (found := child.first(is_worth_a_visit)):
                # A child's place depends on what it would start next.
                place = key if found is head else self.rank(child, found)
                if best is None or place < best[0]:
                    best = place, found
        return best[1] if best else None


class Member(Holder):
    """One user's part of a leaf. However many jobs they submit, they compete as one."""

    __slots__ = ("lanes",)

    def __init__(self, name: str, leaf: Queue) -> None:
        super().__init__(name, leaf)
        self.lanes: dict[tuple[Kind, bool], Lane] = {}

    def rank(self, child: "Lane", head: "Request") -> Key:
        return place_in_line(head)

    def charge(self, shape: Shape, times: int, now: float) -> None:
        for holder in self.line:
            holder.remember(now)
            add(holder.usage, shape, times)
        self.wake()

    def wake(self) -> None:
        """Take note of a change to what it holds or wants."""
        assert self.parent is not None
        self.resting = False
        for queue in self.parent.queues:
            queue.resting, queue.kept_for = False, None
        self.touch()


class Lane(Branch):
    """One user's waiting requests that the same obstacle would stop, so a round can skip them at once."""

    __slots__ = ("admitted", "kind", "wanted")

    def __init__(self, member: Member, kind: Kind, admitted: bool) -> None:
        super().__init__(member)
        self.kind = kind
        self.admitted = admitted
        self.wanted = 0

    def rank(self, child: "Strand", head: "Request") -> Key:
        return place_in_line(head)

    def heads(self) -> Iterator["Request"]:
        if self.ranked:
            yield self.ranked[0][2]

    def requests(self) -> Iterator["Request"]:
        """All of them, as last sorted."""
        for _, strand, _ in self.ranked:
            assert isinstance(strand, Strand)
            yield from (request for _, _, request in strand.ranked)


class Strand(Branch):
    """One job's requests in a lane, so that a change in the job's place moves them all at once."""

    __slots__ = ("size",)

    def __init__(self, lane: Lane) -> None:
        super().__init__(lane)
        self.size = 0


def place_in_line(request: "Request") -> Key:
    """Among one user's requests. Jobs of equal priority take turns, so a sweep holds up no later job."""
    job = request.stage.job
    if job.queue.backfill == "shortest":
        return -job.priority, job.due, request.order
    if not job.queue.takes_turns:
        return request.order
    return -job.priority, job.grants, job.served, job.started_at is not None, request.order
