"""What admins and users ask for, in the core's units."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal

from fairgrant.core.model.policies import UNIT_WEIGHT, DominantResourceFairness, Policy
from fairgrant.core.model.resources import Amounts, Kind

# An amount, or as a Fraction a part of the live cluster.
# An empty frozenset takes 216 bytes, and every job would have three.
NO_NAMES: frozenset[str] = frozenset()

Bound = Mapping[str, int | Fraction]


def resolve(bound: Bound, capacity: Mapping[str, int]) -> Amounts:
    return {
        name: int(value * capacity.get(name, 0)) if isinstance(value, Fraction) else value
        for name, value in bound.items()
    }


@dataclass(frozen=True, slots=True)
class QueueRules:
    weight: int = UNIT_WEIGHT
    policy: Policy = field(default_factory=DominantResourceFairness)
    minimum: Bound = field(default_factory=dict)
    maximum: Bound = field(default_factory=dict)
    max_task: Amounts = field(default_factory=dict)
    max_running_jobs: int | None = None
    max_running_jobs_per_user: int | None = None
    preempt_after: float | None = None
    preempt_threshold: float | None = None
    protected: bool = False
    half_life: float | None = None
    backfill: str | None = None
    submitters: tuple[str, ...] | None = None
    admins: tuple[str, ...] = ()
    parent: bool = False
    child_maximum: Bound = field(default_factory=dict)
    # The settings as they were written. The core only carries them.
    written: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class PlacementRule:
    rule: Literal["specified", "user", "primary_group", "any_group", "default", "reject"]
    create: bool = False
    queue: str | None = None
    under: "PlacementRule | None" = None


@dataclass(frozen=True, slots=True)
class ClusterRules:
    placement: tuple[PlacementRule, ...] = ()
    max_running_jobs_by_user: Mapping[str, int] = field(default_factory=dict)
    written: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class SpeculationRules:
    threshold: float = 1.5
    quantile: float = 0.25
    min_age: float = 1.0
    after: float | None = None
    max_copies: int | None = None
    max_per_task: int = 2


@dataclass(frozen=True, slots=True)
class StageRules:
    """What scheduling needs to know of a stage. Its command never enters the core."""

    name: str
    kind: Kind
    after: tuple[str, ...] = ()
    prefer: frozenset[str] = NO_NAMES
    prefer_wait: float = 3.0
    exclude: frozenset[str] = NO_NAMES
    time_limit: float | None = None
    retries: int = 0
    rerun: bool = True
    max_running: int | None = None
    speculation: SpeculationRules | None = None
    publishes: bool = False
    program: str = ""  # only compared, to tell like work from unlike


@dataclass(frozen=True, slots=True)
class User:
    name: str
    admin: bool = False
    groups: tuple[str, ...] = ()
