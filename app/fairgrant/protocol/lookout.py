"""Getting away from a server that has frozen: it takes connections and requests, and never answers.

No timeout can tell that from a long poll. So while a call waits, the other servers are asked whether one of
them is scheduling. If so, the connections to the silent one are broken, and the caller moves on as it would
after any failure.
"""

import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

PROBE_SECONDS = 1.0
_PAUSE_SECONDS = 1.5
_PATIENCE_SECONDS = 0.5


class Lookout:
    def __init__(self, is_ready: Callable[[str], bool]) -> None:
        """`is_ready` asks a server's /readyz, and gives up after `PROBE_SECONDS`."""
        self._is_ready = is_ready
        self._lock = threading.Lock()
        self._urls: Sequence[str] = ()
        self._sockets: WeakKeyDictionary[socket.socket, str] = WeakKeyDictionary()
        self._calls: dict[object, tuple[str, float]] = {}
        self._thread: threading.Thread | None = None

    def extensions(self, url: str, urls: Sequence[str]) -> dict[str, Any]:
        """For an httpx request to `url`, which is one of `urls`."""
        return {"trace": partial(self._trace, object(), url, urls)} if len(urls) > 1 else {}

    def connected(self, url: str, connection: socket.socket) -> None:
        with self._lock:
            self._sockets[connection] = url

    def began(self, call: object, url: str, urls: Sequence[str]) -> None:
        with self._lock:
            self._urls, self._calls[call] = urls, (url, time.monotonic())
            if len(urls) > 1 and not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._watch, name="lookout", daemon=True)
                self._thread.start()

    def ended(self, call: object) -> None:
        with self._lock:
            self._calls.pop(call, None)

    def _trace(self, call: object, url: str, urls: Sequence[str], event: str, about: dict[str, Any]) -> None:
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            self.connected(url, about["return_value"].get_extra_info("socket"))
        elif event.endswith(".send_request_headers.started"):
            self.began(call, url, urls)
        elif event.endswith(".response_closed.started"):
            self.ended(call)

    def _watch(self) -> None:
        while True:
            time.sleep(_PAUSE_SECONDS)
            with self._lock:
                if not self._calls:
                    self._thread = None
                    return
                long_ago = time.monotonic() - _PATIENCE_SECONDS
                silent = {url for url, since in self._calls.values() if since < long_ago}
            for url in silent:
                # Two addresses may lead to one server, so the silent one is asked too.
                if any(self._is_ready(other) for other in self._urls if other != url) and not self._is_ready(
                    url
                ):
                    self._break_off(url)

    def _break_off(self, url: str) -> None:
        with self._lock:
            connections = [each for each, to in self._sockets.items() if to == url]
        for connection in connections:
            with suppress(OSError):
                # Beneath any TLS, whose state belongs to the thread that is reading.
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
