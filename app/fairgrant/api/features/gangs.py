"""What a gang's members and the server say to each other. Members import this, so it needs no pydantic."""

from typing import Literal

from typing_extensions import TypedDict

from fairgrant.api.limits import MIB
from fairgrant.api.orders import Peer

VALUE_BYTES = 256 * 1024
# One allgather or allreduce, over all the members.
GATHERED_BYTES = 16 * MIB
# One member's values in steps that are not yet cleaned up, each counted as at least SMALLEST_BYTES.
HELD_BYTES = 4 * MIB
SMALLEST_BYTES = 256
CHANNELS = 100

Operation = Literal["barrier", "broadcast", "allgather", "allreduce", "send", "recv"]
Reduction = Literal["sum", "prod", "min", "max", "mean", "any", "all"]
Encoding = Literal["json", "base64"]


class Value(TypedDict):
    """The server stores the text, and never reads it."""

    encoding: Encoding
    text: str


class GroupInfo(TypedDict):
    members: list[Peer]  # by rank
    steps: dict[str, int]  # the caller's next step on each channel that has been used


class CallReply(TypedDict):
    done: bool  # if not, repeat the call
    values: list[Value]  # by rank


def size_of(value: Value) -> int:
    text = value["text"]
    return len(text.rstrip("=")) * 3 // 4 if value["encoding"] == "base64" else len(text.encode())
