"""Telling open pages when to refresh, at a pace that leaves the processor to the scheduler."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from fastapi.sse import format_sse_event

from fairgrant.server.context import Server
from fairgrant.server.problems import Problem
from fairgrant.server.signals import after

Answer = TypeVar("Answer")

FASTEST_SECONDS = 1.0
SLOWEST_SECONDS = 20.0
IDLE_SECONDS = 4.0
# A browser that hears nothing for a few of these knows that the connection is lost.
ALIVE_SECONDS = 5.0
# The part of a core that refreshes may take, while the rest of the server is quiet and while it is busy.
QUIET_PART = 0.25
BUSY_PART = 0.03
# Busy is above either: a part of a core, or attempts started each second, which holds on a starved machine.
_BUSY_CPU, _BUSY_STARTS = 0.08, 25
# What a refresh costs outside the page's own code: routing, the session, and the socket.
_OVERHEAD_SECONDS = 0.002


class Refresher:
    """At each beat every visible page refreshes, and what one of them has read the others reuse."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self.at = server.loop.now()
        self._answers: dict[Hashable, Any] = {}
        self._turn = asyncio.Lock()
        self._spent = 0.0
        server.hooks.background.append(self.run)

    async def run(self) -> None:
        signals = self._server.signals
        with signals.listen("commit") as commits:
            while True:
                try:
                    await self._rest()
                    # Logs and ages move without a commit while anything runs.
                    if not await self._server.loop.inspect(lambda cluster: bool(cluster.root.usage)):
                        await commits.wait(after(IDLE_SECONDS))
                except Problem:
                    await asyncio.sleep(IDLE_SECONDS)
                self.at, self._answers = self._server.loop.now(), {}
                signals.send("beat")

    async def _rest(self) -> None:
        began, cpu, self._spent = time.monotonic(), time.process_time(), 0.0
        attempts = await self._attempts()
        while True:
            await asyncio.sleep(FASTEST_SECONDS)
            async with self._turn:
                starts, elapsed = await self._attempts() - attempts, time.monotonic() - began
                other_cpu = time.process_time() - cpu - self._spent
                busy = other_cpu > _BUSY_CPU * elapsed or starts > _BUSY_STARTS * elapsed
                if self._spent <= (BUSY_PART if busy else QUIET_PART) * elapsed or elapsed > SLOWEST_SECONDS:
                    return

    async def _attempts(self) -> int:
        return await self._server.loop.inspect(lambda cluster: cluster.counters.attempt)

    @asynccontextmanager
    async def refresh(self) -> AsyncIterator[None]:
        """One at a time, so that the scheduler gets in between."""
        async with self._turn:
            began = time.process_time()
            try:
                yield
            finally:
                self._spent += time.process_time() - began + _OVERHEAD_SECONDS

    def forget(self) -> None:
        """After an action, so that no refresh shows how things stood before it."""
        self._answers = {}

    async def shared(self, key: Hashable, work: Callable[[], Awaitable[Answer]]) -> Answer:
        answers = self._answers
        if key not in answers:
            answers[key] = await work()
        answer: Answer = answers[key]
        return answer

    async def events(self) -> AsyncIterator[bytes]:
        signals = self._server.signals
        with signals.listen("beat") as beats:
            beat = False
            while not signals.closing:
                yield format_sse_event(data_str="changed" if beat else "alive")
                beat = await beats.wait(after(ALIVE_SECONDS))
