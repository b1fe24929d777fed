"""What each busy queue and user holds, beside what they are entitled to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from fairgrant.core import queries
from fairgrant.core.model import Amounts, Cluster, plus


@dataclass(slots=True)
class Share:
    used: Amounts = field(default_factory=dict)
    share: Amounts = field(default_factory=dict)


@dataclass(slots=True)
class Shares:
    queues: dict[str, Share]
    users: dict[str, Share]
    index: float | None


def current_shares(cluster: Cluster) -> Shares:
    """A user is entitled to an even part of each leaf's share, up to what they ask for there."""
    queues: dict[str, Share] = {}
    users: dict[str, Share] = defaultdict(Share)
    leaves = []
    for queue, share in queries.fair_shares(cluster).items() if cluster.jobs else ():
        if not (queue.usage or any(share.values())):
            continue
        queues[queue.path] = held = Share(dict(queue.usage), share)
        if queue.is_leaf:
            leaves.append(held)
        demands = {name: plus(member.usage, member.pending) for name, member in queue.users.items()}
        for name, member in queue.users.items():
            users[name].used = plus(users[name].used, member.usage)
        for resource, total in share.items():
            stakes = [queries.Stake(1, 0, demand.get(resource, 0)) for demand in demands.values()]
            for name, part in zip(demands, queries.divide(total, stakes), strict=True):
                users[name].share[resource] = users[name].share.get(resource, 0) + part
    return Shares(queues, dict(users), fairness_index(part_served(leaf.used, leaf.share) for leaf in leaves))


def fairness_index(served: Iterable[float | None]) -> float | None:
    """Jain's index. Holding more than a share counts as holding it, since only a shortfall does harm."""
    parts = [min(part, 1) for part in served if part is not None]
    squares = sum(part * part for part in parts)
    return sum(parts) ** 2 / (len(parts) * squares) if squares else None


def part_served(used: Mapping[str, float], share: Mapping[str, float]) -> float | None:
    """The part of a share that is held, by the resource of which most is held. None with no share."""
    return max((used.get(name, 0) / amount for name, amount in share.items() if amount), default=None)
