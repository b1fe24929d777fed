"""What a pool needs of a place that runs its agents. docs/cluster/pools.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

__all__ = ["Order", "Provider", "ProviderError", "Status"]


class ProviderError(Exception):
    """The message is shown as the cause."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    """One allocation, which runs one agent."""

    name: str  # unique; `survey` must give it back
    script: str = field(repr=False)  # for Bash. It holds a token, so keep it off command lines
    resources: Mapping[str, float]  # cpu, and perhaps memory in bytes and gpu
    time_limit: float  # in seconds
    arguments: Sequence[str]  # the pool's own, for this provider
    log: Path  # where the script's output should go


@dataclass(frozen=True, slots=True)
class Status:
    """How an allocation stands. `state` is `queued`, `running`, `ended` or `failed`."""

    id: str
    name: str
    state: Literal["queued", "running", "ended", "failed"]
    detail: str | None = None  # why it waits, or how it failed


class Provider(ABC):
    """The methods are called on threads, and may block for a minute or so. They raise ProviderError.

    A provider must keep no state of its own, since a server may stop between any two calls.
    """

    def check(self, arguments: Sequence[str]) -> list[str]:
        """A pool's arguments as they should be stored. Raise to refuse them."""
        return list(arguments)

    @abstractmethod
    def submit(self, order: Order) -> str:
        """Ask for an allocation, and return its id without waiting for it to start."""

    @abstractmethod
    def survey(self) -> list[Status]:
        """All that are queued or running. Ended ones, and jobs that are no pool's, may be listed too."""

    @abstractmethod
    def cancel(self, ids: Sequence[str]) -> None:
        """End these, whether they are queued, running or over."""
