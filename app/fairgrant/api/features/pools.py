"""Pools, as admins write them and as the REST routes show them."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from fairgrant.api import limits
from fairgrant.api.fields import Amounts, Body, Duration, Labels, Name, Text, Title
from fairgrant.api.text import tidy

LABEL = "pool"  # every agent has it, with its pool's name
MOST_POOLS = 100
MOST_AGENTS = 1000

PoolState = Literal["idle", "active", "failing", "paused", "removing"]
AllocationState = Literal["queued", "starting", "running", "stopping", "ended", "failed"]


def check_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", text):
        raise ValueError(f"{text!r:.80} is not allowed; use up to 40 ASCII letters, digits, _ and -")
    return text


def _size(amounts: dict[str, float]) -> dict[str, float]:
    amounts = {name: amount for name, amount in {"cpu": 1, **amounts}.items() if amount or name == "cpu"}
    if amounts["cpu"] < 1 or amounts["cpu"] % 1:
        raise ValueError("cpu: an agent gets whole cores; give a whole number, 1 or more")
    if amounts.get("gpu", 0) % 1 or amounts.get("gpu", 0) > 1024:
        raise ValueError("gpu: give a whole number of devices, up to 1024")
    if amounts.get("memory", limits.MIB) < limits.MIB:
        raise ValueError(f"memory: {amounts['memory']} bytes is too little; give a unit, like 512M or 64G")
    return amounts


def _labels(labels: dict[str, str]) -> dict[str, str]:
    if LABEL in labels:
        raise ValueError(f"the label {LABEL!r} is always the pool's name; leave it out")
    if len(labels) > 90:
        raise ValueError("there are too many labels; give up to 90, since an agent adds some of its own")
    return labels


def _urls(text: str) -> str:
    urls = [part.strip() for part in text.split(",")]
    if not all(re.fullmatch(r"https?://[^\s/@]+(/\S*)?", url) for url in urls):
        raise ValueError(
            f"{text!r:.80} is not a URL; write it like https://head:8470, or several with commas"
        )
    return ",".join(urls)


def _script(text: str) -> str:
    return tidy(text).strip()


class PoolSettings(Body):
    provider: Name = "slurm"
    resources: Annotated[Amounts, AfterValidator(_size)] = Field(
        default={"cpu": 1}, description="Of each agent. Without `memory`, tasks that ask for it start none."
    )
    labels: Annotated[Labels, AfterValidator(_labels)] = Field(default={})
    time_limit: Duration = Field(default=3600.0, ge=60, description="Of each allocation.")
    max_agents: int = Field(default=4, ge=0, le=MOST_AGENTS, strict=True, description="Queued or running.")
    max_queued: int | None = Field(default=None, ge=1, le=MOST_AGENTS, strict=True)
    idle_timeout: Duration = Field(default=60.0, gt=0, description="An agent without work leaves after it.")
    start_timeout: Duration = Field(
        default=300.0, gt=0, description="How long an allocation may run without word from its agent."
    )
    arguments: list[Text] = Field(default=[], max_length=100, description="For the provider, such as sbatch.")
    setup: Annotated[Text, AfterValidator(_script)] = Field(default="", description="Bash, run first.")
    program: Title | None = Field(default=None, description="The path of `fairgrant` on the nodes.")
    server_url: Annotated[Text, Field(max_length=2000), AfterValidator(_urls)] | None = Field(
        default=None, description="Where the nodes reach the server, and any standby."
    )
    trust_everyone: bool = Field(default=False, description="As the agent's option.")


class AllocationInfo(TypedDict):
    node: str
    id: str | None  # the provider's
    state: AllocationState
    detail: str | None  # why it waits, why it was cancelled, or how it failed
    log: str | None  # the end of what it wrote, if it failed; for admins
    submitted_at: str
    started_at: str | None
    ended_at: str | None


class PoolFailure(TypedDict):
    message: str
    log: str | None  # for admins
    count: int  # in a row
    at: str
    retry_at: str  # nothing is submitted before then


class PoolInfo(TypedDict):
    name: str
    state: PoolState
    provider: str
    resources: dict[str, float]
    labels: dict[str, str]
    time_limit: float
    max_agents: int
    max_queued: int | None
    idle_timeout: float
    start_timeout: float
    arguments: list[str] | None  # these three are for admins
    setup: str | None
    program: str | None
    server_url: str | None
    trust_everyone: bool
    queued: int  # allocations whose agents have yet to arrive
    running: int
    failure: PoolFailure | None
    allocations: list[AllocationInfo]  # newest first: the live ones, and the last few that ended
