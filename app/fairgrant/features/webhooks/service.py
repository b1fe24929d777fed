"""Delivering webhooks: at least once, signed as Standard Webhooks describes, and only to allowed hosts."""

import asyncio
import base64
import hmac
import json
import logging
import ssl
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import cache, partial

import httpx
from sqlalchemy import Connection, RowMapping

from fairgrant import logs
from fairgrant.api.fields import hosts_of
from fairgrant.features.metrics.service import Metrics
from fairgrant.features.webhooks import store as webhooks
from fairgrant.server.context import Server
from fairgrant.server.loop import Batch
from fairgrant.server.problems import Problem
from fairgrant.server.signals import sleep_unless

# Before each further try: about a day in all.
PAUSES_SECONDS = (1, 5, 30, 120, 600, 1800, 7200, 21_600, 54_000)
REPLY_SECONDS = 10
AT_ONCE = 32
AT_ONCE_PER_USER = 4  # so that one user's slow receiver holds up nobody else's
_LOOK_SECONDS = 60


class Webhooks:
    def __init__(self, server: Server, metrics: Metrics) -> None:
        self._server = server
        self._metrics = metrics
        self._wake = asyncio.Event()
        self._sending: dict[str, str] = {}  # the owner of each
        self._epoch = 0
        server.loop.on_commit.append(webhooks.enqueue)
        server.loop.observers.append(self._observe)
        server.hooks.around_new_job.append(
            lambda caller, new: self._allowed(caller.name, new.webhook) if new.webhook else nullcontext()
        )
        server.hooks.background.append(self.run)

    @asynccontextmanager
    async def _allowed(self, owner: str, url: str) -> AsyncIterator[None]:
        if refusal := self.refusal(url):
            raise Problem.invalid(("webhook", refusal))
        await self.secret_of(owner)
        yield

    async def secret_of(self, name: str) -> str:
        """It is made at first need."""

        def make(connection: Connection) -> str:
            self._server.accounts.find(name)
            return webhooks.secret_of(connection, name) or webhooks.renew_secret(connection, name)

        return await self._server.sql.read(webhooks.secret_of, name) or await self._server.accounts.change(
            make
        )

    def refusal(self, url: str) -> str | None:
        hosts = hosts_of(url)
        if set(hosts) & set(self._server.settings.current["webhook_hosts"]):
            return None
        return (
            f"{hosts[0]} is not among the hosts for webhooks; an admin adds it with "
            f"`fairgrant settings set --allow-webhook {hosts[0]}`"
        )

    def _observe(self, batch: Batch) -> None:
        if self._epoch != self._server.loop.epoch or (
            self._server.settings.current["webhook_hosts"] and any(job.ending for job in batch.changes.jobs)
        ):
            self._epoch = self._server.loop.epoch
            self._wake.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                self._wake.clear()
                try:
                    pause = await self._start_due(group)
                except Problem:
                    pause = 1
                await sleep_unless(self._wake, pause)

    async def _start_due(self, group: asyncio.TaskGroup) -> float:
        """Returns how long to wait before looking again."""
        if self._server.loop.trouble or len(self._sending) >= AT_ONCE:
            return _LOOK_SECONDS
        busy = Counter(self._sending.values())
        full = [owner for owner, count in busy.items() if count >= AT_ONCE_PER_USER]
        rows = await self._server.sql.read(
            webhooks.upcoming, list(self._sending), full, AT_ONCE - busy.total()
        )
        for row in rows:
            if (pause := row["next_try_at"] - self._server.loop.now()) > 0:
                return min(float(pause), _LOOK_SECONDS)
            if busy[row["owner"]] >= AT_ONCE_PER_USER:
                return 0
            busy[row["owner"]] += 1
            self._sending[row["id"]] = row["owner"]
            group.create_task(self._deliver(row))
        return _LOOK_SECONDS

    async def _deliver(self, row: RowMapping) -> None:
        server = self._server
        try:
            secret = await server.sql.read(webhooks.secret_of, row["owner"])
            # A commit shows that this server still schedules.
            await server.loop.write()
            error = self.refusal(row["url"]) if secret else f"{row['owner']} is no longer a user"
            pauses = () if error else PAUSES_SECONDS[row["tries"] :]
            if secret and not error:
                error = await _post(row, secret)
            next_try_at = server.loop.now() + pauses[0] if error and pauses else None
            await server.loop.write(
                partial(webhooks.note_try, delivery_id=row["id"], error=error, next_try_at=next_try_at)
            )
        except Problem:
            await asyncio.sleep(1)
        else:
            outcome = "retried" if next_try_at else "failed" if error else "delivered"
            self._metrics.webhook_tries.labels(outcome).inc()
            level = logging.WARNING if outcome == "failed" else logging.INFO
            # Not the path, which is often a secret.
            logs.event(
                f"webhook.{outcome}", level, job=row["job_id"], host=hosts_of(row["url"])[0], error=error
            )
        finally:
            del self._sending[row["id"]]
            self._wake.set()


@cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context()


async def _post(row: RowMapping, secret: str) -> str | None:
    """What went wrong, if anything. The reply's body is never read."""
    body = json.dumps({"type": "job.ended", "timestamp": row["job"]["ended_at"], "data": row["job"]}).encode()
    now, key = str(int(time.time())), base64.b64decode(secret.removeprefix(webhooks.SECRET_PREFIX))
    signature = hmac.digest(key, f"{row['id']}.{now}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "Fairgrant",
        "webhook-id": row["id"],
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    trust = await asyncio.to_thread(_trust)
    try:
        async with (
            asyncio.timeout(REPLY_SECONDS),
            httpx.AsyncClient(verify=trust, trust_env=False, follow_redirects=False, timeout=None) as client,
            client.stream("POST", row["url"], content=body, headers=headers) as reply,
        ):
            if reply.is_redirect:
                return f"it answered {reply.status_code}, and redirects are not followed"
            return None if reply.is_success else f"it answered {reply.status_code}"
    except TimeoutError:
        return f"it gave no answer in {REPLY_SECONDS} s"
    except (httpx.ProtocolError, httpx.InvalidURL, UnicodeError):
        return "the address or the answer is not valid HTTP"
    except (httpx.HTTPError, OSError) as error:
        return f"it cannot be reached ({str(error) or type(error).__name__:.200})"
