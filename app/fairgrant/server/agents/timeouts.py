"""Giving up on silent nodes and drivers, counting only the time in which the server could have heard them."""

import asyncio
import time
from contextlib import suppress

from fairgrant.api.units import format_duration
from fairgrant.core import commands
from fairgrant.core.model import Cluster
from fairgrant.server.loop import Batch, Loop
from fairgrant.server.problems import Problem

# How long agents and drivers may take to find the server that has taken over.
_FAILOVER_SECONDS = 10.0
_SWEEP_SECONDS = 60.0


class Timeouts:
    def __init__(self, loop: Loop, node_timeout: float) -> None:
        self._loop = loop
        self.node_timeout = node_timeout
        self._tick = min(node_timeout / 8, 1.0)
        self._served = self._swept = 0.0
        self._epoch = 0
        self._nodes: dict[str, float] = {}
        self._drivers: dict[int, float] = {}

    def note_node(self, name: str) -> None:
        self._nodes[name] = self._served

    def note_driver(self, job_id: int) -> None:
        self._drivers[job_id] = self._served

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            await asyncio.sleep(self._tick)
            # A longer sleep means that the server was frozen. The wait in the inbox does not count either.
            self._served += min(time.monotonic() - began, self._tick)
            with suppress(Problem):
                await self._loop.change(self._check)

    def _check(self, batch: Batch) -> None:
        cluster = batch.cluster
        if self._epoch != self._loop.epoch:
            self._start_afresh(cluster)
        if self._served >= self._swept + _SWEEP_SECONDS:
            self._swept = self._served
            batch.apply(commands.ForgetDeparted())
        for name, heard in list(self._nodes.items()):
            if self._served - heard > self.node_timeout:
                del self._nodes[name]
                node = cluster.nodes.by_name.get(name)
                if node and node.presence == "present":
                    cause = f"its agent was silent for {format_duration(self.node_timeout)}"
                    batch.apply(commands.LoseNode(name, cause))
        for job_id, heard in list(self._drivers.items()):
            job = cluster.jobs.get(job_id)
            if job is None or job.driver is None:
                del self._drivers[job_id]
            elif self._served - heard > job.driver.heartbeat_timeout + self._tick:
                batch.apply(commands.CloseDriver(job_id, "failed", missed_heartbeat=True))

    def _start_afresh(self, cluster: Cluster) -> None:
        self._epoch = self._loop.epoch
        since = self._served + (_FAILOVER_SECONDS if self._loop.is_shared else 0)
        self._nodes = dict.fromkeys(cluster.nodes.by_name, since)
        self._drivers = {job.id: since for job in cluster.jobs.values() if job.driver}
