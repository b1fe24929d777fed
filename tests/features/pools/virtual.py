"""The real autoscaler beside the real core on a virtual clock, with a provider that exists only here."""

import itertools
import re
from copy import deepcopy
from dataclasses import dataclass

from fairgrant.api.features.pools import PoolSettings
from fairgrant.api.limits import leaving_seconds
from fairgrant.core.schedule import why
from fairgrant.features.pools.autoscaler import Autoscaler
from fairgrant.features.pools.records import Pool
from fairgrant.features.pools.views import describe, with_pools
from fairgrant.providers import Order, Provider, ProviderError, Status
from fairgrant.server.wording import word
from tests.core.world import World


class Killed(BaseException):
    pass


@dataclass
class Ticket:
    order: Order
    submitted_at: float
    state: str = "queued"
    idle_since: float | None = None

    @property
    def node(self):
        return re.search(r"--name=(\S+)", self.order.script)[1]


class Site(Provider):
    """The provider, and the autoscaler's host. `start` runs queued allocations, and brings their agents."""

    mark, url, ca_fingerprint, as_root = "c0ffee00", "http://head.invalid", None, False

    def __init__(self, folder, nodes=None, queues=None, **rules):
        self.folder = folder
        self.world = World(nodes, queues, **rules)
        self.world.watchers.append(self._observe)
        self.autoscaler = Autoscaler(self, {}, 0)
        self.tickets = {}
        self.calls = []
        self.starts_at_once = False
        self.before_submit = self.after_submit = self.before_survey = lambda: None
        self._ids = itertools.count(1)
        self._committed = {}

    # As the provider

    def submit(self, order):
        self.calls.append(("submit", self.world.now))
        self.before_submit()
        self.tickets[given := str(next(self._ids))] = Ticket(order, self.world.now)
        self.after_submit()
        return given

    def survey(self):
        self.calls.append(("survey", self.world.now))
        self.before_survey()
        return [Status(id, each.order.name, each.state) for id, each in self.tickets.items()]

    def cancel(self, ids):
        for id in ids:
            self.tickets[id].state = "failed"

    # As the host

    def provider(self, name):
        return self

    async def look(self, look):
        return look(self.world.cluster)

    async def change(self, autoscaler, act):
        answer = act(self.world.cluster)
        self.world.round()
        self._committed = deepcopy(autoscaler.pools)
        return answer

    async def call(self, work, *arguments):
        return work(*arguments)

    def _observe(self, changes):
        for grant in changes.grants:
            self.autoscaler.rules.note_grant(grant.node.name)

    # For tests

    def set_pool(self, name="hpc", **settings):
        old = self.autoscaler.pools[name].settings.model_dump() if name in self.autoscaler.pools else {}
        new = PoolSettings.model_validate({"resources": {"cpu": 4}} | old | settings)
        self.autoscaler.pools.setdefault(name, Pool(name, new)).settings = new

    def pool(self, name="hpc"):
        return describe(self.autoscaler, self.autoscaler.pools[name], admin=True)

    def having(self, state, pool=""):
        return [each for each in self.tickets.values() if each.state == state and each.node.startswith(pool)]

    def times(self, call):
        return [at for name, at in self.calls if name == call]

    def why(self, job):
        cluster = self.world.cluster
        worded = [(stage, word(each, job.id)) for stage, each in why.explain(cluster, job)]
        return dict(each for _, each in with_pools(self, cluster, job, worded))

    def start(self, count=None, *, arrives=True, **otherwise):
        for each in self.having("queued")[:count]:
            each.state = "running"
            if arrives:
                labels = dict(re.findall(r"--label=(\S+?)=(\S+)", each.order.script))
                node = self.world.add_node(each.node, labels, **{**each.order.resources, **otherwise})
                seconds = each.order.time_limit - leaving_seconds(each.order.time_limit)
                self.world.sync(node.name, ends_at=self.world.now + seconds)

    def pass_time(self, seconds, step=1):
        for _ in range(seconds // step):
            self.world.advance(step)
            if self.starts_at_once:
                self.start()
            self._let_idle_agents_go()
            try:
                self.autoscaler.run_round().send(None)
            except StopIteration:
                pass
            except Killed:
                self.autoscaler = Autoscaler(self, deepcopy(self._committed), self.world.now)

    def _let_idle_agents_go(self):
        for each in self.having("running"):
            node = self.world.cluster.nodes.by_name.get(each.node)
            if node is None or node.grants or node.presence != "present":
                each.idle_since = None
            elif each.idle_since is None:
                each.idle_since = self.world.now
            elif self.world.now - each.idle_since >= float(
                re.search(r"timeout=([\d.]+)", each.order.script)[1]
            ):
                self.world.sync(node.name, state="leaving")
                each.state = "ended"


def raising(error, times=None):
    counter = itertools.count() if times is None else iter(range(times))

    def hook():
        if next(counter, None) is not None:
            raise error

    return hook


REFUSAL = ProviderError("no such account")
