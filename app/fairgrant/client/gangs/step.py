"""The collectives of one step."""

import operator
from collections import Counter
from collections.abc import Hashable
from datetime import timedelta
from typing import Any

from fairgrant.api import units
from fairgrant.api.features.gangs import Operation, Reduction
from fairgrant.client.errors import Refused
from fairgrant.client.gangs.connection import GangConnection
from fairgrant.client.gangs.values import REDUCTIONS, decode, encode, fold

Timeout = float | str | timedelta

_HOLD_SECONDS = 20


class Step:
    """Made by `Group.step`. Every member makes the same collective calls in the same order.

    A call raises `Aborted` once the gang cannot go on. One that waits past its `timeout` aborts the gang.
    """

    def __init__(self, connection: GangConnection, channel: str, id: int, timeout: float) -> None:
        self.channel = channel
        self.id = id
        self._connection = connection
        self._timeout = timeout
        self._calls: Counter[Hashable] = Counter()

    def barrier(self, *, timeout: Timeout | None = None) -> None:
        """Wait until every member has come here."""
        self._call("barrier", timeout)

    def broadcast(self, value: Any = None, root: int = 0, *, timeout: Timeout | None = None) -> Any:
        """The root's value. The root does not wait for the others."""
        if root != self._connection.rank:
            return self._call("broadcast", timeout, peer=operator.index(root))[0]
        encoded = encode(value)
        self._call("broadcast", timeout, peer=self._connection.rank, value=encoded)
        return decode(encoded)

    def allgather(self, value: Any, *, timeout: Timeout | None = None) -> list[Any]:
        """Every member's value, by rank."""
        return self._call("allgather", timeout, value=encode(value))

    def allreduce(self, value: Any, op: Reduction = "sum", *, timeout: Timeout | None = None) -> Any:
        """Every member's number, or list or dict of numbers, folded into one."""
        if op not in REDUCTIONS:
            raise Refused(f"op: {op!r:.60} is unknown; use one of {', '.join(REDUCTIONS)}")
        values = self._call("allreduce", timeout, reduction=op, value=encode(value))
        return fold(op, values)

    def send(self, value: Any, to: int, key: str = "default", *, timeout: Timeout | None = None) -> None:
        """Leave a value for one member, without waiting for it. Those with one key arrive in order."""
        self._call("send", timeout, peer=operator.index(to), key=key, value=encode(value))

    def recv(self, source: int, key: str = "default", *, timeout: Timeout | None = None) -> Any:
        """The next value that `source` sends to this member, with this key and in this step."""
        return self._call("recv", timeout, peer=operator.index(source), key=key)[0]

    def _call(self, operation: Operation, timeout: Timeout | None, **fields: Any) -> list[Any]:
        series = (operation, fields["peer"], fields["key"]) if "key" in fields else None
        body = {
            "channel": self.channel,
            "step": self.id,
            "operation": operation,
            "number": self._calls[series],
            "timeout": self._timeout if timeout is None else seconds(timeout),
            "waited": 0,
            **fields,
        }
        # Only a wait that the server held counts, so an outage times nobody out.
        while not (reply := self._connection.post("/calls", body, query={"wait": _HOLD_SECONDS}))["done"]:
            body["waited"] += _HOLD_SECONDS
        self._calls[series] += 1
        return [decode(value) for value in reply["values"]]


def seconds(timeout: Timeout) -> float:
    try:
        return units.parse_duration(timeout.total_seconds() if isinstance(timeout, timedelta) else timeout)
    except ValueError as error:
        raise Refused(f"timeout: {error}") from None
