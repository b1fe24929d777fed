"""The real core on a virtual clock, with agents that do as they are ordered and take no time about it."""

import heapq
import itertools
import math
from collections import Counter
from dataclasses import dataclass, field

from fairgrant import translate
from fairgrant.core import access, configure, lifecycle, sync, why
from fairgrant.core.cluster import Cluster
from fairgrant.core.grants import Grant, Outcome
from fairgrant.core.nodes import Offer
from fairgrant.core.resources import add
from fairgrant.core.scheduler import schedule
from fairgrant.core.settings import User
from fairgrant.protocol.jobs import JobSpec
from fairgrant.protocol.queues import Configuration, QueueSettings, full_path
from fairgrant.protocol.units import parse_amount, to_inner, to_outer
from fairgrant.server.wording import word

FOREVER = math.inf


@dataclass(frozen=True)
class Run:
    """What one attempt does."""

    seconds: float
    exit_code: int = 0
    reason: str | None = None  # as an agent gives it, such as "launch_error"
    reports_every: float | None = None  # its progress, which is even
    stalls_after: float = FOREVER  # then it reports no more, and never ends
    stops_in: float = 0.0  # how long it takes to obey a stop order


@dataclass(frozen=True)
class Start:
    """An attempt that is about to run."""

    stage: str
    task: int
    number: int
    node: str


@dataclass(eq=False)
class _Turn:
    grant: Grant
    number: int
    backlog: list
    task: int = 0
    run: Run | None = None
    started_at: float = 0.0
    closed: bool = False
    ready: bool = False
    obeyed: set = field(default_factory=set)


