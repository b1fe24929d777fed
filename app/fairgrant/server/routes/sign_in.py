"""Links that sign a browser in to the dashboard."""

import time

from fastapi import APIRouter, Request

from fairgrant.api.features.history import SignInLink
from fairgrant.server.auth import sessions
from fairgrant.server.http.parameters import Person, TheServer
from fairgrant.server.problems import Problem
from fairgrant.store.views import timestamp

router = APIRouter(tags=["users"])


@router.post("/sign-in-links", status_code=201)
async def add_sign_in_link(request: Request, server: TheServer, caller: Person) -> SignInLink:
    """Make a link that signs the caller in, once and within ten minutes. The session ends with the token."""
    token = request.headers["authorization"].partition(" ")[2].strip()
    code = await server.write(sessions.new_link, token)
    if code is None:
        raise Problem(401, "bad_token", "the token has just been revoked; ask an admin for a new one")
    return {"path": f"/sign-in?code={code}", "expires_at": timestamp(time.time() + sessions.LINK_SECONDS)}
