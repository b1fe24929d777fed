"""Which requests may speak for a node.

The shared token lets any machine join, so it proves nothing about which node is calling. The identity in the
agent's state folder does: no route shows it, and a live node belongs to one.
"""

import hmac

from fairgrant.core.model import Node
from fairgrant.server.auth.accounts import Accounts, Caller
from fairgrant.server.problems import Problem


def check_token(accounts: Accounts, caller: Caller, name: str) -> None:
    if caller.node not in (None, name):
        message = f"this token is for the node {caller.node}; start the agent with --name {caller.node}"
        raise Problem(403, "wrong_node", message)
    if caller.node is None and name in accounts.reserved_nodes:
        message = f"the node {name} has a token of its own; use that one, or choose another --name"
        raise Problem(403, "wrong_node", message)


def check_identity(node: Node, identity: str) -> None:
    """To any other agent, the node's turns are as stale as those of a run that has ended."""
    if not hmac.compare_digest(node.agent.encode(), identity.encode()):
        raise Problem(410, "stale_turn", "this attempt is not this agent's; drop its log")
