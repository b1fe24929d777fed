"""Getting away from a server that has frozen: it takes connections and requests, and never answers.

No timeout can tell that from a long poll. So while a call waits, the other servers are asked whether one of
them is scheduling. If so, the connections to the silent one are broken, and the caller moves on as it would
after any failure. If not, whoever waits can be told.
"""

import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

_PROBE_SECONDS = 1.0
_PAUSE_SECONDS = 1.5
_PATIENCE_SECONDS = 0.5
_NOTICE_SECONDS = 2.5
_RECHECK_SECONDS = 10.0


class Watchdog:
    def __init__(
        self, is_ready: Callable[[str, float], bool], on_silence: Callable[[str], None] | None = None
    ) -> None:
        """`is_ready` asks a server's /readyz, and gives up after so many seconds."""
        self._is_ready = is_ready
        self._on_silence = on_silence
        self._lock = threading.Lock()
        self._urls: Sequence[str] = ()
        self._sockets: WeakKeyDictionary[socket.socket, str] = WeakKeyDictionary()
        self._calls: dict[object, tuple[str, float]] = {}
        self._thread: threading.Thread | None = None

    def connected(self, url: str, connection: socket.socket) -> None:
        with self._lock:
            self._sockets[connection] = url

    def began(self, call: object, url: str, urls: Sequence[str]) -> None:
        with self._lock:
            self._urls, self._calls[call] = urls, (url, time.monotonic())
            if (len(urls) > 1 or self._on_silence) and not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
                self._thread.start()

    def ended(self, call: object) -> None:
        with self._lock:
            self._calls.pop(call, None)

    def _watch(self) -> None:
        checked_at, told = 0.0, False
        while True:
            time.sleep(_PAUSE_SECONDS)
            now = time.monotonic()
            with self._lock:
                if not self._calls:
                    self._thread = None
                    return
                calls = list(self._calls.values())
            for url in {url for url, since in calls if now - since > _PATIENCE_SECONDS}:
                others = (self._is_ready(other, _PROBE_SECONDS) for other in self._urls if other != url)
                # Two addresses may lead to one server, so the silent one is asked too.
                if any(others) and not self._is_ready(url, _PROBE_SECONDS):
                    self._break_off(url)
                    calls = []
            url, since = min(calls, key=lambda call: call[1], default=("", now))
            if self._on_silence and now - since > _NOTICE_SECONDS and now - checked_at > _RECHECK_SECONDS:
                is_silent = (
                    not self._is_ready(url, _NOTICE_SECONDS) and time.monotonic() - now > _NOTICE_SECONDS
                )
                if is_silent and not told:
                    self._on_silence(url)
                checked_at, told = now, is_silent

    def _break_off(self, url: str) -> None:
        with self._lock:
            connections = [each for each, to in self._sockets.items() if to == url]
        for connection in connections:
            with suppress(OSError):
                # Beneath any TLS, whose state belongs to the thread that is reading.
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
