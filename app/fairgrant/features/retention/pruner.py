"""Retention, and deleting jobs on request. Every change goes through the loop, in small commits."""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection, Row

from fairgrant import logs
from fairgrant.api.features.operations import Pruned
from fairgrant.features.quotas.service import Quotas
from fairgrant.features.reports import usage
from fairgrant.features.retention import store as pruning
from fairgrant.features.shipping import store as shipments
from fairgrant.features.shipping.service import Shipments
from fairgrant.server.context import Server
from fairgrant.server.loop import Batch
from fairgrant.server.problems import Problem
from fairgrant.server.signals import sleep_unless
from fairgrant.store import environments

Write = Callable[[Connection], object]

LONGEST_PAUSE_SECONDS = 600


class Pruner:
    def __init__(self, server: Server, quotas: Quotas, shipping: Shipments) -> None:
        self._server = server
        self._quotas = quotas
        self._shipping = shipping
        self._wake = asyncio.Event()
        # Held while log files or shipped ones are deleted, and while a backup needs them to stay.
        self.files = asyncio.Lock()
        server.settings.on_change.append(self.wake)
        server.hooks.background.append(self.run)

    def wake(self) -> None:
        self._wake.set()

    async def run(self) -> None:
        while True:
            self._wake.clear()
            settings = self._server.settings.current
            ages = (settings["keep_jobs"], settings["keep_logs"], settings["keep_audit"])
            pause = min([LONGEST_PAUSE_SECONDS, *(age / 2 for age in ages if age)])
            try:
                await self._apply_retention(*ages)
            except Problem:
                pause = 2
            except OSError as error:
                logs.event("prune.failed", logging.ERROR, cause=str(error))
            await sleep_unless(self._wake, pause)

    async def _apply_retention(
        self, of_jobs: float | None, of_logs: float | None, of_audit: float | None
    ) -> None:
        now = await self._server.loop.inspect(lambda cluster: cluster.now)
        await self.clear_up()
        await self._sweep()
        if await self._server.sql.read(
            environments.any_ended_before, moment := now - environments.KEPT_SECONDS
        ):
            await self._server.loop.write(partial(environments.erase_ended_before, moment=moment))
        if of_jobs:
            await self.prune(now - of_jobs)
        if of_logs:
            await self.prune(now - of_logs, logs_only=True)
        if of_audit:
            await self._repeat(partial(pruning.trim_audit, moment=now - of_audit))

    async def prune(self, before: float, *, logs_only: bool = False, dry_run: bool = False) -> Pruned:
        """Remove the jobs that ended before then, or only their logs."""
        server, last = self._server, None
        total: Pruned = {"jobs": 0, "bytes": 0}
        while rows := await server.sql.read(pruning.ended_before, before, logs_only, last):
            last = rows[-1]
            if not dry_run:
                rows = await (self._remove_logs(rows, before) if logs_only else self.remove(rows))
                await self.clear_up()
            elif not logs_only:
                awaited = await server.loop.inspect(lambda cluster: set(cluster.dependants))
                rows = [row for row in rows if row.id not in awaited]
            total["jobs"] += len(rows)
            total["bytes"] += sum(row.log_bytes + (0 if logs_only else row.record_bytes) for row in rows)
        if total["jobs"] and not dry_run:
            total["bytes"] += await self._sweep()
            logs.event("logs.pruned" if logs_only else "jobs.pruned", **total)
            if not logs_only:
                await self._repeat(partial(pruning.trim_timeline, moment=before))
        return total

    async def remove(self, seen: Sequence[Row[Any]], *also: Write) -> list[Row[Any]]:
        """Returns those that went. One that has been retried meanwhile stays, as does one that is awaited."""
        job_ids = [row.id for row in seen]
        used = await self._server.sql.read(usage.measure, job_ids)
        # A sweep reads the lists of all that an owner has shipped, so other jobs do not cause one.
        shipped = await self._server.sql.read(shipments.shipped_jobs, job_ids)
        gone: list[Row[Any]] = []

        def apply(batch: Batch) -> None:
            # It runs after every event of the batch has been applied and stored.
            def write(connection: Connection) -> None:
                free = [row for row in seen if row.id not in batch.cluster.dependants]
                gone[:] = pruning.unchanged(connection, free)
                pruning.remove(connection, gone, used)
                for each in also if gone else ():
                    each(connection)

            batch.additions.writes.append(write)

        def finish(*_: object) -> None:
            self._shipping.note_removed(row.owner for row in gone if row.id in shipped)
            for row in gone:
                self._quotas.stored[row.owner] -= row.record_bytes + row.log_bytes

        await self._server.loop.change_and_read(apply, finish)
        return gone

    async def clear_up(self) -> None:
        """Delete what removed jobs have left: files first, since the rows say which they are."""
        async with self.files:
            while job_ids := await self._server.sql.read(pruning.removed_jobs):
                await self._delete_files(job_ids, math.inf)
                await self._repeat(partial(pruning.clear_some, job_ids=job_ids))

    async def _sweep(self) -> int:
        async with self.files:
            return await self._shipping.sweep()

    async def _remove_logs(self, seen: Sequence[Row[Any]], before: float) -> list[Row[Any]]:
        server, job_ids = self._server, [row.id for row in seen]
        gone: list[Row[Any]] = []

        def forget(connection: Connection) -> None:
            gone[:] = pruning.unchanged(connection, seen)
            pruning.forget_log_bytes(connection, gone)

        def finish(*_: object) -> None:
            for row in gone:
                self._quotas.stored[row.owner] -= row.log_bytes

        async with self.files:
            # Rows first, so that no reader is sent to a file that has gone.
            attempt_ids = await server.sql.read(pruning.attempts_with_logs, job_ids, before)
            for start in range(0, len(attempt_ids), pruning.ROWS_AT_ONCE):
                some = attempt_ids[start : start + pruning.ROWS_AT_ONCE]
                await server.loop.write(partial(pruning.blank_logs, attempt_ids=some))
            await self._delete_files(job_ids, before)
            await server.loop.change_and_read(lambda batch: batch.additions.writes.append(forget), finish)
        return gone

    async def _delete_files(self, job_ids: Sequence[int], before: float) -> None:
        if turns := await self._server.sql.read(pruning.turns_with_files, job_ids, before):
            await asyncio.to_thread(self._server.log_files.remove, turns)

    async def _repeat(self, step: Callable[[Connection], bool]) -> None:
        """Commit a step at a time, with scheduling in between, until one says that it was the last."""
        done = [False]
        while not done[-1]:
            await self._server.loop.write(lambda connection: done.append(step(connection)))
