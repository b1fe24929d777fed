"""All that can happen to a cluster, as data. `engine.apply` carries a command out, or raises Refusal.

A command's type parameter is what applying it returns. Jobs go by their ids, and nodes by their names.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar, dataclass_transform

from fairgrant.core.model import (
    ClusterRules,
    Condition,
    Ending,
    GpuReading,
    Grant,
    Job,
    Offer,
    PastAttempts,
    Queue,
    QueueRules,
    Shape,
    StageRules,
    TurnReport,
    User,
    Wish,
)

Result = TypeVar("Result")


@dataclass_transform(frozen_default=True)
class Command(Generic[Result]):
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(frozen=True)(cls)


# Queues and users


class Configure(Command[None]):
    """Make these the declared queues, and if they are given, these the cluster's rules."""

    queues: Mapping[str, QueueRules]
    rules: ClusterRules | None = None


class SetAccounts(Command[None]):
    """Each user's account on the nodes. An admin who has none is there with None; anyone else is absent."""

    accounts: Mapping[str, str | None] | None
    admins: frozenset[str] = frozenset()


class ChooseQueue(Command[Queue]):
    """The leaf for a job with tasks of these sizes, created if a placement rule says so."""

    user: User
    named: str | None
    shapes: Sequence[Shape] = ()
    is_retry: bool = False  # then it keeps the queue that it names, if that still exists


class ForceQueue(Command[Queue]):
    """For a replay: the leaf at or nearest to this path, whatever the placement rules say."""

    path: str


# Jobs


class Submit(Command[Job]):
    owner: str
    queue: str
    stages: Sequence[tuple[StageRules, int]]  # each with its number of tasks
    priority: int = 0
    held: bool = False
    after: Mapping[int, Ending | None] | None = None  # the jobs that it follows, and how each has ended
    conditions: Mapping[int, Condition] | None = None  # wanted of those, where it is not success


class Hold(Command[None]):
    job: int
    held: bool = True


class Cancel(Command[None]):
    job: int


class CancelWaiting(Command[None]):
    """Cancel those of a stage's tasks that are not running."""

    job: int
    stage: str


class Retry(Command[None]):
    """Reopen a live job's failed and cancelled tasks. `restore.add_job` makes an ended one live."""

    job: int
    past: Mapping[int, PastAttempts]  # by stage id


class FailGang(Command[None]):
    """Stop an incarnation, and blame a member. Only the first cause counts."""

    job: int
    stage: str
    rank: int
    reason: str
    message: str


# Drivers, whose requests go by keys of their own


class OpenDriver(Command[Job]):
    owner: str
    queue: str
    priority: int
    heartbeat_timeout: float


class AddRequests(Command[None]):
    job: int
    wishes: Sequence[Wish]


class ReleaseRequests(Command[None]):
    job: int
    keys: Sequence[int]


class HandBack(Command[None]):
    job: int
    key: int
    new_key: int


class RunCommand(Command[Grant]):
    job: int
    key: int
    time_limit: float | None = None


class CloseDriver(Command[None]):
    job: int
    verdict: Ending
    missed_heartbeat: bool = False


# Nodes


class Sync(Command[list[int]]):
    """An agent's word on itself and its turns. Returns the turns that are no longer its own."""

    node: str
    agent: str
    run: int
    offer: Offer
    applied: int  # the last order that it has seen
    turns: Sequence[TurnReport] = ()
    state: Literal["ready", "draining", "leaving"] = "ready"
    ends_at: float | None = None
    gpus: tuple[GpuReading, ...] | None = None


class Report(Command[None]):
    """One turn's news by itself, as a virtual agent gives it."""

    node: str
    grant: int
    turn: TurnReport


class Drain(Command[None]):
    node: str


class Resume(Command[None]):
    node: str


class LoseNode(Command[None]):
    node: str
    cause: str


class ForgetNode(Command[None]):
    node: str


class ForgetDeparted(Command[None]):
    """Forget the nodes that were to end, and have been gone for a while."""
