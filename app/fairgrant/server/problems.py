"""Errors as RFC 9457 problem documents."""

import json
from collections.abc import Sequence
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from fairgrant.api import views
from fairgrant.api.fields import describe_errors
from fairgrant.core.model import Refusal

MEDIA_TYPE = "application/problem+json"

_STATUS = {"invalid": 422, "forbidden": 403, "missing": 404, "conflict": 409}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_REMEDIES = {
    400: "the body cannot be read; send JSON in UTF-8, nested no more than a few levels",
    404: "there is no such route; /docs lists them",
    405: "this route does not take that method; /docs lists those that it does",
}


class Problem(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        errors: Sequence[tuple[str, str]] = (),
        retry_after: int | None = None,
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.errors = errors
        self.headers = {"Retry-After": str(retry_after)} if retry_after else _HEADERS.get(status)

    @classmethod
    def of(cls, refusal: Refusal) -> "Problem":
        errors = [(refusal.field, str(refusal))] if refusal.field else []
        return cls(_STATUS[refusal.ground], refusal.code, str(refusal), errors)

    @classmethod
    def invalid(cls, *errors: tuple[str, str]) -> "Problem":
        detail = "; ".join(f"{field}: {message}" if field else message for field, message in errors)
        return cls(422, "invalid", detail, errors)

    def response(self) -> Response:
        body: views.Problem = {
            "type": "about:blank",
            "title": HTTPStatus(self.status).phrase,
            "status": self.status,
            "detail": str(self),
            "code": self.code,
        }
        if self.errors:
            body["errors"] = [{"field": field, "message": message} for field, message in self.errors]
        return Response(json.dumps(body), self.status, self.headers, MEDIA_TYPE)


def unavailable(cause: str) -> Problem:
    return Problem(503, "unavailable", f"{cause}. The outcome is unknown; try again")


def invalid_input(errors: object) -> Problem:
    """Pydantic's errors. A check across fields names the one at fault at the start of its message."""
    found = []
    for place, message in describe_errors(errors):
        named, colon, rest = message.partition(": ")
        if colon and named.isidentifier():
            place, message = f"{place}.{named}".lstrip("."), rest
        found.append((place or "body", message))
    return Problem.invalid(*found)


def install(app: FastAPI) -> None:
    async def answer(_: Request, error: Exception) -> Response:
        assert isinstance(error, Problem)
        return error.response()

    async def invalid(_: Request, error: Exception) -> Response:
        assert isinstance(error, RequestValidationError)
        errors = error.errors()
        if errors[0]["type"] == "json_invalid":
            where = f"{errors[0]['ctx']['error']} at character {errors[0]['loc'][1]}"
            return Problem.invalid(("body", f"this is not JSON: {where}")).response()
        return invalid_input([{**each, "loc": each["loc"][1:]} for each in errors[:10]]).response()

    async def plain(_: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        status = error.status_code
        code = HTTPStatus(status).name.lower()
        response = Problem(status, code, _REMEDIES.get(status, error.detail)).response()
        response.headers.update(error.headers or {})
        return response

    app.add_exception_handler(Problem, answer)
    app.add_exception_handler(RequestValidationError, invalid)
    app.add_exception_handler(HTTPException, plain)
