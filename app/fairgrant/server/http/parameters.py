"""What routes take besides JSON bodies. Route functions stay plain, so that pages can call them too."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Header, Path, Query, Request
from pydantic import AfterValidator
from starlette.requests import ClientDisconnect

from fairgrant.api import limits
from fairgrant.api.fields import Name, Title
from fairgrant.api.queues import full_path
from fairgrant.api.sync import IDENTITY_HEADER
from fairgrant.api.views import Page
from fairgrant.core.model import Cluster, Grant
from fairgrant.server.auth import node_access
from fairgrant.server.auth.accounts import Accounts, Caller
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem, checking
from fairgrant.store.reading.paging import Window

Item = TypeVar("Item")

LARGEST_ID = 2**63 - 1
BYTES = "application/octet-stream"


class Roles:
    """The dependency that lets in callers of these roles, and refuses query parameters that are unknown."""

    def __init__(self, *roles: str) -> None:
        self.roles = roles

    async def __call__(self, request: Request) -> Caller:
        caller: Caller = request.scope["caller"]
        if caller.role not in self.roles:
            needed = f"{'an' if self.roles[0] in ('admin', 'agent') else 'a'} {self.roles[0]}'s"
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


JobId = Annotated[int, Path(ge=0, le=LARGEST_ID)]


async def _own_task(request: Request, job_id: JobId) -> Caller:
    caller = await Roles("task")(request)
    if caller.job != job_id:
        raise Problem(403, "not_owner", f"this token is good only for job {caller.job}")
    return caller


Limit = Annotated[int, Query(ge=1, le=limits.PAGE_ITEMS)]


async def _window(
    limit: Limit = 100, cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$")] = None
) -> Window:
    return Window(limit, None if cursor is None else int(cursor))


Anyone = Annotated[Caller, Depends(Roles("user", "admin", "agent"))]
Person = Annotated[Caller, Depends(Roles("user", "admin"))]
Admin = Annotated[Caller, Depends(Roles("admin"))]
Agent = Annotated[Caller, Depends(Roles("agent", "admin"))]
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


RawBody = Annotated[bytes, Depends(body_of)]
FindGrant = Callable[[Cluster], Grant]


async def _own_turn(
    accounts: Use[Accounts],
    caller: Agent,
    request: Request,
    name: NameInPath,
    turn: Annotated[int, Path(ge=1, le=LARGEST_ID)],
) -> FindGrant:
    node_access.check_token(accounts, caller, name)
    return partial(node_access.find_grant, name, request.headers.get(IDENTITY_HEADER, ""), turn)


# For `Loop.inspect`: finds the grant of the turn in the path, if that is the calling agent's now.
OwnTurn = Annotated[FindGrant, Depends(_own_turn)]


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


def period(since: datetime | None, until: datetime | None, now: float, usual: float) -> tuple[float, float]:
    stop = now if until is None else seconds_of(until)
    start = stop - usual if since is None else seconds_of(since)
    if start > stop:
        raise Problem.invalid(("since", "this is later than until; swap them"))
    return max(min(start, now), 0), max(min(stop, now), 0)


def seconds_of(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def named_queue(name: str | None) -> str | None:
    with checking("queue"):
        return None if name is None else full_path(name)
