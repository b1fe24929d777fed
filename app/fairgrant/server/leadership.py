"""Whether this server may schedule: always on SQLite, and on PostgreSQL while it holds the lease."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from fairgrant.store import lease
from fairgrant.store.database import Database
from fairgrant.store.errors import OUTAGES, Deposed

RENEW_SECONDS = 1.0


class Leadership:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lease = database.lease
        # Its own, so that neither a long commit nor a crowd of queries delays a renewal.
        self._thread = ThreadPoolExecutor(1, "lease")
        self._term: object | None = None

    @property
    def is_running(self) -> bool:
        return self._term is not None

    @property
    def has_lapsed(self) -> bool:
        return self._lease is not None and not self._lease.is_fresh

    def begin(self) -> None:
        """Claim the lease, or raise `Deposed`. It blocks."""
        self._term = None
        if self._lease and not self._thread.submit(self._lease.claim).result():
            raise Deposed
        self._term = object()

    def end(self) -> None:
        """Let another server try. It blocks."""
        self._term = None
        if self._lease:
            with suppress(*OUTAGES):
                self._thread.submit(self._lease.release).result()

    async def keep(self, on_loss: Callable[[Exception], None]) -> None:
        """Renewals start on the event loop, so a server whose loop is stuck is replaced like a frozen one."""
        while self._lease:
            term = self._term
            if term and (error := await self._renew(self._lease)) and term is self._term:
                self._term = None
                on_loss(error)
            await asyncio.sleep(RENEW_SECONDS)

    def close(self) -> None:
        self._thread.shutdown()

    async def _renew(self, held: lease.Lease) -> Exception | None:
        renewal = asyncio.get_running_loop().run_in_executor(self._thread, held.renew)
        try:
            return None if await asyncio.wait_for(renewal, lease.SECONDS) else Deposed()
        except TimeoutError:
            return TimeoutError(f"no answer in {lease.SECONDS:g} s")
        except Exception as error:
            return error
