"""The real agent, less its sockets and its runners."""

import contextlib
import json
import math
from functools import partial
from types import SimpleNamespace
from unittest import mock

from fairgrant.agent import loop, work
from fairgrant.agent.host.state import StateFolder
from fairgrant.agent.supervisor.plans import Planner
from fairgrant.agent.sync.link import Answer
from tests.simulation import servers
from tests.simulation.network import Call
from tests.simulation.runners import Runners

CPU = 2


@contextlib.contextmanager
def without_processes():
    """An agent's selector, which it only hands on to its pool, becomes the way back to its machine."""
    selectors = SimpleNamespace(DefaultSelector=_Selector, EVENT_READ=1)
    with mock.patch.object(loop, "selectors", selectors), mock.patch.object(work, "Runners", Runners):
        yield


class _Selector:
    def register(self, life, *_):
        self.life = life


class _Folder(StateFolder):
    def __init__(self, path):
        self.path = self.logs = self.progress = path
        self.journal = path / "journal"
        self.agent, self.cluster, self.run = path.name, None, 0
        path.mkdir()

    def next_run(self):
        self.run += 1
        return self.run

    def save(self):
        pass

    kill_survivors = clear_scratch = save


class _Addresses:
    def arrival(self, devices):
        here = "127.0.0.1"
        return {"address": here, "alternatives": [], "gateway": here, "network": "one", "devices": devices}

    def interface(self, address):
        return "lo"


class Machine:
    def __init__(self, run, name):
        self.run, self.name = run, name
        self.folder = _Folder(run.folder / name)
        self.cuts = set()
        self.life = None

    def start(self):
        self.life = self.life or Life(self)

    def kill(self):
        if self.life:
            self.life.end()

    def interrupt(self):
        if life := self.life:
            life.was_interrupted = True
            life.act(life.agent._interrupt)


class Life:
    """One life of an agent. It stands in for `Agent.run` and for the agent's `Link`."""

    url = "simulated"
    deliver = None

    def __init__(self, machine):
        self.machine, self.run = machine, machine.run
        self.wakeup_fd = self
        self.was_interrupted = False
        self.runners = {}
        self._alarm, self._wake_at = None, math.inf
        offer = {"capacity": {"cpu": CPU}, "labels": {}, "host": machine.name, "version": ""}
        offer |= {"accounts": "shared", "enforcement": "watchdog"}
        planner = Planner(machine.name, [], {})
        self.agent = loop.Agent(machine.name, offer, planner, _Addresses(), machine.folder, self, None)
        self.agent._recover()
        self.run.clock.call_soon(self.act)

    def act(self, action=None, *arguments):
        """One turn of the agent's loop."""
        if self.machine.life is not self:
            return
        if action:
            action(*arguments)
        now = loop.monotonic()
        wake_at = self.agent._run_due(now)
        if self.agent._done:
            self.end()
        elif wake_at < self._wake_at:
            if self._alarm:
                self._alarm.cancel()
            self._wake_at = wake_at
            self._alarm = self.run.clock.call_later(max(wake_at - now, 0) + 1e-6, self._ring)

    def _ring(self):
        self._alarm, self._wake_at = None, math.inf
        self.act()

    def end(self):
        self.machine.life = None
        self.agent._work.close()
        self.run.clock.call_later(self.run.random.choice([0.1, 1, 9]), self.machine.start)

    def sync(self, request, seconds, then):
        machine, promises, sent_at = self.machine, self.run.promises, self.run.clock.now
        body, known = json.dumps(request).encode(), list(self.runners)

        async def route(server):
            arrived_at = self.run.clock.now
            reply = await servers.sync_node(machine.name, machine.folder.agent, body, server)
            promises.heard(machine.name, arrived_at)
            return reply

        def answered(status, reply):
            self.run.note("%s sent %s and got %s", machine.name, request["turns"], reply)
            self._answered(then, status, reply)
            if status == 200:
                promises.reached([self.runners[turn] for turn in known if turn in self.runners], sent_at)

        Call(self.run, route, seconds, answered, machine.cuts)

    def push(self, path, data, then):
        route = partial(servers.push_log, self.machine.name, self.machine.folder.agent, path, data)
        Call(self.run, route, 30, partial(self._answered, then), self.machine.cuts)

    def try_elsewhere(self, _failed):
        return False

    def _answered(self, then, status, body):
        self.act(then, Answer(self.url, "token", status, body))
