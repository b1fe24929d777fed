"""Nodes coming and going."""

from fairgrant.core.lifecycle import health, reports, slots
from fairgrant.core.model import Cluster, Node, Offer, Refusal, Room

DEPARTED_SECONDS = 600.0


def register(cluster: Cluster, name: str, agent: str, run: int, offer: Offer) -> Node:
    """Find the node that an agent speaks for, making or restarting it if need be."""
    node = cluster.nodes.by_name.get(name)
    if node is None:
        # It may be a forgotten node with stale work, so it takes grants only once it has been heard.
        node = Node(name, agent, run, offer, Room.empty(offer.capacity), presence="lost")
        cluster.touch_node(node)
    elif node.agent != agent and node.presence == "present":
        message = f"another agent is already running as {name!r}; stop it, or choose another --name"
        raise Refusal("conflict", "name_taken", message)
    elif node.agent == agent and run < node.run:
        message = f"a newer agent with this state folder is running as {name!r}; give each its own --state"
        raise Refusal("conflict", "stale_run", message)
    elif (node.agent, node.run) != (agent, run):
        lose(cluster, node, "its agent was restarted")
        node.agent, node.run, node.offer, node.room = agent, run, offer, Room.empty(offer.capacity)
        node.presence, node.leaving, node.fence = "present", False, 0
        node.refusals.clear()
        cluster.touch_node(node)
    elif node.offer.outdated != offer.outdated:
        node.offer = offer  # The server has been upgraded under it.
        cluster.touch_node(node)
    node.seen_at = cluster.now
    return node


def wind_down(cluster: Cluster, node: Node) -> None:
    """The agent is shutting down: it finishes what it has, and takes no more."""
    if not node.leaving:
        node.leaving = True
        cluster.touch_node(node)


def leave(cluster: Cluster, node: Node) -> None:
    lose(cluster, node, "its agent left")
    node.presence = "offline"


def lose(cluster: Cluster, node: Node, why: str) -> None:
    """Give up on a node's attempts, and free what its grants held."""
    node.presence, node.fence = "lost", cluster.counters.order
    node.gpu_readings = ()
    cluster.touch_node(node)
    for grant in list(node.grants.values()):
        grant.revoked = True
        slots.tell_driver(cluster, grant, "node_lost")
        reports.return_backlog(cluster, grant)
        if grant.attempt:
            reports.end_attempt(
                cluster, grant.attempt, "lost", "node_lost", f"node {node.name} was lost: {why}"
            )
        slots.vacate(cluster, grant)


def find_node(cluster: Cluster, name: str) -> Node:
    if name not in cluster.nodes.by_name:
        raise Refusal("missing", "no_such_node", f"there is no node {name!r}; `fairgrant nodes` lists them")
    return cluster.nodes.by_name[name]


def drain(cluster: Cluster, node: Node) -> None:
    node.drained = True
    cluster.touch_node(node)
    for grant in node.grants.values():
        slots.recall(cluster, grant)


def resume(cluster: Cluster, node: Node) -> None:
    node.drained = False
    node.refusals.clear()
    health.lift_all(cluster, node)
    cluster.touch_node(node)


def forget(cluster: Cluster, node: Node) -> None:
    if node.presence == "present":
        raise Refusal("conflict", "node_present", f"node {node.name!r} is connected; stop its agent first")
    del cluster.nodes.by_name[node.name]
    cluster.changes.nodes[node.name] = None


def forget_departed(cluster: Cluster) -> None:
    """Nodes that were to end do not come back, and would pile up. A drain is kept in case one does."""
    for node in list(cluster.nodes.by_name.values()):
        if node.ends_at is not None and node.presence != "present" and not node.drained:
            gone_at = node.seen_at if node.presence == "offline" else node.ends_at
            if cluster.now > gone_at + DEPARTED_SECONDS:
                forget(cluster, node)
