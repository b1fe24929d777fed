"""Choosing a node: the tightest fit that the request may use, and would like."""

from collections.abc import Callable, Iterator, Set

from fairgrant.core.lifecycle import accounts, health, lifetimes
from fairgrant.core.model import NO_NAMES, Amounts, Cluster, Node, Request
from fairgrant.core.model.reasons import (
    AccountUnusable,
    AwaitsBetterNode,
    GangTooLarge,
    NoNodeSuits,
    NoRoom,
    Reserved,
    Unmapped,
)


def objection(cluster: Cluster, request: Request, node: Node) -> str | None:
    """What bars this request from a node that others of its kind could use."""
    if node.name in request.exclude:
        return "excluded"
    if lifetimes.ends_too_soon(node, request, cluster.now):
        return "ending too soon"
    owner = request.stage.job.owner
    return accounts.objection(cluster, owner, node) or health.objection(cluster, request, node)


def usable(cluster: Cluster, request: Request) -> Iterator[Node]:
    """The nodes that could ever hold the request, as things stand."""
    kind = request.kind
    nodes = (node for node in cluster.nodes.suitable(kind) if objection(cluster, request, node) is None)
    if not kind.gang:
        return nodes
    listed = list(nodes)
    return iter(listed if kind.fits_on(node.offer.capacity for node in listed) else ())


def usable_set(cluster: Cluster, request: Request) -> Set[Node]:
    """The suitable nodes that do not object, found by asking only those that might."""
    job, nodes = request.stage.job, cluster.nodes
    suitable = nodes.suitable(request.kind).keys()
    named = (nodes.by_name[name] for name in (*request.exclude, *job.streaks) if name in nodes.by_name)
    doubtful = (
        suitable if accounts.is_unmapped(cluster, job.owner) or request.copy else (*nodes.restricted, *named)
    )
    barred = {node for node in doubtful if objection(cluster, request, node)}
    return suitable - barred if barred else suitable


def choose(
    cluster: Cluster, request: Request, reserved: Callable[[Request, Node], Reserved | None]
) -> Node | NoRoom | Reserved | AwaitsBetterNode:
    suspects = cluster.suspects.get(request.stage.job.owner, NO_NAMES)
    if request.copy and any(cluster.nodes.with_room(request.kind)):
        suspects = suspects | _nodes_with_stragglers(request)
    best: tuple[tuple[bool, ...], Node] | None = None
    barrier = None
    for node in cluster.nodes.with_room(request.kind):
        if objection(cluster, request, node):
            continue
        if found := reserved(request, node):
            barrier = barrier or found
            continue
        name = node.name
        flaws = (name in request.avoid, bool(request.prefer) and name not in request.prefer, name in suspects)
        if not any(flaws):
            return node
        if best is None or flaws < best[0]:
            best = flaws, node
    if best is None:
        return barrier or NoRoom(request.kind)
    (avoided, unpreferred, _), node = best
    if cluster.now < request.patient_until:
        names = {other.name for other in usable(cluster, request)} - request.avoid
        wants_preferred = unpreferred and request.copy is None and not names.isdisjoint(request.prefer)
        if (avoided and names) or wants_preferred:
            return barrier or AwaitsBetterNode(
                request.prefer, request.avoid, request.patient_until - cluster.now
            )
    return node


def _nodes_with_stragglers(request: Request) -> frozenset[str]:
    stage = request.stage
    copied = (live[0] for task, live in stage.running.items() if len(live) > 1 or task in stage.copies)
    return frozenset(attempt.grant.node.name for attempt in copied)


def explain_accounts(cluster: Cluster, request: Request) -> Iterator[Unmapped | AccountUnusable]:
    """The nodes that would do for a request, were it not for its owner's account."""
    owner = request.stage.job.owner
    barred = [
        node
        for node in cluster.nodes.suitable(request.kind)
        if node.name not in request.exclude and accounts.objection(cluster, owner, node)
    ]
    if closed := [node for node in barred if accounts.is_closed(cluster, owner, node)]:
        offer = closed[0].offer
        names = tuple(node.name for node in closed if node.offer.account == offer.account)
        yield Unmapped(owner, names, offer.account if offer.accounts == "private" else None)
    elif barred:
        message, until = barred[0].refusals[owner]
        yield AccountUnusable(
            owner, tuple(node.name for node in barred), message, max(until - cluster.now, 0)
        )


def explain_unsuited(cluster: Cluster, request: Request) -> NoNodeSuits | GangTooLarge:
    kind, nodes = request.kind, list(cluster.nodes.by_name.values())
    ready = [node for node in nodes if node.state == "ready"]
    labelled = [node for node in ready if node.has_labels(kind)]
    largest: Amounts = {
        name: max((node.offer.capacity.get(name, 0) for node in labelled), default=0) for name, _ in kind.unit
    }
    fitting = [node for node in nodes if node.could_hold(kind) and node.state != "offline"]
    states = {node: objection(cluster, request, node) or node.state for node in fitting}
    states |= {node: "waiting for its agent to be upgraded" for node in fitting if node.offer.outdated}
    unavailable = tuple((node.name, state) for node, state in states.items() if state != "ready")
    if most := kind.most_on(node.offer.capacity for node, state in states.items() if state == "ready"):
        return GangTooLarge(kind, most, unavailable)
    return NoNodeSuits(kind, len(ready), len(labelled), largest, unavailable)
