"""What the REST routes answer. Times are RFC 3339 in UTC; amounts are cores, bytes and seconds."""

from typing import Any, Generic, Literal, NotRequired, TypeVar

from typing_extensions import TypedDict

from fairgrant.api.stages import Execution

Item = TypeVar("Item")
Amounts = dict[str, int | float]
Bound = dict[str, int | float | str]
Role = Literal["admin", "user", "agent"]
JobState = Literal["waiting", "running", "succeeded", "failed", "cancelled"]
AttemptState = Literal["running", "succeeded", "failed", "cancelled", "lost", "preempted", "superseded"]
NodeState = Literal["ready", "draining", "drained", "quarantined", "lost", "offline"]
Stream = Literal["stdout", "stderr"]

ENDED: tuple[JobState, ...] = ("succeeded", "failed", "cancelled")


class Page(TypedDict, Generic[Item]):
    items: list[Item]
    next: str | None


class FieldError(TypedDict):
    field: str
    message: str


class Problem(TypedDict):
    """An RFC 9457 problem document. `detail` names the cause and the remedy."""

    type: str
    title: str
    status: int
    detail: str
    code: str
    errors: NotRequired[list[FieldError]]


class TaskCounts(TypedDict):
    waiting: int
    running: int
    succeeded: int
    failed: int
    cancelled: int


class StageInfo(Execution):
    name: str
    state: JobState
    after: list[str]
    tasks: TaskCounts
    count: int
    script: str | None  # its text; null also for those who may not read the environment
    resources: Amounts
    require: dict[str, str]
    prefer: list[str]
    prefer_wait: float
    exclude: list[str]
    env: dict[str, str] | None  # null for anyone but the owner and admins
    retries: int
    rerun: bool
    max_running: int | None
    speculate: dict[str, int | float | None] | Literal[False]
    gang: bool
    per_node: int | None
    speculating: int  # tasks with a copy, running or requested
    speculative_requests: int  # copies that wait for a grant
    peak_grants: int


class SubmitterInfo(TypedDict):
    """What came from the submitting process. The values of its variables are never shown."""

    variables: int
    erased: bool  # their values are gone, as the job has succeeded or ended long ago
    withheld: list[str]  # names that look like secrets, and were not sent
    umask: int | None
    limits: dict[str, int]


class JobInfo(TypedDict):
    id: int
    name: str
    owner: str
    queue: str
    priority: int
    state: JobState
    held: bool
    cancelling: bool
    driver: bool
    missed_heartbeat: bool  # the server ended it, since its driver fell silent
    after_jobs: list[int]
    after_outcomes: dict[str, Literal["failure", "any"]]  # by id, for those that need not succeed
    warnings: list[str]  # each directive of its script that is not followed; for the owner and admins
    webhook: str | None  # null also for those who may not read the job's environment
    submitter: SubmitterInfo | None  # likewise
    tasks: TaskCounts
    speculating: int
    speculative_requests: int
    peak_grants: int
    submitted_at: str
    started_at: str | None
    ended_at: str | None
    stages: list[StageInfo]


class RefusedJob(TypedDict):
    job: int
    code: str
    detail: str


class BulkResult(TypedDict):
    jobs: list[int]  # those that were changed, or would be, oldest first
    owners: dict[str, int]  # how many of them each user owns
    refused: list[RefusedJob]
    forbidden: int  # how many more match, which the caller may not change


class AttemptInfo(TypedDict):
    id: int
    job: int
    stage: str
    task: int
    item: str | None
    number: int
    node: str
    grant: int
    state: AttemptState
    speculative: bool
    exit_code: int | None
    signal: int | None
    reason: str | None
    message: str | None
    progress: float | None
    cpu_seconds: float | None
    peak_memory: int | None
    stdout_bytes: int | None  # known once the attempt has a result
    stderr_bytes: int | None
    log_cut: bool  # a log is not whole: it passed the limit, or the node's disk was full
    started_at: str
    ended_at: str | None


class FailureGroup(TypedDict):
    """Tasks whose latest attempt failed, or was lost, for one cause."""

    count: int
    example: AttemptInfo


class WaitReason(TypedDict):
    code: str
    message: str
    stage: str | None


class Estimate(TypedDict):
    earliest: str
    latest: str


class Why(TypedDict):
    reasons: list[WaitReason]
    estimated_start: Estimate | None
    estimated_end: Estimate | None


class CopyInfo(TypedDict):
    """A speculative copy: why it was made, and what it cost and saved."""

    id: int
    job: int
    stage: str
    task: int
    cause: Literal["overdue", "stalled", "slow", "small_stage"]
    message: str
    outcome: Literal["waiting", "running", "won", "lost", "dropped", "failed", "withdrawn"]
    original_node: str
    node: str | None
    attempt: int | None  # its number
    threshold: float  # the age at which an attempt was overdue when the copy was made
    slot_seconds: float  # how long the copy held its slot
    estimated_saved_seconds: float | None
    requested_at: str
    ended_at: str | None


