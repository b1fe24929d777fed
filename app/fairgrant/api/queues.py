"""Queue settings, and the whole configuration that `queues apply` replaces."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fairgrant.api import limits, units
from fairgrant.api.fields import (
    Amounts,
    Body,
    Count,
    Duration,
    Name,
    Title,
    check_name,
    resource_map,
    resource_name,
)
from fairgrant.api.views import QueueStatus


def full_path(path: str) -> str:
    """A queue's dotted path from root, checked."""
    names = path.split(".")
    if names[0] != "root":
        names.insert(0, "root")
    if len(names) > limits.QUEUE_DEPTH:
        raise ValueError(f"{path!r:.80} is deeper than the limit of {limits.QUEUE_DEPTH} levels")
    if not all(re.fullmatch(r"\w[\w@+-]{0,127}", name) for name in names):
        raise ValueError(
            f"{path!r:.80} is not a queue's path; join names of letters, digits, _ and - by dots"
        )
    return ".".join(names)


def _amount_or_percentage(resource: str, value: object) -> float | str:
    if not (isinstance(value, str) and value.strip().endswith("%")):
        return units.parse_amount(resource, value)
    percent = units.parse_number(value.strip()[:-1])
    if percent > 100:
        raise ValueError(f"{value!r} is more than the whole cluster; give 100% or less")
    return f"{round(percent, 3):g}%"


def _principal(entry: str) -> str:
    if entry != "*":
        check_name(entry.removeprefix("@"))
    return entry


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _weight(value: object) -> float:
    weight = units.parse_number(value)
    if weight and not 1e-6 <= weight <= 1e9:
        raise ValueError(f"{value!r} is out of range; give 0, or a number from 0.000001 to a billion")
    return weight


QueuePath = Annotated[str, AfterValidator(full_path)]
Bound = Annotated[dict[str, int | float | str], BeforeValidator(resource_map(_amount_or_percentage))]
Principals = Annotated[
    list[Annotated[str, AfterValidator(_principal)]], Field(max_length=limits.NAMES_IN_A_LIST)
]


class QueueSettings(Body):
    """A setting left as null is inherited where its description says so, and otherwise off."""

    weight: Annotated[int | float, BeforeValidator(_weight)] = Field(
        default=1, description="Its share beside its siblings'."
    )
    policy: Title = Field(
        default="drf", description="drf, fair, fifo, or a registered policy's name or class."
    )
    fair_resource: Annotated[str, AfterValidator(resource_name)] = Field(
        default="memory", description="The one resource that the fair policy shares."
    )
    min: Bound = Field(default={}, description="Amounts, or percentages of the live cluster.")
    max: Bound = Field(default={}, description="Amounts, or percentages of the live cluster.")
    max_task: Amounts = Field(default={}, description="The largest task accepted here and below.")
    max_running_jobs: Count | None = Field(default=None, description="Further jobs wait.")
    max_running_jobs_per_user: Count | None = Field(default=None, description="The same for each user.")
    preempt_after: Duration | None = Field(
        default=None, description="Starved this long, it preempts. Inherited; off at root."
    )
    preempt_threshold: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Starved means below the minimum, or this part of the fair share. Inherited; 1 at root.",
    )
    protected: bool = Field(default=False, description="Nothing here or below is preempted.")
    half_life: Duration | None = Field(
        default=None, ge=1, description="Past usage fades at this rate. Inherited; off at root."
    )
    backfill: Annotated[Literal["easy", "none", "shortest"] | None, BeforeValidator(_lower)] = Field(
        default=None, description="easy, none or shortest. Inherited; easy at root."
    )
    submitters: Principals | None = Field(
        default=None, description="Users, @groups or *. Lists add up down the tree; with none, everyone may."
    )
    admins: Principals = Field(default=[], description="May submit, and change any job, here and below.")
    parent: bool = Field(
        default=False, description="Holds queues and no jobs, even while it has no children."
    )
    child_max: Bound = Field(
        default={}, description="The maximum of each child that a placement rule creates."
    )

    @model_validator(mode="before")
    @classmethod
    def _ignore_read_only(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if key not in QueueStatus.__annotations__}

    @model_validator(mode="after")
    def _minimum_within_maximum(self) -> Self:
        for name in self.min.keys() & self.max.keys():
            low, high = self.min[name], self.max[name]
            comparable = isinstance(low, str) == isinstance(high, str)
            if comparable and float(str(low).rstrip("%")) > float(str(high).rstrip("%")):
                raise ValueError(
                    f"min: the minimum of {units.format_amount(name, low)} {name} is above the maximum of "
                    f"{units.format_amount(name, high)}; lower one or raise the other"
                )
        return self


def patched(written: Mapping[str, Any], changes: Mapping[str, Any]) -> QueueSettings:
    """A queue's settings after a change, in which null restores a default. Raises ValidationError."""
    given = {**written, **changes}
    known = QueueSettings.model_fields
    return QueueSettings.model_validate({k: v for k, v in given.items() if v is not None or k not in known})


class PlacementRule(Body):
    """Rules are tried in order, and the first that names a queue wins."""

    rule: Annotated[
        Literal["specified", "user", "primary_group", "any_group", "default", "reject"],
        BeforeValidator(_lower),
    ]
    create: bool = Field(default=False, description="Create the queue if it does not exist.")
    queue: QueuePath | None = Field(default=None, description="For default: the queue, if not root.default.")
    under: "PlacementRule | None" = Field(
        default=None, description="For user and group rules: the rule that names the parent, if not root."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.queue and self.rule != "default":
            raise ValueError(f"queue: only the default rule takes one, not {self.rule}")
        if self.under and self.rule not in ("user", "primary_group", "any_group"):
            raise ValueError(f"under: only user and group rules take it, not {self.rule}")
        if self.under and (self.under.under or self.under.rule == "reject"):
            raise ValueError(
                "under: the inner rule must name a queue by itself; nest no further, nor use reject"
            )
        return self


class Configuration(Body):
    """Every queue, with the rules and limits that span them. Missing parents get default settings."""

    queues: dict[QueuePath, QueueSettings] = Field(default={}, max_length=limits.QUEUES)
    placement: list[PlacementRule] = Field(
        default=[],
        max_length=100,
        description="By default: the queue that the job names, or else root.default.",
    )
    max_running_jobs_by_user: dict[Name | Literal["*"], Count] = Field(
        default={},
        max_length=limits.NAMES_IN_A_LIST,
        description="Across all queues; * stands for other users.",
    )
    based_on: dict[str, Any] | None = Field(
        default=None,
        exclude=True,
        description="The configuration as it was read. If it has changed since, nothing is replaced.",
    )

    @model_validator(mode="before")
    @classmethod
    def _each_queue_once(cls, data: Any) -> Any:
        queues = data.get("queues") if isinstance(data, dict) else None
        if not isinstance(queues, dict):
            return data
        for path in queues:
            if path.split(".")[0] != "root" and f"root.{path}" in queues:
                raise ValueError(f"queues: {path!r} and 'root.{path}' are the same queue; name it once")
        return data
