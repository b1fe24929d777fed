"""Users and their tokens."""

import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Path, Response
from fastapi.responses import JSONResponse
from sqlalchemy import Connection

from fairgrant.api.features.operations import RemovedUser, WebhookSecret
from fairgrant.api.views import Me, NewToken, NewUser, Page, TokenInfo, UserInfo
from fairgrant.features.users import removal as removed_users
from fairgrant.features.users.models import TokenSpec, UserChange, UserSpec
from fairgrant.features.webhooks import store as webhooks
from fairgrant.server.auth import audit, users
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.context import Server
from fairgrant.server.http.parameters import (
    LARGEST_ID,
    Admin,
    Anyone,
    Limit,
    NameCursor,
    NameInPath,
    Paged,
    Person,
    TheServer,
    one_at_a_time,
    page_by_name,
    page_by_place,
)
from fairgrant.server.loop import OUTAGES
from fairgrant.server.problems import Problem, unavailable
from fairgrant.store.views import maybe_timestamp

Answer = TypeVar("Answer")

router = APIRouter(tags=["users"])

BUILT_IN = ("admin", "agent")
TOKENS_PER_USER = 1000
TOKENS_PER_AGENT = 10_000  # each node may have its own
_CANCELLED: dict[int | str, dict[str, Any]] = {
    200: {"model": RemovedUser, "description": "They had live jobs."}
}
_VERSION = version("fairgrant")


@router.get("/me")
async def get_me(server: TheServer, caller: Anyone) -> Me:
    """The user whom the token belongs to."""
    expires_at = maybe_timestamp(caller.expires_at)
    return {**_find(server, caller.name), "token_expires_at": expires_at, "server_version": _VERSION}


@router.get("/users")
async def list_users(
    server: TheServer, caller: Admin, limit: Limit = 100, cursor: NameCursor = None
) -> Page[UserInfo]:
    """Users by name."""
    return page_by_name(list(server.accounts.users.items()), limit, cursor)


@router.post("/users", status_code=201)
async def add_user(server: TheServer, caller: Admin, spec: UserSpec) -> NewUser:
    """Add a user. The token in the reply is never shown again.

    The jobs of a removed user of the same name get another owner, such as `ana-removed-1`.
    """

    def work(connection: Connection) -> str:
        users.add_user(connection, spec.name, spec.role, spec.groups, spec.account)
        facts = spec.model_dump(include={"role", "groups", "account"}, exclude_none=True)
        audit.Entry(caller, "user.add", spec.name, **facts)(connection)
        return users.add_token(connection, spec.name, expires_at=_expiry(caller, spec.name, spec.expires_in))[
            "token"
        ]

    async with one_at_a_time(server, ("user", spec.name, "add or remove")):
        if spec.name in server.accounts.users:
            message = f"{spec.name} already exists; choose another name, or add a token"
            raise Problem(409, "user_exists", message)
        await removed_users.free_name(server, spec.name)
        token = await _change(server, work)
    return {**_find(server, spec.name), "token": token}


@router.get("/users/{name}")
async def get_user(server: TheServer, caller: Admin, name: NameInPath) -> UserInfo:
    """One user."""
    return _find(server, name)


@router.patch("/users/{name}")
async def change_user(server: TheServer, caller: Admin, name: NameInPath, change: UserChange) -> UserInfo:
    """Change a user's role, groups or account."""
    if change.role not in (None, _find(server, name)["role"]):
        _protect(name)
    after = change.model_dump(exclude_none=True) | change.model_dump(include={"account"}, exclude_unset=True)

    def work(connection: Connection) -> None:
        before = {key: value for key, value in _find(server, name).items() if key in after}
        if before != after:
            users.change_user(connection, name, after)
            audit.Entry(caller, "user.set", name, before=before, after=after)(connection)

    await _change(server, work)
    return _find(server, name)


@router.delete("/users/{name}", status_code=204, responses=_CANCELLED)
async def delete_user(server: TheServer, caller: Admin, name: NameInPath) -> Response:
    """Remove a user, with their tokens, limits and places in queues' lists. Their live jobs are cancelled."""

    def work(connection: Connection) -> None:
        users.remove_user(connection, name)
        audit.Entry(caller, "user.remove", name, **removed)(connection)

    async with one_at_a_time(server, ("user", name, "add or remove")):
        _protect(_find(server, name)["name"])
        # The user goes last, so that a removal that is cut short can be repeated.
        removed: RemovedUser = {"cancelled_jobs": await removed_users.withdraw(server, caller, name)}
        await _change(server, work)
    return JSONResponse(removed) if removed["cancelled_jobs"] else Response(status_code=204)


@router.get("/tokens")
async def list_all_tokens(server: TheServer, caller: Person, window: Paged) -> Page[TokenInfo]:
    """Tokens, without their secrets: everyone's for an admin, or else the caller's."""
    return page_by_place(await server.read(users.list_tokens, None if caller.admin else caller.name), window)


