"""Errors as RFC 9457 problem documents."""

import errno
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from typing import TypeVar

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

from fairgrant.api import views
from fairgrant.api.fields import describe_errors
from fairgrant.core.model import Refusal

Model = TypeVar("Model", bound=BaseModel)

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


def disk_full(error: OSError, what: str) -> Problem:
    remedy = "free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "check that folder"
    return Problem(
        507, "disk_full", f"the server cannot {what} in its data folder ({error.strerror}); {remedy}"
    )


@contextmanager
def checking(field: str = "body") -> Iterator[None]:
    """Answer a model's errors, or a ValueError about this field, with 422."""
    try:
        yield
    except ValidationError as error:
        raise invalid_input(error.errors()) from None
    except ValueError as error:
        raise Problem.invalid((field, str(error))) from None


def validated(model: type[Model], given: object) -> Model:
    with checking():
        return model.model_validate(given)


def invalid_input(errors: object) -> Problem:
    """Pydantic's errors. A check across fields names the one at fault at the start of its message."""
    found = []
    for place, message in describe_errors(errors):
        named, colon, rest = message.partition(": ")
        if colon and named.isidentifier():
            place, message = f"{place}.{named}".lstrip("."), rest
        found.append((place or "body", message))
    return Problem.invalid(*found)


def as_problem(error: Exception) -> Problem:
    """For any of HANDLED."""
    if isinstance(error, RequestValidationError):
        errors = error.errors()
        if errors[0]["type"] == "json_invalid":
            where = f"{errors[0]['ctx']['error']} at character {errors[0]['loc'][1]}"
            return Problem.invalid(("body", f"this is not JSON: {where}"))
        return invalid_input([{**each, "loc": each["loc"][1:]} for each in errors[:10]])
    if isinstance(error, HTTPException):
        status = error.status_code
        problem = Problem(status, HTTPStatus(status).name.lower(), _REMEDIES.get(status, error.detail))
        problem.headers = {**(problem.headers or {}), **(error.headers or {})}
        return problem
    assert isinstance(error, Problem)
    return error


HANDLED = (Problem, RequestValidationError, HTTPException)
