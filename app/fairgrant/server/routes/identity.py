"""What a client asks before it sends a token, to know that this is its server."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import PlainTextResponse

from fairgrant.connection import proof, tls
from fairgrant.server.auth.accounts import Accounts
from fairgrant.server.auth.sign_ins import SignIns
from fairgrant.server.loop import Loop
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem, unavailable

router = APIRouter(include_in_schema=False)


@router.get(tls.CA_PATH)
async def get_ca_certificate(request: Request) -> PlainTextResponse:
    if request.app.state.ca_certificate is None:
        raise Problem(404, "not_found", "this server has no CA of its own")
    return PlainTextResponse(request.app.state.ca_certificate)


@router.get(proof.PATH)
async def prove(
    request: Request,
    loop: Use[Loop],
    accounts: Use[Accounts],
    sign_ins: Use[SignIns],
    key: Annotated[str, Query(pattern=f"^[0-9a-f]{{{proof.KEY_CHARACTERS}}}$")],
    nonce: Annotated[str, Query(pattern="^[0-9a-f]{32}$")],
) -> PlainTextResponse:
    digest = accounts.digest_starting(key)
    if digest is None and loop.trouble:
        raise unavailable("this server is not scheduling")
    # An operator may have chosen a short built-in token, which must be no easier to guess here.
    chosen = {proof.digest(token): token for token in accounts.built_in.values()}
    if digest is None or digest in chosen:
        sign_ins.check(chosen[digest] if digest else f"digest {key}")
    assert digest
    address = proof.address(request.scope["server"])
    return PlainTextResponse(f"{address} {proof.sign(digest, nonce, address)}")
