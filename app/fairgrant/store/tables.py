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


def _required(name: str, kind: Any, *extras: Any) -> Column[Any]:
    return Column(name, kind, *extras, nullable=False)


def _key(name: str, kind: Any = Id) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


leader = Table(
    "leader",
    metadata,
    _key("id"),
    _required("cluster_id", Text),
    _required("epoch", BigInteger),
    _required("counters", Json),
    _required("rules", Json),
    CheckConstraint("id = 1", name="one_leader"),
)

users = Table(
    "users",
    metadata,
    _key("name", Text),
    _required("role", Text),
    _required("groups", Json),
    _required("created_at", Double),
    Column("account", Text),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Id, primary_key=True),
    _required("owner", Text, ForeignKey("users.name", ondelete="CASCADE", name="token_owner")),
    _required("digest", Text),
    _required("built_in", Boolean),
    _required("created_at", Double),
    Column("label", Text),
    Column("node", Text),
    Column("expires_at", Double),
    Index("tokens_by_digest", "digest", unique=True),
    sqlite_autoincrement=True,
)

queues = Table(
    "queues",
    metadata,
    _key("path", Text),
    _required("settings", Json),
    _required("automatic", Boolean),
    _required("past_usage", Json),
)

nodes = Table(
    "nodes",
    metadata,
    _key("name", Text),
    _required("agent", Text),
    _required("run", BigInteger),
    _required("presence", Text),
    _required("drained", Boolean),
    _required("leaving", Boolean),
    _required("fence", BigInteger),
    _required("capacity", Json),
    _required("labels", Json),
    _required("host", Text),
    _required("version", Text),
    _required("quarantines", Json),
    _required("paces", Json),
    _required("seen_at", Double),
    Column("accounts", Text, nullable=False, server_default="shared"),
    Column("enforcement", Text, nullable=False, server_default="watchdog"),
    Column("ends_at", Double),
    Column("account", Text, nullable=False, server_default=""),
    Column("outdated", Boolean, nullable=False, server_default=false()),
)

# A dated record of capacity and settings. `value` is null when the subject went away.
timeline = Table(
    "timeline",
    metadata,
    Column("id", Id, primary_key=True),
    _required("at", Double),
    _required("kind", Text),
    _required("subject", Text),
    Column("value", Json),
    sqlite_autoincrement=True,
)

# The variables that jobs took from their submitters, each set once, as JSON.
environments = Table("environments", metadata, _key("digest", Text), _required("variables", Text))

_CAPTURED = text("environment IS NOT NULL")

jobs = Table(
    "jobs",
    metadata,
    _key("id"),
    _required("name", Text),
    _required("owner", Text),
    _required("queue", Text),
    _required("priority", Integer),
    _required("state", Text),
    _required("held", Boolean),
    _required("cancelling", Boolean),
    _required("admitted", Boolean),
    _required("after_jobs", Json),
    Column("after_outcomes", Json),
    Column("driver", Json),
    _required("peak_grants", Integer),
    Column("idempotency_key", Text),
    Column("fingerprint", Text),
    _required("submitted_at", Double),
    Column("started_at", Double),
    Column("ended_at", Double),
    Column("webhook", Text),
    Column("record_bytes", BigInteger, nullable=False, server_default="0"),
    Column("log_bytes", BigInteger, nullable=False, server_default="0"),
    Column("awaited", Json),  # those of `after_jobs` whose condition has not been met
    Column("submitter", Json),
    Column("environment", Text),  # a digest in `environments`, until its values are erased
    CheckConstraint("(ended_at IS NULL) = (state IN ('waiting', 'running'))", name="job_ends_once"),
    Index("jobs_by_key", "owner", "idempotency_key", unique=True),
    Index("jobs_by_state", "state", "id"),
    Index("jobs_by_end", "ended_at"),
    Index("jobs_by_environment", "environment", sqlite_where=_CAPTURED, postgresql_where=_CAPTURED),
)

stages = Table(
    "stages",
    metadata,
    _key("id"),
    _required("job_id", Id, ForeignKey("jobs.id", name="stage_job")),
    _required("position", Integer),
    _required("name", Text),
    _required("definition", Json),
    Column("ending", Text),
    *(
        _required(name, Integer)
        for name in (
            *("size", "running", "succeeded", "failed", "cancelled"),
            *("speculating", "speculative_requests", "peak_grants"),
        )
    ),
    Column("typical_seconds", Double),
    CheckConstraint("running + succeeded + failed + cancelled <= size", name="tasks_add_up"),
    Index("stages_by_job", "job_id", "position", unique=True),
)

