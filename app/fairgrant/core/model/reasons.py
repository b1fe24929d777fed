"""Why something waits. These are the values that the deciding checks return; the server words them."""

from dataclasses import dataclass

from fairgrant.core.model.resources import Amounts, Kind


@dataclass(frozen=True, slots=True)
class Held:
    pass


@dataclass(frozen=True, slots=True)
class AwaitsJob:
    job: int
    ending: str | None


@dataclass(frozen=True, slots=True)
class AwaitsStages:
    stages: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class RetryDelay:
    tasks: int
    seconds: float


@dataclass(frozen=True, slots=True)
class AtMaxRunning:
    limit: int


@dataclass(frozen=True, slots=True)
class InBacklog:
    tasks: int


class Barred:
    """A reason that stops a whole job, whatever room there is. `admission.barred` gives these."""


@dataclass(frozen=True, slots=True)
class JobLimit(Barred):
    queue: str | None  # None for a user's limit across all queues
    user: str | None  # None for a queue's limit over all users
    limit: int
    kept_for: int | None = None  # the job ahead that waits for room, and will take the last place


@dataclass(frozen=True, slots=True)
class QueueAtMaximum:
    queue: str
    resource: str
    maximum: int
    used: int
    wanted: int
    gang: bool = False  # `wanted` is for all its members


@dataclass(frozen=True, slots=True)
class NoNodeSuits:
    kind: Kind
    nodes: int  # that take grants
    labelled: int  # of those, the ones with the required labels
    largest: Amounts  # the most of each resource on any of these
    unavailable: tuple[tuple[str, str], ...]  # nodes that would do, each with what rules it out


@dataclass(frozen=True, slots=True)
class Unmapped:
    user: str
    nodes: tuple[str, ...]  # that would do, but run only mapped users' work
    agents_account: str | None  # None where the agents are root


@dataclass(frozen=True, slots=True)
class AccountUnusable:
    user: str
    nodes: tuple[str, ...]
    message: str  # from the first of them
    seconds: float  # until that one is tried again


@dataclass(frozen=True, slots=True)
class EndsTooSoon:
    nodes: tuple[str, ...]  # that would do, but end before a task could
    longest: float  # the most seconds that any of them has left
    needed: float
    has_limit: bool  # `needed` is its time limit, and not what its other tasks took


@dataclass(frozen=True, slots=True)
class GangTooLarge:
    kind: Kind
    most: int  # members that the nodes which it may use could hold
    unavailable: tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class NoRoom:
    kind: Kind
    members: int = 0  # of a gang, those that there is room for


@dataclass(frozen=True, slots=True)
class AwaitsBetterNode:
    prefer: frozenset[str]
    avoid: frozenset[str]
    seconds: float


@dataclass(frozen=True, slots=True)
class Reserved:
    """Room exists, but is kept for another request."""

    job: int
    place: str
    in_queue: bool  # the room is under a queue's maximum, and not on a node
    seconds: float  # until the reserved start; infinite if tasks in the way have no time limit
    backfills: bool = True  # the waiting job's queue may use gaps


@dataclass(frozen=True, slots=True)
class Starved:
    queue: str
    seconds: float  # until it may preempt


@dataclass(frozen=True, slots=True)
class HoldsReservation:
    nodes: tuple[str, ...]
    seconds: float
    preempting: bool


@dataclass(frozen=True, slots=True)
class NoBackfill:
    queue: str
    job: int


@dataclass(frozen=True, slots=True)
class Standing:
    name: str
    resource: str  # the one that it is judged by
    used: int
    share: int
    below_minimum: bool


@dataclass(frozen=True, slots=True)
class Behind:
    """Another queue, or another user in the same leaf, is served first."""

    ours: Standing
    theirs: Standing
    others: int
    users: bool
    past_counts: bool


@dataclass(frozen=True, slots=True)
class BehindJobs:
    first: int
    count: int


Obstacle = JobLimit | QueueAtMaximum | NoNodeSuits | NoRoom | AwaitsBetterNode | Reserved
Reason = (
    Obstacle
    | GangTooLarge
    | Unmapped
    | AccountUnusable
    | EndsTooSoon
    | Held
    | AwaitsJob
    | AwaitsStages
    | RetryDelay
    | AtMaxRunning
    | InBacklog
    | HoldsReservation
    | Starved
    | NoBackfill
    | Behind
    | BehindJobs
)
