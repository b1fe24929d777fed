"""Who a token belongs to. Users are few, so all are kept in memory and reread after each change."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Connection

from fairgrant.core.settings import User
from fairgrant.protocol.views import Role, UserInfo
from fairgrant.store import users
from fairgrant.store.database import Database

Answer = TypeVar("Answer")


@dataclass(frozen=True, slots=True)
class Caller(User):
    role: Role = "user"


class Accounts:
    def __init__(self, database: Database, built_in: dict[Role, str]) -> None:
        self._database = database
        self._lock = asyncio.Lock()
        self.users: dict[str, UserInfo] = {}
        self._owners: dict[str, str] = {}
        self._write(lambda connection: users.set_built_in(connection, built_in))

    def by_token(self, token: str) -> Caller | None:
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
