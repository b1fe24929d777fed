"""A server on PostgreSQL that is not the one that schedules: what it needs, and what it answers."""

from pathlib import Path

from starlette.types import ASGIApp, Receive, Scope, Send

from fairgrant.server.loop import Loop
from fairgrant.server.problems import Problem
from fairgrant.store.database import Database, StoreError

_ALWAYS_SERVED = ("/healthz", "/readyz", "/metrics")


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

    def __init__(self, app: ASGIApp, loop: Loop) -> None:
        self._app = app
        self._loop = loop

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_out = scope["type"] == "http" and self._loop.is_shared and self._loop.trouble
        if is_out and scope["path"].removeprefix(scope["root_path"]) not in _ALWAYS_SERVED:
            # Not the trouble itself, which may name the database, since the caller is unknown.
            detail = "this server is a standby, or cannot use its database; its log says which. Try again"
            await Problem(503, "unavailable", detail).response()(scope, receive, send)
        else:
            await self._app(scope, receive, send)
