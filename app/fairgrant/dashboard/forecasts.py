"""A job's estimated start and end. One can take a while to work out, and a page never waits long for it."""

import asyncio
import time
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field

from fairgrant.server.context import Server
from fairgrant.server.problems import Problem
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
    def __init__(self, server: Server) -> None:
        self._server = server
        self._kept: OrderedDict[tuple[int, str], _Kept] = OrderedDict()

    async def of(self, job_id: int, state: str) -> Forecast:
        """The latest for the job in this state, without any range that has run out."""
        kept = self._kept.setdefault((job_id, state), _Kept())
        if len(self._kept) > _MOST_KEPT:
            self._kept.popitem(last=False)
        if (kept.task is None or kept.task.done()) and kept.due <= time.monotonic():
            kept.task = asyncio.create_task(self._renew(job_id, kept))
            await asyncio.wait([kept.task], timeout=_WAIT_SECONDS)
        now = self._server.loop.now()
        return Forecast(*(span if span and span[1] > now else None for span in kept.forecast))

    async def _renew(self, job_id: int, kept: _Kept) -> None:
        began = time.process_time()
        with suppress(Problem):
            kept.forecast = await self._server.estimates.of(job_id)
        kept.due = time.monotonic() + _REST * (time.process_time() - began)
