"""HTTP to the server. Threads do the waiting, and their answers are handled on the agent's one loop."""

import json
import os
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any
from urllib.parse import quote

import httpx

from fairgrant.agent.notices import AgentError
from fairgrant.api.sync import IDENTITY_HEADER
from fairgrant.connection.http import FAILURES, Connection, describe
from fairgrant.connection.local import Target

Locate = Callable[[], Target]

PUSHES_AT_ONCE = 4
_THREADS = PUSHES_AT_ONCE + 3  # news, a held poll, and one that was given up
_TRANSFER_SECONDS = 300  # a large file is verified as its last piece arrives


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


# It takes the field that a JSON reply must have, or None for a reply that is wanted as bytes.
_Request = Callable[[str | None], tuple[Answer, bytes]]


class Link:
    def __init__(self, node: str, locate: Locate) -> None:
        self._route = f"/api/v1/nodes/{quote(node, safe='')}"
        self._locate = locate
        self._connection = _connect(locate())
        self.url = self._connection.target.urls[0]
        self.identity = ""  # set once the state folder is open
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._answers: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.wakeup_fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        for _ in range(_THREADS):
            threading.Thread(target=self._work, daemon=True).start()

    def sync(self, request: object, seconds: float, then: Callable[[Answer], None]) -> None:
        body = json.dumps(request, separators=(",", ":")).encode()
        self._call(self._request("POST", "/sync", body, seconds), "through", then)

    def push(self, path: str, data: bytes, then: Callable[[Answer], None]) -> None:
        self._call(self._request("PUT", path, data, 30, "application/octet-stream"), "size", then)

    def transfer(self, method: str, path: str, content: bytes) -> tuple[Answer, bytes]:
        """For a thread other than the loop's, since it waits. The answer's body is only a refusal's."""
        return self._request(method, path, content, _TRANSFER_SECONDS)(None)

    def on_loop(self, call: Callable[[], None]) -> None:
        self._answers.put(call)
        os.eventfd_write(self.wakeup_fd, 1)

    def deliver(self, _events: int) -> None:
        """Call when the wakeup_fd is readable."""
        os.eventfd_read(self.wakeup_fd)
        while not self._answers.empty():
            self._answers.get()()

    def try_elsewhere(self, failed: Answer) -> bool:
        """Move on to the next URL. True if the token has changed since that request was made."""
        # A server on this account may have started meanwhile, or moved to another port.
        target = self._locate()
        if target != self._connection.target:
            self._connection = _connect(target)
        if self.url not in target.urls:
            self.url = target.urls[0]
        elif self.url == failed.url:
            self.url = target.urls[(target.urls.index(self.url) + 1) % len(target.urls)]
        return target.token != failed.token

    def _call(self, send: _Request, expected_field: str, then: Callable[[Answer], None]) -> None:
        self._calls.put(lambda: self.on_loop(partial(then, send(expected_field)[0])))

    def _request(
        self, method: str, path: str, content: bytes, seconds: float, content_type: str = "application/json"
    ) -> _Request:
        """For the server that is in use now, though it may be sent later and from another thread."""
        url, connection, path = self.url, self._connection, self._route + path
        token, headers = (
            connection.target.token,
            {"Content-Type": content_type, IDENTITY_HEADER: self.identity},
        )

        def send(expected_field: str | None) -> tuple[Answer, bytes]:
            try:
                with closing(connection.send(method, url, path, seconds, content, headers)) as response:
                    ends = _ends(response)
                    response.read()
            except FAILURES as error:
                return Answer(url, token, 0, {"detail": describe(error, url)}), b""
            if expected_field is not None:
                return Answer(url, token, *_read(response, expected_field), ends), b""
            refusal = {} if response.is_success else _read(response, "")[1]
            return Answer(url, token, response.status_code, refusal), response.content

        return send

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
    return 0, {"detail": f"the reply, of status {response.status_code}, is not from a Fairgrant server"}


def _connect(target: Target) -> Connection:
    try:
        return Connection(target)
    except ValueError as error:
        raise AgentError(str(error)) from None
