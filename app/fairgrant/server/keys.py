"""Finding the job that an idempotency key has made."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from sqlalchemy import RowMapping

from fairgrant.store import jobs

if TYPE_CHECKING:
    from fairgrant.server.context import Server

_Key = tuple[str, str]


class Keys:
    """On PostgreSQL a query costs as much as the rest of a submit, so those that come together share one."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._asked: list[_Key] = []
        self._next: asyncio.Task[dict[_Key, RowMapping]] | None = None
        self._turn = asyncio.Lock()

    async def job_row(self, owner: str, key: str) -> RowMapping | None:
        if self._server.database.is_sqlite:
            return next(iter(await self._server.glance(jobs.job_rows_by_key, [(owner, key)])), None)
        self._asked.append((owner, key))
        self._next = self._next or asyncio.create_task(self._look_up())
        return (await asyncio.shield(self._next)).get((owner, key))

    async def _look_up(self) -> dict[_Key, RowMapping]:
        async with self._turn:
            asked, self._asked, self._next = self._asked, [], None
            rows = await self._server.read(jobs.job_rows_by_key, asked)
        return {(row["owner"], row["idempotency_key"]): row for row in rows}
