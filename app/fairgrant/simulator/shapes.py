"""The simulated cluster's nodes, and how a logged job fits onto them."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from fairgrant.api import limits
from fairgrant.api.units import to_inner
from fairgrant.core.model import DEVICE, Amounts, Kind, shape_of


class Machines:
    """`nodes` are in cores and bytes. A job's need of a resource that no node states is ignored."""

    def __init__(self, nodes: Sequence[Mapping[str, float]]) -> None:
        self.capacities = [to_inner(node) for node in nodes]
        self.resources = {name for node in nodes for name in node}
        self.kind_for = lru_cache(maxsize=4096)(self._kind_for)

    def _kind_for(self, cpu: float, memory: float, gpu: float, nodes: int) -> Kind | None:
        """One task if it fits a node, or else a gang of the fewest equal members. None if nothing does."""
        amounts = {"cpu": cpu, "memory": memory, "gpu": gpu}
        total = to_inner({name: amount for name, amount in amounts.items() if name in self.resources})
        if not any(total.values()):
            total = {"cpu": 1}
        most = min(len(self.capacities), limits.GANG_MEMBERS)
        for members in (*range(min(nodes, most), most + 1), *range(1, min(nodes, most))):
            kind = Kind(shape_of(_part(total, members)), gang=members, per_node=1)
            if kind.fits_on(self.capacities):
                return kind if members > 1 else Kind(kind.shape)
        return None


def _part(total: Amounts, members: int) -> Amounts:
    part = {name: -(-amount // members) for name, amount in total.items()}
    if members > 1 or part.get("gpu", 0) > DEVICE:
        part["gpu"] = -(-part.get("gpu", 0) // DEVICE) * DEVICE
    return part