class World:
    """Settings read as in REST bodies. `takes` is seconds, a Run, or a function from a Start to either.

    world = World({"a": {"cpu": 4}}, {"ml": {"weight": 2}})
    job = world.submit(count=8, takes=10, queue="ml")
    assert world.finish() == 20
    """

    def __init__(self, nodes=None, queues=None, **rules):
        self.cluster = Cluster()
        self.attempts, self.copies, self.preemptions = [], [], []
        self.watchers = []  # each is called with the round's changes
        self._behaviours, self._turns, self._silent, self._seen = {}, {}, set(), set()
        self._events, self._serial = [], itertools.count()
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
        configure.apply(self.cluster, wanted, translate.cluster_rules(configuration))
        self.round()

    def set_queue(self, path, **settings):
        rules = translate.queue_rules(QueueSettings.model_validate(settings))
        configure.apply(self.cluster, configure.declared(self.cluster) | {full_path(path): rules})
        self.round()

    def add_node(self, name, labels=None, accounts="shared", **amounts):
        """Start an agent, or restart it."""
        capacity = to_inner({key: parse_amount(key, str(value)) for key, value in amounts.items()})
        self._silent.discard(name)
        node = sync.greet(
            self.cluster, name, name, next(self._serial), Offer(capacity, labels or {}, accounts=accounts)
        )
        sync.hear(self.cluster, node, [], self.cluster.counters.order)
        self.round()
        return node

    def silence(self, name):
        """The node stops reporting and obeying, and the server has not noticed."""
        self._silent.add(name)

    def lose(self, name):
        self.do(sync.lose, self.node(name), "it was silent")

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
        queue = access.place(self.cluster, user, named, [rules.kind.shape for rules, _ in stages])
        after = {other: self._behaviours[other][0].ending for other in spec.after_jobs}
        job = lifecycle.submit(
            self.cluster, owner, queue, stages, priority=spec.priority, held=spec.held, after=after
        )
        self.behave(job, takes)
        if not later:
            self.round()
        return job

    def behave(self, job, takes):
        """Say what a job's attempts do from now on."""
        self._behaviours[job.id] = job, takes

    def do(self, event, *arguments):
        """Apply any of the core's events, as in `world.do(lifecycle.cancel, job)`."""
        result = event(self.cluster, *arguments)
        self.round()
        return result

    def retry(self, job):
        records = {}
        for stage in job.stages.values():
            made = [each for each in self.attempts if each.grant.stage is stage]
            won = {each.task for each in made if each.state == "succeeded"}
            numbers = {each.task: each.number for each in made if each.task not in won}
            records[stage.id] = lifecycle.Record(lifecycle.Ranges((n, n + 1) for n in sorted(won)), numbers)
        if job.ending:
            job.ending = job.ended_at = None
            lifecycle.enter(self.cluster, job, {})
        self.do(lifecycle.retry, job, records)

    # Time

    def at(self, time, action, *arguments):
        heapq.heappush(self._events, (time, next(self._serial), action, arguments))

    def advance(self, seconds):
        end = self.now + seconds
        while self._step(end):
            pass
        self.cluster.now = end
        self.round()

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
        time = min(self._events[0][0] if self._events else FOREVER, FOREVER if deadline is None else deadline)
        if time > end:
            return False
        self.cluster.now = max(self.now, time)
        while self._events and self._events[0][0] <= self.now:
            _, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.round()
        return True

    def round(self):
        schedule(self.cluster)
        changes = self.cluster.take_changes()
        for record, changed in ((self.attempts, changes.attempts), (self.copies, changes.copies)):
            record += [each for each in changed if each not in self._seen]
            self._seen.update(changed)
        self.preemptions += changes.preemptions
        for grant in changes.grants:
            if grant.turn and grant.ended_at is None:
                self._obey(grant)
        for watcher in self.watchers:
            watcher(changes)
        if self.cluster.unsettled or self.cluster.unreviewed:
            self.at(self.now, lambda: None)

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
        return dict(word(reason, job.id) for _, reason in why.explain(self.cluster, job))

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

    # The agents

    def _obey(self, grant):
        turn = self._turns.get(grant.turn)
        if turn is None and grant.attempt:
            backlog = [task for start, stop in grant.backlog.spans for task in range(start, stop)]
            turn = self._turns[grant.turn] = _Turn(grant, grant.turn, backlog)
            self._start(turn, grant.attempt.task, grant.attempt.number)
        for order in ("recall_order", "stop_order", "publish_order"):
            if turn and getattr(grant, order) and order not in turn.obeyed:
                turn.obeyed.add(order)
                turn.closed = True
                if order == "stop_order":
                    self._soon(0 if turn.ready else turn.run.stops_in, self._end, turn, None, "stopped")
                elif order == "publish_order":
                    self._soon(0, self._end, turn, 0, None)
                else:
                    self._soon(0, self._progress, turn, None)

    def _soon(self, seconds, action, turn, *arguments):
        task = turn.task

        def act():
            live = self._turns.get(turn.number) is turn and turn.grant.ended_at is None
            if live and turn.task == task and turn.grant.node.name not in self._silent:
                action(turn, *arguments)

        if seconds < FOREVER:
            self.at(self.now + seconds, act)

    def _start(self, turn, task, number):
        stage, limit = turn.grant.stage, turn.grant.time_limit or FOREVER
        takes = self._behaviours[stage.job.id][1]
        run = takes(Start(stage.rules.name, task, number, turn.grant.node.name)) if callable(takes) else takes
        run = run if isinstance(run, Run) else Run(run)
        turn.task, turn.run, turn.started_at = task, run, self.now
        seconds = run.seconds if run.seconds <= run.stalls_after else FOREVER
        if seconds > limit:
            self._soon(limit, self._end, turn, None, "time_limit")
        elif stage.rules.publishes and not run.exit_code and not run.reason:
            self._soon(seconds, self._be_ready, turn)
        else:
            self._soon(seconds, self._end, turn, run.exit_code, run.reason)
        if run.reports_every:
            self._soon(run.reports_every, self._tick, turn)

    def _tick(self, turn):
        age = self.now - turn.started_at
        if age <= min(turn.run.stalls_after, turn.run.seconds):
            self._progress(turn, age / turn.run.seconds)
            self._soon(turn.run.reports_every, self._tick, turn)

    def _be_ready(self, turn):
        turn.ready = True
        self._progress(turn, None)

    def _progress(self, turn, fraction):
        self._report(turn, [], sync.Running(turn.task, turn.started_at, fraction, self.now, turn.ready))

    def _end(self, turn, exit_code, reason):
        if "stop_order" in turn.obeyed:
            reason = "stopped"
        signal = 15 if exit_code is None else None
        outcome = Outcome(turn.task, turn.started_at, self.now - turn.started_at, exit_code, signal, reason)
        in_time = self.now - turn.grant.turn_started_at < 0.5
        if turn.backlog and not turn.closed and exit_code == 0 and in_time:
            self._start(turn, turn.backlog.pop(0), 1)
            self._report(turn, [outcome], sync.Running(turn.task, self.now))
        else:
            turn.closed = True
            del self._turns[turn.number]
            self._report(turn, [outcome], None)

    def _report(self, turn, outcomes, running):
        report = sync.TurnReport(turn.number, outcomes, running, turn.closed)
        sync.hear(self.cluster, turn.grant.node, [report], self.cluster.counters.order)
