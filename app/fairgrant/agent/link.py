"""HTTP to the server. Threads do the waiting, and their answers are handled on the agent's one loop."""

import json
import os
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from queue import SimpleQueue
from typing import Any
from urllib.parse import quote

import httpx

from fairgrant.agent.notices import AgentError
from fairgrant.protocol import tls
from fairgrant.protocol.lookout import PROBE_SECONDS, Lookout
from fairgrant.protocol.sync import IDENTITY_HEADER

Locate = Callable[[], tuple[list[str], str | None]]

PUSHES_AT_ONCE = 4
_THREADS = PUSHES_AT_ONCE + 3  # news, a held poll, and one that was given up
_CONNECT_SECONDS = 3
_TRANSFER_SECONDS = 300  # a large file is verified as its last piece arrives
_parsed = lru_cache(maxsize=16)(httpx.URL)


@dataclass(frozen=True, slots=True)
class Answer:
    url: str
    token: str | None
    status: int  # 0 if no server answered, or what answered was not Fairgrant
    body: dict[str, Any]
    ends: tuple[str, str] | None = None  # the connection's address here, and the server's

    @property
    def code(self) -> object:
        return self.body.get("code")

    @property
    def detail(self) -> str:
        text = str(self.body.get("detail") or f"HTTP status {self.status}")[:500].rstrip(".")
        return "".join(character if character.isprintable() else " " for character in text)


class Link:
    def __init__(self, node: str, locate: Locate, ca_file: str | None) -> None:
        self._route = f"/api/v1/nodes/{quote(node, safe='')}"
        self._locate = locate
        self._urls, self._token = _checked(*locate())
        self.url = self._urls[0]
        # Not a Client, whose cookies, redirects and merging of settings are on every task's path.
        self._lookout = Lookout(self._is_ready)
        try:
            self._transport = httpx.HTTPTransport(verify=tls.trust(self._urls, ca_file))
        except ValueError as error:
            raise AgentError(str(error)) from None
        self.identity = ""  # set once the state folder is open
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._answers: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        for _ in range(_THREADS):
            threading.Thread(target=self._work, daemon=True).start()

    def sync(self, request: object, seconds: float, then: Callable[[Answer], None]) -> None:
        body = json.dumps(request, separators=(",", ":")).encode()
        self._call("POST", "/sync", "application/json", body, seconds, "through", then)

    def push(self, path: str, data: bytes, then: Callable[[Answer], None]) -> None:
        self._call("PUT", path, "application/octet-stream", data, 30, "size", then)

    def transfer(self, method: str, path: str, content: bytes) -> tuple[Answer, bytes]:
        """For a thread other than the loop's, since it waits. The answer's body is only a refusal's."""
        url, token = self.url, self._token
        try:
            request = self._request(method, url, token, path, "application/json", content, _TRANSFER_SECONDS)
            with closing(self._transport.handle_request(request)) as response:
                response.read()
        except (httpx.HTTPError, OSError, UnicodeError) as error:
            return Answer(url, token, 0, {"detail": str(error)}), b""
        status, body = (response.status_code, {}) if response.is_success else _read(response, "")
        return Answer(url, token, status or response.status_code, body), response.content

    def on_loop(self, call: Callable[[], None]) -> None:
        self._answers.put(call)
        os.eventfd_write(self.bell, 1)

    def deliver(self, _events: int) -> None:
        """Call when the bell is readable."""
        os.eventfd_read(self.bell)
        while not self._answers.empty():
            self._answers.get()()

    def try_elsewhere(self, failed: Answer) -> bool:
        """Move on to the next URL. True if the token has changed since that request was made."""
        # A server on this account may have started meanwhile, or moved to another port.
        self._urls, self._token = _checked(*self._locate())
        if self.url not in self._urls:
            self.url = self._urls[0]
        elif self.url == failed.url:
            self.url = self._urls[(self._urls.index(self.url) + 1) % len(self._urls)]
        return self._token != failed.token

    def _call(
        self,
        method: str,
        path: str,
        content_type: str,
        content: bytes,
        seconds: float,
        expected_field: str,
        then: Callable[[Answer], None],
    ) -> None:
        url, token = self.url, self._token

        def call() -> None:
            ends = None
            try:
                request = self._request(method, url, token, path, content_type, content, seconds)
                with closing(self._transport.handle_request(request)) as response:
                    ends = _ends(response)
                    response.read()
                status, body = _read(response, expected_field)
            except (httpx.HTTPError, OSError, UnicodeError) as error:
                status, body = 0, {"detail": tls.mistrust(error) or str(error) or type(error).__name__}
            self.on_loop(partial(then, Answer(url, token, status, body, ends)))

        self._calls.put(call)

    def _request(
        self, method: str, url: str, token: str | None, path: str, kind: str, content: bytes, seconds: float
    ) -> httpx.Request:
        headers = {"Content-Type": kind, IDENTITY_HEADER: self.identity}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        extensions = {"timeout": httpx.Timeout(seconds, connect=_CONNECT_SECONDS).as_dict()}
        extensions |= self._lookout.extensions(url, self._urls)
        address = _parsed(url + self._route + path)
        return httpx.Request(method, address, content=content, headers=headers, extensions=extensions)

    def _is_ready(self, url: str) -> bool:
        # Not kept alive, since the lookout can break off only the connections that it saw being made.
        headers, timeout = {"Connection": "close"}, httpx.Timeout(PROBE_SECONDS).as_dict()
        request = httpx.Request("GET", f"{url}/readyz", headers=headers, extensions={"timeout": timeout})
        try:
            with closing(self._transport.handle_request(request)) as response:
                return response.is_success
        except (httpx.HTTPError, OSError, UnicodeError):
            return False

    def _work(self) -> None:
        while True:
            self._calls.get()()


def _ends(response: httpx.Response) -> tuple[str, str]:
    about = response.extensions["network_stream"].get_extra_info
    return about("client_addr")[0], about("server_addr")[0]


def _read(response: httpx.Response, expected_field: str) -> tuple[int, dict[str, Any]]:
    try:
        body = response.json()
    except ValueError:
        body = None
    if isinstance(body, dict) and (expected_field if response.status_code == 200 else "code") in body:
        return response.status_code, body
    return 0, {"detail": f"what answered, with status {response.status_code}, is not a Fairgrant server"}


def _checked(urls: list[str], token: str | None) -> tuple[list[str], str | None]:
    for url in urls or [""]:
        try:
            parts = httpx.URL(url)
            usable = parts.scheme in ("http", "https") and parts.host and 0 < (parts.port or 80) < 65536
        except (httpx.InvalidURL, UnicodeError):
            usable = False
        if not usable:
            raise AgentError(f"{url!r:.200} is not a server's address; write it like http://host:8470")
    if token and not (token.isascii() and token.isprintable()):
        raise AgentError("the token has characters that no token has; copy it again, alone on one line")
    return urls, token
