"""What-ifs that are running or lately ended. Each has a process, so that it costs the loop nothing."""

import asyncio
import json
import pickle
import secrets
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from fairgrant.api import limits
from fairgrant.api.features.replays import WhatIfInfo
from fairgrant.api.features.whatifs import WhatIfSpec
from fairgrant.features.forecasts.periods import read_period
from fairgrant.server.problems import Problem
from fairgrant.store.database import Database
from fairgrant.store.reading.views import timestamp

MOST_RUNNING = 2
MOST_KEPT = 20
LONGEST_SECONDS = 600


@dataclass(frozen=True, slots=True)
class WhatIf:
    info: WhatIfInfo
    task: "asyncio.Task[None]"


class WhatIfs:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._kept: dict[str, WhatIf] = {}

    def start(self, owner: str, spec: WhatIfSpec, since: float, until: float, now: float) -> WhatIf:
        running = [key for key, each in self._kept.items() if not each.task.done()]
        if len(running) >= MOST_RUNNING:
            message = f"the what-ifs {' and '.join(running)} are still running; wait for one, or cancel it"
            raise Problem(409, "too_many_whatifs", message)
        for key in [key for key in self._kept if key not in running][:-MOST_KEPT]:
            del self._kept[key]
        info: WhatIfInfo = {
            "id": secrets.token_hex(6),
            "owner": owner,
            "state": "running",
            "since": timestamp(since),
            "until": timestamp(until),
            "progress": 0.0,
            "error": None,
            "result": None,
        }
        order = {
            "database": self._database.url.render_as_string(hide_password=False),
            "spec": spec.model_dump(mode="json", exclude_unset=True),
            "times": (since, until, now),
        }
        self._kept[info["id"]] = WhatIf(info, asyncio.create_task(_run(info, self._database, order)))
        return self._kept[info["id"]]

    def find(self, key: str) -> WhatIf:
        if key not in self._kept:
            message = f"there is no such what-if; the last {MOST_KEPT} are kept, until the server restarts"
            raise Problem(404, "no_such_whatif", message)
        return self._kept[key]

    async def cancel(self, key: str) -> WhatIf:
        found = self.find(key)
        if found.task.cancel():
            await asyncio.wait([found.task])
            found.info["state"] = "cancelled"
        return found


def _packed(database: Database, order: dict[str, Any]) -> bytes:
    """With the period's history, if no other process may open the database."""
    if database.is_exclusive:
        with database.engine.connect() as connection:
            order = order | {"period": read_period(connection, *order["times"])}
    return pickle.dumps(order)


async def _run(info: WhatIfInfo, database: Database, order: dict[str, Any]) -> None:
    try:
        packed = await asyncio.to_thread(_packed, database, order)
    except (ValueError, SQLAlchemyError) as error:
        info["state"] = "failed"
        info["error"] = str(error) if isinstance(error, ValueError) else database.describe(error)
        return
    pipe = asyncio.subprocess.PIPE
    try:
        worker = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "fairgrant.features.forecasts.whatif_worker"),
            stdin=pipe,
            stdout=pipe,
            limit=limits.BODY_BYTES,
        )
    except OSError as error:
        info["state"], info["error"] = "failed", f"its process could not start ({error.strerror}); try again"
        return
    assert worker.stdin is not None
    assert worker.stdout is not None
    try:
        worker.stdin.write(packed)
        worker.stdin.close()
        async with asyncio.timeout(LONGEST_SECONDS):
            async for line in worker.stdout:
                info.update(json.loads(line))
    except TimeoutError:
        info["error"] = f"it ran past the limit of {LONGEST_SECONDS // 60} minutes; choose a shorter period"
    finally:
        with suppress(ProcessLookupError):
            worker.kill()
        await worker.wait()
    info["state"] = "succeeded" if info["result"] else "failed"
    if not info["result"]:
        info["error"] = info["error"] or "its process ended early; the server's log has the cause"
