"""The figures of a replay, kept as running sums so that memory does not grow with its length."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from fairgrant.api.features.replays import Figures, Moment, Replay
from fairgrant.core.model import Changes, Cluster, Queue

# Bounded slowdown counts a shorter job as this long, so that tiny ones do not swamp the mean.
SHORTEST_RUN = 10.0
_MOST_MOMENTS = 240


@dataclass(slots=True)
class Sums:
    jobs: int = 0
    waited: float = 0.0
    longest_wait: float = 0.0
    slowdown: float = 0.0
    waits: Counter[float] = field(default_factory=Counter)  # to two significant digits
    tasks: int = 0
    tasks_waited: float = 0.0
    first: float | None = None
    last: float = 0.0
    # By user: the time that their jobs ran, and that with their waits.
    service: dict[str, list[float]] = field(default_factory=lambda: defaultdict(lambda: [0.0, 0.0]))
    granted: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    wanting_seconds: float = 0.0
    held_while_wanting: float = 0.0

    def add_job(self, owner: str, submitted_at: float, started_at: float, ended_at: float) -> None:
        wait, run = started_at - submitted_at, ended_at - started_at
        self.jobs += 1
        self.waited += wait
        self.longest_wait = max(self.longest_wait, wait)
        self.slowdown += max(1.0, (wait + run) / max(run, SHORTEST_RUN))
        self.waits[float(f"{wait:.2g}")] += 1
        self.first = submitted_at if self.first is None else min(self.first, submitted_at)
        self.last = max(self.last, ended_at)
        self.service[owner][0] += run
        self.service[owner][1] += wait + run

    def add_task(self, wait: float) -> None:
        self.tasks += 1
        self.tasks_waited += wait

    def figures(self, offered: Mapping[str, float]) -> Figures:
        """`offered` is each resource's capacity, summed over the time of the replay."""
        jobs = self.jobs or 1
        used = {name: self.granted.get(name, 0) / total for name, total in offered.items() if total}
        ratios = [run / whole for run, whole in self.service.values() if whole]
        squares = sum(ratio**2 for ratio in ratios)
        return {
            "jobs": self.jobs,
            "mean_wait": self.waited / jobs,
            "median_wait": self._quantile(0.5),
            "p95_wait": self._quantile(0.95),
            "max_wait": self.longest_wait,
            "mean_task_wait": self.tasks_waited / (self.tasks or 1),
            "mean_bounded_slowdown": self.slowdown / jobs,
            "makespan": 0.0 if self.first is None else self.last - self.first,
            "utilisation": used.get("cpu", 0.0),
            "utilisation_by_resource": used,
            "share": self.held_while_wanting / self.wanting_seconds if self.wanting_seconds else None,
            "fairness": sum(ratios) ** 2 / (len(ratios) * squares) if squares else 1.0,
        }

    def _quantile(self, part: float) -> float:
        left = part * self.jobs
        for wait, count in sorted(self.waits.items()):
            left -= count
            if left <= 0:
                return min(wait, self.longest_wait)
        return 0.0


class Metrics:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.overall = Sums()
        self.queues: dict[str, Sums] = defaultdict(Sums)
        self.offered: dict[str, float] = defaultdict(float)
        self.preemptions = self.copies = 0
        self.uncounted: set[int] = set()  # jobs that only take up room
        self._began = self._at = cluster.now
        self._capacity: Mapping[str, int] = {}
        # What each queue has held since it last changed, and whether it wanted more.
        self._held: dict[str, tuple[float, dict[str, int], bool]] = {}
        self._moments: list[list[float]] = []  # sums over time of the CPUs in use, and of waiting jobs
        self._moment_seconds = 1.0
        self._level = (0.0, 0)
        self._unstarted: set[int] = set()

    def observe(self, changes: Changes) -> None:
        cluster = self._cluster
        if not changes.jobs and not changes.resized:
            return
        self._pass_time()
        for attempt in changes.attempts:
            job = attempt.grant.stage.job
            if attempt.number == 1 and attempt.ended_at is not None and job.id not in self.uncounted:
                for sums in (self.overall, self.queues[job.queue.path]):
                    sums.add_task(attempt.started_at - job.submitted_at)
        for job in changes.jobs:
            waits = job.started_at is None and job.ending is None
            (self._unstarted.add if waits else self._unstarted.discard)(job.id)
            if job.ended_at is not None and job.started_at is not None and job.id not in self.uncounted:
                for sums in (self.overall, self.queues[job.queue.path]):
                    sums.add_job(job.owner, job.submitted_at, job.started_at, job.ended_at)
        for queue in dict.fromkeys(job.queue for job in changes.jobs):
            self._integrate(queue, self.queues[queue.path])
        self._integrate(cluster.root, self.overall)
        self.preemptions += len(changes.preemptions)
        self.copies += sum(copy.ended_at is not None and copy.node is not None for copy in changes.copies)
        self._capacity = cluster.nodes.capacity
        self._level = cluster.root.usage.get("cpu", 0) / self._capacity.get("cpu", 1), len(self._unstarted)

    def summary(self) -> Replay:
        return {
            **self.overall.figures(self.offered),
            "queues": {path: sums.figures(self.offered) for path, sums in sorted(self.queues.items())},
            "preemptions": self.preemptions,
            "copies": self.copies,
            "unfinished": len(self._cluster.jobs.keys() - self.uncounted),
        }

    def moments(self) -> list[Moment]:
        width, span = self._moment_seconds, self._at - self._began
        return [
            {"seconds": place * width, "utilisation": busy / length, "waiting_jobs": waiting / length}
            for place, (busy, waiting) in enumerate(self._moments)
            if (length := min(width, span - place * width)) > 0
        ]

    def _integrate(self, queue: Queue, sums: Sums) -> None:
        now = self._cluster.now
        since, usage, wanting = self._held.get(queue.path, (now, {}, False))
        for name, amount in usage.items():
            sums.granted[name] += amount * (now - since)
        if wanting:
            parts = (amount / self._capacity.get(name, amount) for name, amount in usage.items())
            sums.wanting_seconds += now - since
            sums.held_while_wanting += max(parts, default=0) * (now - since)
        self._held[queue.path] = now, dict(queue.usage), bool(queue.pending)

    def _pass_time(self) -> None:
        start, stop = self._at - self._began, self._cluster.now - self._began
        self._at = self._cluster.now
        for name, amount in self._capacity.items():
            self.offered[name] += amount * (stop - start)
        while stop >= self._moment_seconds * _MOST_MOMENTS:
            self._moment_seconds *= 2
            pairs = (self._moments[place : place + 2] for place in range(0, len(self._moments), 2))
            self._moments = [[sum(column) for column in zip(*pair, strict=True)] for pair in pairs]
        width = self._moment_seconds
        for place in range(int(start / width), int(stop / width) + 1):
            if place == len(self._moments):
                self._moments.append([0.0, 0.0])
            inside = min(stop, (place + 1) * width) - max(start, place * width)
            self._moments[place][0] += inside * self._level[0]
            self._moments[place][1] += inside * self._level[1]
