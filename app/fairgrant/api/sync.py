"""What an agent says to the server, which answers with `orders`. docs/internals/protocol.md explains both.

A *turn* is one run order: a task, and perhaps a backlog behind it, run one after another under one
grant. It goes by the number of that order. Times are readings of the agent's monotonic clock, which
mean something only beside `SyncRequest.clock`.
"""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

# An agent of an older version finishes its tasks, but gets no more: it would ignore the newer fields.
VERSION = 2
IDENTITY_HEADER = "Fairgrant-Agent"  # a log push carries `SyncRequest.agent` in it

# Why an attempt ended, where its exit status alone does not say.
EndReason = Literal[
    "stopped",  # by a stop order, or because its turn was stale; whatever its exit status
    "agent_stopped",  # the agent was made to quit
    "launch_error",  # the node's own fault, such as a full disk or a runner that died
    "time_limit",
    "memory_limit",
    "bad_command",  # the program is missing or cannot be executed
    "bad_cwd",
    "no_account",  # it never began, since the node cannot act as its owner's account
    "missing_output",
    "output_error",  # the output's folder cannot be written, or publishing failed
    "output_exists",  # skipped, which counts as success
    "output_recovered",  # it published what a lost attempt had made, which counts as success
    "tracker_error",  # a gang's tracker did not start
]
Tracker = Literal["xgboost", "federated"]
# Whom tasks run as: users' own accounts; those or else root; the agent's, for its owners or for everyone.
Accounts = Literal["mapped", "trusting", "private", "shared"]
Enforcement = Literal["cgroups", "watchdog"]


class Offer(TypedDict):
    """What a node has. Amounts are in cores and bytes; `capacity["gpu"]` counts whole devices."""

    capacity: dict[str, float]
    labels: dict[str, str]
    host: str
    version: str
    accounts: Accounts
    account: NotRequired[str]  # the agent's own, which one that awaits its upgrade does not send
    enforcement: Enforcement


class GpuReading(TypedDict):
    """One offered device, with as much as its driver tells. Memory is in bytes."""

    name: str  # as in CUDA_VISIBLE_DEVICES
    model: NotRequired[str]
    memory: NotRequired[int]
    memory_used: NotRequired[int]
    busy: NotRequired[float]  # from 0 to 1


class Result(TypedDict):
    """An attempt that has ended, with all its processes gone and all its pushed logs acknowledged."""

    task: int
    started: float
    seconds: float
    cpu_seconds: NotRequired[float]
    peak_memory: NotRequired[int]
    exit_code: NotRequired[int]
    signal: NotRequired[int]
    reason: NotRequired[EndReason]
    message: NotRequired[str]
    # A stream is absent if empty, base64 if it is small and was never pushed, or else its pushed length.
    stdout: NotRequired[str | int]
    stderr: NotRequired[str | int]
    log_cut: NotRequired[bool]  # a stream is not whole


class Ports(TypedDict):
    """Every member has a port of its own. The rest are rank 0's."""

    member: int
    torch: NotRequired[int]
    jax: NotRequired[int]
    tracker: NotRequired[int]


class Arrival(TypedDict):
    """A gang's member that holds its ports, has started any tracker, and waits to be released."""

    address: str
    alternatives: list[str]  # the node's other addresses, if `address` is loopback and only a guess
    gateway: str  # the server's address, as the agent reaches it
    network: str  # equal among agents that share a loopback interface
    ports: Ports
    devices: list[str]
    xgboost: NotRequired[str]  # the tracker's version


class Running(TypedDict):
    task: int
    started: float
    progress: NotRequired[float]
    progressed: NotRequired[float]  # when `progress` last changed
    ready: NotRequired[bool]  # it exited 0, and its output or its tracker awaits a publish or a stop order
    # With `ready`, for an output on a shared disk: what identifies it, and the result as it then stands.
    receipt: NotRequired[str]
    result: NotRequired[Result]
    arrival: NotRequired[Arrival]


class TurnReport(TypedDict):
    """A turn's history up to some point, with no gaps, less the results already acknowledged.

    The turn is over when it is closed and nothing is running. Tasks that it never started then go back.
    """

    turn: int
    results: list[Result]
    running: NotRequired[Running]
    closed: bool  # no further task of the turn will start
    waiting: NotRequired[bool]  # it is a gang's member, and has not been released


class SyncRequest(TypedDict):
    """POST /api/v1/nodes/{name}/sync. A 200 acknowledges everything in the request."""

    protocol: int
    cluster: str | None  # from the first reply onwards
    agent: str  # the identity kept in the state folder
    run: int  # rises with each start; a higher one ends every grant of the run before
    sequence: int  # rises with each request of a run
    clock: float
    applied: int  # the highest `through` that this run has seen, or 0
    offer: Offer
    state: Literal["ready", "draining", "leaving"]
    turns: list[TurnReport]  # every turn whose end has not been acknowledged
    launches: list[str]  # keys of launches that the reply need not repeat
    hold: bool  # there is no news, so the server may wait until it has an order
    gpus: NotRequired[list[GpuReading]]  # in the order offered; only held polls carry them
    ends_at: NotRequired[float]  # when the agent must stop its tasks; it gets none that would last longer


class LogReceipt(TypedDict):
    """PUT /api/v1/nodes/{name}/logs/{turn}/{task}/{stream}?offset=N answers with the durable size.

    Go on from that size. A 410 means that the turn is stale and its logs are not wanted.
    """

    size: int
