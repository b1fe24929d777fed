"""One run's side of the sync exchange: what to send, and what a reply means. No I/O and no clock."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from fairgrant.agent.sync.turns import Log, Turn, ends
from fairgrant.api import sync
from fairgrant.api.limits import MIB

if TYPE_CHECKING:
    from fairgrant.api.orders import Launch, Order, Release, SyncReply

State = Literal["ready", "draining", "leaving"]

REQUEST_BYTES = 2 * MIB
LAUNCHES_KEPT = 32


@dataclass(frozen=True, slots=True)
class Exchange:
    """A request on its way. It keeps the launches that it advertised, whatever is evicted meanwhile."""

    request: sync.SyncRequest
    launches: dict[str, Launch]
    cut: bool  # there is more to report than fitted


@dataclass(slots=True)
class Outcome:
    orders: list[Order] = field(default_factory=list)
    launches: dict[str, Launch] = field(default_factory=dict)
    releases: list[Release] = field(default_factory=list)
    stale: list[Turn] = field(default_factory=list)
    finished_logs: list[Log] = field(default_factory=list)


class Session:
    def __init__(
        self, agent: str, cluster: str | None, run: int, offer: sync.Offer, turns: dict[int, Turn]
    ) -> None:
        self.cluster = cluster
        self.run = run
        self.sequence = 0
        self.applied = 0
        self.turns = turns
        self._agent = agent
        self._offer = offer
        self._launches: dict[str, Launch] = {}

    def request(self, state: State, now: float, *, hold: bool) -> Exchange:
        # Results never ride on a held request, whose acknowledgement may be long in coming.
        budget = 0 if hold else REQUEST_BYTES
        reports = []
        for turn in self.turns.values():
            report, size = turn.report(budget)
            reports.append(report)
            budget -= size
        self.sequence += 1
        request: sync.SyncRequest = {
            "protocol": sync.VERSION,
            "cluster": self.cluster,
            "agent": self._agent,
            "run": self.run,
            "sequence": self.sequence,
            "clock": now,
            "applied": self.applied,
            "offer": self._offer,
            "state": state,
            "turns": reports,
            "launches": list(self._launches),
            "hold": hold,
        }
        return Exchange(request, dict(self._launches), cut=budget <= 0 and not hold)

    def accept(self, exchange: Exchange, reply: SyncReply) -> Outcome:
        """Take the acknowledgement, and pick out the orders that are new."""
        self.cluster = reply["cluster"]
        outcome = Outcome(launches=exchange.launches | reply["launches"], releases=reply.get("releases", []))
        for report in exchange.request["turns"]:
            if turn := self.turns.get(report["turn"]):
                outcome.finished_logs += turn.acknowledge(report)
                if ends(report):
                    del self.turns[turn.number]
        for number in reply["stale"]:
            if (turn := self.turns.get(number)) and not turn.stale:
                turn.mark_stale()
                outcome.stale.append(turn)
        outcome.orders = [order for order in reply["orders"] if order["number"] > self.applied]
        self.applied = max(self.applied, reply["through"])
        for order in outcome.orders:
            if order["kind"] == "run":
                self._remember(order["launch"], outcome.launches[order["launch"]])
        return outcome

    def _remember(self, key: str, launch: Launch) -> None:
        self._launches.pop(key, None)
        self._launches[key] = launch
        if len(self._launches) > LAUNCHES_KEPT:
            del self._launches[next(iter(self._launches))]
