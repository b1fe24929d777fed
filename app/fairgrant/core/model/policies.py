"""Policies: the order in which siblings are offered room.

A policy gives each sibling a key, and the smallest key goes first. Keys hold integers and names only, so the
order is total and transitive by construction.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any, ClassVar

from fairgrant.core.model.resources import dominant, ratio

UNIT_WEIGHT = 1_000_000
_YARN = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.policies."


class Depth(Flag):
    """Where in the tree a policy may sit."""

    ROOT = auto()
    INTERMEDIATE = auto()
    LEAF = auto()
    PARENT = ROOT | INTERMEDIATE
    ANY = PARENT | LEAF


@dataclass(slots=True)
class Contender:
    """A queue among its siblings, or a user within a leaf. Amounts are bytes and thousandths."""

    name: str
    usage: Mapping[str, int]
    demand: Mapping[str, int]  # includes usage
    charged: Mapping[str, int]  # usage, with past usage if that counts; compare it only with siblings'
    weight: int = UNIT_WEIGHT
    minimum: Mapping[str, int] = field(default_factory=dict)
    wants: Mapping[str, int] = field(default_factory=dict)  # the size of its next task
    priority: int = 0  # of its next job
    submitted: int = 0  # its next job's place in the order of submission
    served: int = 0  # rises each time it is given a grant, so that ties take turns
    has_children: bool = False  # several queues or users share it


class Policy(ABC):
    """Subclass this, and register it under the entry point group `fairgrant.policies`."""

    name: ClassVar[str]
    depths: ClassVar[Depth] = Depth.ANY
    aliases: ClassVar[tuple[str, ...]] = ()
    # Whether each user of a leaf has a line of their own, or all stand in one.
    separates_users: ClassVar[bool] = True

    def __init__(self, resource: str = "memory") -> None:
        self.resource = resource

    @abstractmethod
    def key(self, contender: Contender, capacity: Mapping[str, int]) -> tuple[Any, ...]: ...

    def measures(self, wants: Mapping[str, int]) -> list[str]:
        """The resources by which work of this size is held to its share."""
        return list(wants)


class DominantResourceFairness(Policy):
    name = "drf"
    aliases = (f"{_YARN}DominantResourceFairnessPolicy", "DominantResourceFairnessPolicy")

    def key(self, contender: Contender, capacity: Mapping[str, int]) -> tuple[Any, ...]:
        charged = contender.charged
        if contender.has_children and contender.wants:
            # A parent competes on what its next child needs most, so that a child which fills one
            # resource does not starve its sibling of another.
            name = dominant(contender.wants, capacity)
            charged = {name: charged.get(name, 0)}
        return _fair_key(contender, charged, binding_minimum(contender, capacity), capacity)


class FairShare(DominantResourceFairness):
    name = "fair"
    aliases = (f"{_YARN}FairSharePolicy", "FairSharePolicy")

    def key(self, contender: Contender, capacity: Mapping[str, int]) -> tuple[Any, ...]:
        name = self.resource
        if not (contender.wants or contender.demand).get(name):
            # Work that does not name the resource would otherwise be free.
            return super().key(contender, capacity)
        floor = name if contender.minimum.get(name) else binding_minimum(contender, capacity)
        return _fair_key(contender, {name: contender.charged.get(name, 0)}, floor, capacity)

    def measures(self, wants: Mapping[str, int]) -> list[str]:
        return [self.resource] if self.resource in wants else list(wants)


class FirstInFirstOut(Policy):
    name = "fifo"
    depths = Depth.LEAF
    aliases = (f"{_YARN}FifoPolicy", "FifoPolicy")
    separates_users = False

    def key(self, contender: Contender, capacity: Mapping[str, int]) -> tuple[Any, ...]:
        return -contender.priority, contender.submitted, contender.name


def binding_minimum(contender: Contender, capacity: Mapping[str, int]) -> str | None:
    """Of the resources with a minimum, the one that the contender needs most.

    Judging by any of them would let a queue of small tasks take every CPU on the way to its memory minimum.
    """
    if not contender.minimum:
        return None
    sizes = contender.wants or {name: contender.usage.get(name, 0) for name in contender.minimum}
    floored = {name: amount for name, amount in sizes.items() if contender.minimum.get(name)}
    return dominant(floored, capacity) if floored else None


def _fair_key(
    contender: Contender, charged: Mapping[str, int], floor: str | None, capacity: Mapping[str, int]
) -> tuple[Any, ...]:
    need: tuple[int, ...] = (1,)
    if floor is not None:
        held, owed = (
            contender.usage.get(floor, 0),
            min(contender.minimum[floor], contender.demand.get(floor, 0)),
        )
        if held < owed:
            need = (0, ratio(held, owed))
    weight = contender.weight or 1
    parts = [ratio(amount, capacity.get(name, 0) * weight) for name, amount in charged.items() if amount]
    parts.sort(reverse=True)
    idle = not any(contender.demand.values())
    return idle, need, not contender.weight, parts, contender.served, contender.name


_registered: dict[str, type[Policy]] = {}


def register_policy(policy: type[Policy], *names: str) -> None:
    path = f"{policy.__module__}.{policy.__qualname__}"
    for name in (policy.name, path, policy.__name__, *policy.__dict__.get("aliases", ()), *names):
        _registered.setdefault(name.lower(), policy)


def find_policy(name: str | type[Policy]) -> type[Policy]:
    """A registered policy. A dotted path is only ever looked up, never imported."""
    if isinstance(name, type):
        found = name if name in _registered.values() else None
    else:
        found = _registered.get(name.strip().lower().replace(":", "."))
    if found is None:
        known = ", ".join(sorted({policy.name for policy in _registered.values()}))
        raise ValueError(f"{name!r:.200} is not a registered policy; choose from {known}")
    return found


for _policy in (DominantResourceFairness, FairShare, FirstInFirstOut):
    register_policy(_policy)
