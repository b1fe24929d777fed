"""Which requests may speak for a node.

The shared token lets any machine join, so it proves nothing about which node is calling. The identity in the
agent's state folder does: no route shows it, and a live node belongs to one.
"""

import hmac

from fairgrant.core import queries
from fairgrant.core.model import Cluster, Grant
from fairgrant.server.auth.accounts import Accounts, Caller
from fairgrant.server.problems import Problem


def check_token(accounts: Accounts, caller: Caller, name: str) -> None:
    if caller.node not in (None, name):
        message = f"this token is for the node {caller.node}; start the agent with --name {caller.node}"
        raise Problem(403, "wrong_node", message)
    if caller.node is None and name in accounts.reserved_nodes:
        message = f"the node {name} has a token of its own; use that one, or choose another --name"
        raise Problem(403, "wrong_node", message)


def find_grant(name: str, identity: str, turn: int, cluster: Cluster) -> Grant:
    """To any other agent, the node's turns are as stale as those of a run that has ended."""
    node = queries.find_node(cluster, name)
    if hmac.compare_digest(node.agent.encode(), identity.encode()):
        for grant in node.grants.values():
            if grant.turn == turn:
                return grant
    raise stale_turn()


def stale_turn() -> Problem:
    return Problem(
        410, "stale_turn", "this attempt has ended, or is another agent's; drop its logs and files"
    )
