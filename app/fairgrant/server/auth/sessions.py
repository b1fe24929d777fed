"""Sign-in links and browser sessions. Each rests on a token and ends with it. Only digests are stored."""

import secrets
import time
from collections.abc import Sequence

from sqlalchemy import Column, Connection, Double, ForeignKey, Index, RowMapping, Text, select

from fairgrant.server.auth.users import digest
from fairgrant.store.tables import Id, define, serial, tokens

LINK_SECONDS = 10 * 60
SESSION_SECONDS = 14 * 86_400
# Past this many of a kind on one token, the oldest end.
PER_TOKEN = 100

sessions = define(
    "sessions",
    Index("sessions_by_digest", "digest", unique=True),
    id=serial(),
    token_id=Column(Id, ForeignKey("tokens.id", ondelete="CASCADE", name="session_token"), nullable=False),
    kind=Text,
    digest=Text,
    created_at=Double,
    expires_at=Double,
)

_BROWSERS = (
    select(sessions, tokens.c.owner, tokens.c.expires_at.label("token_expires_at"))
    .join(tokens)
    .where(sessions.c.kind == "browser")
)


def new_link(connection: Connection, token: str) -> str | None:
    """The code of a link. None if the token has been revoked."""
    return _add(connection, _token_id(connection, token), "link", LINK_SECONDS)


def open_by_token(connection: Connection, token: str) -> str | None:
    """The secret of a new session."""
    return _add(connection, _token_id(connection, token), "browser", SESSION_SECONDS)


def open_by_link(connection: Connection, code: str) -> str | None:
    """Use up a link. None if it is unknown, used or too old."""
    usable = (
        sessions.c.digest == digest(code),
        sessions.c.kind == "link",
        sessions.c.expires_at > time.time(),
    )
    token_id = connection.scalar(select(sessions.c.token_id).where(*usable))
    # Of two that come with the same link, only one deletes it.
    if not connection.execute(sessions.delete().where(*usable)).rowcount:
        return None
    return _add(connection, token_id, "browser", SESSION_SECONDS)


def find(connection: Connection, secret: str) -> RowMapping | None:
    query = _BROWSERS.where(sessions.c.digest == digest(secret), sessions.c.expires_at > time.time())
    return connection.execute(query).mappings().first()


def of_user(connection: Connection, owner: str) -> Sequence[RowMapping]:
    query = _BROWSERS.where(tokens.c.owner == owner, sessions.c.expires_at > time.time())
    return connection.execute(query.order_by(sessions.c.id.desc()).limit(PER_TOKEN)).mappings().all()


def end(connection: Connection, owner: str, session_id: int) -> None:
    owned = sessions.c.token_id.in_(select(tokens.c.id).where(tokens.c.owner == owner))
    connection.execute(sessions.delete().where(sessions.c.id == session_id, owned))


def _token_id(connection: Connection, token: str) -> int | None:
    found: int | None = connection.scalar(select(tokens.c.id).where(tokens.c.digest == digest(token)))
    return found


def _add(connection: Connection, token_id: int | None, kind: str, seconds: float) -> str | None:
    if token_id is None:
        return None
    secret, now = secrets.token_urlsafe(24), time.time()
    ends = connection.scalar(select(tokens.c.expires_at).where(tokens.c.id == token_id))
    seconds = seconds if ends is None else min(seconds, ends - now)
    if seconds <= 0:
        return None
    alike = select(sessions.c.id).where(sessions.c.token_id == token_id, sessions.c.kind == kind)
    surplus = sessions.c.id.in_(alike.order_by(sessions.c.id.desc()).offset(PER_TOKEN - 1))
    connection.execute(sessions.delete().where((sessions.c.expires_at <= now) | surplus))
    connection.execute(
        sessions.insert().values(
            token_id=token_id, kind=kind, digest=digest(secret), created_at=now, expires_at=now + seconds
        )
    )
    return secret
