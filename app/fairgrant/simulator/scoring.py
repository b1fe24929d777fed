"""How well start estimates would have done on a log."""

from statistics import fmean, median

from fairgrant.api.features.replays import EstimateScore
from fairgrant.core.model import Changes, Cluster, Job
from fairgrant.simulator import snapshot
from fairgrant.simulator.forecast import Range, forecast


class Scorer:
    """Estimates the start of every so many jobs at their submit, as `why` would, unless it is at once."""

    def __init__(self, cluster: Cluster, every: int | None) -> None:
        self._cluster, self._every = cluster, every
        self._newest = self._unknown = self._covered = 0
        self._open: dict[Job, Range] = {}
        self._waits: list[float] = []
        self._widths: list[float] = []

    def observe(self, changes: Changes) -> None:
        if self._every is None:
            return
        for job in changes.jobs:
            if job.started_at is not None and job in self._open:
                earliest, latest = self._open.pop(job)
                self._covered += earliest <= job.started_at <= latest
                self._waits.append(job.started_at - job.submitted_at)
                self._widths.append(latest - earliest)
            elif job.id > self._newest and job.started_at is None and job.id % self._every == 0:
                taken = snapshot.take(self._cluster)
                if start := taken and forecast(taken, job.id, with_end=False).start:
                    self._open[job] = start
                else:
                    self._unknown += 1
        self._newest = self._cluster.counters.job

    def score(self) -> EstimateScore | None:
        if not self._waits:
            return None
        waits, reach = sorted(self._waits), max(self._covered - 1, 0)
        return {
            "jobs": len(waits),
            "without_estimate": self._unknown,
            "coverage": self._covered / len(waits),
            "mean_width": fmean(self._widths),
            "median_width": median(self._widths),
            "naive_width": min(high - low for low, high in zip(waits, waits[reach:], strict=False)),
        }
