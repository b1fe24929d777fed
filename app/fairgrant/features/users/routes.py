"""Users and their tokens."""

import time
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response
from fastapi.responses import JSONResponse
from sqlalchemy import Connection

from fairgrant.api.features.history import SignInLink
from fairgrant.api.features.operations import RemovedUser
from fairgrant.api.views import Me, NewToken, NewUser, Page, TokenInfo, UserInfo
from fairgrant.features.users.models import TokenSpec, UserChange, UserSpec
from fairgrant.features.users.removal import Removal
from fairgrant.server.auth import audit, sessions, users
from fairgrant.server.auth.accounts import Accounts, Caller
from fairgrant.server.http.parameters import (
    LARGEST_ID,
    Admin,
    Anyone,
    Limit,
    NameCursor,
    NameInPath,
    Paged,
    Person,
    page_by_name,
    page_by_place,
)
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem
from fairgrant.server.sql import Sql
from fairgrant.store.reading.views import maybe_timestamp, timestamp

router = APIRouter(tags=["users"])

BUILT_IN = ("admin", "agent")
TOKENS_PER_USER = 1000
TOKENS_PER_AGENT = 10_000  # each node may have its own
_CANCELLED: dict[int | str, dict[str, Any]] = {
    200: {"model": RemovedUser, "description": "They had live jobs."}
}
_VERSION = version("fairgrant")


@router.get("/me")
async def get_me(accounts: Use[Accounts], caller: Anyone) -> Me:
    """The user whom the token belongs to."""
    expires_at = maybe_timestamp(caller.expires_at)
    return {**accounts.find(caller.name), "token_expires_at": expires_at, "server_version": _VERSION}


@router.get("/users")
async def list_users(
    accounts: Use[Accounts], caller: Admin, limit: Limit = 100, cursor: NameCursor = None
) -> Page[UserInfo]:
    """Users by name."""
    return page_by_name(list(accounts.users.items()), limit, cursor)


@router.post("/users", status_code=201)
async def add_user(
    sql: Use[Sql], accounts: Use[Accounts], removal: Use[Removal], caller: Admin, spec: UserSpec
) -> NewUser:
    """Add a user. The token in the reply is never shown again.

    The jobs of a removed user of the same name get another owner, such as `ana-removed-1`.
    """

    def work(connection: Connection) -> str:
        users.add_user(connection, spec.name, spec.role, spec.groups, spec.account)
        facts = spec.model_dump(include={"role", "groups", "account"}, exclude_none=True)
        audit.Entry(caller, "user.add", spec.name, **facts)(connection)
        expires_at = _expiry(caller, spec.name, spec.expires_in)
        return users.add_token(connection, spec.name, expires_at=expires_at)["token"]

    async with sql.lock("user", spec.name, "add or remove"):
        if spec.name in accounts.users:
            message = f"{spec.name} already exists; choose another name, or add a token"
            raise Problem(409, "user_exists", message)
        await removal.free_name(spec.name)
        token = await accounts.change(work)
    return {**accounts.find(spec.name), "token": token}


@router.get("/users/{name}")
async def get_user(accounts: Use[Accounts], caller: Admin, name: NameInPath) -> UserInfo:
    """One user."""
    return accounts.find(name)


@router.patch("/users/{name}")
async def change_user(
    accounts: Use[Accounts], caller: Admin, name: NameInPath, change: UserChange
) -> UserInfo:
    """Change a user's role, groups or account."""
    if change.role not in (None, accounts.find(name)["role"]):
        _protect(name)
    after = change.model_dump(exclude_none=True) | change.model_dump(include={"account"}, exclude_unset=True)

    def work(connection: Connection) -> None:
        before = {key: value for key, value in accounts.find(name).items() if key in after}
        if before != after:
            users.change_user(connection, name, after)
            audit.Entry(caller, "user.set", name, before=before, after=after)(connection)

    await accounts.change(work)
    return accounts.find(name)


@router.delete("/users/{name}", status_code=204, responses=_CANCELLED)
async def delete_user(
    sql: Use[Sql], accounts: Use[Accounts], removal: Use[Removal], caller: Admin, name: NameInPath
) -> Response:
    """Remove a user, with their tokens, limits and places in queues' lists. Their live jobs are cancelled."""

    def work(connection: Connection) -> None:
        users.remove_user(connection, name)
        audit.Entry(caller, "user.remove", name, **removed)(connection)

    async with sql.lock("user", name, "add or remove"):
        _protect(accounts.find(name)["name"])
        # The user goes last, so that a removal that is cut short can be repeated.
        removed: RemovedUser = {"cancelled_jobs": await removal.withdraw(caller, name)}
        await accounts.change(work)
    return JSONResponse(removed) if removed["cancelled_jobs"] else Response(status_code=204)


@router.get("/tokens")
async def list_all_tokens(sql: Use[Sql], caller: Person, window: Paged) -> Page[TokenInfo]:
    """Tokens, without their secrets: everyone's for an admin, or else the caller's."""
    return page_by_place(await sql.read(users.list_tokens, None if caller.admin else caller.name), window)


@router.get("/users/{name}/tokens")
async def list_tokens(
    sql: Use[Sql], accounts: Use[Accounts], caller: Person, name: NameInPath, window: Paged
) -> Page[TokenInfo]:
    """A user's tokens, without their secrets."""
    accounts.check_own(caller, name)
    return page_by_place(await sql.read(users.list_tokens, name), window)


@router.post("/users/{name}/tokens", status_code=201)
async def add_token(
    accounts: Use[Accounts], caller: Person, name: NameInPath, spec: TokenSpec | None = None
) -> NewToken:
    """Make another token for a user.

    It is never shown again. One's own ends with the one in use, or sooner.
    """
    wish = spec or TokenSpec()

    def work(connection: Connection) -> NewToken:
        accounts.check_own(caller, name)
        is_agent = accounts.find(name)["role"] == "agent"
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

    return await accounts.change(work)


@router.delete("/users/{name}/tokens/{token_id}", status_code=204)
async def delete_token(
    accounts: Use[Accounts],
    caller: Person,
    name: NameInPath,
    token_id: Annotated[int, Path(ge=0, le=LARGEST_ID)],
) -> None:
    """Revoke a token."""

    def work(connection: Connection) -> None:
        accounts.check_own(caller, name)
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

    await accounts.change(work)


def _expiry(caller: Caller, owner: str, expires_in: float | None) -> float | None:
    """A token cannot be used to outlive itself."""
    wished = None if expires_in is None else time.time() + expires_in
    if owner != caller.name or caller.expires_at is None:
        return wished
    return min(wished or caller.expires_at, caller.expires_at)


def _protect(name: str) -> None:
    if name in BUILT_IN:
        raise Problem(409, "built_in", f"{name} is built in, and keeps its role; add another user")


@router.post("/sign-in-links", status_code=201)
async def add_sign_in_link(sql: Use[Sql], caller: Person, request: Request) -> SignInLink:
    """Make a link that signs the caller in, once and within ten minutes. The session ends with the token."""
    token = request.headers["authorization"].partition(" ")[2].strip()
    code = await sql.write(sessions.new_link, token)
    if code is None:
        raise Problem(401, "bad_token", "the token has just been revoked; ask an admin for a new one")
    return {"path": f"/sign-in?code={code}", "expires_at": timestamp(time.time() + sessions.LINK_SECONDS)}
