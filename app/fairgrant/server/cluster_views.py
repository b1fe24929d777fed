"""Queues and nodes as the REST routes show them, read from the core."""

from collections.abc import Mapping
from typing import Any, cast

from fairgrant.api.queues import QueueSettings
from fairgrant.api.units import to_outer
from fairgrant.api.views import GpuInfo, NodeInfo, QueueInfo
from fairgrant.core import queries
from fairgrant.core.model import (
    DEVICE,
    EVERYONE,
    Amounts,
    Cluster,
    GpuReading,
    Job,
    Node,
    Queue,
    QueueRules,
    plus,
)
from fairgrant.store.reading.views import maybe_timestamp, timestamp

_DEFAULTS = QueueSettings().model_dump()


def queues(cluster: Cluster) -> list[QueueInfo]:
    """Every queue, parents first."""
    return _describe(cluster, cluster.root)


def queues_if(cluster: Cluster, tree: Mapping[str, QueueRules]) -> list[QueueInfo]:
    """The queues as they would stand under other settings, with the present work."""
    return _describe(cluster, queries.trial_queues(cluster, tree))


def _describe(cluster: Cluster, root: Queue) -> list[QueueInfo]:
    capacity, tree = cluster.nodes.capacity, list(root.walk())
    real = {queue.path: demand for queue, demand in queries.recent_demands(cluster).items()}
    fair = queries.split_shares(
        root, capacity, {queue: real[queue.path] for queue in tree if queue.path in real}
    )
    steady = queries.split_shares(root, capacity, None)
    nothing = dict.fromkeys(sorted({"cpu", "memory", *capacity}), 0)
    infos: dict[Queue, dict[str, Any]] = {}
    for queue in reversed(tree):
        live = cluster.queues.get(queue.path, queue)
        below = [infos[child] for child in queue.children.values()]
        by_user: dict[str, Amounts] = {}
        for leaf in live.walk():
            for name, member in leaf.users.items():
                if member.usage:
                    by_user[name] = plus(by_user.get(name, {}), member.usage)
        infos[queue] = {
            "path": queue.path,
            **_DEFAULTS,
            **queue.rules.written,
            "leaf": queue.is_leaf,
            "automatic": queue.automatic,
            "used": to_outer(nothing | live.usage),
            "demand": to_outer(nothing | plus(live.usage, live.pending)),
            "fair_share": to_outer(nothing | fair[queue]),
            "steady_share": to_outer(nothing | steady[queue]),
            "min_amounts": to_outer(queue.minimum),
            "max_amounts": to_outer(queue.maximum),
            "used_by_user": {name: to_outer(usage) for name, usage in sorted(by_user.items())},
            "running_jobs": live.running_jobs + sum(each["running_jobs"] for each in below),
            "waiting_jobs": len(live.jobs) - live.running_jobs + sum(each["waiting_jobs"] for each in below),
            "starved_since": maybe_timestamp(live.starved_since),
        }
    return [cast(QueueInfo, infos[queue]) for queue in tree]


def _gpus(node: Node) -> list[GpuInfo]:
    parts: list[dict[Job, list[int]]] = [{} for _ in node.room.devices]
    for grant in node.grants.values() if parts else ():
        for device in grant.devices:
            parts[device].setdefault(grant.stage.job, []).append(min(dict(grant.shape)["gpu"], DEVICE))
    readings = dict(enumerate(node.gpu_readings))
    return [
        {
            "name": reading.name,
            "model": reading.model,
            "memory": reading.memory,
            "memory_used": reading.memory_used,
            "busy": reading.busy,
            "granted": (DEVICE - node.room.devices[place]) / DEVICE,
            "holders": [
                {"job": job.id, "owner": job.owner, "tasks": len(held), "granted": sum(held) / DEVICE}
                for job, held in by_job.items()
            ],
        }
        for place, by_job in enumerate(parts)
        for reading in [readings.get(place) or GpuReading(str(place))]
    ]


def node(node: Node) -> NodeInfo:
    capacity = node.offer.capacity
    return {
        "name": node.name,
        "state": node.state,
        "capacity": to_outer(capacity),
        "used": to_outer({name: amount - node.room.free[name] for name, amount in capacity.items()}),
        "labels": dict(node.offer.labels),
        "gpus": _gpus(node),
        "grants": len(node.grants),
        "slow": node.slow,
        "quarantines": [
            {
                "user": None if user == EVERYONE else user,
                "since": timestamp(each.since),
                "until": timestamp(each.until),
                "evidence": list(each.evidence),
            }
            for user, each in node.quarantines.items()
        ],
        "accounts": node.offer.accounts,
        "account": node.offer.account,
        "enforcement": node.offer.enforcement,
        "unusable_accounts": {user: message for user, (message, _) in node.refusals.items()},
        "host": node.offer.host,
        "version": node.offer.version,
        "outdated": node.offer.outdated,
        "last_seen_at": timestamp(node.seen_at),
        "ends_at": maybe_timestamp(node.ends_at),
    }
