"""What the client and a worker say to each other.

They take turns. The client sends an order only to a worker that waits for one, and a worker sends a report
only once its last has been taken, so each direction needs to hold just one message.
"""

import pickle
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from fairgrant.api.features.relay import PART_BYTES

VERSION = 1
# A worker gives back what it has not started of a batch after this long.
SLICE_SECONDS = 0.03
# A thread that a call left behind keeps its process from exiting for no longer than this.
EXIT_SECONDS = 5

# The first byte of a call's outcome.
VALUE, ERROR, CRASH = b"v", b"e", b"c"

State = Literal["new", "reading", "busy", "ready", "unfit", "leaving"]


class Order(NamedTuple):
    kind: Literal["setup", "calls", "quit"]
    size: int = 0
    payload: bytes = b""


class Report(NamedTuple):
    """`outcomes` are of the first calls that the worker holds. It keeps the next `kept`, and no others."""

    seen: int  # the number of the last message that it has had
    state: State
    outcomes: Sequence[bytes] = ()
    kept: int = 0
    seconds_each: float | None = None


def cut(message: Order | Report) -> list[bytes]:
    """Parts that the relay will take. The first byte of each says whether more follow."""
    data = memoryview(pickle.dumps(tuple(message), 5))
    starts = range(0, len(data), PART_BYTES)
    return [(b"." if start == starts[-1] else b"+") + data[start : start + PART_BYTES] for start in starts]


class Reassembler:
    def __init__(self) -> None:
        self._data = bytearray()

    def add(self, part: bytes) -> Any:
        """The message's fields, once its last part has come."""
        self._data += memoryview(part)[1:]
        if part.startswith(b"+"):
            return None
        data, self._data = self._data, bytearray()
        return pickle.loads(data)
