"""SQL from the event loop, for all but the scheduling state, which only the loop may commit."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from sqlalchemy import Connection, RowMapping

from fairgrant.server.problems import unavailable
from fairgrant.server.recent import Recent
from fairgrant.store.database import Database
from fairgrant.store.errors import OUTAGES
from fairgrant.store.reading import jobs

Answer = TypeVar("Answer")
Arguments = ParamSpec("Arguments")

_CACHED = 512


class Sql:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.cache = Recent[Hashable, Any](_CACHED)  # by the query and its arguments
        self._locks = WeakValueDictionary[Hashable, asyncio.Lock]()
        self._keys: list[tuple[str, str]] = []
        self._next_search: asyncio.Task[dict[tuple[str, str], RowMapping]] | None = None

    async def read(
        self,
        query: Callable[Concatenate[Connection, Arguments], Answer],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Answer:
        """Run a query on a connection and a thread of its own."""

        def work() -> Answer:
            with self.database.engine.connect() as connection:
                return query(connection, *arguments, **keywords)

        try:
            return await asyncio.to_thread(work)
        except OUTAGES as error:
            raise unavailable(self.database.describe(error)) from None

    async def lookup(self, query: Callable[..., Answer], *arguments: object) -> Answer:
        """Like `read`, for a few rows by their key. SQLite finds them sooner than a thread would start."""
        if not self.database.is_sqlite:
            return await self.read(query, *arguments)
        try:
            with (connection := self.database.reader()).begin():
                return query(connection, *arguments)
        except OUTAGES as error:
            raise unavailable(self.database.describe(error)) from None

    async def write(self, change: Callable[..., Answer], *arguments: object) -> Answer:
        """Like `read`, in a transaction."""

        def committed(connection: Connection) -> Answer:
            with connection.begin():
                return change(connection, *arguments)

        return await self.read(committed)

    async def cached(self, query: Callable[..., Answer], *arguments: Hashable) -> Answer:
        """Like `lookup`, for rows that never change once they are written."""
        key = (query, *arguments)
        answer: Answer = self.cache.put(key, self.cache.get(key) or await self.lookup(query, *arguments))
        return answer

    def lock(self, *key: Hashable) -> asyncio.Lock:
        """Keeps a repeat from looking for the first request's result before that has been committed."""
        return self._locks.setdefault(key, asyncio.Lock())

    async def job_by_key(self, owner: str, key: str) -> RowMapping | None:
        """The job that an idempotency key has made."""
        if self.database.is_sqlite:
            return next(iter(await self.lookup(jobs.job_rows_by_key, [(owner, key)])), None)
        # On PostgreSQL a query costs as much as the rest of a submit, so those that come together share one.
        self._keys.append((owner, key))
        self._next_search = self._next_search or asyncio.create_task(self._search_keys())
        return (await asyncio.shield(self._next_search)).get((owner, key))

    async def _search_keys(self) -> dict[tuple[str, str], RowMapping]:
        async with self.lock("keys"):
            asked, self._keys, self._next_search = self._keys, [], None
            rows = await self.read(jobs.job_rows_by_key, asked)
        return {(row["owner"], row["idempotency_key"]): row for row in rows}
