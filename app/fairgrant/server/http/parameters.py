"""What routes take besides JSON bodies. Route functions stay plain, so that pages can call them too."""

import asyncio
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import asynccontextmanager
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Header, Path, Query, Request
from pydantic import AfterValidator
from starlette.requests import ClientDisconnect

from fairgrant.api import limits
from fairgrant.api.fields import Name, Title
from fairgrant.api.queues import full_path
from fairgrant.api.views import Page
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.context import Server
from fairgrant.server.problems import Problem
from fairgrant.store.paging import Window

Item = TypeVar("Item")

LARGEST_ID = 2**63 - 1
BYTES = "application/octet-stream"


async def _server(request: Request) -> Server:
    server: Server = request.app.state.server
    return server


def caller_of(request: Request, *roles: str) -> Caller:
    caller: Caller = request.scope["caller"]
    if roles and caller.role not in roles:
        needed = {"admin": "an admin's", "user": "a user's", "agent": "an agent's", "task": "a task's"}[
            roles[0]
        ]
        raise Problem(
            403, "wrong_role", f"this needs {needed} token, and {caller.name} has the role {caller.role}"
        )
    _check_query(request)
    return caller


def _check_query(request: Request) -> None:
    if not request.scope["query_string"]:
        return
    known = _query_names(request.scope["route"].dependant)
    for name in request.query_params:
        if name not in known:
            remedy = f"the parameters are {', '.join(known)}" if known else "this route takes none"
            raise Problem.invalid((name[:100], f"unknown parameter; {remedy}"))


def _query_names(dependant: Any) -> list[str]:
    own = [parameter.alias for parameter in dependant.query_params]
    return own + [name for inner in dependant.dependencies for name in _query_names(inner)]


async def _anyone(request: Request) -> Caller:
    return caller_of(request, "user", "admin", "agent")


async def _person(request: Request) -> Caller:
    return caller_of(request, "user", "admin")


async def _admin(request: Request) -> Caller:
    return caller_of(request, "admin")


async def _agent(request: Request) -> Caller:
    return caller_of(request, "agent", "admin")


JobId = Annotated[int, Path(ge=0, le=LARGEST_ID)]


async def _own_task(request: Request, job_id: JobId) -> Caller:
    caller = caller_of(request, "task")
    if caller.job != job_id:
        raise Problem(403, "not_owner", f"this token is good only for job {caller.job}")
    return caller


Limit = Annotated[int, Query(ge=1, le=limits.PAGE_ITEMS)]


async def _window(
    limit: Limit = 100, cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$")] = None
) -> Window:
    return Window(limit, None if cursor is None else int(cursor))


TheServer = Annotated[Server, Depends(_server)]
Anyone = Annotated[Caller, Depends(_anyone)]
Person = Annotated[Caller, Depends(_person)]
Admin = Annotated[Caller, Depends(_admin)]
Agent = Annotated[Caller, Depends(_agent)]
OwnTask = Annotated[Caller, Depends(_own_task)]
Paged = Annotated[Window, Depends(_window)]
NameCursor = Annotated[Title | None, Query()]
JobFilter = Annotated[int | None, Query(ge=0, le=LARGEST_ID)]
NameFilter = Annotated[Name | None, Query()]
NameInPath = Annotated[Name, Path()]
QueueInPath = Annotated[str, Path(), AfterValidator(full_path)]
Wait = Annotated[float, Query(ge=0, le=limits.WAIT_SECONDS, description="Seconds to hold the reply.")]
IdempotencyKey = Annotated[Title | None, Header(description="Makes a repeat of the request safe.")]
WithEnded = Annotated[bool, Query(alias="all")]


async def body_of(request: Request) -> bytes:
    try:
        return await request.body()
    except ClientDisconnect:
        raise Problem(400, "cut_off", "the request was cut off; send it again") from None


def page_by_name(named: Sequence[tuple[str, Item]], limit: int, cursor: str | None) -> Page[Item]:
    """A page of something that is kept in memory, in the order of its dotted names."""
    rest = [pair for pair in named if cursor is None or pair[0].split(".") > cursor.split(".")]
    rest.sort(key=lambda pair: pair[0].split("."))
    return {"items": [item for _, item in rest[:limit]], "next": rest[limit - 1][0] if rest[limit:] else None}


def page_by_place(items: list[Item], window: Window) -> Page[Item]:
    """A page of a short list that is worked out whole."""
    start = window.cursor or 0
    stop = start + window.limit
    return {"items": items[start:stop], "next": str(stop) if items[stop:] else None}


@asynccontextmanager
async def one_at_a_time(server: Server, key: Hashable) -> AsyncIterator[None]:
    """Keep a repeat from looking for the first request's result before that has been committed."""
    while key in server.in_flight:
        await server.in_flight[key].wait()
    server.in_flight[key] = asyncio.Event()
    try:
        yield
    finally:
        server.in_flight.pop(key).set()
