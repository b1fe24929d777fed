"""A job's estimated start and end. One can take a while to work out, and a page never waits long for it."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median

from fairgrant.core.model import Cluster, Stage
from fairgrant.features.forecasts.estimates import Estimates
from fairgrant.server.loop import Loop
from fairgrant.server.problems import Problem
from fairgrant.server.recent import Recent
from fairgrant.simulator.forecast import Forecast

_WAIT_SECONDS = 0.05
# A job's next forecast comes no sooner than this many times what the last one took.
_REST = 100
_MOST_KEPT = 256


@dataclass(slots=True)
class _Kept:
    forecast: Forecast = field(default_factory=Forecast)
    due: float = 0
    task: "asyncio.Task[None] | None" = None


class Forecasts:
    def __init__(self, loop: Loop, estimates: Estimates) -> None:
        self._loop = loop
        self._estimates = estimates
        self._kept = Recent[tuple[int, str], _Kept](_MOST_KEPT)

    async def of(self, job_id: int, state: str) -> Forecast:
        """The latest for the job in this state, without any range that has run out."""
        kept = self._kept.put((job_id, state), self._kept.get((job_id, state)) or _Kept())
        if (kept.task is None or kept.task.done()) and kept.due <= time.monotonic():
            kept.task = asyncio.create_task(self._renew(job_id, kept))
            await asyncio.wait([kept.task], timeout=_WAIT_SECONDS)
        now = self._loop.now()
        return Forecast(*(span if span and span[1] > now else None for span in kept.forecast))

    async def _renew(self, job_id: int, kept: _Kept) -> None:
        began = time.process_time()
        with suppress(Problem):
            kept.forecast = await self._estimates.of(job_id)
        kept.due = time.monotonic() + _REST * (time.process_time() - began)


def time_left(cluster: Cluster, job_id: int) -> tuple[float, bool] | None:
    """Seconds at the present pace, and whether that covers every stage.

    It stands in where there is no forecast: for a driver's job, and while the server is busy.
    """
    job = cluster.jobs.get(job_id)
    if job is None or job.cancelling or job.held:
        return None
    left = [_stage_left(stage, cluster.now) for stage in job.stages.values() if stage.ending is None]
    known = [seconds for seconds in left if seconds is not None]
    return (max(known), len(known) == len(left) and not job.driver) if known else None


def _stage_left(stage: Stage, now: float) -> float | None:
    typical = stage.timing.typical if stage.timing else None
    remainders, projected = [], []
    for live in stage.running.values():
        estimates = []
        for attempt in live:
            age = now - attempt.started_at
            if attempt.progress:
                projected.append((attempt.progressed_at - attempt.started_at) / attempt.progress)
                estimates.append(max(projected[-1] - age, 0))
            elif typical is not None:
                estimates.append(max(typical - age, 0))
        remainders += [min(estimates)] if estimates else []
    if typical is None and projected:
        typical = median(projected)
    if typical is None or not stage.grants:
        return None
    spread = (sum(remainders) + stage.waiting * typical) / len(stage.grants)
    return max(spread, *remainders, typical if stage.waiting else 0)
