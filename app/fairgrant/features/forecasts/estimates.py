"""Forecasts for `why`, on a thread and within a budget, so that asking cannot slow the scheduler much."""

import asyncio
import time

from fairgrant.core.model import Cluster
from fairgrant.server.context import Server
from fairgrant.server.recent import Recent
from fairgrant.simulator import snapshot
from fairgrant.simulator.forecast import Forecast, forecast

# Of processor time: for one forecast, for a burst of them, and the part of a core that they may take.
_ONE_SECONDS, _BURST_SECONDS, _PART = 0.4, 1.0, 0.05
_FRESH_SECONDS, _USABLE_SECONDS = 1.0, 60.0
_MOST_KEPT = 256


class Estimates:
    def __init__(self, server: Server) -> None:
        self._loop = server.loop
        self._turn = asyncio.Lock()
        self._paid_off_at = 0.0  # when all the time spent so far has been paid off
        self._kept = Recent[int, tuple[float, object, Forecast]](_MOST_KEPT)
        server.hooks.estimate = self.of

    async def of(self, job_id: int) -> Forecast:
        async with self._turn:
            state = await self._loop.inspect(lambda cluster: _state(cluster, job_id))
            if state is None:
                return Forecast()
            now = self._loop.now()
            made_at, made_for, kept = self._kept.get(job_id, (0.0, None, Forecast()))
            is_usable = made_for == state and all(span[1] > now for span in kept if span)
            # A busy loop needs the interpreter's lock, so a forecast would slow it and be long in coming.
            may_spend = self._paid_off_at - now < _BURST_SECONDS / _PART and not self._loop.is_busy
            if is_usable and now - made_at < (_FRESH_SECONDS if may_spend else _USABLE_SECONDS):
                return kept
            if not may_spend:
                return Forecast()
            taken = await self._loop.inspect(snapshot.take)
            made, seconds = await asyncio.to_thread(_work_out, taken, job_id) if taken else (Forecast(), 0)
            self._paid_off_at = max(self._paid_off_at, now) + seconds / _PART
            self._kept.put(job_id, (now, state, made))
            return made


def _state(cluster: Cluster, job_id: int) -> object:
    """What makes a forecast void when it changes. None for a job that can have none."""
    job = cluster.jobs.get(job_id)
    if job is None or job.held or job.cancelling or job.driver:
        return None
    timed = sum(stage.timing is not None for stage in job.stages.values())
    return (
        job.state,
        timed,
        cluster.nodes.capacity,
        cluster.counters.job - len(cluster.jobs) if not job.grants else 0,
    )


def _work_out(taken: snapshot.Snapshot, job_id: int) -> tuple[Forecast, float]:
    began = time.thread_time()
    made = forecast(taken, job_id, out_of_time=lambda: time.thread_time() - began > _ONE_SECONDS)
    return made, time.thread_time() - began
