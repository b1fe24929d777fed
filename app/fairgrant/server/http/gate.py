"""What every API request passes before its body is read: the token, and the limit on size."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fairgrant.api import limits
from fairgrant.server.auth.sign_ins import SignIns, origin
from fairgrant.server.hooks import Hooks
from fairgrant.server.problems import Problem

API = "/api/v1"
METRICS = "/metrics"


class Interrupted(Exception):
    """A streamed reply must break off, so that the client does not take it for complete."""


class Gate:
    def __init__(self, app: ASGIApp, sign_ins: SignIns, hooks: Hooks) -> None:
        self._app = app
        self._sign_ins = sign_ins
        self._hooks = hooks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            # Only HTTP has its token checked. Closing a WebSocket before accepting it gives 403.
            return await send({"type": "websocket.close", "code": 1008})
        origin.set(scope["client"][0][:100] if scope.get("client") else None)

        received, refused = 0, False

        async def counted() -> Message:
            nonlocal received, refused
            message = await receive()
            received += len(message.get("body", b""))
            if received > limits.BODY_BYTES and not refused:
                refused = True
                await _too_large().response()(scope, receive, send)
                raise Interrupted
            return message

        async def unless_refused(message: Message) -> None:
            if message["type"] == "http.response.start":
                for hook in self._hooks.on_reply:
                    hook(scope, message["status"])
            if not refused:
                await send(message)

        try:
            self._admit(scope)
        except Problem as problem:
            return await problem.response()(scope, receive, unless_refused)
        try:
            await self._app(scope, counted, unless_refused)
        except* Interrupted:
            pass

    def _admit(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if scope["path"].removeprefix(scope["root_path"]).startswith((API, METRICS)):
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not token.strip():
                message = "a token is needed; set FAIRGRANT_TOKEN, or send Authorization: Bearer TOKEN"
                raise Problem(401, "no_token", message)
            scope["caller"] = self._sign_ins.check(token.strip())
            # Bodies here are JSON whatever they are called, since `curl -d` calls them forms.
            kept = [pair for pair in scope["headers"] if pair[0] != b"content-type"]
            scope["headers"] = [*kept, (b"content-type", b"application/json")]
        if int(headers.get("content-length", 0)) > limits.BODY_BYTES:
            raise _too_large()


def _too_large() -> Problem:
    limit = limits.BODY_BYTES // limits.MIB
    return Problem(413, "too_large", f"the body is past the limit of {limit} MiB; split the job")
