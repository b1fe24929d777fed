"""Who a token belongs to. Users are few, so all are kept in memory and reread after each change."""

import asyncio
import hmac
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from sqlalchemy import Connection, Row

from fairgrant.api.views import Role, UserInfo
from fairgrant.core import commands, engine
from fairgrant.core.model import User
from fairgrant.server.auth import users
from fairgrant.server.loop import Loop
from fairgrant.server.problems import Problem, unavailable
from fairgrant.store import settings
from fairgrant.store.database import Database
from fairgrant.store.errors import OUTAGES
from fairgrant.store.reading.views import timestamp

Answer = TypeVar("Answer")

_TASK_PREFIX = "fgtask_"
_FOLLOW_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Caller(User):
    role: Role | Literal["task"] = "user"
    job: int | None = None  # the one job that a task's token is good for
    node: str | None = None  # the one node that an agent's token is good for
    expires_at: float | None = None


class Accounts:
    def __init__(self, database: Database, loop: Loop, built_in: dict[Role, str]) -> None:
        self._database = database
        self._loop = loop
        self._lock = asyncio.Lock()
        self.built_in = built_in
        self.users: dict[str, UserInfo] = {}
        # Those who may use any node, with their accounts. It is replaced, and never changed.
        self.run_as: dict[str, str | None] = {}
        self.admins: frozenset[str] = frozenset()
        self.reserved_nodes: set[str] = set()
        self._tokens: dict[str, Row[Any]] = {}
        # Only servers have it, so that an agent holds the tokens of no tasks but its own.
        self._task_key = secrets.token_hex(32)
        loop.on_load.append(self.load)
        loop.preparers.append(
            lambda cluster: engine.apply(cluster, commands.SetAccounts(self.run_as, self.admins))
        )

    def load(self) -> None:
        """Put this server's own tokens in force and reread the rest, as it begins to schedule."""

        def work(connection: Connection) -> str:
            users.set_built_in(connection, self.built_in)
            key: str | None = settings.get(connection, settings.TASK_KEY)
            if key is None:
                settings.put(connection, settings.TASK_KEY, self._task_key)
            return key or self._task_key

        self._task_key = self._write(work)

    async def follow(self) -> None:
        """A standby is told of no changes, but it serves metrics, so it must know the tokens."""

        def read() -> None:
            with suppress(*OUTAGES), self._database.engine.connect() as connection:
                self.users, self._tokens = users.all_users(connection), users.tokens_by_digest(connection)

        while self._loop.is_shared:
            if self._loop.trouble:
                async with self._lock:
                    await asyncio.to_thread(read)
            await asyncio.sleep(_FOLLOW_SECONDS)

    def task_token(self, job_id: int) -> str:
        """Signed and not stored, so that it costs no commit and outlasts a restart."""
        signature = hmac.new(self._task_key.encode(), b"task of job %d" % job_id, "sha256").hexdigest()
        return f"{_TASK_PREFIX}{job_id}_{signature}"

    def by_token(self, token: str) -> Caller | None:
        """For a token from outside, use `SignIns.check`, which limits guessing."""
        job = token.removeprefix(_TASK_PREFIX).partition("_")[0]
        if token.startswith(_TASK_PREFIX) and token.isascii() and job.isdecimal() and len(job) < 20:
            genuine = hmac.compare_digest(token, self.task_token(int(job)))
            return Caller(f"a task of job {job}", role="task", job=int(job)) if genuine else None
        return self.by_digest(users.digest(token))

    def by_digest(self, digest: str) -> Caller | None:
        row = self._tokens.get(digest)
        if row is None or (row.expires_at is not None and row.expires_at <= time.time()):
            return None
        return self.by_name(row.owner, node=row.node, expires_at=row.expires_at)

    def digest_starting(self, start: str) -> str | None:
        return next((digest for digest in self._tokens if digest.startswith(start)), None)

    def expired_at(self, token: str) -> str | None:
        row = self._tokens.get(users.digest(token))
        return timestamp(row.expires_at) if row and row.expires_at and row.expires_at <= time.time() else None

    def by_name(self, name: str, **of_token: Any) -> Caller | None:
        user = self.users.get(name)
        if user is None:
            return None
        return Caller(user["name"], user["role"] == "admin", tuple(user["groups"]), user["role"], **of_token)

    def find(self, name: str) -> UserInfo:
        if name not in self.users:
            raise Problem(404, "no_such_user", f"there is no user {name!r}; `fairgrant users` lists them")
        return self.users[name]

    def check_own(self, caller: Caller, name: str) -> None:
        if not caller.admin and caller.name != name:
            raise Problem(403, "wrong_role", f"only {name} and admins may manage these secrets")
        self.find(name)

    async def change(self, work: Callable[[Connection], Answer]) -> Answer:
        before = self.users
        try:
            async with self._lock:
                answer = await asyncio.to_thread(self._write, work)
        except OUTAGES as error:
            raise unavailable(self._database.describe(error)) from None
        if self.users != before:
            # Waiting jobs get a round at once. The change is stored, so any later round would see it too.
            with suppress(Problem):
                await self._loop.write()
        return answer

    def _write(self, work: Callable[[Connection], Answer]) -> Answer:
        with self._database.engine.begin() as connection:
            answer = work(connection)
            fresh = users.all_users(connection), users.tokens_by_digest(connection)
        self.users, self._tokens = fresh
        self.admins = frozenset(name for name, user in self.users.items() if user["role"] == "admin")
        self.run_as = {
            name: user["account"]
            for name, user in self.users.items()
            if user["account"] or user["role"] == "admin"
        }
        self.reserved_nodes = {row.node for row in self._tokens.values() if row.node}
        return answer
