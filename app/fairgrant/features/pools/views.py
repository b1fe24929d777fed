"""Pools as the REST routes show them, and what they have to say of a waiting job."""

from collections.abc import Iterator, Sequence
from typing import cast

from fairgrant.api.features.pools import AllocationInfo, PoolInfo, PoolState
from fairgrant.api.units import format_resources, to_outer
from fairgrant.core import queries
from fairgrant.core.model import Cluster, Job, Request
from fairgrant.features.pools.autoscaler import Autoscaler, Host
from fairgrant.features.pools.demand import AgentModel, suited
from fairgrant.features.pools.records import Allocation, Backoff, Pool
from fairgrant.server.hooks import Worded
from fairgrant.server.wording import span
from fairgrant.store.reading.views import maybe_timestamp, timestamp

# The first are false or beside the point when an agent that suits is to be had.
_NO_NODE = (
    "no_nodes",
    "no_node_fits",
    "no_matching_label",
    "nodes_unavailable",
    "gang_too_large",
    "node_ends_soon",
)
_NO_ROOM = ("no_room", "reserved")
_POOLS_NAMED = 3


def describe(autoscaler: Autoscaler, pool: Pool, *, admin: bool) -> PoolInfo:
    """What an admin wrote, and what it printed, may hold a secret."""
    failure = _failure(autoscaler, pool)
    hidden = {} if admin else dict.fromkeys(("arguments", "setup", "program"))
    info = {
        "name": pool.name,
        "state": _state(pool, failure),
        **pool.settings.model_dump(),
        **hidden,
        "queued": len(pool.coming),
        "running": sum(each.state == "running" for each in pool.allocations),
        "failure": failure
        and {
            "message": failure.message,
            "log": failure.output if admin else None,
            "count": failure.count,
            "at": timestamp(failure.at),
            "retry_at": timestamp(failure.retry_at),
        },
        "allocations": [_allocation(each, admin) for each in reversed(pool.allocations)],
    }
    return cast(PoolInfo, info)


def states(_: Cluster, pools: Host) -> set[PoolState]:
    """Of the pools that may start agents."""
    autoscaler = pools.autoscaler
    return {_state(each, _failure(autoscaler, each)) for each in autoscaler.pools.values() if each.limit}


def _failure(autoscaler: Autoscaler, pool: Pool) -> Backoff | None:
    state = autoscaler.providers.get(pool.settings.provider)
    return next((each for each in (state and state.trouble, pool.backoff) if each and each.message), None)


def _state(pool: Pool, failure: Backoff | None) -> PoolState:
    if not pool.limit:
        return "removing" if pool.removed else "paused"
    return "failing" if failure else "active" if pool.live else "idle"


def _allocation(each: Allocation, admin: bool) -> AllocationInfo:
    return {
        "node": each.node,
        "id": each.provider_id,
        "state": "failed" if each.failed and each.state == "ended" else each.state,
        "detail": each.detail,
        "log": each.output if admin else None,
        "submitted_at": timestamp(each.submitted_at),
        "started_at": maybe_timestamp(each.started_at),
        "ended_at": maybe_timestamp(each.ended_at),
    }


def with_pools(pools: Host, cluster: Cluster, job: Job, worded: list[Worded]) -> list[Worded]:
    """A job's reasons, where those of a stage that lacks a node say what the pools are doing about it."""
    if not pools.autoscaler.pools:
        return worded
    models = [
        AgentModel(each, as_root=pools.as_root)
        for _, each in sorted(pools.autoscaler.pools.items())
        if not each.removed
    ]
    for name in dict.fromkeys(stage for stage, (code, _) in worded if stage and code in _NO_NODE + _NO_ROOM):
        request = next((each for each in job.stages[name].requests.values() if each.wanted), None)
        if request is None:
            continue
        own = [each for each in worded if each[0] == name]
        place, has_node = worded.index(own[0]), not any(code in _NO_NODE for _, (code, _) in own)
        if able := _able(cluster, models, request):
            news = [_progress(pools.autoscaler, each.pool, cluster.now) for each in able[:_POOLS_NAMED]]
            rest = [each for each in worded[place:] if each[0] != name or each[1][0] not in _NO_NODE]
            worded = [*worded[:place], *((name, each) for each in news), *rest]
        elif not has_node:
            causes = list(_misfits(cluster, models[:_POOLS_NAMED], request))
            worded = [*worded, *((name, ("pool_unsuited", cause)) for cause in causes)]
    return worded


def _able(cluster: Cluster, models: Sequence[AgentModel], request: Request) -> list[AgentModel]:
    found, kind = suited(cluster, models, request), request.kind
    if not kind.gang:
        return found
    names = {each.node for model in found for each in model.pool.live}
    others = (
        node for node in cluster.nodes.by_name.values() if node.name not in names and node.state == "ready"
    )
    most = kind.most_on(node.offer.capacity for node in others if node.could_hold(kind))
    most += sum(kind.most_on([model.capacity]) * model.pool.limit for model in found)
    return found if most >= kind.gang else []


def _progress(autoscaler: Autoscaler, pool: Pool, now: float) -> tuple[str, str]:
    coming, failure = pool.coming, _failure(autoscaler, pool)
    if failure and not coming:
        wait = failure.retry_at - now
        cause, when = str(failure.message).rstrip("."), f"in {span(wait)}" if wait > 0 else "due"
        return "pool_failing", (
            f"It waits for pool {pool.name}, which is failing. The cause: {cause}. "
            f"The next try is {when}; see `fairgrant pools show {pool.name}`."
        )
    if coming:
        queued = [each for each in coming if each.state == "queued"]
        counts = {"queued": len(queued), "starting": len(coming) - len(queued)}
        details = ", ".join(sorted({each.detail for each in queued if each.detail})[:3])
        news = " and ".join(f"{count} {word}" for word, count in counts.items() if count)
        news = f"It has {news} in {pool.settings.provider}{f' ({details})' if details else ''}."
    elif len(pool.live) >= pool.limit:
        return "pool_at_limit", (
            f"Pool {pool.name} has all the agents that it may have, {pool.limit}. "
            "It starts another when one leaves, or when an admin raises its max_agents."
        )
    else:
        news = "It asks for them as soon as the queue's limits allow."
    return "pool_starting", f"It waits for agents of pool {pool.name}. {news}"


def _misfits(cluster: Cluster, models: Sequence[AgentModel], request: Request) -> Iterator[str]:
    kind = request.kind
    labels = ", ".join(f"{key}={value}" for key, value in kind.labels)
    for model in models:
        pool = model.pool
        size = format_resources(pool.settings.resources)
        if "memory" in dict(kind.shape) and "memory" not in model.capacity:
            size += " and no stated memory"
        cause = {
            "labels": f"its agents lack the label {labels}",
            "size": f"its agents have {size}, and a task needs {format_resources(to_outer(dict(kind.unit)))}",
            "account": (
                f"{request.stage.job.owner} has no account that its agents can use, "
                "and it is not set to --trust-everyone"
            ),
            "time": (
                f"its agents take tasks of up to {span(model.longest_task)}, "
                f"and these need {span(queries.seconds_needed(request))}"
            ),
            None: f"its {pool.limit} agents could not hold the gang" if pool.limit else "it is paused",
        }[model.misfit(cluster, request)]
        yield f"Pool {pool.name} starts nothing for it: {cause}."
