"""How an Executor's messages are framed on their way through the server, which never looks inside them."""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from fairgrant.api.limits import MIB

PART_BYTES = 4 * MIB  # senders cut anything longer into several messages
BODY_BYTES = 3 * PART_BYTES
BODY_MESSAGES = 1024
HOLD_SECONDS = 20.0

CURSOR_HEADER = "Fairgrant-Cursor"
TAKEN_HEADER = "Fairgrant-Taken"

_FRAME = struct.Struct("!QQI")


class Message(NamedTuple):
    """To or from one worker. Each side numbers its own from 1, so that a repeat can be told from news."""

    worker: int
    number: int
    data: bytes


def pack(messages: Iterable[Message]) -> bytes:
    pieces: list[bytes] = []
    for worker, number, data in messages:
        pieces += _FRAME.pack(worker, number, len(data)), data
    return b"".join(pieces)


def unpack(body: bytes) -> list[Message]:
    messages: list[Message] = []
    place = 0
    while place < len(body):
        if len(messages) == BODY_MESSAGES:
            raise ValueError(f"it holds more than {BODY_MESSAGES:,} messages; send fewer at a time")
        start = place + _FRAME.size
        worker, number, size = _FRAME.unpack_from(body, place) if start <= len(body) else (0, 0, 0)
        place = start + size
        if place > len(body):
            raise ValueError(f"message {len(messages) + 1} is cut short; send whole frames")
        messages.append(Message(worker, number, body[start:place]))
    return messages


def relay_of(cursor: str) -> str:
    """The part of a cursor that changes when the server has lost the messages that it held."""
    return cursor.partition("-")[0]
