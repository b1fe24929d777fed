"""Pushing spooled logs to the server, while their tasks run and after."""

import math
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from time import monotonic

from fairgrant.agent.notices import WarnOnce
from fairgrant.agent.sync.link import PUSHES_AT_ONCE, Answer, Link
from fairgrant.agent.sync.turns import Log
from fairgrant.api.limits import LOG_PUSH_BYTES

_RETRY_SECONDS = 0.5


class LogPusher:
    def __init__(self, link: Link, on_caught_up: Callable[[Log], None]) -> None:
        self._link = link
        self._on_caught_up = on_caught_up
        self._waiting: dict[Log, None] = {}  # in turn, so that one long log does not hold up the rest
        self._pushing: set[Log] = set()
        self._resume_at = 0.0
        self.last_push_at = -math.inf
        self._trouble = WarnOnce()

    def offer(self, logs: Iterable[Log]) -> None:
        self._waiting.update((log, None) for log in logs if log.behind and log not in self._pushing)

    def run_due(self, now: float) -> float:
        """Start what pushes may start, and say when to call again."""
        if now < self._resume_at:
            return self._resume_at
        while self._waiting and len(self._pushing) < PUSHES_AT_ONCE:
            log = next(iter(self._waiting))
            del self._waiting[log]
            if log.behind:
                self._push(log)
        return math.inf

    def _push(self, log: Log) -> None:
        data = _next_bytes(log)
        if not data:
            self._abandon(log, f"{log.path} has gone or shrunk")
            return
        self._pushing.add(log)
        path = f"/logs/{log.turn}/{log.task}/{log.stream}?offset={log.pushed}"
        self._link.push(path, data, partial(self._pushed, log))

    def _pushed(self, log: Log, answer: Answer) -> None:
        self._pushing.remove(log)
        if answer.status == 200:
            log.pushed = answer.body["size"]
            self.last_push_at = monotonic()
            self._trouble.clear()
        elif answer.status == 410:
            log.abandoned = True
        elif answer.status in (400, 413, 422):
            self._abandon(log, answer.detail)
        else:
            self._resume_at = monotonic() + _RETRY_SECONDS
            if answer.status not in (0, 401, 403, 503):  # the sync will speak of those
                self._trouble.say(
                    f"the server is not taking logs: {answer.detail}. They are kept until it does"
                )
        self.offer([log])
        if not log.behind:
            self._on_caught_up(log)

    def _abandon(self, log: Log, cause: str) -> None:
        log.abandoned = True
        self._trouble.say(f"the end of a task's log is lost: {cause}", "lost")
        self._on_caught_up(log)


def discard(logs: Iterable[Log]) -> None:
    for log in logs:
        with suppress(OSError):
            os.unlink(log.path)


def _next_bytes(log: Log) -> bytes:
    if log.pushed >= log.spooled:
        return log.unspooled[log.pushed - log.spooled :]
    try:
        with open(log.path, "rb") as file:
            file.seek(log.pushed)
            return file.read(min(log.spooled - log.pushed, LOG_PUSH_BYTES))
    except OSError:
        return b""
