"""The queue tree as rows of bars."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from fairgrant.api.units import to_outer
from fairgrant.api.views import QueueInfo
from fairgrant.core.model import Cluster, Kind
from fairgrant.dashboard import formats
from fairgrant.features.history.shares import part_served
from fairgrant.server import cluster_views


class Tree:
    """Every queue at one moment. Viewers share it, so nothing changes it."""

    def __init__(self, cluster: Cluster) -> None:
        self.capacity = to_outer(cluster.nodes.capacity)
        self.queues = {queue["path"]: queue for queue in cluster_views.queues(cluster)}
        for path, queue in self.queues.items():
            if queue["starved_since"] and _is_nearly_served(queue, cluster.queues[path].waiting):
                queue["starved_since"] = None
        self.children: dict[str, list[str]] = defaultdict(list)
        for path in self.queues:
            self.children[path.rpartition(".")[0]].append(path)
        self.resources = formats.in_order({"cpu", "memory", *self.capacity})
        self.busy = [queue for queue in self.queues.values() if queue["leaf"] and is_busy(queue)]
        starved = (queue for queue in self.queues.values() if queue["starved_since"])
        self.starved = sorted(starved, key=lambda queue: queue["starved_since"] or "")
        self.starved_below = Counter(
            queue["path"].rsplit(".", up)[0]
            for queue in self.starved
            for up in range(1, queue["path"].count(".") + 1)
        )

    def resource(self, wanted: str) -> str:
        return wanted if wanted in self.resources else "cpu"

    def walk(self, top: str, opened: Collection[str] | None, depth: int = 0) -> Iterator[tuple[str, int]]:
        """The paths below `top` with their depths, going into those that are opened, or with None all."""
        for path in self.children.get(top, ()):
            yield path, depth
            if opened is None or path in opened:
                yield from self.walk(path, opened, depth + 1)


@dataclass(frozen=True, slots=True)
class Bar:
    queue: QueueInfo
    label: str
    depth: int
    children: int
    used: float
    demand: float
    share: float
    minimum: float | None
    maximum: float | None
    verdict: tuple[str, str]


def is_busy(queue: QueueInfo) -> bool:
    return bool(queue["running_jobs"] or queue["waiting_jobs"])


def served(queue: QueueInfo) -> float | None:
    return part_served(queue["used"], queue["fair_share"])


def _is_nearly_served(queue: QueueInfo, waiting: Iterable[Kind]) -> bool:
    """Short only because tasks come whole, as at 7 of 7.5 CPUs. That comes and goes, and is no alarm."""

    def would_pass_share(kind: Kind) -> bool:
        used, share, task = queue["used"], queue["fair_share"], to_outer(dict(kind.shape))
        return any(used.get(name, 0) + amount > share.get(name, 0) for name, amount in task.items())

    return (served(queue) or 0) > 0.5 and all(map(would_pass_share, waiting))


def verdict(queue: QueueInfo) -> tuple[str, str]:
    """A tone and a few words. It weighs every resource, as the scheduler does."""
    part = served(queue)
    if not is_busy(queue):
        return "idle", "Idle"
    if queue["starved_since"]:
        return "starved", "Starved"
    if part is None:
        return ("over", "Above its share") if any(queue["used"].values()) else ("waiting", "Cannot start")
    if part < 0.95:
        return "under", f"{part:.0%} of its share"
    return ("over", "Above its share") if part > 1.05 else ("fair", "Has its share")


def bars(tree: Tree, rows: Iterable[tuple[str, int]], resource: str, nested: bool = True) -> list[Bar]:
    return [
        Bar(
            queue := tree.queues[path],
            path.rpartition(".")[2] if nested else formats.short(path),
            depth,
            len(tree.children.get(path, ())),
            queue["used"].get(resource, 0),
            queue["demand"].get(resource, 0),
            queue["fair_share"].get(resource, 0),
            queue["min_amounts"].get(resource),
            queue["max_amounts"].get(resource),
            verdict(queue),
        )
        for path, depth in rows
    ]


def scale(tree: Tree, rows: Sequence[Bar], resource: str) -> float:
    """What the full width stands for: the cluster, which among many queues is halved while every bar fits."""
    whole = tree.capacity.get(resource, 0)
    largest = max((max(row.used, row.share, row.minimum or 0) for row in rows), default=0)
    while len(tree.queues) > 12 and 0 < largest < whole * 0.4:
        whole /= 2
    return max(whole, largest)
