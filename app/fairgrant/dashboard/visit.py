"""One request for a page: who asks, what they sent, and how it is answered."""

import asyncio
import hashlib
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, urlencode

from fastapi import Depends, Query, Request, Response
from fastapi.responses import HTMLResponse
from sqlalchemy import RowMapping

from fairgrant.api import limits
from fairgrant.api.text import tidy
from fairgrant.core.model import Cluster
from fairgrant.dashboard import assets, formats
from fairgrant.dashboard.forecasts import Forecasts
from fairgrant.dashboard.live import Refresher
from fairgrant.features.history.recorder import Recorder
from fairgrant.server.auth import sessions
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.context import Server
from fairgrant.server.problems import Problem

Answer = TypeVar("Answer")

FORM_BYTES = 8 * limits.MIB
REFRESH_HEADER = "Fairgrant-Refresh"

Word = Annotated[str, Query(max_length=2100, pattern=r"^[^\x00]*$")]
PageNumber = Annotated[int, Query(ge=1, le=100_000)]
Before = Annotated[int | None, Query(ge=0, le=2**63 - 1)]


class SignedOut(Exception):
    pass


class Visit:
    """Every link is relative, so that pages work under whatever path a proxy gives them."""

    caller: Caller
    session: RowMapping

    def __init__(self, request: Request) -> None:
        self.request = request
        self.server: Server = request.app.state.server
        self.part = self.server.parts.of
        self.refresher, self.forecasts = self.part(Refresher), self.part(Forecasts)
        self.path = request.scope["path"].removeprefix(request.scope["root_path"]).removeprefix("/")
        self.root = "../" * self.path.count("/") or "./"
        self.query = dict(request.query_params)
        # Cookies ignore ports, and a demo may run beside a real cluster.
        self.cookie = f"fairgrant-{self.server.loop.cluster_id[:8]}"
        self.secret = request.cookies.get(self.cookie, "")
        self.posted = request.method == "POST"
        self.refreshing = request.method == "GET" and REFRESH_HEADER in request.headers
        self.now = self.refresher.at if self.refreshing else self.server.loop.now()
        self.form: dict[str, str] = {}
        self.field_notes: dict[str, str] = {}
        self.signed_in = False

    async def identify(self) -> bool:
        session = await self.server.sql.read(sessions.find, self.secret) if self.secret else None
        caller = session and self.server.accounts.by_name(
            session["owner"], expires_at=session["token_expires_at"]
        )
        if session and isinstance(caller, Caller) and caller.role in ("user", "admin"):
            self.session, self.caller, self.signed_in = session, caller, True
        return self.signed_in

    def require_admin(self) -> None:
        if not self.caller.admin:
            raise Problem(403, "wrong_role", f"this is for admins, and {self.caller.name} is not one")

    @property
    def proof(self) -> str:
        """What each form carries, and no other site can know."""
        return hashlib.sha256(f"form {self.secret}".encode()).hexdigest()[:32]

    async def read_form(self, most: int = FORM_BYTES) -> None:
        if "transfer-encoding" in self.request.headers:
            raise Problem(411, "bad_form", "a form must state its length; have the proxy buffer requests")
        if int(self.request.headers.get("content-length", 0)) > most:
            message = f"the form is past the limit of {most // 1024:,} KiB; use `fairgrant submit`"
            raise Problem(413, "too_large", message)
        sent = await self.request.form(max_files=0, max_fields=200, max_part_size=most)
        self.form = {name: tidy(str(value)) for name, value in sent.items()}
        if not self.secret or not hmac.compare_digest(
            self.form.get("proof", "").encode(), self.proof.encode()
        ):
            message = "this form is out of date or came from another site; reload the page, and try again"
            raise Problem(403, "bad_form", message)

    def call(self, route: Callable[..., Answer], *arguments: Any, **keywords: Any) -> Answer:
        """Call one of the API's routes, as the visitor."""
        return self.server.parts.bind(route)(self.caller, *arguments, **keywords)

    async def shared(self, key: Hashable, work: Callable[[], Awaitable[Answer]]) -> Answer:
        """A refresh may take another viewer's answer, so `key` must name all that it depends on."""
        return await self.refresher.shared(key, work) if self.refreshing else await work()

    async def read(self, query: Callable[..., Answer], *arguments: Hashable) -> Answer:
        return await self.shared((query, *arguments), lambda: self.server.sql.read(query, *arguments))

    async def look(self, look: Callable[..., Answer], *arguments: Hashable) -> Answer:
        def with_colours(cluster: Cluster) -> Answer:
            self.part(Recorder).assign_colours(cluster)
            return look(cluster, *arguments)

        return await self.shared((look, *arguments), lambda: self.server.loop.inspect(with_colours))

    def url(self, *parts: object, **query: object) -> str:
        return self.root + _address("/".join(map(str, parts)), query)

    def here(self, **changes: object) -> str:
        """This page with some parameters changed. None removes one."""
        return self.root + _address(self.path, self.query | changes)

    @property
    def address(self) -> str:
        return _address(self.path, dict(self.query))

    def colour(self, queue: str) -> str:
        return f"q{self.part(Recorder).colours.get(queue, '')}"

    async def page(self, template: str, status: int = 200, /, **context: Any) -> Response:
        context.update(
            visit=self,
            me=self.caller if self.signed_in else None,
            now=self.now,
            url=self.url,
            here=self.here,
            colour=self.colour,
            static=f"{self.root}static/{assets.edition()}/",
        )
        html = await asyncio.to_thread(lambda: formats.environment().get_template(template).render(context))
        return HTMLResponse(html, status)

    async def form_page(self, template: str, problem: Problem | None, /, **context: Any) -> Response:
        """With what was wrong with the form, if anything, and the fields at fault."""
        faults = {field.partition(".")[0] for field, _ in problem.errors} if problem else set()
        status = problem.status if problem else 200
        return await self.page(template, status, problem=problem, faults=faults, **context)

    def go(self, url: str) -> Response:
        return Response(status_code=303, headers={"Location": url})

    def go_back(self, field: str = "back") -> Response:
        """To the page that a form names. It follows our own root, so it cannot lead to another site."""
        return self.go(self.root + quote(self.form.get(field, "").lstrip("/"), safe="/?&=%+,#"))


def _address(path: str, query: dict[str, Any]) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return quote(path) + (f"?{urlencode(given, safe=',')}" if given else "")


def visit_of(request: Request) -> Visit:
    if "visit" not in request.scope:
        request.scope["visit"] = Visit(request)
    visit: Visit = request.scope["visit"]
    return visit


async def _anyone(request: Request) -> Visit:
    return visit_of(request)


async def _signed_in(request: Request) -> AsyncIterator[Visit]:
    visit = visit_of(request)
    if not await visit.identify():
        raise SignedOut
    if visit.posted:
        await visit.read_form()
    if visit.refreshing:
        async with visit.refresher.refresh():
            visit.now = visit.refresher.at
            yield visit
    else:
        yield visit
    if visit.posted:
        visit.refresher.forget()


AnyVisitor = Annotated[Visit, Depends(_anyone)]
Visitor = Annotated[Visit, Depends(_signed_in, scope="function")]


async def _admin(visit: Visitor) -> Visit:
    visit.require_admin()
    return visit


AdminVisitor = Annotated[Visit, Depends(_admin)]
