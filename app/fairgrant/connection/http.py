"""The HTTP setup of clients and agents: whom they trust, which proxy they use, and where a token may go."""

import hmac
import http.client
import os
import socket
import ssl
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import lru_cache, partial
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx

from fairgrant.connection import local, proof, tls
from fairgrant.connection.watchdog import Watchdog

FAILURES = (httpx.HTTPError, OSError, UnicodeError)
_CONNECT_SECONDS = 3.0

_address = lru_cache(maxsize=16)(httpx.URL)


class UntrustedServer(httpx.ConnectError):
    """What answered is not known to be the server, and was sent nothing. Repeating will not mend it."""


class HandshakeTimeout(httpx.ConnectTimeout):
    """The connection was accepted, but its opening exchange got no answer. The request was not sent."""


class Connection:
    """It has no httpx.Client, whose cookies, redirects and merging of settings take a fifth of a call."""

    def __init__(
        self,
        target: local.Target,
        *,
        use_proxy: bool = False,
        on_silence: Callable[[str], None] | None = None,
    ) -> None:
        """Raises ValueError with the remedy. `on_silence` is told of a server that seems to have frozen."""
        for url in target.urls or [""]:
            _check(url, is_pinned=bool(target.ca_fingerprint))
        token = target.token
        if token and not (token.isascii() and token.isprintable()):
            raise ValueError("the token contains a line break or a non-ASCII character; copy it again")
        self.target = target
        self._headers = {"User-Agent": "fairgrant"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self._trust = tls.Trust(target.urls, target.ca_file, target.ca_fingerprint)
        self._proxies = {url: _proxy(url) for url in target.urls if use_proxy}
        self._pools = {
            proxy: httpx.HTTPTransport(verify=self._trust.context, proxy=proxy)
            for proxy in {None, *self._proxies.values()}
        }
        self._watchdog = Watchdog(self._is_ready, on_silence)
        self._is_watched = len(target.urls) > 1 or on_silence is not None

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def send(
        self,
        method: str,
        url: str,
        path: str,
        seconds: float | None,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        """One request to one of the target's URLs. The reply's body is unread."""
        headers = {**self._headers, **(headers or {})}
        call = object() if self._is_watched else None
        request = httpx.Request(method, _address(url + path), content=content, headers=headers)
        return self._send(request, url, seconds, call)

    def _send(self, request: httpx.Request, url: str, seconds: float | None, call: object) -> httpx.Response:
        connect = min(seconds or _CONNECT_SECONDS, _CONNECT_SECONDS)
        request.extensions = {"timeout": httpx.Timeout(seconds, connect=connect).as_dict()}
        # Tracing costs every request, and an agent on loopback needs none.
        if call or self.target.proof or not url.startswith("http:"):
            request.extensions["trace"] = partial(self._trace, url, call)
        try:
            self._trust.learn(url, self._fetch_ca)
            return self._pools[self._proxies.get(url)].handle_request(request)
        except (httpx.TransportError, tls.OtherAuthority) as error:
            if cause := tls.mistrust(error):
                raise UntrustedServer(cause) from None
            raise

    def _trace(self, url: str, call: object, event: str, about: dict[str, Any]) -> None:
        if event.endswith(".complete"):
            if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
                connection = about["return_value"].get_extra_info("socket")
                if self.target.token and self.target.proof and url.lower().startswith("http:"):
                    _demand_proof(connection, url, self.target.token, self.target.proof == "direct")
                self._watchdog.connected(url, connection)
        elif event.endswith(".start_tls.failed") and "Timeout" in type(about["exception"]).__name__:
            raise HandshakeTimeout("it timed out")
        elif call and event.endswith(".send_request_headers.started"):
            self._watchdog.began(call, url, self.target.urls)
        elif call and event.endswith(".response_closed.started"):
            self._watchdog.ended(call)

    def _fetch_ca(self, url: str, context: ssl.SSLContext) -> bytes:
        timeout = httpx.Timeout(_CONNECT_SECONDS).as_dict()
        extensions = {"timeout": timeout, "trace": partial(self._trace, url, None)}
        request = httpx.Request("GET", url + tls.CA_PATH, extensions=extensions)
        try:
            with (
                httpx.HTTPTransport(verify=context, proxy=self._proxies.get(url)) as pool,
                closing(pool.handle_request(request)) as reply,
            ):
                return next(reply.iter_raw(tls.CA_BYTES), b"")
        except httpx.ReadTimeout:
            raise HandshakeTimeout("it timed out") from None

    def _is_ready(self, url: str, seconds: float) -> bool:
        try:
            with closing(self._send(httpx.Request("GET", f"{url}/readyz"), url, seconds, None)) as reply:
                return reply.is_success
        except FAILURES:
            return False


def describe(error: Exception, url: str) -> str:
    """Why a request got no answer."""
    cause = str(error).rstrip(".") or "it timed out"
    if isinstance(error, httpx.RemoteProtocolError | httpx.ReadError) and url.startswith("http:"):
        return f"{cause}; if it uses TLS, write its address with https://"
    return cause


def _demand_proof(connection: socket.socket, url: str, token: str, is_direct: bool) -> None:
    """On each new connection, since the port can change hands between two of them."""
    key, nonce, parts = proof.digest(token), os.urandom(16).hex(), _address(url)
    query = f"key={key[: proof.KEY_CHARACTERS]}&nonce={nonce}"
    path = f"{parts.raw_path.decode().rstrip('/')}{proof.PATH}?{query}"
    try:
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: {parts.netloc.decode()}\r\n\r\n".encode())
        with http.client.HTTPResponse(connection) as reply:
            reply.begin()
            body = reply.read(4096).decode("ascii", errors="replace")
        if reply.status in (502, 503, 504):
            raise ConnectionError("it is not ready")
        address, _, signature = body.partition(" ")
        # A stranger could pass the question on to the real server, which would then name another address.
        is_passed_on = is_direct and address != proof.address(connection.getpeername())
        expected = proof.sign(key, nonce, address)
        if is_passed_on or not hmac.compare_digest(signature.encode(), expected.encode()):
            raise UntrustedServer(
                "it did not prove that it knows your stored token, so the token was not sent. Check that no "
                "other program holds the port, and that the token is not wrong or revoked"
            )
    except (OSError, http.client.HTTPException, UntrustedServer) as error:
        connection.close()
        kind = HandshakeTimeout if isinstance(error, TimeoutError) else httpx.ConnectError
        raise error if isinstance(error, UntrustedServer) else kind(f"{error!s:.200}") from None


def _check(url: str, is_pinned: bool) -> None:
    try:
        parts = httpx.URL(url)
        is_usable = parts.scheme in ("http", "https") and parts.host and (parts.port or 0) < 65536
    except (httpx.InvalidURL, ValueError):
        is_usable = False
    if not is_usable:
        raise ValueError(
            f"{url!r:.200} is not a server's address; write it like https://host:8470 or http://host:8470"
        )
    if is_pinned and parts.scheme == "http" and not local.is_loopback(url):
        raise ValueError(f"a CA's fingerprint is given, but {url} does not use TLS; write it with https://")


def _proxy(url: str) -> httpx.Proxy | None:
    """Only HTTPS goes through one, since a proxy could read the token in anything else."""
    parts, named = httpx.URL(url), getproxies()
    proxy = named.get("https") or named.get("all")
    if not proxy or parts.scheme == "http" or local.is_loopback(url):
        return None
    # no_proxy may have an IPv6 address with its brackets or without.
    if proxy_bypass(parts.netloc.decode()) or proxy_bypass(parts.host):
        return None
    try:
        found = httpx.Proxy(proxy if "://" in proxy else f"http://{proxy}")
        if found.url.scheme in ("http", "https"):
            return found
    except (httpx.InvalidURL, ValueError):
        pass
    raise ValueError(
        f"{'https' if named.get('https') else 'all'}_proxy does not name an http:// or https:// proxy; "
        f"set https_proxy to one, or add {parts.host} to no_proxy"
    )