class QueueStatus(TypedDict):
    """The read-only part of a queue."""

    path: str
    leaf: bool
    automatic: bool  # made by a placement rule, and removed when it is empty
    used: Amounts
    demand: Amounts
    fair_share: Amounts
    steady_share: Amounts
    min_amounts: Amounts  # `min` and `max` with percentages worked out
    max_amounts: Amounts
    used_by_user: dict[str, Amounts]
    running_jobs: int
    waiting_jobs: int
    starved_since: str | None


class QueueInfo(QueueStatus):
    weight: int | float
    policy: str
    fair_resource: str
    min: Bound
    max: Bound
    max_task: Amounts
    max_running_jobs: int | None
    max_running_jobs_per_user: int | None
    preempt_after: float | None
    preempt_threshold: float | None
    protected: bool
    half_life: float | None
    backfill: str | None
    submitters: list[str] | None
    admins: list[str]
    parent: bool
    child_max: Bound


class ConfigurationChange(TypedDict):
    action: Literal["add", "change", "remove"]
    queue: str | None  # null for placement rules and users' limits
    before: dict[str, Any]  # only the settings that differ
    after: dict[str, Any]


class ConfigurationResult(TypedDict):
    changes: list[ConfigurationChange]
    queues: list[QueueInfo]  # as they stand, or would stand, afterwards


class QuarantineInfo(TypedDict):
    user: str | None  # null for everyone
    since: str
    until: str  # then the node is on probation
    evidence: list[str]


class GpuHolder(TypedDict):
    job: int
    owner: str
    tasks: int
    granted: float


class GpuInfo(TypedDict):
    """One GPU. What its driver does not tell is null."""

    name: str  # as in CUDA_VISIBLE_DEVICES
    model: str | None
    memory: int | None
    memory_used: int | None
    busy: float | None  # from 0 to 1
    granted: float
    holders: list[GpuHolder]


class NodeInfo(TypedDict):
    name: str
    state: NodeState
    capacity: Amounts
    used: Amounts
    labels: dict[str, str]
    gpus: list[GpuInfo]
    grants: int
    slow: bool
    quarantines: list[QuarantineInfo]
    # Whom tasks run as: users' own accounts; those or else root; the agent's, for its owners or for everyone.
    accounts: Literal["mapped", "trusting", "private", "shared"]
    account: str  # the agent's own
    enforcement: Literal["cgroups", "watchdog"]  # what holds tasks to their grants
    unusable_accounts: dict[str, str]  # users whose tasks cannot start here, each with the cause
    host: str
    version: str
    outdated: bool  # its agent is too old for this server, so it gets no more tasks until it is upgraded
    last_seen_at: str | None
    ends_at: str | None  # when its agent must stop, as in a Slurm allocation


class RequestInfo(TypedDict):
    id: int
    job: int
    stage: str
    queue: str
    kind: Literal["first", "retry", "copy", "driver"]
    count: int  # tasks or slots still without a grant
    resources: Amounts
    prefer: list[str]
    exclude: list[str]
    created_at: str
    ended_at: str | None


class GrantInfo(TypedDict):
    id: int
    request: int
    job: int
    stage: str
    queue: str
    node: str
    resources: Amounts
    gpus: list[int]  # places among its node's
    speculative: bool
    state: Literal["held", "stopping", "released", "revoked"]
    granted_at: str
    ended_at: str | None


class PreemptionInfo(TypedDict):
    id: int
    at: str
    cause: Literal["minimum", "fair_share"]
    for_queue: str
    for_job: int
    queue: str
    job: int
    node: str
    resources: Amounts
    speculative: bool
    lost_seconds: float


class ReportRow(TypedDict):
    queue: str | None  # null where rows are not split by it
    user: str | None
    jobs: int  # that started in the period
    attempts: int
    mean_wait: float | None  # from a job's submit to its first grant
    max_wait: float | None
    granted_hours: dict[str, float]  # by resource: core-hours, byte-hours and so on
    used_hours: dict[str, float]  # cpu, and memory as each attempt's peak for its whole run


class DriverGrant(TypedDict):
    request: int  # the driver's own id
    grant: int
    type: str
    node: str
    gpus: list[int]  # places among its node's
    task: int | None  # of the command that is running under it


class Revocation(TypedDict):
    request: int
    cause: Literal["preempted", "node_lost", "node_unavailable"]


class DriverState(TypedDict):
    """All of a driver's requests, so that a lost reply loses nothing."""

    job: int
    version: int  # rises with each grant, revocation, release, and start or end of a command
    open: bool
    waiting: list[int]
    grants: list[DriverGrant]
    revoked: list[Revocation]  # until the driver releases them
    peak_grants: dict[str, int]  # by type


class DriverTask(TypedDict):
    """Where to find a command among the job's attempts and logs."""

    stage: str
    task: int


class UserInfo(TypedDict):
    name: str
    role: Role
    groups: list[str]
    account: str | None  # what their tasks run as, where the agent is root
    created_at: str


class Me(UserInfo):
    token_expires_at: str | None
    server_version: str


class NewUser(UserInfo):
    token: str


class TokenInfo(TypedDict):
    id: int
    user: str
    label: str | None
    node: str | None
    built_in: bool
    created_at: str
    expires_at: str | None


class NewToken(TokenInfo):
    token: str
