"""Nodes that will not last, such as agents in another scheduler's allocation."""

from fairgrant.core.model import Cluster, Node, Request
from fairgrant.core.model.reasons import EndsTooSoon

# Each sync gives the end afresh, shifted by its own delay. Only a larger change is news.
_JITTER_SECONDS = 5.0


def note_end(cluster: Cluster, node: Node, ends_at: float | None) -> None:
    known = node.ends_at
    if known != ends_at and (known is None or ends_at is None or abs(known - ends_at) > _JITTER_SECONDS):
        node.ends_at = ends_at
        cluster.touch_node(node)


def seconds_needed(request: Request) -> float:
    """Its time limit, or else what its stage's tasks have taken. Other jobs' times could bar it for ever."""
    stage = request.stage
    return stage.rules.time_limit or (stage.timing and stage.timing.typical) or 0.0


def ends_too_soon(node: Node, request: Request, start: float) -> bool:
    return node.ends_at is not None and start + seconds_needed(request) >= node.ends_at


def explain(cluster: Cluster, request: Request) -> EndsTooSoon | None:
    suitable = cluster.nodes.suitable(request.kind)
    ends = {node.name: node.ends_at or 0 for node in suitable if ends_too_soon(node, request, cluster.now)}
    if not ends:
        return None
    longest, has_limit = max(*ends.values(), cluster.now) - cluster.now, bool(request.stage.rules.time_limit)
    return EndsTooSoon(tuple(ends), longest, seconds_needed(request), has_limit)
