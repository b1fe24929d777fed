"""Whose work a node will run. Unless its agent trusts everyone, only admins may use the agent's account."""

from collections.abc import Mapping

from fairgrant.core.model import Attempt, Cluster, Node, Request

# The reason of an attempt that never began, because its node could not act as the owner's account.
REFUSED = "no_account"
# How soon that node is asked again, since nothing tells of an account that has been made there.
RETRY_SECONDS = 300.0


def assign(cluster: Cluster, accounts: Mapping[str, str | None] | None, admins: frozenset[str]) -> None:
    before, cluster.accounts, cluster.admins = cluster.accounts, accounts, admins
    if before is None or accounts is None or before is accounts:
        return
    for node in cluster.nodes.by_name.values():
        for user in [user for user in node.refusals if before.get(user, "") != accounts.get(user, "")]:
            del node.refusals[user]
        # So that drivers' idle grants are looked at again.
        if node.grants and (before != accounts or node.offer.accounts == "private"):
            cluster.touch_node(node)


def is_unmapped(cluster: Cluster, owner: str) -> bool:
    return cluster.accounts is not None and owner not in cluster.accounts


def is_closed(cluster: Cluster, owner: str, node: Node) -> bool:
    """Whether the node would have to lend its agent's account to someone who has no right to it."""
    if node.offer.accounts == "private" and cluster.accounts is not None:
        return owner not in cluster.admins and cluster.accounts.get(owner) != node.offer.account
    return node.offer.accounts == "mapped" and is_unmapped(cluster, owner)


def objection(cluster: Cluster, owner: str, node: Node) -> str | None:
    if is_closed(cluster, owner, node):
        return f"closed to {owner}, who has no account there"
    return f"unable to use the account of {owner}" if owner in node.refusals else None


def may_use_the_free_nodes(cluster: Cluster, request: Request) -> bool:
    owner = request.stage.job.owner
    return any(not objection(cluster, owner, node) for node in cluster.nodes.with_room(request.kind))


def note_refusal(cluster: Cluster, attempt: Attempt, message: str | None) -> None:
    node, owner = attempt.grant.node, attempt.grant.stage.job.owner
    if owner not in node.refusals:
        until = cluster.now + RETRY_SECONDS
        node.refusals[owner] = message or "no cause was given", until
        cluster.touch_node(node)
        cluster.at(until, _forget_refusal, node, owner)


def _forget_refusal(cluster: Cluster, node: Node, owner: str) -> None:
    if owner in node.refusals and node.refusals[owner][1] <= cluster.now:
        del node.refusals[owner]
