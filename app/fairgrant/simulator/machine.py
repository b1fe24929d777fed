"""The core with a virtual clock and virtual agents. No scheduling rule lives here.

How long an attempt takes is known only to its virtual agent, and reaches the core when the attempt ends.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fairgrant.core import commands, engine, queries
from fairgrant.core.commands import Command, Result
from fairgrant.core.model import Changes, Cluster, Grant, Job, Offer, Outcome, Running, Stage, TurnReport

# With nothing running or to come, timers that start nothing for this long never will.
_STILL_SECONDS = 6 * 3600
# Past usage fades on a timer, so after this many rounds of that alone the clock takes growing strides.
_STILL_ROUNDS = 20


class Run(NamedTuple):
    """What one attempt does."""

    seconds: float
    exit_code: int = 0
    reason: str | None = None  # as an agent gives it, such as "launch_error"
    reports_every: float | None = None  # its progress, which is even
    stalls_after: float = math.inf  # then it reports no more, and never ends
    stops_in: float = 0.0  # how long it takes to obey a stop order


class Start(NamedTuple):
    """An attempt that is about to run."""

    stage: str
    task: int
    number: int
    node: str
    failures: int  # of its task, so far
    is_copy: bool


Behaviour = Callable[[Start], Run]


@dataclass(slots=True, eq=False)
class Turn:
    grant: Grant
    number: int
    backlog: Iterator[int]
    task: int = 0
    run: Run = field(default=Run(0))
    started_at: float = 0.0
    closed: bool = False
    ready: bool = False
    obeyed: int = 0  # the number of the last order


class Simulation:
    """`turn_seconds` is what it costs to get a turn's first task started."""

    def __init__(self, now: float, turn_seconds: float = 0.0) -> None:
        self.cluster = Cluster(now)
        self.silent: set[str] = set()  # nodes that neither report nor obey
        self._turn_seconds = turn_seconds
        self._behaviours: dict[int, Behaviour] = {}  # by stage id
        self._turns: dict[Grant, Turn] = {}
        self._events: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._serial = 0

    def apply(self, command: Command[Result]) -> Result:
        return engine.apply(self.cluster, command)

    def at(self, time: float, action: Callable[..., object], *arguments: Any) -> None:
        """At one instant, all that is due happens before a single round."""
        self._serial += 1
        heapq.heappush(self._events, (time, self._serial, action, arguments))

    def start_agent(self, name: str, offer: Offer) -> None:
        """Or restart it."""
        self._serial += 1
        self.silent.discard(name)
        self.apply(commands.Sync(name, name, self._serial, offer, self.cluster.counters.order))

    def behave(self, job: Job, behaviours: Sequence[Behaviour]) -> None:
        self._behaviours.update(zip((stage.id for stage in job.stages.values()), behaviours, strict=True))

    @property
    def next_event(self) -> float:
        return self._events[0][0] if self._events else math.inf

    def step(self, now: float) -> Changes:
        """Go to that time, let what is due happen, and hold a round."""
        engine.set_time(self.cluster, now)
        while self._events and self._events[0][0] <= now:
            _, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        return self.round()

    def round(self) -> Changes:
        changes = engine.schedule(self.cluster)
        for grant in changes.grants:
            self._obey(grant)
        return changes

    def rounds(self) -> Iterator[Changes]:
        """Run until nothing more can happen, giving what each round changed."""
        cluster = self.cluster
        now = last_event = cluster.now
        still = 0
        while now < math.inf:
            last_event = now if self.next_event <= now else last_event
            changes = self.step(now)
            for stage in (stage for job in changes.jobs if job.ending for stage in job.stages.values()):
                del self._behaviours[stage.id]
            yield changes
            timer = cluster.next_deadline if cluster.jobs else None
            still = 0 if self._events else still + 1
            if timer is not None and still > _STILL_ROUNDS:
                timer = max(timer, now + (now - last_event) / 4)
            if timer is None or (not self._events and timer > last_event + _STILL_SECONDS):
                timer = math.inf
            now = max(now, min(timer, self.next_event))

    def behaviour_of(self, stage: Stage) -> Behaviour:
        return self._behaviours[stage.id]

    def report_progress(self, turn: Turn) -> None:
        age = self.cluster.now - turn.started_at
        if turn.run.reports_every and age <= min(turn.run.stalls_after, turn.run.seconds):
            self.report_running(turn, age / turn.run.seconds)
            self.later(turn.run.reports_every, self.report_progress, turn)

    def report_running(self, turn: Turn, progress: float | None = None) -> None:
        self._report(turn, [], Running(turn.task, turn.started_at, progress, self.cluster.now, turn.ready))

    def later(self, seconds: float, action: Callable[..., None], turn: Turn, *arguments: Any) -> None:
        """Unless the turn's present task has ended by then."""
        if seconds < math.inf:
            self.at(self.cluster.now + seconds, self._act, turn, turn.task, action, arguments)

    def _act(self, turn: Turn, task: int, action: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        grant = turn.grant
        is_live = self._turns.get(grant) is turn and grant.ended_at is None
        # A stop order is for the turn, whichever of its tasks is running.
        is_meant = turn.task == task or arguments[-1:] == ("stopped",)
        if is_live and is_meant and grant.node.name not in self.silent:
            action(turn, *arguments)

    def _obey(self, grant: Grant) -> None:
        turn = self._turns.get(grant)
        if grant.ended_at is not None:
            self._turns.pop(grant, None)
            return
        if grant.attempt and (turn is None or turn.number != grant.turn):
            # The spans are copied, since the core strikes tasks off the grant's as they start.
            backlog = (task for start, stop in list(grant.backlog.spans) for task in range(start, stop))
            turn = self._turns[grant] = Turn(grant, grant.turn, backlog)
            delay = grant.turn_started_at - self.cluster.now + self._turn_seconds
            self._start(turn, grant.attempt.task, grant.attempt.number, delay)
        last = max(grant.recall_order, grant.stop_order, grant.publish_order)
        if turn is None or turn.obeyed == last:
            return
        turn.obeyed, turn.closed = last, True
        if grant.stop_order:
            delay = self._turn_seconds + (0 if turn.ready else turn.run.stops_in)
            self.later(delay, self._end, turn, None, "stopped")
        elif grant.publish_order:
            self.later(0, self._end, turn, 0, None)
        else:
            self.later(0, self.report_running, turn)

    def _start(self, turn: Turn, task: int, number: int, delay: float = 0.0) -> None:
        grant, stage = turn.grant, turn.grant.stage
        failures = stage.histories[task].failures if task in stage.histories else 0
        start = Start(
            stage.rules.name, task, number, grant.node.name, failures, grant.request.copy is not None
        )
        run = self.behaviour_of(stage)(start)
        turn.task, turn.run, turn.started_at = task, run, self.cluster.now + delay
        seconds = run.seconds if run.seconds <= run.stalls_after else math.inf
        if grant.time_limit is not None and seconds > grant.time_limit:
            self.later(delay + grant.time_limit, self._end, turn, None, "time_limit")
        elif stage.rules.publishes and not run.exit_code and not run.reason:
            self.later(delay + seconds, self._be_ready, turn)
        else:
            self.later(delay + seconds, self._end, turn, run.exit_code, run.reason)
        if run.reports_every:
            self.later(delay + run.reports_every, self.report_progress, turn)

    def _be_ready(self, turn: Turn) -> None:
        turn.ready = True
        self.report_running(turn)

    def _end(self, turn: Turn, exit_code: int | None, reason: str | None) -> None:
        grant, now = turn.grant, self.cluster.now
        signal, reason = 15 if exit_code is None else None, "stopped" if grant.stop_order else reason
        outcome = Outcome(
            turn.task, turn.started_at, max(now - turn.started_at, 0), exit_code, signal, reason
        )
        goes_on = (
            not turn.closed and exit_code == 0 and now - grant.turn_started_at < 2 * queries.BACKLOG_SECONDS
        )
        following = next(turn.backlog, None) if goes_on else None
        if following is None:
            turn.closed = True
            del self._turns[grant]
        else:
            self._start(turn, following, 1)
        self._report(turn, [outcome], None if following is None else Running(following, now))

    def _report(self, turn: Turn, outcomes: list[Outcome], running: Running | None) -> None:
        report = TurnReport(turn.number, outcomes, running, turn.closed)
        self.apply(commands.Report(turn.grant.node.name, turn.grant.id, report))
