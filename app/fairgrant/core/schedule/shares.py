"""What each queue is entitled to. Shares are shown and drive preemption; the order of service needs none."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fairgrant.core.model import Amounts, Cluster, Queue, add, ratio
from fairgrant.core.schedule import admission

_FEW_GROUPS, _GROUPS_A_SECOND = 500, 5000


class Stake(NamedTuple):
    weight: int
    floor: int
    ceiling: int


def divide(total: int, stakes: Sequence[Stake]) -> list[int]:
    """Find the level at which weight times level, held between floor and ceiling, adds up to the total.

    Floors that add up to more are scaled down. Parts are rounded down, so they never exceed the total.
    """
    floors = [min(stake.floor, stake.ceiling) for stake in stakes]
    fixed = sum(floors)
    if fixed >= total:
        return [floor * total // fixed if fixed else 0 for floor in floors]
    # As the level rises each part starts to grow at its floor and stops at its ceiling.
    bends = sorted(
        (ratio(amount, stake.weight), sign < 0, amount, stake.weight, sign)
        for stake, floor in zip(stakes, floors, strict=True)
        if stake.weight
        for amount, sign in ((floor, 1), (stake.ceiling, -1))
    )
    growing = 0
    for _, _, amount, weight, sign in bends:
        if growing and fixed * weight + growing * amount >= total * weight:
            return [
                min(max(stake.weight * (total - fixed) // growing, floor), stake.ceiling)
                for stake, floor in zip(stakes, floors, strict=True)
            ]
        fixed -= sign * amount
        growing += sign * weight
    return [stake.ceiling if stake.weight else floor for stake, floor in zip(stakes, floors, strict=True)]


def split(root: Queue, capacity: Amounts, demands: Mapping[Queue, Amounts] | None) -> dict[Queue, Amounts]:
    """Divide each resource down the tree. With no demands every queue counts, which gives steady shares."""
    queues = list(root.walk())
    shares: dict[Queue, Amounts] = {queue: {} for queue in queues}
    for name, total in capacity.items():
        ceilings: dict[Queue, int] = {}
        for queue in reversed(queues):
            if demands is None:
                wanted = total
            elif queue.children:
                wanted = sum(ceilings[child] for child in queue.children.values())
            else:
                wanted = demands.get(queue, {}).get(name, 0)
            ceilings[queue] = min(wanted, queue.maximum.get(name, wanted))
        shares[root][name] = min(total, ceilings[root])
        for queue in queues:
            if children := list(queue.children.values()):
                stakes = [Stake(each.weight, each.minimum.get(name, 0), ceilings[each]) for each in children]
                for child, part in zip(children, divide(shares[queue][name], stakes), strict=True):
                    shares[child][name] = part
    return shares


def real_demands(cluster: Cluster) -> dict[Queue, Amounts]:
    """What each leaf holds and could be given. Work that cannot start must not earn its queue a share."""
    cluster.root.refresh()
    demands = {}
    for queue in cluster.queues.values():
        if not queue.jobs:
            continue
        demands[queue] = dict(queue.usage)
        for head in queue.heads():
            if head.group and admission.could_start(cluster, head):
                add(demands[queue], head.kind.shape, head.group.wanted)
    return demands


def recent_demands(cluster: Cluster) -> dict[Queue, Amounts]:
    """For showing. A long waiting line is gone through only so often: every second, for 5,000 groups."""
    if cluster.now >= cluster.shown_demands[0]:
        groups = count_groups(cluster)
        seconds = groups / _GROUPS_A_SECOND if groups > _FEW_GROUPS else 0
        cluster.shown_demands = cluster.now + seconds, real_demands(cluster)
    return cluster.shown_demands[1]


def count_groups(cluster: Cluster) -> int:
    return sum(len(user.groups) for queue in cluster.queues.values() for user in queue.users.values())


def fair_shares(cluster: Cluster) -> dict[Queue, Amounts]:
    return split(cluster.root, cluster.nodes.capacity, recent_demands(cluster))
