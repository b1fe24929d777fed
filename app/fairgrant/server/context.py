"""The parts of a running server that routes share."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import TimeoutError as PoolTimeout

from fairgrant.api.views import Role
from fairgrant.core import commands, engine
from fairgrant.features.drivers.relay import Relays
from fairgrant.features.forecasts.estimates import Estimates
from fairgrant.features.forecasts.whatifs import WhatIfs
from fairgrant.features.gangs.service import Gangs
from fairgrant.features.history.recorder import Recorder
from fairgrant.features.pools.service import Pools
from fairgrant.features.shipping.service import Shipments
from fairgrant.features.users.removal import Orphans
from fairgrant.server.agents.timeouts import Silence
from fairgrant.server.auth.accounts import Accounts
from fairgrant.server.keys import Keys
from fairgrant.server.log_files import LogFiles
from fairgrant.server.loop import OUTAGES, Loop
from fairgrant.server.operations.service import Operations
from fairgrant.server.problems import unavailable
from fairgrant.server.signals import Signals
from fairgrant.store.database import Database

Answer = TypeVar("Answer")
Arguments = ParamSpec("Arguments")

_REMEMBERED = 512


class Server:
    def __init__(self, database: Database, data: Path, tokens: dict[Role, str], node_timeout: float) -> None:
        self.database = database
        self.data = data
        self.node_timeout = node_timeout
        # Of the server's own CA, if it serves with that.
        self.ca_certificate: str | None = None
        self.ca_fingerprint: str | None = None
        self.accounts = Accounts(database, tokens)
        self.signals = Signals()
        self.loop = Loop(database, self.signals)
        self.loop.on_load.append(self.accounts.load)
        self.loop.preparers.append(
            lambda cluster: engine.apply(
                cluster, commands.SetAccounts(self.accounts.run_as, self.accounts.admins)
            )
        )
        self.loop.preparers.append(Orphans(self.accounts).cancel)
        self.silence = Silence(self.loop, node_timeout)
        self.estimates = Estimates(self.loop)
        self.whatifs = WhatIfs(database)
        self.relays = Relays(self.loop, self.signals)
        self.gangs = Gangs(database, self.loop, self.signals, self.read, self.recall)
        self.recorder = Recorder(database, self.loop)
        self.logs = LogFiles(data / "logs" / self.loop.cluster_id)
        self.shipments = Shipments(self)
        self.operations = Operations(self)
        self.keys = Keys(self)
        self.pools = Pools(self)
        # Requests in flight that a repeat of the same one must wait for.
        self.in_flight: dict[Hashable, asyncio.Event] = {}
        self._remembered: OrderedDict[Hashable, Any] = OrderedDict()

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
        except (*OUTAGES, PoolTimeout) as error:
            raise unavailable(self.database.describe(error)) from None

    async def glance(self, query: Callable[..., Answer], *arguments: object) -> Answer:
        """Like `read`, for a few rows by their key. SQLite finds them sooner than a thread would start."""
        if not self.database.is_sqlite:
            return await self.read(query, *arguments)
        try:
            with (connection := self.database.reader()).begin():
                return query(connection, *arguments)
        except OUTAGES as error:
            raise unavailable(self.database.describe(error)) from None

    async def write(self, change: Callable[..., Answer], *arguments: object) -> Answer:
        """Like `read`, in a transaction. Not for scheduling state, which only the loop may commit."""

        def committed(connection: Connection) -> Answer:
            with connection.begin():
                return change(connection, *arguments)

        return await self.read(committed)

    async def recall(self, query: Callable[..., Answer], *arguments: Hashable) -> Answer:
        """Like `glance`, for rows that never change once they are written."""
        answer: Answer | None = self._remembered.get((query, *arguments))
        if answer is None:
            answer = await self.glance(query, *arguments)
        self.remember(answer, query, *arguments)
        return answer

    def remember(self, answer: Answer, query: Callable[..., Answer], *arguments: Hashable) -> None:
        key = (query, *arguments)
        self._remembered[key] = answer
        self._remembered.move_to_end(key)
        if len(self._remembered) > _REMEMBERED:
            self._remembered.popitem(last=False)
