"""Simulated agents. The session, turns and pacing are the real agent's; only the runners are make-believe.

They take every task for `sleep SECONDS`, which succeeds after that long and prints nothing.
"""

import asyncio
import math
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from time import monotonic

from pydantic_core import from_json, to_json

from benchmarks.loads.wire import Connections
from fairgrant.agent.sync.pacing import Pacing
from fairgrant.agent.sync.session import Session
from fairgrant.agent.sync.turns import Turn, Urgency

_UPDATE_SECONDS = 0.1  # how often a real runner tells its agent what is new
_TIMER_SECONDS = 0.001  # uvloop rounds its timers to this


@dataclass
class Tally:
    succeeded: int = 0
    stopped: int = 0
    unanswered: int = 0
    longest_wait: float = 0.0  # for the answer to a news sync
    syncs: list[float] = field(default_factory=list)  # when each was answered
    refusals: list[str] = field(default_factory=list)


async def simulated_agents(port, token, count, slots, until):
    tally, agents = Tally(), []
    offer = {
        "capacity": {"cpu": slots, "memory": slots * 2**32},
        "labels": {},
        "version": version("fairgrant"),
        "accounts": "shared",
        "enforcement": "watchdog",
    }
    for number in range(count):
        name = f"node{number}"
        agents.append(_Agent(name, {**offer, "host": name}, Connections(port, token), tally))
        await asyncio.sleep(_TIMER_SECONDS)
    watch = asyncio.create_task(_watch_deadlines(agents))
    while not (all(agent.joined for agent in agents) or tally.refusals):
        await asyncio.sleep(0.05)
    await until()
    watch.cancel()
    return tally


async def _watch_deadlines(agents):
    while True:
        await asyncio.sleep(0.5)
        now = monotonic()
        for agent in agents:
            agent.give_up(now)


class _Agent:
    """Does what `fairgrant.agent.loop` does, from callbacks."""

    def __init__(self, name, offer, connections, tally):
        self.tally = tally
        self.joined = False
        self._path = f"/nodes/{name}/sync".encode()
        self._connections = connections
        self._session = Session(f"identity-of-{name}", None, 1, offer, {})
        self._pacing = Pacing()
        self._runners = {}
        self._in_flight = {}
        self._timer, self._wake_at = None, math.inf
        self._run_due()

    def update(self, turn, results, running, closed):
        update = {"results": results, "running": running, "closed": closed, "logs": [], "disk_error": None}
        self._pacing.news(turn.update(update), monotonic())
        if turn.over:
            del self._runners[turn.number]
        self._run_due()

    def give_up(self, now):
        for line in [line for line, deadline in self._in_flight.values() if now > deadline]:
            line.abort()

    def _run_due(self):
        """Sending waits for the loop's next pass, so that what ends together is reported together."""
        due_at = min(self._pacing.due_at(hold=False), self._pacing.due_at(hold=True))
        if due_at < self._wake_at:
            if self._timer:
                self._timer.cancel()
            self._wake_at = due_at
            self._timer = asyncio.get_running_loop().call_later(due_at - monotonic(), self._wake)

    def _wake(self):
        self._timer, self._wake_at, now = None, math.inf, monotonic()
        for hold in (False, True):
            if now + _TIMER_SECONDS >= self._pacing.due_at(hold=hold):
                exchange = self._session.request("ready", now, hold=hold)
                sequence, then = exchange.request["sequence"], partial(self._answered, exchange)
                line = self._connections.send(b"POST", self._path, to_json(exchange.request), then)
                self._in_flight[sequence] = line, now + self._pacing.sent(sequence, now, hold=hold)
        self._run_due()

    def _answered(self, exchange, status, body):
        request, now, tally = exchange.request, monotonic(), self.tally
        del self._in_flight[request["sequence"]]
        awaited = self._pacing.returned(request["sequence"], hold=request["hold"])
        if not request["hold"]:
            tally.longest_wait = max(tally.longest_wait, now - request["clock"])
        if status == 200:
            tally.syncs.append(now)
            self._accept(exchange, from_json(body), now)
        elif awaited:
            self._pacing.failed(now)
            if 400 <= status < 500:
                tally.refusals.append(body.decode())
            else:
                tally.unanswered += 1
        self._run_due()

    def _accept(self, exchange, reply, now):
        self.joined = True
        outcome = self._session.accept(exchange, reply)
        for order in outcome.orders:
            if order["kind"] == "run":
                turn = self._session.turns[order["number"]] = Turn(order["number"], "")
                turn.tasks = [task for start, stop, _ in order["tasks"] for task in range(start, stop)]
                seconds = float(outcome.launches[order["launch"]]["execution"]["command"][1])
                self._runners[turn.number] = _Runner(self, turn, seconds, order["backlog_seconds"], now)
            elif runner := self._runners.get(order["turn"]):
                runner.close(stop=order["kind"] == "stop")
        for turn in outcome.stale:
            if runner := self._runners.get(turn.number):
                runner.close(stop=True)
        self._pacing.answered(now, reply["hold_seconds"], had_orders=bool(outcome.orders))
        if exchange.cut or outcome.stale:
            self._pacing.news(Urgency.NOW, now)


class _Runner:
    """Wakes only when a real runner would have something to tell, and then works out what has ended."""

    def __init__(self, agent, turn, seconds, backlog_seconds, now):
        self._agent, self._turn, self._seconds, self._began = agent, turn, seconds, now
        self._close_at = now + backlog_seconds
        self._count = min(len(turn.tasks), math.ceil(backlog_seconds / seconds))  # that will start
        self._sleep_until(now + _UPDATE_SECONDS)

    def close(self, *, stop):
        self._timer.cancel()
        self._close_at = now = monotonic()
        self._count = min(self._count, max(int((now - self._began) / self._seconds), self._turn.ended) + 1)
        self._tell(now, stop)

    def _start_of(self, position):
        return self._began + position * self._seconds

    def _sleep_until(self, moment):
        moment = min(moment, self._start_of(self._count))
        self._timer = asyncio.get_running_loop().call_later(moment - monotonic(), self._wake, moment)

    def _wake(self, moment):
        self._tell(max(moment, monotonic()))

    def _tell(self, now, stop=False):
        turn, tally = self._turn, self._agent.tally
        ended = max(min(int((now - self._began) / self._seconds + 1e-6), self._count), turn.ended)
        usual = {"seconds": self._seconds, "cpu_seconds": 0.001, "peak_memory": 1_900_000, "exit_code": 0}
        results = [
            {"task": turn.tasks[position], "started": self._start_of(position), **usual}
            for position in range(turn.ended, ended)
        ]
        tally.succeeded += len(results)
        running = (
            {"task": turn.tasks[ended], "started": self._start_of(ended)} if ended < self._count else None
        )
        if running and stop:
            seconds = max(now - running["started"], 0)
            results.append({**running, "seconds": seconds, "signal": 15, "reason": "stopped"})
            tally.stopped, running = tally.stopped + 1, None
        closed = not running or now >= self._close_at or ended + 1 == len(turn.tasks)
        if running:
            next_news = max(now + _UPDATE_SECONDS, self._start_of(ended + 1))
            self._sleep_until(next_news if closed else min(next_news, self._close_at))
        self._agent.update(turn, results, running, closed)
