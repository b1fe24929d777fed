"""What the server answers to an agent's sync.

Agents import this only for its types, since `stages` would bring in pydantic.
"""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from fairgrant.api.stages import Execution
from fairgrant.api.sync import Ports


class Batch(TypedDict):
    """What a Slurm script's directives mean on the node."""

    variables: dict[str, str]
    array: list[tuple[int, int, int]]  # start, stop and step of the tasks' indexes; empty outside an array
    input: str  # these three are patterns of file names, or empty
    output: str
    error: str
    append: bool


class ScriptLaunch(TypedDict):
    text: str  # runs in place of the command's first word
    batch: Batch


class Submitter(TypedDict):
    env: dict[str, str]
    umask: int | None
    limits: dict[str, int]


class Launch(TypedDict):
    """What all the tasks of a stage have in common."""

    job: int
    stage: str
    owner: str
    execution: Execution
    env: dict[str, str]
    resources: dict[str, float]
    output_key: str  # unique to the cluster and the stage, and safe in a file name
    workspace: NotRequired[str]  # if shipped; equal among an owner's launches whose workspaces are the same
    token: NotRequired[str]  # for tasks that talk to the server about their own job
    submitter: NotRequired[Submitter]
    gang_size: NotRequired[int]
    script: NotRequired[ScriptLaunch]


class Publisher(TypedDict):
    """An earlier attempt of the task that was told to publish its output."""

    attempt: int
    receipt: str
    recover: bool  # it was lost, so publish for it if its files are there, and do not run


class RunOrder(TypedDict):
    kind: Literal["run"]
    number: int
    launch: str
    tasks: list[tuple[int, int, int]]  # start, stop and attempt number of each range, in running order
    items: list[str] | None  # one for each task
    gpus: list[int]  # positions among the devices that the agent offered
    backlog_seconds: float  # close the turn this long after it starts, or at its first failure
    skip_existing: bool
    publishers: NotRequired[list[Publisher]]
    account: NotRequired[str | None]  # the owner's: null for an admin who has none, absent for anyone else


class TurnOrder(TypedDict):
    """`recall` closes a turn. `stop` also ends its attempt: SIGTERM, the grace period, SIGKILL."""

    kind: Literal["recall", "stop"]
    number: int
    turn: int


class PublishOrder(TypedDict):
    kind: Literal["publish"]
    number: int
    turn: int
    attempts: int  # the task has had this many; remove the others' private paths first


Order = RunOrder | TurnOrder | PublishOrder


class Peer(TypedDict):
    node: str
    address: str
    port: int
    devices: list[str]


class Roster(TypedDict):
    """One incarnation of a gang, once all have arrived."""

    members: list[Peer]  # by rank
    ports: Ports  # rank 0's
    xgboost: str | None


class Release(TypedDict):
    """Not numbered: it is repeated for as long as a request shows one of its turns `waiting`."""

    turns: list[int]
    roster: Roster


class SyncReply(TypedDict):
    """Apply the orders numbered above `applied`, in order, then raise `applied` to `through`."""

    cluster: str
    orders: list[Order]
    through: int
    launches: dict[str, Launch]
    stale: list[int]  # turns of the request that the server does not know: stop them, report their end
    hold_seconds: float  # the longest that the server holds a request
    releases: NotRequired[list[Release]]
