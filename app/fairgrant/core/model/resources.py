"""Named amounts, as integers: bytes of memory and thousandths of everything else."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

Amounts = dict[str, int]
# The size of one slot: its amounts above zero, sorted by name so that equal sizes compare equal.
Shape = tuple[tuple[str, int], ...]

DEVICE = 1000


class Kind(NamedTuple):
    """Requests of one kind suit the same nodes, so what holds for one holds for all."""

    shape: Shape
    labels: tuple[tuple[str, str], ...] = ()
    gang: int = 0  # how many slots must be granted at once, if they must
    per_node: int = 0  # of a gang's slots, if that is fixed

    @property
    def unit(self) -> Shape:
        """The least that it can use on one node."""
        return scaled(self.shape, self.per_node) if self.per_node else self.shape

    def members_in(self, room: "Room") -> int:
        """How many of a gang's members could start in this room."""
        return self._members(room.free | {"gpu": room.devices.count(DEVICE) * DEVICE})

    def most_on(self, capacities: Iterable[Amounts]) -> int:
        """How many of a gang's members empty nodes of these sizes could hold."""
        return sum(self._members(capacity) for capacity in capacities)

    def fits_on(self, capacities: Iterable[Amounts]) -> bool:
        return self.most_on(capacities) >= self.gang

    def _members(self, free: Amounts) -> int:
        count = max(min(free.get(name, 0) // amount for name, amount in self.shape), 0)
        return count if not self.per_node else self.per_node * (count >= self.per_node)


def scaled(shape: Shape, times: int) -> Shape:
    return tuple((name, amount * times) for name, amount in shape)


def shape_of(amounts: Mapping[str, int]) -> Shape:
    return tuple(sorted((name, amount) for name, amount in amounts.items() if amount))


def add(total: Amounts, shape: Shape, times: int = 1) -> None:
    for name, amount in shape:
        if value := total.get(name, 0) + amount * times:
            total[name] = value
        else:
            total.pop(name, None)


def plus(first: Mapping[str, int], second: Mapping[str, int]) -> Amounts:
    total = dict(first)
    for name, amount in second.items():
        total[name] = total.get(name, 0) + amount
    return total


def ratio(numerator: int, denominator: int) -> int:
    """A fraction as an integer that sorts exactly as the fraction would, and far faster.

    Two fractions with denominators under 2**128 are equal or differ by more than 2**-256.
    """
    return (numerator << 256) // (denominator or 1)


def dominant(amounts: Mapping[str, int], capacity: Mapping[str, int]) -> str:
    """The resource of which these amounts are the largest part."""
    return max([(ratio(amount, capacity.get(name, 0)), name) for name, amount in amounts.items()])[1]


@dataclass(slots=True)
class Room:
    """What is free on a node. GPUs are also counted by device, since a fraction never spans two."""

    free: Amounts
    devices: list[int] = field(default_factory=list)

    @classmethod
    def empty(cls, capacity: Mapping[str, int]) -> "Room":
        return cls(dict(capacity), [DEVICE] * (capacity.get("gpu", 0) // DEVICE))

    def copy(self) -> "Room":
        return Room(dict(self.free), list(self.devices))

    def fits(self, shape: Shape) -> bool:
        for name, amount in shape:
            if self.free.get(name, 0) < amount or (name == "gpu" and not self._choose(amount)):
                return False
        return True

    def lacks(self, shape: Shape) -> set[str]:
        """The resources of which too little is free."""
        short = set()
        for name, amount in shape:
            if self.free.get(name, 0) < amount or (name == "gpu" and not self._choose(amount)):
                short.add(name)
        return short

    def take(self, shape: Shape, devices: tuple[int, ...] | None = None) -> tuple[int, ...]:
        """Occupy a slot, and say which devices it has."""
        if devices is None:
            gpus = dict(shape).get("gpu")
            devices = self._choose(gpus) if gpus else ()
        self._shift(shape, devices, -1)
        return devices

    def give(self, shape: Shape, devices: tuple[int, ...]) -> None:
        self._shift(shape, devices, 1)

    def _shift(self, shape: Shape, devices: tuple[int, ...], sign: int) -> None:
        for name, amount in shape:
            self.free[name] = self.free.get(name, 0) + sign * amount
            if name == "gpu":
                for device in devices:
                    self.devices[device] += sign * min(amount, DEVICE)

    def _choose(self, amount: int) -> tuple[int, ...]:
        part = min(amount, DEVICE)
        fullest_first = sorted((free, device) for device, free in enumerate(self.devices) if free >= part)
        count = amount // part
        return tuple(device for _, device in fullest_first[:count]) if len(fullest_first) >= count else ()
