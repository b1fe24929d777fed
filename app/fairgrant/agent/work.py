"""Carrying out a run's orders: the turns, their runners, their journal and their logs."""

from __future__ import annotations

import selectors
from collections.abc import Callable
from dataclasses import InitVar, dataclass
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from fairgrant.agent.gangs.addresses import Addresses
from fairgrant.agent.gangs.member import WaitingMember
from fairgrant.agent.host import leftovers
from fairgrant.agent.host.accounts import NoAccount
from fairgrant.agent.host.state import StateFolder
from fairgrant.agent.notices import WarnOnce
from fairgrant.agent.runner import outputs, wire
from fairgrant.agent.shipping.transfers import Transfers
from fairgrant.agent.supervisor.plans import Planner
from fairgrant.agent.supervisor.runners import Runners
from fairgrant.agent.sync import pusher
from fairgrant.agent.sync.journal import Journal, disk_message
from fairgrant.agent.sync.link import Link
from fairgrant.agent.sync.session import Outcome
from fairgrant.agent.sync.turns import Log, Turn, Urgency

if TYPE_CHECKING:
    from fairgrant.api.orders import Launch, Roster, RunOrder


@dataclass(eq=False)
class Work:
    selector: InitVar[selectors.BaseSelector]
    _folder: StateFolder
    link: InitVar[Link]
    _planner: Planner
    _addresses: Addresses
    _on_news: Callable[[Urgency], None]
    _transfers: Transfers | None

    def __post_init__(self, selector: selectors.BaseSelector, link: Link) -> None:
        self.turns: dict[int, Turn] = {}
        self._members: dict[int, WaitingMember] = {}  # by turn, until it is released or over
        self._disk_trouble = WarnOnce()
        self._journal = Journal(self._folder.journal, self._disk_trouble)
        self._pusher = pusher.LogPusher(link, self._log_caught_up)
        self._runners = Runners(selector, self._folder.progress, self._update, self._runner_failed)
        self._runners.prestart()

    @property
    def busy(self) -> bool:
        return self._runners.busy

    @property
    def last_push_at(self) -> float:
        return self._pusher.last_push_at

    def recover(self) -> None:
        """Clear up after the run before, and take on the results that it did not get to report."""
        if self._folder.run:
            self._folder.kill_survivors()
        if self._transfers:
            self._transfers.recover()
        for turn in self._journal.load().values():
            if turn.private_folder:
                leftovers.remove(turn.private_folder, turn.ids)
            if turn.results:
                self.turns[turn.number] = turn
                self._pusher.offer(turn.logs.values())

    def forget(self) -> None:
        """Drop all that an earlier run left. Nothing may be running."""
        for turn in self.turns.values():
            turn.mark_stale()
        self.turns.clear()
        self._journal.compact([])
        self._folder.clear_scratch()

    def carry_out(self, outcome: Outcome, *, draining: bool) -> None:
        stopped = {order["turn"] for order in outcome.orders if order["kind"] == "stop"}
        for order in outcome.orders:
            if order["kind"] == "run":
                self._start(order, outcome.launches[order["launch"]], stopped=order["number"] in stopped)
                if draining:
                    self._runners.tell(order["number"], ("recall", None))
            elif order["kind"] == "publish":
                self._runners.tell(order["turn"], ("publish", order["attempts"]))
            elif order["kind"] == "stop":
                self._runners.tell(order["turn"], ("stop", "stopped"))
            else:
                self._runners.tell(order["turn"], ("recall", None))
        for release in outcome.releases:
            for number in release["turns"]:
                self._release(number, release["roster"])
        for turn in outcome.stale:
            self._runners.tell(turn.number, ("stop", "stopped"))
        self._journal.compact(self.turns.values())
        pusher.discard(outcome.finished_logs)

    def tell_all(self, command: wire.Command) -> None:
        for number in self.turns:
            self._runners.tell(number, command)

    def run_due(self, now: float) -> float:
        return min(self._runners.run_due(now), self._pusher.run_due(now))

    def close(self) -> None:
        self._runners.close()
        self._journal.close()

    def _start(self, order: RunOrder, launch: Launch, *, stopped: bool) -> None:
        number = order["number"]
        turn = self.turns[number] = Turn(number, f"{self._folder.logs}/{self._folder.run}-{number}")
        if stopped:
            turn.closed = True
            self._on_news(Urgency.NOW)
            return
        workspace = self._transfers.plan(launch) if self._transfers and "workspace" in launch else None
        try:
            plan = self._planner.plan(order, launch, turn.spool, workspace)
        except NoAccount as refusal:
            turn.tasks = [order["tasks"][0][0]]
            self._update(number, turn.failure(str(refusal), monotonic(), "no_account"))
            return
        turn.tasks = [task[0] for task in plan["tasks"]]
        if "gang_size" in launch:
            member = WaitingMember(launch, plan, self._addresses.arrival(self._planner.devices(order)))
            self._members[number], turn.waiting, plan["gang"] = member, True, member.first_phase()
        if plan["output"] and not workspace:
            turn.private_folder = outputs.private_folder(plan["output"])
            turn.ids = plan["account"]["ids"] if plan["account"] else None
            self._journal.record(turn, [])
        self._runners.start(number, plan)
        if self._transfers and workspace and not turn.over:
            self._transfers.open(number, launch, workspace["outbox"], partial(self._transferred, number))

    def _transferred(self, number: int, outcome: wire.Transfer) -> None:
        self._runners.tell(number, ("transferred", outcome))

    def _release(self, number: int, roster: Roster) -> None:
        if not (member := self._members.pop(number, None)):
            return
        self.turns[number].waiting = False
        interface = self._addresses.interface(roster["members"][member.rank]["address"])
        self._runners.tell(number, ("release", member.variables(roster, interface)))

    def _update(self, number: int, update: wire.Update) -> None:
        turn = self.turns[number]
        self._on_news(turn.update(update))
        if turn.waiting and turn.over:
            self._members.pop(number, None)
        if self._transfers and turn.over:
            self._transfers.close(number)
        elif self._transfers and "output" in update:
            self._transfers.send(number, update["output"])
        if not turn.stale and (update["results"] or turn.over):
            self._journal.record(turn, update["results"])
        self._pusher.offer(turn.logs[task, stream] for task, stream, _, _ in update["logs"])
        if update["disk_error"]:
            self._disk_trouble.say(disk_message(self._folder.path, update["disk_error"]))

    def _runner_failed(self, number: int, message: str) -> None:
        self._update(number, self.turns[number].failure(message, monotonic()))

    def _log_caught_up(self, log: Log) -> None:
        if (turn := self.turns.get(log.turn)) and (turn.results or turn.is_ready):
            self._on_news(Urgency.NOW if turn.closed else Urgency.SOON)
