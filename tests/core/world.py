"""The real core on a virtual clock, with agents that do as they are ordered and take no time about it."""

import math
from collections import Counter

from fairgrant import translate
from fairgrant.api.jobs import JobSpec
from fairgrant.api.queues import Configuration, QueueSettings, full_path
from fairgrant.api.units import parse_amount, to_inner, to_outer
from fairgrant.core import commands, queries, restore
from fairgrant.core.model import Offer, PastAttempts, Ranges, User, add
from fairgrant.server.wording import word
from fairgrant.simulator.machine import Run, Simulation
from tests.core.noted import NotedChanges

FOREVER = math.inf


class World(Simulation):
    """Settings read as in REST bodies. `takes` is seconds, a Run, or a function from a Start to either.

    world = World({"a": {"cpu": 4}}, {"ml": {"weight": 2}})
    job = world.submit(count=8, takes=10, queue="ml")
    assert world.finish() == 20
    """

    def __init__(self, nodes=None, queues=None, **rules):
        super().__init__(0.0)
        self.attempts, self.copies, self.preemptions = [], [], []
        self.watchers = [NotedChanges(self.cluster)]  # each is called with the round's changes
        self._takes, self._seen = {}, set()
        self.configure(queues or {}, **rules)
        for name, amounts in (nodes or {}).items():
            self.add_node(name, **amounts)

    @property
    def now(self):
        return self.cluster.now

    # Events. Each is followed by a round.

    def configure(self, queues, **rules):
        configuration = Configuration.model_validate({"queues": queues, **rules})
        wanted = {path: translate.queue_rules(each) for path, each in configuration.queues.items()}
        self.do(commands.Configure(wanted, translate.cluster_rules(configuration)))

    def set_queue(self, path, **settings):
        rules = translate.queue_rules(QueueSettings.model_validate(settings))
        self.do(commands.Configure(queries.declared_queues(self.cluster) | {full_path(path): rules}))

    def add_node(self, name, labels=None, accounts="shared", **amounts):
        """Start an agent, or restart it."""
        capacity = to_inner({key: parse_amount(key, str(value)) for key, value in amounts.items()})
        self.start_agent(name, Offer(capacity, labels or {}, accounts=accounts))
        self.round()
        return self.node(name)

    def sync(self, name, **news):
        """Have a node's agent say something of itself, such as `state="leaving"`."""
        node = self.node(name)
        news = {"ends_at": node.ends_at, **news}
        self.do(commands.Sync(name, node.agent, node.run, node.offer, self.cluster.counters.order, **news))

    def silence(self, name):
        """The node stops reporting and obeying, and the server has not noticed."""
        self.silent.add(name)

    def lose(self, name):
        self.do(commands.LoseNode(name, "it was silent"))

    def submit(self, takes=FOREVER, *, owner="ana", groups=(), later=False, **body):
        """With `later`, the next round finds this job beside the others, as in one batch."""
        if "stages" in body:
            body["stages"] = [{"command": ["work"], **stage} for stage in body["stages"]]
        spec = JobSpec.model_validate(body if "stages" in body else {"command": ["work"], **body})
        stages = [
            (translate.stage_rules(each.name, translate.stage_definition(each)), each.size)
            for each in spec.stages
        ]
        named = spec.queue and full_path(spec.queue)
        user = User(owner, groups=tuple(groups))
        queue = self.apply(commands.ChooseQueue(user, named, [rules.kind.shape for rules, _ in stages]))
        after = {other: self._takes[other][0].ending for other in spec.after_jobs}
        job = self.apply(commands.Submit(owner, queue.path, stages, spec.priority, spec.held, after))
        self.behave(job, takes)
        if not later:
            self.round()
        return job

    def behave(self, job, takes):
        """Say what a job's attempts do from now on."""
        self._takes[job.id] = job, takes

    def behaviour_of(self, stage):
        def behaviour(start):
            takes = self._takes[stage.job.id][1]
            run = takes(start) if callable(takes) else takes
            return run if isinstance(run, Run) else Run(run)

        return behaviour

    def do(self, command):
        result = self.apply(command)
        self.round()
        return result

    def retry(self, job):
        records = {}
        for stage in job.stages.values():
            made = [each for each in self.attempts if each.grant.stage is stage]
            won = {each.task for each in made if each.state == "succeeded"}
            numbers = {each.task: each.number for each in made if each.task not in won}
            records[stage.id] = PastAttempts(Ranges((n, n + 1) for n in sorted(won)), numbers)
        if job.ending:
            job.ending = job.ended_at = None
            restore.add_job(self.cluster, job, {})
        self.do(commands.Retry(job.id, records))

    # Time

    def advance(self, seconds):
        end = self.now + seconds
        while self._step(end):
            pass
        self.step(end)

    def run_until(self, condition, limit=1e7):
        """Returns the time at which the condition first held."""
        end = self.now + limit
        while not condition():
            assert self._step(end), f"nothing more happens after {self.now}, and the condition never held"
        return self.now

    def finish(self, *jobs, limit=1e7):
        """Run until these jobs, or all, have ended. Returns the time."""
        return self.run_until(lambda: all(job.ending for job in jobs or self.cluster.jobs.values()), limit)

    def _step(self, end):
        deadline = self.cluster.next_deadline
        time = min(self.next_event, FOREVER if deadline is None else deadline)
        if time <= end:
            self.step(max(self.now, time))
        return time <= end

    def round(self):
        changes = super().round()
        for record, changed in ((self.attempts, changes.attempts), (self.copies, changes.copies)):
            record += [each for each in changed if each not in self._seen]
            self._seen.update(changed)
        self.preemptions += changes.preemptions
        for watcher in self.watchers:
            watcher(changes)
        if self.cluster.agenda.unsettled or self.cluster.agenda.unreviewed:
            self.at(self.now, lambda: None)
        return changes

    # Looking

    def node(self, name):
        return self.cluster.nodes.by_name[name]

    def queue(self, path):
        return self.cluster.queues[full_path(path)]

    def used(self, path, resource="cpu"):
        return to_outer(self.queue(path).usage).get(resource, 0)

    def attempts_of(self, job):
        return [each for each in self.attempts if each.grant.stage.job is job]

    def nodes_of(self, job):
        """How many of the job's grants each node holds."""
        return Counter(grant.node.name for stage in job.stages.values() for grant in stage.grants.values())

    def why(self, job):
        """Each reason's message, by its code."""
        return dict(word(reason, job.id) for _, reason in queries.explain(self.cluster, job))

    def check_books(self):
        """What is kept current agrees with a count from scratch, and no node is past its capacity."""
        usage = {queue: {} for queue in self.cluster.queues.values()}
        for node in self.cluster.nodes.by_name.values():
            free = dict(node.offer.capacity)
            for grant in node.grants.values():
                add(free, grant.shape, -1)
                for queue in grant.stage.job.queue.queues:
                    add(usage[queue], grant.shape)
            assert {name: left for name, left in node.room.free.items() if left} == {
                name: left for name, left in free.items() if left
            }
            assert min([*free.values(), *node.room.devices], default=0) >= 0
        assert usage == {queue: queue.usage for queue in usage}
