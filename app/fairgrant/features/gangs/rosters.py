"""From the arrivals of a gang's members to the roster that releases them."""

from collections.abc import Sequence
from ipaddress import ip_address

from fairgrant.api.orders import Peer, Roster
from fairgrant.api.sync import Arrival


class Unreachable(Exception):
    def __init__(self, rank: int, message: str) -> None:
        super().__init__(message)
        self.rank = rank


def form(nodes: Sequence[str], arrivals: Sequence[Arrival]) -> Roster:
    """Both are by rank."""
    is_spread = len({arrival["network"] for arrival in arrivals}) > 1
    gateways = {arrival["gateway"] for arrival in arrivals}
    members: list[Peer] = []
    for rank, (node, arrival) in enumerate(zip(nodes, arrivals, strict=True)):
        address = arrival["address"]
        if is_spread and ip_address(address).is_loopback:
            # An agent beside the server can be reached where the others reach the server.
            proven = [each for each in arrival["alternatives"] if each in gateways]
            if not proven:
                problem = f"node {node} offers only {address}, which members on other machines cannot reach"
                raise Unreachable(rank, f"{problem}; start its agent with --address")
            address = proven[0]
        port, devices = arrival["ports"]["member"], arrival["devices"]
        members.append({"node": node, "address": address, "port": port, "devices": devices})
    return {"members": members, "ports": arrivals[0]["ports"], "xgboost": arrivals[0].get("xgboost")}


def name_ranks(ranks: Sequence[int], nodes: Sequence[str]) -> str:
    named = ", ".join(f"{rank} on {nodes[rank]}" for rank in ranks[:5])
    rest = f" and {len(ranks) - 5} more" if ranks[5:] else ""
    return f"rank{'s' if ranks[1:] else ''} {named}{rest}"