@router.get("/users/{name}/tokens")
async def list_tokens(server: TheServer, caller: Person, name: NameInPath, window: Paged) -> Page[TokenInfo]:
    """A user's tokens, without their secrets."""
    _check_own(server, caller, name)
    return page_by_place(await server.read(users.list_tokens, name), window)


@router.post("/users/{name}/tokens", status_code=201)
async def add_token(
    server: TheServer, caller: Person, name: NameInPath, spec: TokenSpec | None = None
) -> NewToken:
    """Make another token for a user.

    It is never shown again. One's own ends with the one in use, or sooner.
    """
    wish = spec or TokenSpec()

    def work(connection: Connection) -> NewToken:
        _check_own(server, caller, name)
        is_agent = _find(server, name)["role"] == "agent"
        if wish.node and not is_agent:
            raise Problem.invalid(("node", "only an agent's token serves a node; make it for the user agent"))
        most = TOKENS_PER_AGENT if is_agent else TOKENS_PER_USER
        if len(users.list_tokens(connection, name)) >= most:
            raise Problem(409, "too_many_tokens", f"{name} has {most:,} tokens; revoke some")
        expires_at = _expiry(caller, name, wish.expires_in)
        token = users.add_token(connection, name, label=wish.label, node=wish.node, expires_at=expires_at)
        if caller.admin:
            audit.Entry(caller, "token.add", name, id=token["id"], **wish.model_dump(exclude_none=True))(
                connection
            )
        return token

    return await _change(server, work)


@router.delete("/users/{name}/tokens/{token_id}", status_code=204)
async def delete_token(
    server: TheServer, caller: Person, name: NameInPath, token_id: Annotated[int, Path(ge=0, le=LARGEST_ID)]
) -> None:
    """Revoke a token."""

    def work(connection: Connection) -> None:
        _check_own(server, caller, name)
        built_in = users.is_built_in(connection, name, token_id)
        if built_in is None:
            raise Problem(404, "no_such_token", f"{name} has no token {token_id}")
        if built_in:
            message = (
                f"the server starts with this token; delete {name}.token in its data folder, and restart it"
            )
            raise Problem(409, "built_in", message)
        users.remove_token(connection, token_id)
        if caller.admin:
            audit.Entry(caller, "token.remove", name, id=token_id)(connection)

    await _change(server, work)


@router.get("/users/{name}/webhook-secret")
async def get_webhook_secret(server: TheServer, caller: Person, name: NameInPath) -> WebhookSecret:
    """What signs the webhooks of a user's jobs."""
    _check_own(server, caller, name)

    def make(connection: Connection) -> str:
        _find(server, name)
        return webhooks.secret_of(connection, name) or webhooks.renew_secret(connection, name)

    known = await server.read(webhooks.secret_of, name)
    return {"secret": known or await _change(server, make)}


@router.post("/users/{name}/webhook-secret")
async def renew_webhook_secret(server: TheServer, caller: Person, name: NameInPath) -> WebhookSecret:
    """Replace that secret. Every try from now on is signed with the new one."""

    def work(connection: Connection) -> str:
        _check_own(server, caller, name)
        if caller.admin:
            audit.Entry(caller, "webhook_secret.renew", name)(connection)
        return webhooks.renew_secret(connection, name)

    return {"secret": await _change(server, work)}


def _expiry(caller: Caller, owner: str, expires_in: float | None) -> float | None:
    """A token cannot be used to outlive itself."""
    wished = None if expires_in is None else time.time() + expires_in
    if owner != caller.name or caller.expires_at is None:
        return wished
    return min(wished or caller.expires_at, caller.expires_at)


def _find(server: Server, name: str) -> UserInfo:
    if name not in server.accounts.users:
        raise Problem(404, "no_such_user", f"there is no user {name!r}; `fairgrant users` lists them")
    return server.accounts.users[name]


def _protect(name: str) -> None:
    if name in BUILT_IN:
        raise Problem(409, "built_in", f"{name} is built in, and keeps its role; add another user")


def _check_own(server: Server, caller: Caller, name: str) -> None:
    if not caller.admin and caller.name != name:
        raise Problem(403, "wrong_role", f"only {name} and admins may manage these secrets")
    _find(server, name)


async def _change(server: Server, work: Callable[[Connection], Answer]) -> Answer:
    before = server.accounts.users
    try:
        answer = await server.accounts.change(work)
    except OUTAGES as error:
        raise unavailable(server.database.describe(error)) from None
    if server.accounts.users != before:
        # Waiting jobs get a round at once. The change is stored, so any later round would see it too.
        with suppress(Problem):
            await server.loop.change(lambda _: None, lambda *_: None)
    return answer
