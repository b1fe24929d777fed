"""Holding the settings in force, and running the limits, pruning, webhooks and metrics that they govern."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection
from sqlalchemy.exc import TimeoutError as PoolTimeout

from fairgrant.api.features.operations import SettingsInfo
from fairgrant.api.features.settings import SettingsChange
from fairgrant.features.metrics.service import Metrics
from fairgrant.features.quotas.service import Quotas
from fairgrant.features.retention.pruner import Pruner
from fairgrant.features.webhooks.service import Webhooks
from fairgrant.server import settings
from fairgrant.server.auth import audit
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.auth.sign_ins import SignIns
from fairgrant.server.loop import OUTAGES, Batch
from fairgrant.store import settings as stored

if TYPE_CHECKING:
    from fairgrant.server.context import Server

_FOLLOW_SECONDS = 5

log = logging.getLogger(__name__)


class Operations:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._written: dict[str, Any] = {}
        self._changing = asyncio.Lock()
        self.settings = settings.DEFAULTS
        self.sign_ins = SignIns(server.accounts)
        self.quotas = Quotas(server)
        self.pruner = Pruner(server)
        self.webhooks = Webhooks(server)
        self.metrics = Metrics(server)
        server.loop.on_load.append(self._load)
        server.loop.observers += [self.quotas.observe, self.webhooks.observe, self.metrics.observe]

    def _load(self) -> None:
        with self._server.database.engine.connect() as connection:
            self._adopt(stored.get(connection, stored.ADMINS) or {})
            self.quotas.load(connection)

    def _adopt(self, written: dict[str, Any]) -> None:
        self._written, self.settings = written, settings.in_force(written)

    async def run(self) -> None:
        await asyncio.gather(
            *map(_keep_going, (self.quotas.run, self.pruner.run, self.webhooks.run, self._follow))
        )

    async def _follow(self) -> None:
        """A standby serves metrics, so it must know the tokens."""
        while self._server.loop.is_shared:
            if self._server.loop.trouble:
                with suppress(*OUTAGES, PoolTimeout):
                    await self._server.accounts.reread()
            await asyncio.sleep(_FOLLOW_SECONDS)

    async def write(self, *writes: Callable[[Connection], object]) -> None:
        """Commit with the loop's next batch, which only the server that schedules can."""
        await self._server.loop.change(lambda batch: batch.additions.writes.extend(writes), lambda *_: None)

    async def change_settings(self, caller: Caller, change: SettingsChange) -> SettingsInfo:
        async with self._changing:
            written = settings.changed(self._written, change)
            old: dict[str, Any] = dict(self.settings)
            new = {name: value for name, value in settings.in_force(written).items() if value != old[name]}
            entry = audit.Entry(caller, "settings.set", before={name: old[name] for name in new}, after=new)

            def apply(batch: Batch) -> None:
                batch.additions.writes += [lambda each: stored.put(each, stored.ADMINS, written), entry]

            if written != self._written:
                await self._server.loop.change(apply, lambda *_: self._adopt(written))
        self.quotas.review()
        self.pruner.wake()
        return self.settings


async def _keep_going(work: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await work()
        except Exception:
            log.exception("%s failed, and will start again", work.__qualname__)
            await asyncio.sleep(10)
