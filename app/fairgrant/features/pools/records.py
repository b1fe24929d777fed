"""What is known of pools and their allocations. It changes only within the loop's batches, like the core."""

import hashlib
from dataclasses import dataclass, field

from fairgrant.api.features.pools import AllocationState, PoolSettings

FIRST_PAUSE_SECONDS = 5.0
LONGEST_PAUSE_SECONDS = 600.0


@dataclass(slots=True, eq=False)
class Allocation:
    """It is committed before the provider is asked, so one that has no id may or may not be there."""

    node: str
    pool: str
    provider: str
    edition: str
    submitted_at: float
    state: AllocationState = "queued"  # never "failed", which is `ended` with the flag below
    failed: bool = False
    provider_id: str | None = None
    detail: str | None = None
    output: str | None = None
    started_at: float | None = None
    ended_at: float | None = None

    @property
    def is_coming(self) -> bool:
        return self.state in ("queued", "starting")

    @property
    def has_token(self) -> bool:
        return self.is_coming or self.state == "running"


@dataclass(slots=True)
class Backoff:
    count: int = 0
    message: str | None = None  # None once the cause seems gone, though `count` stands until that is proven
    output: str | None = None
    at: float = 0.0
    retry_at: float = 0.0

    def note(self, message: str, now: float) -> None:
        pause = min(FIRST_PAUSE_SECONDS * 2 ** min(self.count, 10), LONGEST_PAUSE_SECONDS)
        self.count, self.at, self.retry_at = self.count + 1, now, now + pause
        self.message, self.output = message, None


@dataclass(slots=True, eq=False)
class Pool:
    name: str
    settings: PoolSettings
    removed: bool = False  # it stays until its allocations have ended
    backoff: Backoff = field(default_factory=Backoff)
    allocations: list[Allocation] = field(default_factory=list)  # oldest first
    # These are not stored.
    wanted_since: float | None = None
    surplus_since: float | None = None

    @property
    def limit(self) -> int:
        return 0 if self.removed else self.settings.max_agents

    @property
    def live(self) -> list[Allocation]:
        return [each for each in self.allocations if each.state != "ended"]

    @property
    def coming(self) -> list[Allocation]:
        return [each for each in self.allocations if each.is_coming]

    @property
    def edition(self) -> str:
        """It changes with any setting that an allocation carries."""
        carried = self.settings.model_dump_json(exclude={"max_agents", "max_queued", "start_timeout"})
        return hashlib.sha256(carried.encode()).hexdigest()[:16]

    def room(self, now: float) -> int:
        """How many more allocations it may have. While it is failing, it tries one at a time."""
        if self.backoff.message:
            return int(now >= self.backoff.retry_at and not self.coming and len(self.live) < self.limit)
        return max(self.limit - len(self.live), 0)
