"""Who a token belongs to. Users are few, so all are kept in memory and reread after each change."""

import asyncio
import hmac
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

from sqlalchemy import Connection

from fairgrant.core.settings import User
from fairgrant.protocol.views import Role, UserInfo
from fairgrant.store import users
from fairgrant.store.database import Database

Answer = TypeVar("Answer")

_TASK_PREFIX = "fgtask_"


@dataclass(frozen=True, slots=True)
class Caller(User):
    role: Role | Literal["task"] = "user"
    job: int | None = None  # the one job that a task's token is good for


class Accounts:
    def __init__(self, database: Database, built_in: dict[Role, str]) -> None:
        self._database = database
        self._lock = asyncio.Lock()
        self.users: dict[str, UserInfo] = {}
        self._owners: dict[str, str] = {}
        # Agents are handed every task's token, so their own gives away nothing more as the key.
        self._task_key = built_in["agent"].encode()
        self._built_in = built_in

    def load(self) -> None:
        """Put this server's own tokens in force and reread the rest, as it begins to schedule."""
        self._write(lambda connection: users.set_built_in(connection, self._built_in))

    def task_token(self, job_id: int) -> str:
        """Signed and not stored, so that it costs no commit and outlasts a restart."""
        signature = hmac.new(self._task_key, b"task of job %d" % job_id, "sha256").hexdigest()
        return f"{_TASK_PREFIX}{job_id}_{signature}"

    def by_token(self, token: str) -> Caller | None:
        job = token.removeprefix(_TASK_PREFIX).partition("_")[0]
        if token.startswith(_TASK_PREFIX) and token.isascii() and job.isdecimal() and len(job) < 20:
            genuine = hmac.compare_digest(token, self.task_token(int(job)))
            return Caller(f"a task of job {job}", role="task", job=int(job)) if genuine else None
        return self.by_digest(users.digest(token))

    def by_digest(self, digest: str) -> Caller | None:
        return self.by_name(self._owners.get(digest, ""))

    def by_name(self, name: str) -> Caller | None:
        user = self.users.get(name)
        if user is None:
            return None
        return Caller(user["name"], user["role"] == "admin", tuple(user["groups"]), user["role"])

    async def change(self, work: Callable[[Connection], Answer]) -> Answer:
        async with self._lock:
            return await asyncio.to_thread(self._write, work)

    def _write(self, work: Callable[[Connection], Answer]) -> Answer:
        with self._database.engine.begin() as connection:
            answer = work(connection)
            fresh = users.all_users(connection), users.owners_by_digest(connection)
        self.users, self._owners = fresh
        return answer
