"""A worker's side of the relay.

It uses `http.client`: httpx would add two thirds to the time to start, and cannot wait for a signal too.
"""

import http.client
import json
import os
import select
import signal
import ssl
import sys
import time
from contextlib import closing, suppress
from urllib.parse import urlsplit

from fairgrant.api.features import relay
from fairgrant.client.executor import wire
from fairgrant.connection import local, tls
from fairgrant.connection.watchdog import Watchdog

_REPLY_SECONDS = relay.HOLD_SECONDS + 10
_LONGEST_PAUSE_SECONDS = 1.0
_FETCH_SECONDS = 3.0


class JobEnded(Exception):
    """The job has ended."""


class SignalWaiter:
    """Waits for a file, but wakes when the child ends or the worker is told to stop."""

    def __init__(self) -> None:
        self.stopping = False
        self._reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._stop)

    def wait(self, files: list[int], timeout: float | None) -> bool:
        """Whether one of the files can be read."""
        ready = select.select([self._reader, *files], [], [], timeout)[0]
        if self._reader in ready:
            ready.remove(self._reader)
            self.stopping |= signal.SIGTERM in os.read(self._reader, 1024)
        return bool(ready)

    def _stop(self, *_: object) -> None:
        self.stopping = True


class Link:
    """Like an agent, it waits out any absence of the server, and ignores proxy variables."""

    def __init__(self, worker: int, signals: SignalWaiter) -> None:
        self.seen = 0
        self._signals = signals
        self._number = 0
        target = local.find_server(os.environ["FAIRGRANT_URL"], os.environ["FAIRGRANT_TASK_TOKEN"], "agent")
        self._urls = target.urls
        self._trust = tls.Trust(target.urls, target.ca_file, target.ca_fingerprint)
        self._path = f"/api/v1/drivers/{os.environ['FAIRGRANT_JOB']}/relay/{worker}"
        self._headers = {"Authorization": f"Bearer {target.token}"}
        self._connection = _connect(self._urls[0], _REPLY_SECONDS, self._trust.context)
        self._watchdog = Watchdog(self._is_ready)

    def tell(self, report: wire.Report) -> None:
        """Return once the client has the report."""
        for part in wire.cut(report):
            self._deliver(part, idle=False)

    def ask(self, report: wire.Report) -> wire.Order | None:
        """Report, and wait for the next order. None if the worker must stop."""
        reassembler, parts = wire.Reassembler(), wire.cut(report)
        while len(parts) > 1:
            self._deliver(parts.pop(0), idle=False)
        while message := self._deliver(parts.pop(), idle=True):
            self.seen = message.number
            if fields := reassembler.add(message.data):
                return wire.Order(*fields)
            parts = wire.cut(wire.Report(self.seen, "reading"))
        return None

    def _deliver(self, data: bytes, idle: bool) -> relay.Message | None:
        self._number += 1
        pause = 0.02
        while data or (idle and not self._signals.stopping):
            try:
                message, is_taken = self._exchange(data, idle and not self._signals.stopping)
            except (ssl.SSLCertVerificationError, tls.OtherAuthority) as error:
                sys.exit(f"the worker cannot use {self._urls[0]}: {tls.mistrust(error)}")
            except (OSError, http.client.HTTPException):
                self._connection.close()
                self._urls = self._urls[1:] + self._urls[:1]
                self._connection = _connect(self._urls[0], _REPLY_SECONDS, self._trust.context)
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                continue
            finally:
                self._watchdog.ended(self)
            if message:
                return message
            if is_taken:
                data = b""
        return None

    def _exchange(self, data: bytes, idle: bool) -> tuple[relay.Message | None, bool]:
        connection, prefix = self._connection, urlsplit(self._urls[0]).path.rstrip("/")
        if connection.sock is None:
            self._trust.learn(self._urls[0], _fetch_ca)
            connection.connect()
        self._watchdog.connected(self._urls[0], connection.sock)
        self._watchdog.began(self, self._urls[0], self._urls)
        query = f"number={self._number}&seen={self.seen}&idle={int(idle)}"
        connection.request("POST", f"{prefix}{self._path}?{query}", data, self._headers)
        deadline = time.monotonic() + _REPLY_SECONDS
        while idle:
            if self._signals.stopping or time.monotonic() >= deadline:
                raise TimeoutError
            if self._signals.wait([connection.sock.fileno()], max(deadline - time.monotonic(), 0)):
                break
        response = connection.getresponse()
        body = response.read()
        if response.status == 409:
            raise JobEnded
        if response.status >= 500:
            raise ConnectionError
        if response.status >= 300:
            detail = response.reason
            with suppress(ValueError, KeyError, TypeError):
                detail = json.loads(body)["detail"]
            sys.exit(f"the server refused the worker with status {response.status}: {detail}")
        return next(iter(relay.unpack(body)), None), response.getheader(relay.TAKEN_HEADER) == "1"

    def _is_ready(self, url: str, seconds: float) -> bool:
        with suppress(OSError, http.client.HTTPException, tls.OtherAuthority):
            self._trust.learn(url, _fetch_ca)
            return _get(url, "/readyz", seconds, self._trust.context)[0] == 200
        return False


def _connect(url: str, timeout: float, context: ssl.SSLContext) -> http.client.HTTPConnection:
    parts = urlsplit(url)
    if parts.scheme == "http":
        return http.client.HTTPConnection(parts.netloc, timeout=timeout)
    return http.client.HTTPSConnection(parts.netloc, timeout=timeout, context=context)


def _get(url: str, path: str, timeout: float, context: ssl.SSLContext) -> tuple[int, bytes]:
    with closing(_connect(url, timeout, context)) as connection:
        connection.request("GET", urlsplit(url).path + path)
        response = connection.getresponse()
        return response.status, response.read(tls.CA_BYTES)


def _fetch_ca(url: str, context: ssl.SSLContext) -> bytes:
    return _get(url, tls.CA_PATH, _FETCH_SECONDS, context)[1]
