"""A short way to the three routes that every task passes: submit, sync, and waiting for a job.

FastAPI's routing and dependencies take longer than these routes' own work. Only well-formed requests are
answered here, by the same functions. All others go on to FastAPI, which says what is wrong with them.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from types import SimpleNamespace

from pydantic import TypeAdapter
from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fairgrant.api import limits
from fairgrant.api.fields import Name, Title
from fairgrant.api.jobs import JobSpec
from fairgrant.api.views import JobInfo
from fairgrant.server.context import Server
from fairgrant.server.http.gate import API
from fairgrant.server.problems import Problem
from fairgrant.server.routes.agents import answer_sync
from fairgrant.server.routes.jobs import get_job
from fairgrant.server.routes.submit import submit_job

_JOB, _NAME, _KEY = TypeAdapter(JobInfo), TypeAdapter(Name), TypeAdapter(Title)
_PEOPLE, _AGENTS = ("user", "admin"), ("agent", "admin")

# It raises ValueError, or gives the call that makes the reply's body.
_Prepare = Callable[[Server, Scope, str, bytes], Awaitable[bytes]]


def _sync(server: Server, scope: Scope, name: str, body: bytes) -> Awaitable[bytes]:
    return answer_sync(server, scope["caller"], _NAME.validate_python(name), body)


def _submit(server: Server, scope: Scope, _: str, body: bytes) -> Awaitable[bytes]:
    spec, key = JobSpec.model_validate(from_json(body)), Headers(scope=scope).get("idempotency-key")
    return _dumped(
        submit_job(server, scope["caller"], spec, None if key is None else _KEY.validate_python(key))
    )


def _get(server: Server, scope: Scope, job_id: str, _: bytes) -> Awaitable[bytes]:
    wait = float(scope["query_string"].removeprefix(b"wait=") or 0)
    if wait > limits.WAIT_SECONDS:
        raise ValueError(wait)
    return _dumped(get_job(server, scope["caller"], int(job_id), wait))


async def _dumped(job: Awaitable[JobInfo]) -> bytes:
    return _JOB.dump_json(await job)


# By method, path and query: the roles, the status, the route's name in metrics, and what answers.
_ROUTES: list[tuple[re.Pattern[str], tuple[str, ...], int, str, _Prepare]] = [
    (re.compile(rf"POST {API}/nodes/([^/?]+)/sync\?"), _AGENTS, 200, "sync_node", _sync),
    (re.compile(rf"POST {API}/jobs()\?"), _PEOPLE, 201, "submit_job", _submit),
    (re.compile(rf"GET {API}/jobs/([0-9]{{1,18}})\?(?:wait=[0-9.]+)?"), _PEOPLE, 200, "get_job", _get),
]


class Express:
    def __init__(self, app: ASGIApp, server: Server) -> None:
        self._app = app
        self._server = server

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "caller" in scope:
            path, query = (
                scope["path"].removeprefix(scope["root_path"]),
                scope["query_string"].decode("latin-1"),
            )
            for pattern, roles, status, name, prepare in _ROUTES:
                if (found := pattern.fullmatch(f"{scope['method']} {path}?{query}")) and scope[
                    "caller"
                ].role in roles:
                    scope["route"] = SimpleNamespace(name=name)
                    return await self._answer(scope, receive, send, prepare, found[1], status)
        return await self._app(scope, receive, send)

    async def _answer(
        self, scope: Scope, receive: Receive, send: Send, prepare: _Prepare, subject: str, status: int
    ) -> None:
        try:
            body = await Request(scope, receive).body() if scope["method"] == "POST" else b""
        except ClientDisconnect:
            return
        try:
            arguments = self._server, scope, subject, body
            # A million items take a second to validate.
            call = (
                await asyncio.to_thread(prepare, *arguments)
                if len(body) > limits.MIB // 4
                else prepare(*arguments)
            )
        except ValueError:
            await self._app(scope, _replayed(body), send)
            return
        try:
            reply = await call
        except Problem as problem:
            await problem.response()(scope, receive, send)
            return
        headers = [(b"content-length", b"%d" % len(reply)), (b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": reply})


def _replayed(body: bytes) -> Receive:
    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    return receive
