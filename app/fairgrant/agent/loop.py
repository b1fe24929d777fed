"""The agent's one loop: it joins, keeps in sync, and leaves."""

from __future__ import annotations

import math
import os
import selectors
import signal
import time
from contextlib import suppress
from dataclasses import InitVar, dataclass
from enum import Enum, auto
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, cast

from fairgrant.agent.gangs.addresses import Addresses
from fairgrant.agent.host.gpus import GpuMonitor
from fairgrant.agent.host.state import StateFolder
from fairgrant.agent.lifetime import Lifetime
from fairgrant.agent.notices import AgentError, WarnOnce, log
from fairgrant.agent.shipping.transfers import Transfers
from fairgrant.agent.supervisor.plans import Planner
from fairgrant.agent.sync.link import Answer, Link
from fairgrant.agent.sync.pacing import Pacing
from fairgrant.agent.sync.session import Exchange, Session, State
from fairgrant.agent.sync.turns import Urgency
from fairgrant.agent.work import Work
from fairgrant.api import sync, units

if TYPE_CHECKING:
    from fairgrant.api.orders import SyncReply

# How long an agent that has been asked to go, and runs nothing, waits for the server.
_UNREACHABLE_SECONDS = 2
_SLOW_SECONDS = 10
_PARENT_CHECK_SECONDS = 0.5
_CHECK_ADDRESS = "Check that it runs, and that --url or FAIRGRANT_URL names it"
_REMEDIES = {
    "name_taken": "Give this agent another --name, or the --state folder that the name was used with",
    "stale_run": "Another agent has a copy of this state folder; give each a --state of its own",
    "wrong_protocol": "Install the same version of Fairgrant as the server has",
}


class Phase(Enum):
    REPLAYING = auto()  # reporting the journal under the number of the run that wrote it
    WORKING = auto()
    ABANDONING = auto()  # the server is of another cluster; waiting for the old one's tasks to stop


_HOLDS = {Phase.REPLAYING: [False], Phase.WORKING: [False, True], Phase.ABANDONING: []}


