"""Checks that only the client can make: the way to each server, its certificate, the token and the clock."""

import ssl
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from email.utils import parsedate_to_datetime
from importlib.metadata import version

import httpx

from fairgrant.api.features.operations import Check, Verdict
from fairgrant.api.units import format_duration
from fairgrant.client.errors import FairgrantError
from fairgrant.client.transport import PREFIX, Transport
from fairgrant.connection.http import UntrustedServer, describe
from fairgrant.connection.local import is_loopback

_SOON_SECONDS = 14 * 86_400
_SKEW_SECONDS = 30
_PROBE_SECONDS = 5


def examine(transport: Transport) -> Iterator[Check]:
    states = {}
    for url in transport.urls:
        states[url] = found = list(_server(transport, url))
        yield from found
    if all(found[0]["verdict"] != "ok" for found in states.values()):
        return
    try:
        transport.send("GET", "/readyz", patience=0)
    except FairgrantError:
        yield _check("scheduler", "failed", "no server is scheduling; their logs say why")
        return
    try:
        yield from _caller(transport)
    except FairgrantError as error:
        yield _check("token", "failed", error.detail)
        return
    try:
        yield from transport.items("/doctor")
    except FairgrantError as error:
        verdict: Verdict = "warning" if error.status == 403 else "failed"
        yield _check("cluster", verdict, f"not checked: {error.detail}")


def _check(name: str, verdict: Verdict, message: str) -> Check:
    return {"name": name, "verdict": verdict, "message": message}


def _server(transport: Transport, url: str) -> Iterator[Check]:
    try:
        with closing(transport.connection.send("GET", url, "/readyz", _PROBE_SECONDS)) as reply:
            secured = reply.extensions["network_stream"].get_extra_info("ssl_object")
            certificate = secured and secured.getpeercert()
            reply.read()
    except httpx.HTTPError as error:
        cause = describe(error, url)
        if isinstance(error, httpx.TimeoutException):
            cause += "; see whether it is stopped, overloaded or behind a firewall"
        elif isinstance(error, httpx.ConnectError) and not isinstance(error, UntrustedServer):
            cause += "; start it, or check FAIRGRANT_URL"
        yield _check("server", "failed", f"{url}: {cause}")
        return
    if reply.status_code not in (200, 503) or "json" not in reply.headers.get("content-type", ""):
        message = f"{url} does not answer as a Fairgrant server does; check FAIRGRANT_URL"
        yield _check("server", "failed", message)
        return
    standing = "is scheduling" if reply.is_success else "answers, and is not scheduling"
    yield _check("server", "ok", f"{url} {standing}")
    if certificate:
        left = ssl.cert_time_to_seconds(certificate["notAfter"]) - time.time()
        yield _expiry("tls", f"the certificate of {url} is trusted, and", left, "renew it")
    elif not is_loopback(url):
        yield _check("tls", "warning", f"tokens reach {url} unencrypted; start it without --plain-http")


def _expiry(name: str, subject: str, left: float, remedy: str) -> Check:
    message = f"{subject} expires in {format_duration(left // 86_400 * 86_400 or max(left, 1))}"
    is_soon = left <= _SOON_SECONDS
    return _check(name, "warning", f"{message}; {remedy}") if is_soon else _check(name, "ok", message)


def _caller(transport: Transport) -> Iterator[Check]:
    reply = transport.send("GET", f"{PREFIX}/me")
    me, ours = reply.json(), version("fairgrant")
    now = parsedate_to_datetime(reply.headers["date"]).timestamp() if "date" in reply.headers else time.time()
    whose = f"it is {me['name']}'s, with the role {me['role']}"
    if me["token_expires_at"]:
        left = datetime.fromisoformat(me["token_expires_at"]).timestamp() - now
        yield _expiry("token", f"{whose}, and", left, "ask an admin for a new one")
    else:
        yield _check("token", "ok", whose)
    if (theirs := me["server_version"]) == ours:
        yield _check("version", "ok", f"{ours}, here and on the server")
    else:
        yield _check("version", "warning", f"{ours} here, {theirs} on the server; install the same version")
    if (skew := abs(time.time() - now)) > _SKEW_SECONDS:
        message = f"this machine's clock is {format_duration(skew)} from the server's; set up NTP"
        yield _check("clock", "warning", message)
