"""Messages between an agent and its runners. Both are the same Python, so marshal will do."""

from __future__ import annotations

import marshal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

    from fairgrant.protocol.sync import Arrival, EndReason, Result, Running, ScriptLaunch, Tracker

    Stream: TypeAlias = Literal["stdout", "stderr"]
    # Index, attempt number, FAIRGRANT_ITEM, and the arguments that vary, by position.
    Task: TypeAlias = tuple[int, int, bytes | None, dict[int, bytes]]

    Ids: TypeAlias = tuple[int, int, list[int]]  # user, group and all groups

    class Account(TypedDict):
        name: str
        ids: Ids
        scratch: str  # a folder to make for the turn, since the state folder is closed to the account
        token_file: str | None  # which it must be unable to read
        state: str  # and unable to change

    class CgroupPlan(TypedDict):
        path: str
        limits: dict[str, str]  # by file

    class Output(TypedDict):
        final: str
        prefix: str  # an attempt's private folder is this and its number
        attempt: int
        skip_existing: bool

    class Workspace(TypedDict):
        root: str  # inside a folder to make for the turn
        cache: str  # where the agent puts its contents
        outbox: str  # where the runner puts an output's

    # The end of a transfer: a workspace's marshalled entries, nothing for an output, or why it failed.
    Transfer: TypeAlias = bytes | tuple[EndReason, str]

    class TrackerPlan(TypedDict):
        kind: Tracker
        python: bytes | None  # by default the command's
        source: bytes
        env: dict[bytes, bytes]

    class Member(TypedDict):
        arrival: Arrival  # but for its ports
        tracker: TrackerPlan | None

    class Plan(TypedDict):
        """A turn, ready to run."""

        tasks: list[Task]
        command: list[bytes]
        env: dict[bytes, bytes]
        cwd: str
        time_limit: float | None
        grace: float
        memory: int
        backlog_seconds: float
        output: Output | None  # only in a turn of one task
        spool: str  # how the names of the turn's log files begin
        member: Member | None  # of a gang
        script: ScriptLaunch | None
        account: Account | None  # if not the runner's own
        cgroup: CgroupPlan | None
        workspace: Workspace | None  # of a shipped stage

    class Update(TypedDict):
        """What has happened in a turn since the last update."""

        results: list[Result]
        running: Running | None
        closed: bool
        # Task, stream, the size of its file, and last bytes that the disk would not take.
        logs: list[tuple[int, Stream, int, bytes]]
        disk_error: str | None
        output: NotRequired[bytes]  # marshalled entries, for the agent to send from the outbox

    Command: TypeAlias = (
        tuple[Literal["run"], Plan]
        | tuple[Literal["recall"], None]
        | tuple[Literal["stop"], EndReason]
        | tuple[Literal["publish"], int]
        | tuple[Literal["transferred"], Transfer]
        | tuple[Literal["release"], dict[bytes, bytes]]  # with more of the environment
    )

READ_BYTES = 1 << 16
_HEADER_BYTES = 4


def encode(message: Any) -> bytes:
    body = marshal.dumps(message)
    return len(body).to_bytes(_HEADER_BYTES) + body


def decode(buffer: bytearray) -> list[Any]:
    """Take the whole messages off the front of the buffer."""
    messages = []
    while len(buffer) >= (end := _HEADER_BYTES + int.from_bytes(buffer[:_HEADER_BYTES])):
        messages.append(marshal.loads(buffer[_HEADER_BYTES:end]))
        del buffer[:end]
    return messages


def log_path(spool: str, task: int, stream: Stream) -> str:
    return f"{spool}-{task}.{stream}"