items = Table("items", metadata, _key("stage_id"), _key("chunk", Integer), _required("texts", Json))

# What a driver ran under its grants. `key` makes a repeated call harmless.
commands = Table(
    "commands",
    metadata,
    _key("stage_id"),
    _key("task", Integer),
    _required("job_id", Id),
    _required("key", Text),
    _required("definition", Json),
    Index("commands_by_key", "job_id", "key", unique=True),
)

# Only unfinished tasks that have needed more than one attempt have a row.
tasks = Table(
    "tasks",
    metadata,
    _key("stage_id"),
    _key("task", Integer),
    *(_required(name, Integer) for name in ("attempts", "failures", "losses", "copies")),
    _required("tried", Json),
    _required("failed_on", Json),
    Column("due", Double),
    Column("request_id", Id),
)

requests = Table(
    "requests",
    metadata,
    _key("id"),
    _required("job_id", Id),
    _required("stage_id", Id),
    _required("kind", Text),
    _required("slots", Integer),
    # Index ranges. A retry's tasks are instead the rows of `tasks` that name it.
    _required("ranges", Json),
    _required("resources", Json),
    _required("labels", Json),
    _required("prefer", Json),
    _required("exclude", Json),
    _required("avoid", Json),
    Column("patient_until", Double),
    Column("driver_key", BigInteger),
    _required("created_at", Double),
    Column("ended_at", Double),
    Index("requests_by_job", "job_id", "id"),
    Index("requests_by_end", "ended_at"),
)

grants = Table(
    "grants",
    metadata,
    _key("id"),
    _required("request_id", Id),
    _required("job_id", Id),
    _required("node", Text),
    _required("gpus", Json),
    _required("state", Text),
    _required("turn", BigInteger),
    _required("turn_started_at", Double),
    Column("time_limit", Double),
    _required("backlog", Json),
    *(_required(name, BigInteger) for name in ("recall_order", "stop_order", "publish_order")),
    Column("stop", Text),
    _required("granted_at", Double),
    Column("ended_at", Double),
    Index("grants_by_job", "job_id", "id"),
    Index("grants_by_end", "ended_at"),
)

_WON = text("state = 'succeeded'")

attempts = Table(
    "attempts",
    metadata,
    _key("id"),
    _required("job_id", Id),
    _required("stage_id", Id),
    _required("task", Integer),
    _required("number", Integer),
    _required("grant_id", Id),
    _required("turn", BigInteger),
    _required("node", Text),
    _required("state", Text),
    _required("speculative", Boolean),
    Column("exit_code", Integer),
    Column("signal", Integer),
    Column("reason", Text),
    Column("message", Text),
    Column("progress", Double),
    Column("cpu_seconds", Double),
    Column("peak_memory", BigInteger),
    Column("stdout_bytes", BigInteger),
    Column("stderr_bytes", BigInteger),
    _required("started_at", Double),
    Column("ended_at", Double),
    # Small logs. They come late, so that reading the usual columns never pages through them.
    Column("stdout", LargeBinary),
    Column("stderr", LargeBinary),
    Column("log_cut", Boolean),
    Column("receipt", Text),  # identifies the output that it was told to publish
    Index("attempts_by_task", "stage_id", "task", "number", unique=True),
    Index("one_winner_per_task", "stage_id", "task", unique=True, sqlite_where=_WON, postgresql_where=_WON),
    Index("attempts_by_job", "job_id", "id"),
    Index("attempts_by_end", "ended_at"),
)

copies = Table(
    "copies",
    metadata,
    _key("id"),
    _required("job_id", Id),
    _required("stage_id", Id),
    _required("task", Integer),
    _required("request_id", Id),
    _required("cause", Text),
    _required("age", Double),
    _required("threshold", Double),
    _required("original_node", Text),
    _required("outcome", Text),
    Column("node", Text),
    Column("number", Integer),
    _required("slot_seconds", Double),
    Column("saved_seconds", Double),
    _required("requested_at", Double),
    Column("ended_at", Double),
    Index("copies_by_job", "job_id", "id"),
    Index("copies_by_end", "ended_at"),
)

preemptions = Table(
    "preemptions",
    metadata,
    _key("id"),
    _required("at", Double),
    _required("cause", Text),
    _required("for_queue", Text),
    _required("for_job", Id),
    _required("queue", Text),
    _required("job_id", Id),
    _required("grant_id", Id),
    _required("node", Text),
    _required("resources", Json),
    _required("speculative", Boolean),
    _required("lost_seconds", Double),
)
