"""Sampling the cluster for its history, and giving each queue a colour that it keeps."""

import asyncio
import logging
import time
from collections import Counter
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from fairgrant.api.units import to_outer
from fairgrant.core.model import Cluster
from fairgrant.features.history import store as history
from fairgrant.features.history.shares import Share, current_shares
from fairgrant.features.history.store import Numbers, Point
from fairgrant.server.context import Server
from fairgrant.server.problems import Problem
from fairgrant.server.signals import sleep_unless

COLOURS = 10
# Samples are saved together, so that an idle server seldom writes. A crash loses at most this much.
SAVE_SECONDS = 10
# With thousands of queues a sample is costly, so they come further apart.
_CPU_PART = 0.01

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, server: Server) -> None:
        self._database = server.database
        self._loop = loop = server.loop
        self.started_at = self._sampled_at = loop.now()
        self.unsaved: tuple[Point, ...] = ()
        self.colours: dict[str, int] = {}
        self._unsaved_colours: dict[str, int] = {}
        self._attempts: int | None = None
        self._cost = 0.0
        self._stopping = asyncio.Event()
        self._running = asyncio.Lock()
        loop.on_load.append(self._load)
        server.hooks.background.append(self.run)
        server.hooks.on_stop.append(self.stop)

    def _load(self) -> None:
        with self._database.engine.connect() as connection:
            self.colours = self._unsaved_colours | history.colours(connection)
        # Another server may have been scheduling since the last sample.
        self._attempts = None

    async def run(self) -> None:
        async with self._running:
            while not self._stopping.is_set():
                with suppress(Problem):
                    self.unsaved += await self._loop.inspect(self._sample)
                await sleep_unless(self._stopping, max(history.STEPS[0], self._cost / _CPU_PART))
                waited = self._loop.now() - self.unsaved[0].at if self.unsaved else 0
                if waited >= SAVE_SECONDS or self._stopping.is_set():
                    await self._save()

    async def stop(self) -> None:
        """Wait for the last samples to be saved."""
        self._stopping.set()
        await self._running.acquire()

    def assign_colours(self, cluster: Cluster) -> None:
        """Give each new queue the colour that is rarest among its siblings, then among all. Root has none."""
        if new := sorted(cluster.queues.keys() - self.colours.keys() - {"root"}):
            uses = Counter(self.colours.get(path) for path in cluster.queues)
            nearby = Counter((path.rpartition(".")[0], self.colours.get(path)) for path in cluster.queues)
            for path in new:
                parent = path.rpartition(".")[0]
                *_, colour = min((nearby[parent, each], uses[each], each) for each in range(COLOURS))
                uses[colour] += 1
                nearby[parent, colour] += 1
                self.colours[path] = self._unsaved_colours[path] = colour

    def _sample(self, cluster: Cluster) -> tuple[Point, ...]:
        began = time.thread_time()
        self.assign_colours(cluster)
        first, found = self._attempts is None, current_shares(cluster)
        seconds = history.STEPS[0] if first else cluster.now - self._sampled_at
        started = 0 if self._attempts is None else max(cluster.counters.attempt - self._attempts, 0)
        self._sampled_at, self._attempts = cluster.now, cluster.counters.attempt
        used, capacity = to_outer(cluster.root.usage), to_outer(cluster.nodes.capacity)
        series: dict[str, Numbers] = {
            "work": {
                "running": [sum(len(node.grants) for node in cluster.nodes.by_name.values())],
                "waiting": [sum(cluster.wanted.values())],
                "starts": [started / seconds],
                # The second number averages to the part of a step in which there was an index.
                "index": [0, 0] if found.index is None else [found.index, 1],
            },
            "resources": {name: [used.get(name, 0), capacity.get(name, 0)] for name in capacity | used},
        }
        for name in capacity | used:
            series[f"queue:{name}"] = _numbers(found.queues, name)
            series[f"user:{name}"] = _numbers(found.users, name)
        self._cost = time.thread_time() - began
        return tuple(
            Point(cluster.now, name, seconds, history.trimmed(each)) for name, each in series.items()
        )

    async def _save(self) -> None:
        samples, colours, now = self.unsaved, dict(self._unsaved_colours), self._loop.now()

        def write() -> None:
            with self._database.engine.begin() as connection:
                history.append(connection, samples, now)
                history.add_colours(connection, colours)

        try:
            await asyncio.to_thread(write)
        except SQLAlchemyError as error:
            log.info("some history was not saved: %s", self._database.describe(error))
        else:
            for path in colours:
                del self._unsaved_colours[path]
        self.unsaved = ()


def _numbers(found: dict[str, Share], resource: str) -> Numbers:
    unit = 1 if resource == "memory" else 1000
    pairs = {name: (each.used.get(resource, 0), each.share.get(resource, 0)) for name, each in found.items()}
    return {name: [used / unit, share / unit] for name, (used, share) in pairs.items() if used or share}
