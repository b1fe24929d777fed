"""Users and their tokens. Only a token's digest is stored."""

import hashlib
import secrets
import time
from typing import Any

from sqlalchemy import Connection, select

from fairgrant.protocol.views import NewToken, Role, TokenInfo, UserInfo
from fairgrant.store.tables import tokens, users
from fairgrant.store.views import timestamp


def new_secret() -> str:
    # The prefix keeps a token from starting with a dash, and lets secret scanners spot one.
    return f"fg_{secrets.token_urlsafe(32)}"


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def all_users(connection: Connection) -> dict[str, UserInfo]:
    return {
        row.name: {
            "name": row.name,
            "role": row.role,
            "groups": row.groups,
            "created_at": timestamp(row.created_at),
        }
        for row in connection.execute(select(users))
    }


def owners_by_digest(connection: Connection) -> dict[str, str]:
    return {row.digest: row.owner for row in connection.execute(select(tokens))}


def add_user(connection: Connection, name: str, role: Role, groups: list[str]) -> None:
    connection.execute(users.insert().values(name=name, role=role, groups=groups, created_at=time.time()))


def change_user(connection: Connection, name: str, changes: dict[str, Any]) -> None:
    if changes:
        connection.execute(users.update().where(users.c.name == name).values(changes))


def remove_user(connection: Connection, name: str) -> None:
    connection.execute(users.delete().where(users.c.name == name))


def list_tokens(connection: Connection, owner: str) -> list[TokenInfo]:
    rows = connection.execute(select(tokens).where(tokens.c.owner == owner).order_by(tokens.c.id))
    return [{"id": row.id, "user": owner, "created_at": timestamp(row.created_at)} for row in rows]


def add_token(connection: Connection, owner: str, built_in: str | None = None) -> NewToken:
    secret, now = built_in or new_secret(), time.time()
    row = {"owner": owner, "digest": digest(secret), "built_in": built_in is not None, "created_at": now}
    token_id = connection.execute(tokens.insert().values(row).returning(tokens.c.id)).scalar_one()
    return {"id": token_id, "user": owner, "created_at": timestamp(now), "token": secret}


def is_built_in(connection: Connection, owner: str, token_id: int) -> bool | None:
    """None if the user has no such token."""
    query = select(tokens.c.built_in).where(tokens.c.owner == owner, tokens.c.id == token_id)
    built_in: bool | None = connection.scalar(query)
    return built_in


def remove_token(connection: Connection, token_id: int) -> None:
    connection.execute(tokens.delete().where(tokens.c.id == token_id))


def set_built_in(connection: Connection, secrets_by_role: dict[Role, str]) -> None:
    """Make sure that the users `admin` and `agent` exist, with the tokens that the server started with."""
    known, owners = all_users(connection), owners_by_digest(connection)
    changed = {role: secret for role, secret in secrets_by_role.items() if owners.get(digest(secret)) != role}
    current = [digest(secret) for role, secret in secrets_by_role.items() if role not in changed]
    connection.execute(tokens.delete().where(tokens.c.built_in, tokens.c.digest.not_in(current)))
    for role, secret in changed.items():
        if role not in known:
            add_user(connection, role, role, [])
        add_token(connection, role, secret)
