"""Signing in, by a one-time link or a token, and out."""

import secrets

from fastapi import APIRouter, Response

from fairgrant.dashboard.visit import AnyVisitor, Visit, Visitor, Word
from fairgrant.server.auth import sessions
from fairgrant.server.problems import Problem

router = APIRouter()

_FORM_BYTES = 16 * 1024
_WRONG = "This token is wrong or revoked. Check it, or ask an admin for a new one."


@router.get("/sign-in")
async def sign_in_page(visit: AnyVisitor, code: Word = "", next: Word = "") -> Response:
    visit.form["next"] = next
    if secret := await visit.server.sql.write(sessions.open_by_link, code) if code else None:
        return _with_cookie(visit, visit.go_back("next"), secret)
    if await visit.identify():
        return visit.go_back("next")
    if code:
        return await _form(
            visit, 403, "This link has been used or has expired. `fairgrant dashboard` prints a new one."
        )
    return await _form(visit)


@router.post("/sign-in")
async def sign_in(visit: AnyVisitor) -> Response:
    await visit.read_form(_FORM_BYTES)
    token = visit.form.get("token", "").strip()
    try:
        caller = visit.server.sign_ins.check(token)
    except Problem as problem:
        if problem.code == "bad_token":
            return await _form(visit, 403, _WRONG)
        response = await _form(
            visit, 429 if problem.status == 429 else 403, f"{str(problem)[0].upper()}{str(problem)[1:]}."
        )
        response.headers.update(problem.headers or {} if problem.status == 429 else {})
        return response
    if caller.role not in ("user", "admin"):
        return await _form(visit, 403, f"This token has the role {caller.role}. Use a user's or an admin's.")
    if secret := await visit.server.sql.write(sessions.open_by_token, token):
        return _with_cookie(visit, visit.go_back("next"), secret)
    return await _form(visit, 403, _WRONG)


@router.post("/sign-out")
async def sign_out(visit: Visitor) -> Response:
    await visit.server.sql.write(sessions.end, visit.caller.name, visit.session["id"])
    return visit.go(visit.url("sign-in"))


async def _form(visit: Visit, status: int = 200, error: str | None = None) -> Response:
    # Until there is a session the cookie holds a value that opens nothing, and only backs the form's proof.
    fresh = not visit.secret
    visit.secret = visit.secret or secrets.token_urlsafe(24)
    response = await visit.page("admin/sign_in.html", status, error=error)
    return _with_cookie(visit, response, visit.secret) if fresh else response


def _with_cookie(visit: Visit, response: Response, secret: str) -> Response:
    request = visit.request
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    # With no path, the browser takes the folder of the sign-in page, which is our root behind any proxy.
    response.set_cookie(
        visit.cookie,
        secret,
        sessions.SESSION_SECONDS,
        path=None,
        secure=secure,
        httponly=True,
        samesite="lax",
    )
    return response
