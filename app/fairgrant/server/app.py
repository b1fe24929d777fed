"""The FastAPI application: routes, documentation, and the tasks that run beside them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from starlette.routing import BaseRoute

from fairgrant.api import views
from fairgrant.dashboard import site
from fairgrant.features.backups import routes as backup
from fairgrant.features.drivers import relay_routes as relay
from fairgrant.features.drivers import routes as drivers
from fairgrant.features.forecasts import routes as whatifs
from fairgrant.features.gangs import routes as gangs
from fairgrant.features.history import routes as history
from fairgrant.features.pools import routes as pools
from fairgrant.features.retention import routes as operations
from fairgrant.features.shipping import agent_routes as workspaces
from fairgrant.features.shipping import routes as shipments
from fairgrant.features.users import routes as users
from fairgrant.server import problems
from fairgrant.server.context import Server
from fairgrant.server.http.gate import API, METRICS, Gate
from fairgrant.server.http.prefix import Prefix
from fairgrant.server.http.standby import Standby
from fairgrant.server.routes import (
    agents,
    bulk,
    identity,
    jobs,
    logs,
    metrics,
    nodes,
    queues,
    records,
    sign_in,
    submit,
)
from fairgrant.server.routes.fast_path import Express

# Routes are tried in order, so the busiest come first.
_API = (
    agents,
    relay,
    gangs,
    submit,
    jobs,
    bulk,
    logs,
    queues,
    nodes,
    pools,
    records,
    drivers,
    users,
    history,
    sign_in,
    operations,
    backup,
    whatifs,
    shipments,
    workspaces,
)
FIRST_SEGMENTS = {"api", "ca.crt", "docs", "healthz", "metrics", "readyz", *site.FIRST_SEGMENTS}
_PROBLEM: dict[int | str, dict[str, Any]] = {
    "default": {"model": views.Problem, "description": "A problem document (RFC 9457)."}
}


def _routes() -> list[BaseRoute]:
    router = APIRouter(responses=_PROBLEM, generate_unique_id_function=_operation_id)
    for module in _API:
        router.include_router(module.router, prefix=API)
    router.include_router(metrics.router)
    router.include_router(identity.router)
    return router.routes


def _operation_id(route: APIRoute) -> str:
    return route.name


# They belong to no one application, so their validators, which are slow to build, are built once.
ROUTES = _routes()


def create_app(server: Server, prefix: str = "") -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        loop, silence = asyncio.create_task(server.loop.run()), asyncio.create_task(server.silence.run())
        recorder, pulse = (
            asyncio.create_task(server.recorder.run()),
            asyncio.create_task(app.state.pulse.run()),
        )
        upkeep = asyncio.create_task(server.operations.run())
        pooling = asyncio.create_task(server.pools.run())
        yield
        pooling.cancel()
        upkeep.cancel()
        silence.cancel()
        pulse.cancel()
        server.recorder.stop()
        server.loop.stop()
        await asyncio.gather(loop, recorder)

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
    )
    app.state.server = server
    app.add_middleware(Express, server=server)
    app.add_middleware(Gate, operations=server.operations)
    app.add_middleware(Standby, loop=server.loop, refuse=site.refuse)
    problems.install(app)
    if prefix:
        app.add_middleware(Prefix, prefix=prefix)
    app.router.routes += ROUTES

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

    site.install(app, server)
    _complete_documentation(app)
    return app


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
