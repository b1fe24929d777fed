"""Taking a backup while the server runs."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import iterate_in_threadpool
from starlette.types import Receive, Scope, Send

from fairgrant.features.backups import archive as backups
from fairgrant.features.backups import copying
from fairgrant.server.auth import audit
from fairgrant.server.context import Server
from fairgrant.server.http.parameters import Admin, TheServer
from fairgrant.server.loop import OUTAGES
from fairgrant.server.problems import Problem
from fairgrant.store import settings

router = APIRouter(tags=["operations"])

MEDIA_TYPE = "application/gzip"


@router.post("/backup", response_class=Response, responses={200: {"content": {MEDIA_TYPE: {}}}})
async def take_backup(server: TheServer, caller: Admin) -> Response:
    """The database at one moment, the logs and shipped files, as a file for `fairgrant restore`."""
    await server.operations.write(audit.Entry(caller, "backup"))
    return _Backup(server)


class _Backup(Response):
    """It does its work as it is sent, so that the lock and the scratch folder go however the request ends."""

    def __init__(self, server: Server) -> None:
        super().__init__()
        self._server = server

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        server = self._server
        async with server.operations.pruner.files:
            began = time.time()
            try:
                try:
                    snapshot = await asyncio.to_thread(self._snapshot)
                    missing = await server.read(server.logs.describe_missing)
                except Problem as problem:
                    return await problem.response()(scope, receive, send)
                except (OSError, *OUTAGES) as error:
                    cause = error.strerror if isinstance(error, OSError) else server.database.describe(error)
                    message = (
                        f"no backup was made: {cause}. The data folder needs room for a copy of the database"
                    )
                    return await Problem(507, "backup_failed", message).response()(scope, receive, send)
                name = time.strftime("fairgrant-%Y%m%d-%H%M%S.tar.gz", time.gmtime(began))
                headers = {
                    "Content-Disposition": f'attachment; filename="{name}"',
                    "Cache-Control": "no-store",
                    **({"Fairgrant-Incomplete": missing} if missing else {}),
                }
                await StreamingResponse(self._pieces(snapshot, began), 200, headers, MEDIA_TYPE)(
                    scope, receive, send
                )
            finally:
                self._tidy()

    def _snapshot(self) -> Path:
        self._tidy()
        path = Path(tempfile.mkdtemp(prefix=backups.SCRATCH_PREFIX, dir=self._server.data)) / backups.DATABASE
        copying.snapshot(self._server.database, path)
        return path

    async def _pieces(self, snapshot: Path, began: float) -> AsyncIterator[bytes]:
        pieces = backups.archive(snapshot, self._server.logs.folder, self._server.shipments.folder)
        async for piece in iterate_in_threadpool(pieces):
            yield piece
        with suppress(Problem):
            await self._server.operations.write(lambda each: settings.put(each, settings.LAST_BACKUP, began))

    def _tidy(self) -> None:
        """Also what a server that was killed has left."""
        for folder in self._server.data.glob(f"{backups.SCRATCH_PREFIX}*"):
            shutil.rmtree(folder, ignore_errors=True)
