"""Users and their tokens. Only a token's digest is stored."""

import itertools
import secrets
import time
from typing import Any, cast

from sqlalchemy import Column, Connection, Row, select

from fairgrant.api.views import NewToken, Role, TokenInfo, UserInfo
from fairgrant.connection.proof import digest as digest
from fairgrant.store.reading.views import pick
from fairgrant.store.tables import metadata, tokens, users

# So long, an expired token is still listed, and its holder is told that it has expired.
_EXPIRED_KEPT_SECONDS = 30 * 86_400


def new_secret() -> str:
    # The prefix keeps a token from starting with a dash, and lets secret scanners spot one.
    return f"fg_{secrets.token_urlsafe(32)}"


def all_users(connection: Connection) -> dict[str, UserInfo]:
    rows = connection.execute(select(users)).mappings()
    return {row["name"]: pick(row, "name", "role", "groups", "account", "created_at") for row in rows}


def tokens_by_digest(connection: Connection) -> dict[str, Row[Any]]:
    return {row.digest: row for row in connection.execute(select(tokens))}


def add_user(
    connection: Connection, name: str, role: Role, groups: list[str], account: str | None = None
) -> None:
    connection.execute(
        users.insert().values(name=name, role=role, groups=groups, account=account, created_at=time.time())
    )


def change_user(connection: Connection, name: str, changes: dict[str, Any]) -> None:
    connection.execute(users.update().where(users.c.name == name).values(changes))


def remove_user(connection: Connection, name: str) -> None:
    connection.execute(users.delete().where(users.c.name == name))


def _owner_columns() -> list[Column[Any]]:
    """Found by looking, so that no table can be forgotten."""
    return [table.c.owner for table in metadata.sorted_tables if "owner" in table.c]


def owns_anything(connection: Connection, name: str) -> bool:
    columns = (users.c.name, *_owner_columns())
    return any(connection.scalar(select(column).where(column == name).limit(1)) for column in columns)


def name_for_leftovers(connection: Connection, name: str) -> str:
    names = (f"{name:.100}-removed-{number}" for number in itertools.count(1))
    return next(each for each in names if not owns_anything(connection, each))


def change_owner(connection: Connection, old: str, new: str) -> None:
    for column in _owner_columns():
        connection.execute(column.table.update().where(column == old).values(owner=new))


def _describe(row: Row[Any]) -> TokenInfo:
    shown = pick(row._mapping, "id", "label", "node", "built_in", "created_at", "expires_at")
    return cast(TokenInfo, shown | {"user": row.owner})


def list_tokens(connection: Connection, owner: str | None) -> list[TokenInfo]:
    query = select(tokens) if owner is None else select(tokens).where(tokens.c.owner == owner)
    return [_describe(row) for row in connection.execute(query.order_by(tokens.c.id))]


def add_token(connection: Connection, owner: str, secret: str | None = None, **columns: Any) -> NewToken:
    secret, now = secret or new_secret(), time.time()
    long_expired = tokens.c.expires_at < now - _EXPIRED_KEPT_SECONDS
    connection.execute(tokens.delete().where(long_expired, tokens.c.node.is_(None)))
    row = {"owner": owner, "digest": digest(secret), "built_in": False, "created_at": now}
    connection.execute(tokens.insert().values(row | columns))
    added = connection.execute(select(tokens).where(tokens.c.digest == row["digest"])).one()
    return {**_describe(added), "token": secret}


def is_built_in(connection: Connection, owner: str, token_id: int) -> bool | None:
    """None if the user has no such token."""
    query = select(tokens.c.built_in).where(tokens.c.owner == owner, tokens.c.id == token_id)
    built_in: bool | None = connection.scalar(query)
    return built_in


def remove_token(connection: Connection, token_id: int) -> None:
    connection.execute(tokens.delete().where(tokens.c.id == token_id))


def set_built_in(connection: Connection, secrets_by_role: dict[Role, str]) -> None:
    """Make sure that the users `admin` and `agent` exist, with the tokens that the server started with."""
    known = all_users(connection)
    owners = {key: row.owner for key, row in tokens_by_digest(connection).items()}
    changed = {role: secret for role, secret in secrets_by_role.items() if owners.get(digest(secret)) != role}
    current = [digest(secret) for role, secret in secrets_by_role.items() if role not in changed]
    connection.execute(tokens.delete().where(tokens.c.built_in, tokens.c.digest.not_in(current)))
    # A restored backup has them as ordinary tokens.
    connection.execute(tokens.update().where(tokens.c.digest.in_(current)).values(built_in=True, label=None))
    for role, secret in changed.items():
        if role not in known:
            add_user(connection, role, role, [])
        add_token(connection, role, secret, built_in=True)
