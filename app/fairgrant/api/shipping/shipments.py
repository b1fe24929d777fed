"""What is said about shipped folders and the outputs that come back. See docs/guides/shipping.md."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict


class Entry(TypedDict):
    """One thing in a folder. The folders above it need no entries of their own."""

    path: str
    kind: Literal["file", "folder", "link"]
    hash: NotRequired[str]  # a file's SHA-256
    size: NotRequired[int]
    executable: NotRequired[bool]
    target: NotRequired[str]  # a link's


class ShipmentInfo(TypedDict):
    id: str
    files: int
    bytes: int
    missing: dict[str, int]  # contents that are still to be sent, each with the offset to go on from


class OutputInfo(TypedDict):
    """What a shipped task's successful attempt made. Paths are relative to the shipped folder."""

    stage: str
    task: int
    attempt: int
    path: str
    files: int
    bytes: int
    entries: list[Entry]
