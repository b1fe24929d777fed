"""Taking a backup while the server runs."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import iterate_in_threadpool
from starlette.types import Receive, Scope, Send

from fairgrant.features.backups import archive, copying
from fairgrant.features.retention.pruner import Pruner
from fairgrant.features.shipping.service import Shipments
from fairgrant.server.auth import audit
from fairgrant.server.context import Server
from fairgrant.server.http.parameters import Admin
from fairgrant.server.loop import Loop
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem
from fairgrant.store import settings
from fairgrant.store.errors import OUTAGES

router = APIRouter(tags=["operations"])


class Backups(NamedTuple):
    server: Server
    pruner: Pruner
    shipments: Shipments


MEDIA_TYPE = "application/gzip"


@router.post("/backup", response_class=Response, responses={200: {"content": {MEDIA_TYPE: {}}}})
async def take_backup(loop: Use[Loop], backups: Use[Backups], caller: Admin) -> Response:
    """The database at one moment, the logs and shipped files, as a file for `fairgrant restore`."""
    await loop.write(audit.Entry(caller, "backup"))
    return _Backup(backups)


class _Backup(Response):
    """It does its work as it is sent, so that the lock and the scratch folder go however the request ends."""

    def __init__(self, backups: Backups) -> None:
        super().__init__()
        self._server, self._pruner, self._shipping = backups

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        server = self._server
        async with self._pruner.files:
            began = time.time()
            try:
                try:
                    snapshot = await asyncio.to_thread(self._snapshot)
                    missing = await server.sql.read(server.log_files.describe_missing)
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
                reply = StreamingResponse(self._pieces(snapshot, began), 200, headers, MEDIA_TYPE)
                await reply(scope, receive, send)
            finally:
                self._tidy()

    def _snapshot(self) -> Path:
        self._tidy()
        path = Path(tempfile.mkdtemp(prefix=archive.SCRATCH_PREFIX, dir=self._server.data)) / archive.DATABASE
        copying.snapshot(self._server.database, path)
        return path

    async def _pieces(self, snapshot: Path, began: float) -> AsyncIterator[bytes]:
        pieces = archive.archive(snapshot, self._server.log_files.folder, self._shipping.folder)
        async for piece in iterate_in_threadpool(pieces):
            yield piece
        with suppress(Problem):
            await self._server.loop.write(lambda each: settings.put(each, settings.LAST_BACKUP, began))

    def _tidy(self) -> None:
        """Also what a server that was killed has left."""
        for folder in self._server.data.glob(f"{archive.SCRATCH_PREFIX}*"):
            shutil.rmtree(folder, ignore_errors=True)
