"""Committing what gangs change, apart from the core's batch and many changes at a time."""

import asyncio
import logging
from collections.abc import Callable, Set

from fairgrant.features.gangs import store
from fairgrant.server.problems import unavailable
from fairgrant.store.database import Database
from fairgrant.store.errors import OUTAGES

_RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


class Journal:
    """Memory changes first, and `writes` with it. Whoever would tell of a change awaits `settle` before.

    So a collective costs one commit: a member that is still waiting posts its value again after a crash.
    """

    def __init__(
        self, database: Database, live: Callable[[], Set[store.Key]], on_loss: Callable[[], None]
    ) -> None:
        """`on_loss` is called when memory may be ahead of SQL for good, and must be read again."""
        self.writes = store.Writes()
        self.epoch = 0
        self.losses = 0
        self._database = database
        self._live = live
        self._on_loss = on_loss
        self._sweep_due = False
        self._in_flight: asyncio.Task[None] | None = None
        self._started = self._ended = 0
        self._trouble = ""

    async def settle(self) -> None:
        """Return once every change so far is durable."""
        goal, losses = self._started + bool(self.writes), self.losses
        while self._ended < goal and self.losses == losses:
            await asyncio.shield(self._flush())
        if self.losses != losses:
            raise unavailable(self._trouble)

    def sweep(self) -> None:
        """Have the rows of every incarnation that has ended deleted."""
        self._sweep_due = True
        self._flush()

    def lose(self, cause: str) -> None:
        self.writes, self._trouble = store.Writes(), cause
        self.losses += 1
        self._on_loss()

    def _flush(self) -> asyncio.Task[None]:
        if self._in_flight is None:
            writes, self.writes = self.writes, store.Writes()
            if self._sweep_due:
                writes.survivors, self._sweep_due = self._live(), False
            self._started += 1
            self._in_flight = asyncio.create_task(self._commit(writes, self.epoch))
        return self._in_flight

    async def _commit(self, writes: store.Writes, epoch: int) -> None:
        def work() -> None:
            with self._database.engine.connect() as connection:
                store.commit(connection, writes, epoch)

        try:
            await asyncio.to_thread(work)
        except Exception as error:
            if not isinstance(error, OUTAGES):
                log.exception("the changes of gangs could not be committed")
            self.lose(self._database.describe(error))
            if writes.survivors is not None:
                asyncio.get_running_loop().call_later(_RETRY_SECONDS, self.sweep)
        self._ended += 1
        self._in_flight = None
        if self._sweep_due:
            self._flush()
