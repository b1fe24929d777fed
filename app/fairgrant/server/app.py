"""The FastAPI application: routes, documentation, and the tasks that run beside them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.routing import BaseRoute

from fairgrant.api import views
from fairgrant.server import problems
from fairgrant.server.context import Server
from fairgrant.server.http.gate import API, METRICS, Gate
from fairgrant.server.http.prefix import Prefix
from fairgrant.server.http.standby import Refuse, Standby
from fairgrant.server.routes import identity
from fairgrant.server.routes.fast_path import FastPath

FIRST_SEGMENTS = {"api", "ca.crt", "docs", "healthz", "metrics", "readyz"}
_PROBLEM: dict[int | str, dict[str, Any]] = {
    "default": {"model": views.Problem, "description": "A problem document (RFC 9457)."}
}

log = logging.getLogger(__name__)


def build_routes(in_api: Sequence[APIRouter], outside: Sequence[APIRouter]) -> list[BaseRoute]:
    router = APIRouter(responses=_PROBLEM, generate_unique_id_function=_operation_id)
    for each in in_api:
        router.include_router(each, prefix=API)
    for each in (*outside, identity.router):
        router.include_router(each)
    return router.routes


def _operation_id(route: APIRoute) -> str:
    return route.name


def create_app(server: Server, routes: Sequence[BaseRoute], refuse: Refuse, prefix: str) -> FastAPI:
    """`refuse` answers a request that reaches no route."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        loop = asyncio.create_task(server.loop.run())
        beside = [asyncio.create_task(_keep_going(work)) for work in server.hooks.background]
        yield
        server.loop.stop()
        await asyncio.gather(loop, *(stop() for stop in server.hooks.on_stop))
        for task in beside:
            task.cancel()

    async def answer(request: Request, error: Exception) -> Response:
        problem = problems.as_problem(error)
        is_unknown = isinstance(error, HTTPException) and error.status_code == 404
        return await refuse(request, problem) if is_unknown else problem.response()

    app: FastAPI = FastAPIOffline(
        title="Fairgrant",
        summary="A fair, fast batch scheduler.",
        version=version("fairgrant"),
        redoc_url=None,
        # The viewer would otherwise send the document to a public validator.
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=_operation_id,
        # Metrics are Prometheus's, and looking for an OpenTelemetry provider costs every request.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        lifespan=lifespan,
        exception_handlers=dict.fromkeys(problems.HANDLED, answer),
    )
    app.state.parts, app.state.ca_certificate = server.parts, server.ca_certificate
    app.add_middleware(FastPath, parts=server.parts)
    app.add_middleware(Gate, sign_ins=server.sign_ins, hooks=server.hooks)
    app.add_middleware(Standby, loop=server.loop, refuse=refuse)
    if prefix:
        app.add_middleware(Prefix, prefix=prefix)
    # Not `include_router`, which would build each of them again.
    app.router.routes += routes

    @app.get("/healthz", tags=["health"])
    async def healthz() -> dict[str, str]:
        """200 while the process serves."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["health"], responses=_PROBLEM)
    async def readyz() -> dict[str, str]:
        """200 only while this server is scheduling."""
        if server.loop.trouble:
            raise problems.Problem(503, "unavailable", "the server is not scheduling; its log says why")
        return {"status": "ready"}

    _complete_documentation(app)
    return app


async def _keep_going(work: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await work()
        except Exception:
            log.exception("%s failed, and will start again", work.__qualname__)
            await asyncio.sleep(10)


def _complete_documentation(app: FastAPI) -> None:
    """Add what FastAPI cannot see: the token that the gate checks, and the media type of problems."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for path, methods in document["paths"].items():
            for operation in methods.values():
                operation["security"] = [{"token": []}] if path.startswith((API, METRICS)) else []
                if problem := operation["responses"].get("default"):
                    schema = {"$ref": "#/components/schemas/Problem"}
                    problem["content"] = {problems.MEDIA_TYPE: {"schema": schema}}
        return document

    app.openapi = openapi  # type: ignore[method-assign]
