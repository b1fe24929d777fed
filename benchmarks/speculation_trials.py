"""One job among stragglers, on the real core and a virtual clock, under our rule or one of Spark's."""

import contextlib
import functools
import math
import random
from dataclasses import dataclass
from statistics import median
from unittest import mock

from benchmarks.support.measure import require
from fairgrant.core.schedule import speculation
from tests.core.world import FOREVER, Run, World

HOSTS = [f"h{number}" for number in range(10)]
SLOTS = 4
LAUNCH_SECONDS = 1.0
SLOWDOWN = 5
HANG_RATE = 0.03
REPORTS_PER_TASK = 15


@dataclass(frozen=True)
class Trouble:
    slow_hosts: int = 0
    hangs: bool = False
    skew: bool = False


@dataclass(frozen=True)
class Rule:
    name: str
    speculate: bool = True
    spark: tuple[float, float] | None = None  # its multiplier and quantile
    progress: str | None = None  # "even" or "bent"


class _World(World):
    """Progress may be bent, and is reported on a common beat so that one round takes in many reports."""

    def __init__(self, nodes, bend_of):
        super().__init__(nodes)
        self._bend_of = bend_of

    def report_progress(self, turn):
        run, age = turn.run, self.now - turn.started_at
        if age <= min(run.stalls_after, run.seconds):
            if age > LAUNCH_SECONDS:
                done = (age - LAUNCH_SECONDS) / (run.seconds - LAUNCH_SECONDS)
                self.report_running(turn, done ** self._bend_of(turn.task))
            beat = round(self.now / run.reports_every) + 1
            self.later(beat * run.reports_every - self.now, self.report_progress, turn)


def synthetic(count, skew, seed):
    """Tasks of 30 s with a spread of 15%. Under skew, a tenth take 3 to 6 times as long."""
    draw = random.Random(f"sizes {seed}")
    sizes = [30 * draw.lognormvariate(0, 0.15) for _ in range(count)]
    return [size * draw.uniform(3, 6) if skew and draw.random() < 0.1 else size for size in sizes]


def trial(sizes, time_limit, trouble, rule, seed):
    """The makespan, the slot time of the attempts that did not win, and that of those that did.

    A task is as long on every attempt, and a seed gives each rule the same slow hosts and hung attempts.
    """
    # A job that does not fill the cluster is packed onto the first hosts.
    slow = random.Random(f"hosts {seed}").sample(HOSTS[: math.ceil(len(sizes) / SLOTS)], trouble.slow_hosts)
    beat = (median(sizes) + LAUNCH_SECONDS) / REPORTS_PER_TASK if rule.progress else None

    def takes(start):
        seconds = LAUNCH_SECONDS + sizes[start.task] * (SLOWDOWN if start.node in slow else 1)
        stalls_after = FOREVER
        if trouble.hangs:
            luck = random.Random(f"hang {seed} {start.task} {start.number}")
            stalls_after = luck.random() * seconds if luck.random() < HANG_RATE else FOREVER
        return Run(seconds, reports_every=beat, stalls_after=stalls_after)

    @functools.cache
    def bend_of(task):
        return 0.35 * 8 ** random.Random(f"bend {seed} {task}").random() if rule.progress == "bent" else 1.0

    world = _World({name: {"cpu": SLOTS} for name in HOSTS}, bend_of)
    with (
        mock.patch.object(speculation, "review", _spark(*rule.spark))
        if rule.spark
        else contextlib.nullcontext()
    ):
        job = world.submit(
            takes, count=len(sizes), time_limit=time_limit, retries=10, speculate=rule.speculate
        )
        makespan = world.finish()
    won = [each for each in world.attempts if each.state == "succeeded"]
    require(job.ending == "succeeded" and len(won) == len(sizes), "one successful attempt of each task")
    useful = sum(each.ended_at - each.started_at for each in won)
    return makespan, sum(each.ended_at - each.started_at for each in world.attempts) - useful, useful


def _spark(multiplier, quantile):
    """Spark's rule in place of ours. Placement stays ours, as does all that follows a request."""

    def review(cluster):
        stages, cluster.agenda.unreviewed = cluster.agenda.unreviewed, {}
        for stage in stages:
            if not stage.running or stage.succeeded < max(math.floor(quantile * stage.size), 1):
                continue
            overdue = max(multiplier * median(stage.timing.recent), 0.1)
            lone = [
                live[0] for task, live in stage.running.items() if len(live) == 1 and task not in stage.copies
            ]
            due = [attempt.started_at + overdue for attempt in lone]
            for attempt, time in zip(lone, due, strict=True):
                if time <= cluster.now:
                    speculation.request_copy(cluster, attempt, "overdue", overdue)
            speculation.look_again(cluster, stage, min((t for t in due if t > cluster.now), default=FOREVER))

    return review
