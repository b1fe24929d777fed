"""A short way to the three routes that every task passes: submit, sync, and waiting for a job.

FastAPI's routing and dependencies take longer than these routes' own work. Only well-formed requests are
answered here, by the same functions. All others go on to FastAPI, which says what is wrong with them.
"""

import asyncio
import inspect
import re
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import TypeAdapter
from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fairgrant.api import limits
from fairgrant.api.fields import Name, Title
from fairgrant.api.jobs import JobSpec
from fairgrant.server.http.gate import API
from fairgrant.server.parts import Parts
from fairgrant.server.problems import Problem
from fairgrant.server.routes import agents, jobs, submit

_NAME, _KEY = TypeAdapter(Name), TypeAdapter(Title)
# From the scope, what the path's one parameter matched, and the body, to the route's arguments by name.
# It raises ValueError for a request that is not well formed.
_Read = Callable[[Scope, str, bytes], dict[str, Any]]


def _read_sync(scope: Scope, name: str, body: bytes) -> dict[str, Any]:
    return {"name": _NAME.validate_python(name), "body": body}


def _read_submit(scope: Scope, _: str, body: bytes) -> dict[str, Any]:
    spec, key = JobSpec.model_validate(from_json(body)), Headers(scope=scope).get("idempotency-key")
    return {"spec": spec, "idempotency_key": None if key is None else _KEY.validate_python(key)}


def _read_wait(scope: Scope, job_id: str, _: bytes) -> dict[str, Any]:
    wait = float(scope["query_string"].removeprefix(b"wait=") or 0)
    if wait > limits.WAIT_SECONDS:
        raise ValueError(wait)
    return {"job_id": int(job_id), "wait": wait}


class _Shortcut:
    """Its method, path, parts, roles, status and reply are the route's. A test holds `read` to the rest."""

    def __init__(
        self, router: APIRouter, call: Callable[..., Any], read: _Read, subject: str, query: str
    ) -> None:
        (route,) = (it for it in router.routes if isinstance(it, APIRoute) and it.endpoint is call)
        method = "|".join(route.methods or ())
        path = re.sub(r"\{\w+\}", f"({subject})", route.path) if subject else f"{route.path}()"
        self.route, self.read = route, read
        self.pattern = re.compile(rf"(?:{method}) {API}{path}\?{query}")
        self.roles = inspect.signature(call).parameters["caller"].annotation.__metadata__[0].dependency.roles
        self._reply = route.response_model and TypeAdapter(route.response_model)

    def response(self, answer: Any) -> Response:
        if isinstance(answer, Response):
            return answer
        return Response(
            self._reply.dump_json(answer), self.route.status_code or 200, None, "application/json"
        )


SHORTCUTS = [
    _Shortcut(agents.router, agents.sync_node, _read_sync, "[^/?]+", ""),
    _Shortcut(submit.router, submit.submit_job, _read_submit, "", ""),
    _Shortcut(jobs.router, jobs.get_job, _read_wait, "[0-9]{1,18}", "(?:wait=[0-9.]+)?"),
]


class FastPath:
    def __init__(self, app: ASGIApp, parts: Parts) -> None:
        self._app = app
        self._calls = {each: parts.bind(each.route.endpoint) for each in SHORTCUTS}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "caller" in scope:
            path = scope["path"].removeprefix(scope["root_path"])
            line = f"{scope['method']} {path}?{scope['query_string'].decode('latin-1')}"
            for each in SHORTCUTS:
                if (found := each.pattern.fullmatch(line)) and scope["caller"].role in each.roles:
                    scope["route"] = each.route
                    return await self._answer(scope, receive, send, each, found[1])
        return await self._app(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send, way: _Shortcut, subject: str) -> None:
        try:
            body = await Request(scope, receive).body() if scope["method"] == "POST" else b""
            # A million items take a second to validate.
            if len(body) > limits.MIB // 4:
                arguments = await asyncio.to_thread(way.read, scope, subject, body)
            else:
                arguments = way.read(scope, subject, body)
        except ClientDisconnect:
            return None
        except ValueError:
            return await self._app(scope, _replayed(body), send)
        try:
            response = way.response(await self._calls[way](scope["caller"], **arguments))
        except Problem as problem:
            response = problem.response()
        return await response(scope, receive, send)


def _replayed(body: bytes) -> Receive:
    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    return receive
