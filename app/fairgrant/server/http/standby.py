"""A server on PostgreSQL that is not the one that schedules: what it needs, and what it answers."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from fairgrant.server.loop import Loop
from fairgrant.server.problems import Problem
from fairgrant.store.database import Database, StoreError

_ALWAYS_SERVED = ("ca.crt", "healthz", "readyz", "metrics", "static")

Refuse = Callable[[Request, Problem], Awaitable[Response]]


def prepare_folder(database: Database, data: Path) -> None:
    """Refuse to stand by with other tokens and logs. Every server makes this folder before it schedules."""
    logs = data / "logs" / database.cluster_id
    if database.is_taken() and not logs.is_dir():
        raise StoreError(
            f"another server is using {database} with a different data folder; a standby needs the same "
            "--data, and a separate cluster needs its own --database"
        )
    logs.mkdir(mode=0o700, parents=True, exist_ok=True)


class Standby:
    """It comes before the token is looked at: another server may have made or revoked that token."""

    def __init__(self, app: ASGIApp, loop: Loop, refuse: Refuse) -> None:
        self._app = app
        self._loop = loop
        self._refuse = refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_out = scope["type"] == "http" and self._loop.is_shared and self._loop.trouble
        if is_out and _first_segment(scope) not in _ALWAYS_SERVED:
            # Not the trouble itself, which may name the database, since the caller is unknown.
            detail = "this server is a standby, or cannot use its database; its log says which. Try again"
            response = await self._refuse(Request(scope), Problem(503, "unavailable", detail))
            await response(scope, receive, send)
        else:
            await self._app(scope, receive, send)


def _first_segment(scope: Scope) -> str:
    path: str = scope["path"].removeprefix(scope["root_path"])
    return path.removeprefix("/").partition("/")[0]
