"""Adding the pages to the application, with the headers and the error page that they share."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.sse import EventSourceResponse
from pydantic import ValidationError

from fairgrant.dashboard import assets
from fairgrant.dashboard.admin import operations, sign_in, users
from fairgrant.dashboard.cluster import fairness, nodes, overview, pools, queue_form, queues
from fairgrant.dashboard.forecasts import Forecasts
from fairgrant.dashboard.live import Refresher
from fairgrant.dashboard.visit import REFRESH_HEADER, SignedOut, Visitor, visit_of
from fairgrant.dashboard.work import job, job_files, jobs, speculation, submit
from fairgrant.features.forecasts.estimates import Estimates
from fairgrant.server.context import Server
from fairgrant.server.problems import Problem, as_problem, invalid_input

# Where two have a path in common, such as /jobs/new and /jobs/{id}, the fixed one comes first.
_WORK = (jobs, submit, job, job_files, speculation)
_MODULES = (overview, *_WORK, queue_form, queues, fairness, nodes, pools, users, operations, sign_in, assets)

_PAGES = [route for module in _MODULES for route in module.router.routes if isinstance(route, APIRoute)]
FIRST_SEGMENTS = {"events", *(route.path.split("/")[1] for route in _PAGES)} - {""}

# Bars get their widths from style attributes, and the chart library adds a style sheet.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                return _secured(await handle(request))
            except SignedOut:
                visit = visit_of(request)
                wanted = visit.address if request.method == "GET" else None
                return _secured(visit.go(visit.url("sign-in", next=wanted)))
            except (RequestValidationError, Problem) as error:
                return await _error_page(request, as_problem(error))
            except ValidationError as error:
                return await _error_page(request, invalid_input(error.errors()))

        return guarded


def _secured(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


async def _error_page(request: Request, problem: Problem) -> Response:
    heading = HTTPStatus(problem.status).phrase.capitalize()
    return _secured(
        await visit_of(request).page("error.html", problem.status, heading=heading, problem=problem)
    )


def _wants_a_page(request: Request) -> bool:
    is_browser = "text/html" in request.headers.get("accept", "") or REFRESH_HEADER in request.headers
    return is_browser and visit_of(request).path.partition("/")[0] not in ("api", "metrics")


async def refuse(request: Request, problem: Problem) -> Response:
    """For a request that reaches no route: a page for a browser, and for others a problem document."""
    if not _wants_a_page(request):
        return problem.response()
    if problem.status == 404:
        problem = Problem(404, "not_found", "there is no page at this address")
    page = await _error_page(request, problem)
    page.headers.update(problem.headers or {})
    return page


async def _events(visit: Visitor) -> Response:
    return EventSourceResponse(visit.refresher.events(), headers={"X-Accel-Buffering": "no"})


def _pages() -> APIRouter:
    router = APIRouter(route_class=_PageRoute, include_in_schema=False)
    router.add_api_route("/events", _events)
    for route in _PAGES:
        router.add_api_route(route.path, route.endpoint, methods=route.methods)
    return router


ROUTES = _pages().routes


def install(app: FastAPI, server: Server) -> None:
    server.parts.add(Refresher(server), Forecasts(server.loop, server.parts.of(Estimates)))
    app.state.server = server