@dataclass(eq=False)
class Agent:
    _name: str
    _offer: sync.Offer
    planner: InitVar[Planner]
    _addresses: Addresses
    _folder: StateFolder
    _link: Link
    _parent: int | None  # it leaves once that process has died and nothing is running
    _gpus: GpuMonitor | None = None
    _lifetime: Lifetime | None = None
    transfers: InitVar[Transfers | None] = None

    def __post_init__(self, planner: Planner, transfers: Transfers | None) -> None:
        folder, link = self._folder, self._link
        self._selector = selectors.DefaultSelector()
        self._selector.register(link.wakeup_fd, selectors.EVENT_READ, link.deliver)
        self._pacing = Pacing()
        self._work = Work(self._selector, folder, link, planner, self._addresses, self._news, transfers)
        self._outage = WarnOnce()
        self._phase = Phase.REPLAYING
        self._session = Session(folder.agent, folder.cluster, folder.run, self._offer, self._work.turns)
        self._joined = False
        self._signals = -1  # the pipe that they are written to
        self._interruptions = 0
        self._drain_answered = False
        self._waiting_since = math.inf
        self._done = False

    def run(self) -> None:
        self._catch_signals()
        try:
            self._recover()
            while not self._done:
                wake_at = self._run_due(monotonic())
                for key, events in self._selector.select(min(max(wake_at - monotonic(), 0), 60)):
                    key.data(events)
                if self._lifetime:
                    # A handler runs after the wait, which may show the tasks' ends but not their cause.
                    self._read_signals()
        finally:
            self._work.close()

    def _recover(self) -> None:
        self._work.recover()
        self._session.applied = max(self._work.turns, default=0)
        self._session.sequence = time.time_ns() // 1_000_000  # above any that the old run used

    def _run_due(self, now: float) -> float:
        """Do what is due, and say when to wake."""
        wake_at = self._work.run_due(now)
        if self._phase is not Phase.WORKING and self._may_begin_run():
            self._begin_run()
        wake_at = min(wake_at, self._watch_lifetime(now), self._consider_leaving(now))
        for hold in _HOLDS[self._phase]:
            if now >= self._pacing.due_at(hold=hold):
                self._send(now, hold=hold)
            wake_at = min(wake_at, self._pacing.due_at(hold=hold))
        return wake_at

    def _watch_lifetime(self, now: float) -> float:
        if self._lifetime is None:
            return math.inf
        idle = not (self._work.turns or self._work.busy)
        due, wake_at = self._lifetime.review(now, self._interruptions, joined=self._joined, idle=idle)
        while self._interruptions < due:
            self._interrupt()
        return wake_at

    def _consider_leaving(self, now: float) -> float:
        if self._work.busy:
            self._waiting_since = math.inf
            return math.inf
        if self._parent and not self._interruptions:
            if os.getppid() == self._parent:
                return now + _PARENT_CHECK_SECONDS
            self._interrupt()
        if not self._interruptions:
            return math.inf
        self._waiting_since = min(self._waiting_since, now)
        patience = _SLOW_SECONDS if self._pacing.in_contact else _UNREACHABLE_SECONDS
        give_up_at = max(self._waiting_since, self._work.last_push_at) + patience
        if now >= give_up_at:
            if self._work.turns:
                log.warning("leaving with results that the server has not taken; the next start sends them")
            self._done = True
        return give_up_at

    def _may_begin_run(self) -> bool:
        return not self._work.busy and not any(turn.results for turn in self._work.turns.values())

    def _begin_run(self) -> None:
        folder = self._folder
        try:
            self._work.forget()
            run = folder.next_run()
        except OSError as error:
            raise folder.unusable(error) from None
        self._session = Session(folder.agent, folder.cluster, run, self._offer, self._work.turns)
        self._phase = Phase.WORKING
        self._joined = self._drain_answered = False
        self._pacing = Pacing()

    def _news(self, urgency: Urgency) -> None:
        self._pacing.news(urgency, monotonic())

    def _state(self) -> State:
        if self._phase is Phase.REPLAYING:
            return "draining"
        if not self._interruptions:
            return "ready"
        return "leaving" if self._drain_answered and not self._work.turns else "draining"

    def _send(self, now: float, *, hold: bool) -> None:
        exchange = self._session.request(self._state(), now, hold=hold)
        if hold and self._gpus and self._gpus.readings:
            exchange.request["gpus"] = self._gpus.readings
        if self._lifetime:
            self._lifetime.amend(exchange.request)
        seconds = self._pacing.sent(exchange.request["sequence"], now, hold=hold)
        self._link.sync(exchange.request, seconds, partial(self._answered, exchange))

    def _answered(self, exchange: Exchange, answer: Answer) -> None:
        request = exchange.request
        if request["run"] != self._session.run or self._phase is Phase.ABANDONING or self._done:
            return
        awaited = self._pacing.returned(request["sequence"], hold=request["hold"])
        if answer.status == 200:
            self._addresses.ends = answer.ends
            self._accept(exchange, cast("SyncReply", answer.body))
        elif awaited:
            self._pacing.failed(monotonic())
            self._refused(answer)

    def _accept(self, exchange: Exchange, reply: SyncReply) -> None:
        state = exchange.request["state"]
        if state == "leaving":
            self._done = True
            return
        applied = self._session.applied
        if self._phase is Phase.REPLAYING:
            reply = {**reply, "orders": [], "releases": [], "through": applied}
        outcome = self._session.accept(exchange, reply)
        self._work.carry_out(outcome, draining=bool(self._interruptions))
        if self._interruptions > 1:
            self._work.tell_all(("stop", "agent_stopped"))
        self._pacing.answered(monotonic(), reply["hold_seconds"], had_orders=bool(outcome.orders))
        if self._phase is Phase.WORKING:
            self._drain_answered |= state == "draining"
            self._note_contact(reply["cluster"])
        if exchange.cut or outcome.stale or self._state() == "leaving":
            self._news(Urgency.NOW)
        if any(report["results"] for report in exchange.request["turns"]):
            self._waiting_since = math.inf

    def _note_contact(self, cluster: str) -> None:
        if self._joined:
            self._outage.clear(f"the server at {self._link.url} is back")
            return
        self._joined = True
        self._outage.clear()
        capacity = {name: amount for name, amount in self._offer["capacity"].items() if amount}
        log.info("joined %s as %s, with %s", self._link.url, self._name, units.format_resources(capacity))
        if self._folder.cluster != cluster:
            self._folder.cluster = cluster
            with suppress(OSError):  # it is saved again at the next start
                self._folder.save()

    def _refused(self, answer: Answer) -> None:
        has_new_token = self._link.try_elsewhere(answer)
        if answer.status in (401, 403):
            if not has_new_token:
                self._token_refused(answer)
        elif answer.code == "other_cluster":
            log.warning("the server at %s has a new cluster; dropping the old one's work", answer.url)
            self._folder.cluster = None
            self._abandon_run()
        elif answer.code == "stale_run" and self._phase is Phase.REPLAYING:
            self._abandon_run()
        elif answer.code in _REMEDIES or answer.status in (400, 422):
            remedy = _REMEDIES.get(str(answer.code), "Check the agent's options")
            raise AgentError(f"the server at {answer.url} refused this agent: {answer.detail}. {remedy}.")
        elif self._pacing.failures > 1:  # one failure may be only a connection that had gone idle
            advice = "Running tasks go on" if self._joined else _CHECK_ADDRESS
            problem = f"cannot reach the server at {answer.url}: {answer.detail}"
            self._outage.say(f"{problem}. {advice}; still trying")

    def _token_refused(self, answer: Answer) -> None:
        problem = "refused the token" if answer.token else "needs a token"
        message = (
            f"the server at {answer.url} {problem}; put its agent token (agent.token in its data folder) "
            "in FAIRGRANT_TOKEN or in a --token-file"
        )
        if answer.code in ("wrong_node", "expired_token"):
            message = f"the server at {answer.url} {problem}: {answer.detail}"
        if not (self._joined and self._work.turns):
            raise AgentError(message)
        self._outage.say(f"{message}. Running tasks go on; still trying", "token")

    def _abandon_run(self) -> None:
        self._phase = Phase.ABANDONING
        for turn in self._work.turns.values():
            turn.mark_stale()
        self._work.tell_all(("stop", "stopped"))

    def _catch_signals(self) -> None:
        reader, writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        signal.set_wakeup_fd(writer)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGCONT):
            signal.signal(number, lambda *_: None)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, exit statuses would be lost
        self._signals = reader
        self._selector.register(reader, selectors.EVENT_READ, self._read_signals)

    def _read_signals(self, _events: int = 0) -> None:
        try:
            numbers = os.read(self._signals, 16)
        except BlockingIOError:
            return
        for number in numbers:
            if self._lifetime:
                self._lifetime.note_signal(monotonic(), warning=number == signal.SIGCONT)
            if number != signal.SIGCONT:
                self._interrupt()

    def _interrupt(self) -> None:
        self._interruptions += 1
        self._news(Urgency.NOW)
        if self._interruptions == 1:
            self._work.tell_all(("recall", None))
            if self._work.busy:
                log.info("draining: running tasks may finish, and no more start. Signal again to stop them")
        elif self._interruptions == 2:
            self._work.tell_all(("stop", "agent_stopped"))
            if self._work.busy:
                log.info("stopping the running tasks. Signal again to skip their grace period")
        else:
            self._done = True
