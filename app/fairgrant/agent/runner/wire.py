"""Messages between an agent and its runners. Both are the same Python, so marshal will do."""

from __future__ import annotations

import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

    from fairgrant.api.orders import Publisher, ScriptLaunch
    from fairgrant.api.stages import Execution
    from fairgrant.api.sync import Arrival, EndReason, Result, Running, Tracker

    Stream: TypeAlias = Literal["stdout", "stderr"]
    # Index, attempt number, and what varies from task to task: variables, and arguments by position.
    Task: TypeAlias = tuple[int, int, dict[bytes, bytes], dict[int, bytes]]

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

    class Limits(TypedDict):
        cgroup: CgroupPlan | None
        umask: int | None
        rlimits: dict[str, int]

    class Environment(TypedDict):
        cwd: str
        variables: dict[bytes, bytes]

    class Output(TypedDict):
        final: str
        prefix: str  # an attempt's private folder is this and its number
        attempt: int
        skip_existing: bool
        overwrite: bool
        inputs: list[str]  # the working folder and the item, which no output may replace
        earlier: list[Publisher]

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
        execution: Execution  # as it was submitted
        memory: int
        backlog_seconds: float
        spool: str  # how the names of the turn's log files begin
        # Each of these is for the step of that name.
        account: Account | None  # if not the runner's own
        limits: Limits | None
        workspace: Workspace | None  # of a shipped stage
        environment: Environment
        gang: Member | None
        output: Output | None  # only in a turn of one task
        script: ScriptLaunch | None

    class Update(TypedDict):
        """What has happened in a turn since the last update."""

        results: list[Result]
        running: Running | None
        closed: bool
        # Task, stream, the size of its file, and last bytes that the disk would not take.
        logs: list[tuple[int, Stream, int, bytes]]
        disk_error: str | None
        output: NotRequired[bytes]  # a marshalled path and entries, for the agent to send from the outbox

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


class AgentGone(Exception):
    """The agent has died, or has no more use for this runner."""


class AgentLine:
    """A runner's end of its socket."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.inbox: list[Command] = []
        self._buffer = bytearray()

    def receive(self) -> None:
        try:
            data = os.read(self.descriptor, READ_BYTES)
        except ConnectionError:
            data = b""
        if not data:
            raise AgentGone
        self._buffer += data
        self.inbox += decode(self._buffer)

    def send(self, update: Update) -> None:
        data = memoryview(encode(update))
        try:
            while data:
                data = data[os.write(self.descriptor, data) :]
        except ConnectionError:
            raise AgentGone from None
