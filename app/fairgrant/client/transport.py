"""HTTP to whichever server is scheduling: repeats, paging, and problems turned into exceptions."""

import json
import logging
import numbers
import operator
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from datetime import date, datetime, timedelta
from datetime import time as clock_time
from typing import Any, SupportsIndex
from urllib.parse import quote

import httpx

from fairgrant.api import limits
from fairgrant.client.errors import FairgrantError, Refused, Unavailable
from fairgrant.connection import local, tls
from fairgrant.connection.http import Connection, HandshakeTimeout, UntrustedServer, describe

PREFIX = "/api/v1"
# How long a call keeps trying: while waiting for a job, and once a server has shown that it exists.
WAITING_PATIENCE_SECONDS = 3600.0
_BUSY_PATIENCE_SECONDS = 30.0
_NOTICE_SECONDS = 5.0
_REPLY_SECONDS = 60.0
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
_TRY_AGAIN = (502, 503, 504)

Query = Mapping[str, Any]

logger = logging.getLogger("fairgrant.client")


class Transport:
    def __init__(self, target: local.Target, patience: float, direct: bool = False) -> None:
        on_silence = None if direct else _tell_of_silence
        try:
            self.connection = Connection(target, use_proxy=not direct, on_silence=on_silence)
        except ValueError as error:
            raise Refused(str(error), "tls" if isinstance(error, tls.Unusable) else "invalid") from None
        self.urls = target.urls
        self.url = self.urls[0]
        self.patience = patience

    def close(self) -> None:
        self.connection.close()

    def get(self, path: str, **query: Any) -> Any:
        return self.call("GET", path, query=query)

    def call(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        """The reply's JSON. `options` are those of `send`."""
        response = self.send(method, PREFIX + path, body, **options)
        try:
            return response.json() if response.content else None
        except ValueError:
            raise self._unexpected_reply(response) from None

    def call_once(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        """For a change that must not be made twice: find a server that is ready, then ask it one time."""
        self.send("GET", "/readyz")
        return self.call(method, path, body, repeatable=False, **options)

    def pages(self, path: str, query: Query, cursor: str | None = None) -> Iterator[tuple[str | None, Any]]:
        """The items of each page, with the cursor that reads that page again."""
        while True:
            page = self.get(path, **{"limit": limits.PAGE_ITEMS, **query, "cursor": cursor})
            yield cursor, page["items"]
            if (cursor := page["next"]) is None:
                return

    def items(self, path: str, limit: int | None = None, **query: Any) -> list[Any]:
        found: list[Any] = []
        query["limit"] = min(limit or limits.PAGE_ITEMS, limits.PAGE_ITEMS)
        for _, page in self.pages(path, query):
            found += page
            if limit is not None and len(found) >= limit:
                break
        return found[:limit]

    def send(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
        repeatable: bool = True,
        patience: float | None = None,
        stream: bool = False,
        slow: bool = False,
    ) -> httpx.Response:
        """A successful reply. With `stream` its body is unread, and the caller closes it.

        A `slow` one may take any time to come.
        """
        content = body if body is None or isinstance(body, bytes) else _encode(body)
        headers = {**(headers or {}), **({"Content-Type": "application/json"} if content else {})}
        params = {name: _parameter(value) for name, value in (query or {}).items() if value is not None}
        path = f"{path}?{httpx.QueryParams(params)}" if params else path
        seconds = None if slow else _REPLY_SECONDS + params.get("wait", 0)
        outage = _Outage(self.patience if patience is None else patience, extend=patience is None)
        while True:
            url = self.url
            try:
                response = self.connection.send(method, url, path, seconds, content, headers)
                if not (stream and response.is_success):
                    with closing(response):
                        response.read()
                if response.is_success:
                    return response
            except httpx.TransportError as error:
                if isinstance(error, UntrustedServer) and len(self.urls) == 1:
                    raise Refused(f"cannot use {url}: {error}", "tls") from None
                outage.record(describe(error, url), error)
            else:
                if response.status_code not in _TRY_AGAIN:
                    raise self._refusal(response)
                outage.record(self._refusal(response).detail, status=response.status_code)
            self.url = self.urls[(self.urls.index(url) + 1) % len(self.urls)]
            tried_all = outage.failures >= len(self.urls)
            if (outage.reached and not repeatable) or (tried_all and outage.is_too_long):
                raise outage.error(self.urls, is_change=method != "GET")
            if tried_all:
                outage.pause(self.urls)

    def _refusal(self, response: httpx.Response) -> FairgrantError:
        status = response.status_code
        try:
            problem = response.json()
            detail, code = problem["detail"], problem["code"]
        except (ValueError, KeyError, TypeError):
            return self._unexpected_reply(response)
        if status == 401 and not self.connection.target.token:
            detail = f"{self.url} needs a token from its admin; run `fairgrant login`, or set FAIRGRANT_TOKEN"
        return (Refused if status < 500 else FairgrantError)(detail, code, status, problem.get("errors", ()))

    def _unexpected_reply(self, response: httpx.Response) -> FairgrantError:
        answer = f"{self.url} answered {response.status_code} {response.reason_phrase}"
        if response.is_server_error:
            return FairgrantError(f"{answer}; see the server's log", "server_error", response.status_code)
        detail = f"{answer}, but not as a Fairgrant server does; check FAIRGRANT_URL"
        return FairgrantError(detail, "unexpected_reply", response.status_code)


class _Outage:
    """The failures of one call so far."""

    def __init__(self, patience: float, extend: bool) -> None:
        self.failures = 0
        self.reached = False
        self._patience = patience
        self._extend = extend and patience > 0
        self._began = time.monotonic()
        self._cause = ""
        self._error: Exception | None = None
        self._status: int | None = None
        self._has_told = False

    def record(self, cause: str, error: Exception | None = None, status: int | None = None) -> None:
        self.failures += 1
        self._cause, self._error, self._status = cause.rstrip("."), error, status
        self.reached |= not isinstance(error, _NEVER_SENT)
        if self._extend and (self.reached or isinstance(error, HandshakeTimeout)):
            self._patience = max(self._patience, _BUSY_PATIENCE_SECONDS)

    @property
    def is_too_long(self) -> bool:
        return time.monotonic() - self._began >= self._patience

    def pause(self, urls: list[str]) -> None:
        age = time.monotonic() - self._began
        if age > _NOTICE_SECONDS and not self._has_told:
            self._has_told = True
            logger.warning("No answer from %s (%s); still trying.", ", ".join(urls), self._cause)
        time.sleep(max(0, min(0.02 + age / 4, 2, self._patience - age)))

    def error(self, urls: list[str], is_change: bool) -> Unavailable:
        where = f"{', '.join(urls)} ({self._cause})"
        if self.reached and is_change:
            detail = f"no answer from {where}; the change may have been made, so look before you repeat it"
            return Unavailable(detail, "outcome_unknown", self._status)
        if self._status:
            return Unavailable(f"no server is ready at {where}; try again later", "not_ready", self._status)
        remedy = "start one with `fairgrant up`, or name yours with `fairgrant login URL` or FAIRGRANT_URL"
        if isinstance(self._error, HandshakeTimeout | httpx.ReadTimeout | httpx.WriteTimeout):
            remedy = "it takes connections but does not answer, so see whether it is stopped or overloaded"
        elif self.reached or isinstance(
            self._error, httpx.ConnectTimeout | httpx.ProxyError | UntrustedServer
        ):
            remedy = "check its address, and any proxy or firewall in between"
        return Unavailable(f"cannot reach a server at {where}; {remedy}", "unreachable")


def route(*parts: str) -> str:
    """A route's path. A name that would lead to another route is refused."""
    for part in parts:
        if part in ("", ".", "..") or "/" in part:
            raise Refused(f"{part!r:.80} is not a name; use letters, digits and _ . @ + -")
    return "".join(f"/{quote(part, errors='replace')}" for part in parts)


def _tell_of_silence(url: str) -> None:
    logger.warning("No answer from %s, which may be stopped or overloaded; still waiting.", url)


def _parameter(value: object) -> Any:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    return value.astimezone().isoformat() if isinstance(value, datetime) else value


def as_sent(body: object) -> Any:
    """What the server would read: plain lists, dictionaries, text and numbers."""
    return json.loads(_encode(body))


def _encode(body: object) -> bytes:
    try:
        text = json.dumps(body, default=_plain, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:
        raise Refused("a number is infinite or not a number; give a finite number") from None
    try:
        content = text.encode()
    except UnicodeEncodeError as error:
        word = text[text.rfind('"', 0, error.start) + 1 : text.find('"', error.end)]
        shown = word.encode(errors="surrogateescape").decode(errors="backslashreplace")
        raise Refused(f"'{shown:.200}' is not valid UTF-8; rename it, for instance with convmv") from None
    if len(content) > limits.BODY_BYTES:
        raise Refused(f"the request is past the limit of {limits.BODY_BYTES // limits.MIB} MiB; split it")
    return content


def _plain(value: object) -> object:
    """JSON for what Python programs pass besides: paths, time spans, ranges, NumPy's numbers, jobs."""
    if isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, date | clock_time):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    if isinstance(value, SupportsIndex):
        return operator.index(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise Refused(f"{value!r:.80} is a {type(value).__name__}, which cannot be sent; give text or a number")
