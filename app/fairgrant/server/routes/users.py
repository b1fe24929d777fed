"""Users and their tokens."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from fastapi import APIRouter, Path
from sqlalchemy import Connection

from fairgrant.protocol.users import UserChange, UserSpec
from fairgrant.protocol.views import NewToken, NewUser, Page, TokenInfo, UserInfo
from fairgrant.server.accounts import Caller
from fairgrant.server.context import Server
from fairgrant.server.loop import OUTAGES
from fairgrant.server.parameters import (
    LARGEST_ID,
    Admin,
    Anyone,
    Limit,
    NameCursor,
    NameInPath,
    Paged,
    Person,
    TheServer,
    page_by_name,
    page_by_place,
)
from fairgrant.server.problems import Problem, unavailable
from fairgrant.store import users

Answer = TypeVar("Answer")

router = APIRouter(tags=["users"])

BUILT_IN = ("admin", "agent")
TOKENS_PER_USER = 1000


@router.get("/me")
async def get_me(server: TheServer, caller: Anyone) -> UserInfo:
    """The user whom the token belongs to."""
    return _find(server, caller.name)


@router.get("/users")
async def list_users(
    server: TheServer, caller: Admin, limit: Limit = 100, cursor: NameCursor = None
) -> Page[UserInfo]:
    """Users by name."""
    return page_by_name(list(server.accounts.users.items()), limit, cursor)


@router.post("/users", status_code=201)
async def add_user(server: TheServer, caller: Admin, spec: UserSpec) -> NewUser:
    """Add a user. The token in the reply is never shown again."""

    def work(connection: Connection) -> str:
        if spec.name in server.accounts.users:
            raise Problem(
                409, "user_exists", f"{spec.name} already exists; choose another name, or add a token"
            )
        users.add_user(connection, spec.name, spec.role, spec.groups)
        return users.add_token(connection, spec.name)["token"]

    token = await _change(server, work)
    return {**_find(server, spec.name), "token": token}


@router.get("/users/{name}")
async def get_user(server: TheServer, caller: Admin, name: NameInPath) -> UserInfo:
    """One user."""
    return _find(server, name)


@router.patch("/users/{name}")
async def change_user(server: TheServer, caller: Admin, name: NameInPath, change: UserChange) -> UserInfo:
    """Change a user's role or groups."""
    if change.role not in (None, _find(server, name)["role"]):
        _protect(name)
    await _change(server, lambda each: users.change_user(each, name, change.model_dump(exclude_none=True)))
    return _find(server, name)


@router.delete("/users/{name}", status_code=204)
async def delete_user(server: TheServer, caller: Admin, name: NameInPath) -> None:
    """Remove a user and their tokens. Their jobs stay."""
    _protect(_find(server, name)["name"])
    await _change(server, lambda connection: users.remove_user(connection, name))


@router.get("/users/{name}/tokens")
async def list_tokens(server: TheServer, caller: Person, name: NameInPath, window: Paged) -> Page[TokenInfo]:
    """A user's tokens, without their secrets."""
    _check_own(server, caller, name)
    return page_by_place(await server.read(users.list_tokens, name), window)


@router.post("/users/{name}/tokens", status_code=201)
async def add_token(server: TheServer, caller: Person, name: NameInPath) -> NewToken:
    """Make another token for a user. It is never shown again."""

    def work(connection: Connection) -> NewToken:
        _check_own(server, caller, name)
        if len(users.list_tokens(connection, name)) >= TOKENS_PER_USER:
            raise Problem(409, "too_many_tokens", f"{name} has {TOKENS_PER_USER:,} tokens; revoke some")
        return users.add_token(connection, name)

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

    await _change(server, work)


def _find(server: Server, name: str) -> UserInfo:
    if name not in server.accounts.users:
        raise Problem(404, "no_such_user", f"there is no user {name!r}; `fairgrant users` lists them")
    return server.accounts.users[name]


def _protect(name: str) -> None:
    if name in BUILT_IN:
        raise Problem(409, "built_in", f"{name} is built in, and keeps its role; add another user")


def _check_own(server: Server, caller: Caller, name: str) -> None:
    if not caller.admin and caller.name != name:
        raise Problem(403, "wrong_role", f"only {name} and admins may manage these tokens")
    _find(server, name)


async def _change(server: Server, work: Callable[[Connection], Answer]) -> Answer:
    try:
        return await server.accounts.change(work)
    except OUTAGES as error:
        raise unavailable(server.database.describe(error)) from None
