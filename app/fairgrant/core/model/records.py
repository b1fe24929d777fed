"""Plain facts that the live objects of `state` hold. None of these refers back to one."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from fairgrant.core.model.ranges import Ranges
from fairgrant.core.model.resources import Amounts, Kind

Ending = Literal["succeeded", "failed", "cancelled"]
Condition = Literal["success", "failure", "any"]  # how a job must end for another to start
Purpose = Literal["first", "retry", "copy", "driver"]
AttemptState = Literal["running", "succeeded", "failed", "cancelled", "lost", "preempted", "superseded"]
StopCause = Literal["cancelled", "preempted", "superseded"]
CopyCause = Literal["overdue", "stalled", "slow", "small_stage"]
NodeState = Literal["ready", "draining", "drained", "quarantined", "lost", "offline"]
EVERYONE = "*"

_QUANTITY = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([a-z]?)(?:i?b|i)?")
# Past usage is an average, so it needs finer steps than usage does.
FINE = 1 << 20


@dataclass(slots=True)
class Outcome:
    """How an attempt ended, as its agent saw it."""

    task: int
    started_at: float
    seconds: float
    exit_code: int | None = None
    signal: int | None = None
    reason: str | None = None
    message: str | None = None
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    # A small log itself, or the length of one in a file. The core only carries them.
    stdout: bytes | int = 0
    stderr: bytes | int = 0
    log_cut: bool = False


@dataclass(slots=True)
class Streak:
    """A job's unbroken run of failures on one node."""

    failures: int = 0
    launch_error: str | None = None  # if the latest was the agent's own
    set_aside: bool = False
    proven: bool = False  # the same stage succeeds elsewhere
    accused: bool = False  # it has been proven, at some time
    bans: int = 0
    banned_until: float = 0.0
    tried_at: float = 0.0  # only the failure of a turn begun since then lengthens the wait


@dataclass(slots=True, eq=False)
class Timing:
    """How long a stage's tasks have taken. It guides backlogs and copies, and need not be exact."""

    typical: float | None = None
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=1000))
    longest_silence: float = 0.0  # between the progress reports of attempts that went on to succeed
    good_nodes: set[str] = field(default_factory=set)  # where the latest result was a success
    review_at: float | None = None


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
            if (value := self.average.get(name, 0) * kept + usage.get(name, 0) * (1 - kept)) * FINE >= 1
        }
        self.at = now


@dataclass(slots=True)
class Quarantine:
    since: float
    until: float
    evidence: list[str]


@dataclass(slots=True)
class Suspicion:
    """One user's unbroken run of failures on a node, or under EVERYONE the agent's own."""

    failures: int = 0
    evidence: list[str] = field(default_factory=list)
    quarantines: int = 0


@dataclass(frozen=True, slots=True)
class Offer:
    capacity: Amounts
    labels: dict[str, str] = field(default_factory=dict)
    host: str = ""
    version: str = ""
    accounts: Literal["mapped", "trusting", "private", "shared"] = "shared"
    enforcement: Literal["cgroups", "watchdog"] = "watchdog"
    account: str = ""  # the agent's own
    outdated: bool = False  # the agent is older than the server, and could not run tasks as asked


@dataclass(frozen=True, slots=True)
class GpuReading:
    """For showing, and never for deciding."""

    name: str
    model: str | None = None
    memory: int | None = None
    memory_used: int | None = None
    busy: float | None = None


@lru_cache(maxsize=4096)
def satisfies(label: str | None, wanted: str) -> bool:
    """`40G+` is satisfied by 40G or more, in the same unit."""
    if label is None or label == wanted or not wanted.endswith("+"):
        return label == wanted
    has, least = _QUANTITY.fullmatch(label.lower()), _QUANTITY.fullmatch(wanted[:-1].lower())
    return bool(has and least and has[2] == least[2] and float(has[1]) >= float(least[1]))


@dataclass(slots=True)
class Running:
    task: int
    started_at: float
    progress: float | None = None
    progressed_at: float = 0.0
    ready: bool = False  # it exited 0, and its output waits to be published
    receipt: str | None = None
    outcome: Outcome | None = None


@dataclass(slots=True)
class TurnReport:
    turn: int
    outcomes: Sequence[Outcome] = ()
    running: Running | None = None
    closed: bool = True

    @property
    def over(self) -> bool:
        return self.closed and self.running is None


@dataclass(frozen=True, slots=True)
class PastAttempts:
    """What the store knows of a stage's attempts."""

    succeeded: Ranges
    attempts: Mapping[int, int]  # of each other task that has had any


@dataclass(frozen=True, slots=True)
class Wish:
    """A driver's request for one slot."""

    key: int
    type: str
    kind: Kind
    prefer: frozenset[str] = frozenset()
    exclude: frozenset[str] = frozenset()
    prefer_wait: float = 3.0
