"""When to send which kind of sync. No I/O and no clock."""

import math

from fairgrant.agent.sync.turns import Urgency

_FIRST_RETRY_SECONDS = 0.05
_LAST_RETRY_SECONDS = 1.5
# A task this short sends its result before the next poll, instead of racing it.
_AFTER_ORDERS_SECONDS = 0.005
_NEWS_TIMEOUT_SECONDS = 10


class Pacing:
    """At most one held poll and one news sync are in flight. After a failure only news is tried."""

    def __init__(self) -> None:
        self.hold_seconds = 10.0
        self.failures = 0
        self.in_contact = False
        self._in_flight: dict[bool, int] = {}  # the sequence number, by `hold`
        self._news_at = 0.0
        self._poll_at = 0.0
        self._retry_at = 0.0
        self._answered_at = math.inf

    def news(self, urgency: Urgency, now: float) -> None:
        self._news_at = min(self._news_at, now + urgency.value)

    def due_at(self, *, hold: bool) -> float:
        if hold in self._in_flight:
            return math.inf
        if hold:
            return self._poll_at if self.in_contact else math.inf
        return max(self._news_at, self._retry_at)

    def sent(self, sequence: int, now: float, *, hold: bool) -> float:
        """Returns how long to wait for the answer."""
        self._in_flight[hold] = sequence
        if hold:
            return self.hold_seconds + min(self.hold_seconds + 1, _NEWS_TIMEOUT_SECONDS)
        self._news_at = math.inf
        # Its reply brings any orders, so a poll is needed only as a sign of life if that is slow.
        self._poll_at = now + min(1, self.hold_seconds / 2)
        return _NEWS_TIMEOUT_SECONDS

    def returned(self, sequence: int, *, hold: bool) -> bool:
        """False if that request had been given up."""
        awaited = self._in_flight.get(hold) == sequence
        if awaited:
            del self._in_flight[hold]
        return awaited

    def answered(self, now: float, hold_seconds: float, *, had_orders: bool) -> None:
        if now - self._answered_at > 2 * hold_seconds:
            # The node may have been marked lost, and gets no grants until it shows that it is clean.
            self.news(Urgency.NOW, now)
        self._poll_at = now + (_AFTER_ORDERS_SECONDS if had_orders else 0)
        self._answered_at, self._retry_at = now, 0
        self.hold_seconds, self.failures, self.in_contact = hold_seconds, 0, True

    def failed(self, now: float) -> None:
        self._in_flight.pop(True, None)  # the poll may hang on a server that is gone
        self.in_contact = False
        pause = _FIRST_RETRY_SECONDS * 2 ** min(self.failures, 10)
        self._retry_at = now + min(pause, _LAST_RETRY_SECONDS, max(self.hold_seconds / 2, 0.1))
        self.failures += 1
        self.news(Urgency.NOW, now)
