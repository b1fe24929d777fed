"""The tables. Times are seconds since 1970 in UTC; resources are JSON in cores and bytes.

A row whose `ended_at` is null is live. Change a table only through a new file in migrations/versions.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    text,
)

ITEMS_PER_CHUNK = 1000

metadata = MetaData()

# SQLite's INTEGER has 64 bits, and only that spelling makes a key the row's own id.
Id = BigInteger().with_variant(Integer(), "sqlite")
Json = JSON(none_as_null=True)


def define(name: str, /, *constraints: Any, **columns: Any) -> Table:
    """A column that is given as a bare type is required, while a `Column` may be null unless it says not."""
    made = [each if isinstance(each, Column) else Column(each, nullable=False) for each in columns.values()]
    for column, label in zip(made, columns, strict=True):
        column.name = column.key = label
    is_serial = any(column.autoincrement is True for column in made)
    return Table(name, metadata, *made, *constraints, sqlite_autoincrement=is_serial)


def primary(kind: Any) -> Column[Any]:
    return Column(kind, primary_key=True, autoincrement=False)


def serial() -> Column[Any]:
    """An id that the database gives out, and never twice."""
    return Column(Id, primary_key=True, autoincrement=True)


leader = define(
    "leader",
    CheckConstraint("id = 1", name="one_leader"),
    id=primary(Id),
    cluster_id=Text,
    epoch=BigInteger,
    counters=Json,
    rules=Json,
)

users = define("users", name=primary(Text), role=Text, groups=Json, created_at=Double, account=Column(Text))

tokens = define(
    "tokens",
    Index("tokens_by_digest", "digest", unique=True),
    id=serial(),
    owner=Column(Text, ForeignKey("users.name", ondelete="CASCADE", name="token_owner"), nullable=False),
    digest=Text,
    built_in=Boolean,
    created_at=Double,
    label=Column(Text),
    node=Column(Text),
    expires_at=Column(Double),
)

queues = define("queues", path=primary(Text), settings=Json, automatic=Boolean, past_usage=Json)

nodes = define(
    "nodes",
    name=primary(Text),
    agent=Text,
    run=BigInteger,
    presence=Text,
    drained=Boolean,
    leaving=Boolean,
    fence=BigInteger,
    capacity=Json,
    labels=Json,
    host=Text,
    version=Text,
    quarantines=Json,
    paces=Json,
    seen_at=Double,
    accounts=Column(Text, nullable=False, server_default="shared"),
    enforcement=Column(Text, nullable=False, server_default="watchdog"),
    ends_at=Column(Double),
    account=Column(Text, nullable=False, server_default=""),
    outdated=Column(Boolean, nullable=False, server_default=false()),
)

# A dated record of capacity and settings. `value` is null when the subject went away.
timeline = define("timeline", id=serial(), at=Double, kind=Text, subject=Text, value=Column(Json))

# The variables that jobs took from their submitters, each set once, as JSON.
environments = define("environments", digest=primary(Text), variables=Text)

_CAPTURED = text("environment IS NOT NULL")

jobs = define(
    "jobs",
    CheckConstraint("(ended_at IS NULL) = (state IN ('waiting', 'running'))", name="job_ends_once"),
    Index("jobs_by_key", "owner", "idempotency_key", unique=True),
    Index("jobs_by_state", "state", "id"),
    Index("jobs_by_end", "ended_at"),
    Index("jobs_by_environment", "environment", sqlite_where=_CAPTURED, postgresql_where=_CAPTURED),
    id=primary(Id),
    name=Text,
    owner=Text,
    queue=Text,
    priority=Integer,
    state=Text,
    held=Boolean,
    cancelling=Boolean,
    admitted=Boolean,
    after_jobs=Json,
    after_outcomes=Column(Json),
    driver=Column(Json),
    peak_grants=Integer,
    idempotency_key=Column(Text),
    fingerprint=Column(Text),
    submitted_at=Double,
    started_at=Column(Double),
    ended_at=Column(Double),
    webhook=Column(Text),
    record_bytes=Column(BigInteger, nullable=False, server_default="0"),
    log_bytes=Column(BigInteger, nullable=False, server_default="0"),
    awaited=Column(Json),  # those of `after_jobs` whose condition has not been met
    submitter=Column(Json),
    environment=Column(Text),  # a digest in `environments`, until its values are erased
)

stages = define(
    "stages",
    CheckConstraint("running + succeeded + failed + cancelled <= size", name="tasks_add_up"),
    Index("stages_by_job", "job_id", "position", unique=True),
    id=primary(Id),
    job_id=Column(Id, ForeignKey("jobs.id", name="stage_job"), nullable=False),
    position=Integer,
    name=Text,
    definition=Json,
    ending=Column(Text),
    **dict.fromkeys(("size", "running", "succeeded", "failed", "cancelled"), Integer),
    **dict.fromkeys(("speculating", "speculative_requests", "peak_grants"), Integer),
    typical_seconds=Column(Double),
)

items = define("items", stage_id=primary(Id), chunk=primary(Integer), texts=Json)

# What a driver ran under its grants. `key` makes a repeated call harmless.
commands = define(
    "commands",
    Index("commands_by_key", "job_id", "key", unique=True),
    stage_id=primary(Id),
    task=primary(Integer),
    job_id=Id,
    key=Text,
    definition=Json,
)

# Only unfinished tasks that have needed more than one attempt have a row.
tasks = define(
    "tasks",
    stage_id=primary(Id),
    task=primary(Integer),
    **dict.fromkeys(("attempts", "failures", "losses", "copies"), Integer),
    tried=Json,
    failed_on=Json,
    due=Column(Double),
    request_id=Column(Id),
)

requests = define(
    "requests",
    Index("requests_by_job", "job_id", "id"),
    Index("requests_by_end", "ended_at"),
    id=primary(Id),
    job_id=Id,
    stage_id=Id,
    kind=Text,
    slots=Integer,
    # Index ranges. A retry's tasks are instead the rows of `tasks` that name it.
    ranges=Json,
    resources=Json,
    labels=Json,
    prefer=Json,
    exclude=Json,
    avoid=Json,
    patient_until=Column(Double),
    driver_key=Column(BigInteger),
    created_at=Double,
    ended_at=Column(Double),
)

grants = define(
    "grants",
    Index("grants_by_job", "job_id", "id"),
    Index("grants_by_end", "ended_at"),
    id=primary(Id),
    request_id=Id,
    job_id=Id,
    node=Text,
    gpus=Json,
    state=Text,
    turn=BigInteger,
    turn_started_at=Double,
    time_limit=Column(Double),
    backlog=Json,
    **dict.fromkeys(("recall_order", "stop_order", "publish_order"), BigInteger),
    stop=Column(Text),
    granted_at=Double,
    ended_at=Column(Double),
)

_WON = text("state = 'succeeded'")

attempts = define(
    "attempts",
    Index("attempts_by_task", "stage_id", "task", "number", unique=True),
    Index("one_winner_per_task", "stage_id", "task", unique=True, sqlite_where=_WON, postgresql_where=_WON),
    Index("attempts_by_job", "job_id", "id"),
    Index("attempts_by_end", "ended_at"),
    id=primary(Id),
    job_id=Id,
    stage_id=Id,
    task=Integer,
    number=Integer,
    grant_id=Id,
    turn=BigInteger,
    node=Text,
    state=Text,
    speculative=Boolean,
    exit_code=Column(Integer),
    signal=Column(Integer),
    reason=Column(Text),
    message=Column(Text),
    progress=Column(Double),
    cpu_seconds=Column(Double),
    peak_memory=Column(BigInteger),
    stdout_bytes=Column(BigInteger),
    stderr_bytes=Column(BigInteger),
    started_at=Double,
    ended_at=Column(Double),
    # Small logs. They come late, so that reading the usual columns never pages through them.
    stdout=Column(LargeBinary),
    stderr=Column(LargeBinary),
    log_cut=Column(Boolean),
    receipt=Column(Text),  # identifies the output that it was told to publish
)

copies = define(
    "copies",
    Index("copies_by_job", "job_id", "id"),
    Index("copies_by_end", "ended_at"),
    id=primary(Id),
    job_id=Id,
    stage_id=Id,
    task=Integer,
    request_id=Id,
    cause=Text,
    age=Double,
    threshold=Double,
    original_node=Text,
    outcome=Text,
    node=Column(Text),
    number=Column(Integer),
    slot_seconds=Double,
    saved_seconds=Column(Double),
    requested_at=Double,
    ended_at=Column(Double),
)

preemptions = define(
    "preemptions",
    id=primary(Id),
    at=Double,
    cause=Text,
    for_queue=Text,
    for_job=Id,
    queue=Text,
    job_id=Id,
    grant_id=Id,
    node=Text,
    resources=Json,
    speculative=Boolean,
    lost_seconds=Double,
)
