"""Webhooks to deliver, made by the commit that ends their job, and the secrets that sign them."""

import base64
import secrets
from collections import Counter
from collections.abc import Collection, Sequence

from sqlalchemy import (
    Column,
    Connection,
    Double,
    ForeignKey,
    Index,
    Integer,
    RowMapping,
    Text,
    bindparam,
    func,
    select,
)

from fairgrant.api.features.operations import DeliveryInfo
from fairgrant.core.model import Changes, Job
from fairgrant.store.reading.views import maybe_timestamp, pick, timestamp
from fairgrant.store.tables import Id, Json, define, jobs, primary

SECRET_PREFIX = "whsec_"

# One that has a `next_try_at` is pending. Of the rest, those with an `error` were given up.
deliveries = define(
    "deliveries",
    Index("deliveries_by_job", "job_id"),
    Index("deliveries_by_next_try", "next_try_at"),
    id=primary(Text),
    job_id=Id,
    owner=Text,
    url=Text,
    job=Json,
    tries=Integer,
    error=Column(Text),
    created_at=Double,
    next_try_at=Column(Double),
)

webhook_secrets = define(
    "webhook_secrets",
    owner=Column(Text, ForeignKey("users.name", ondelete="CASCADE", name="secret_owner"), primary_key=True),
    secret=Text,
)

_WANTED = select(jobs.c.name, jobs.c.webhook).where(jobs.c.id == bindparam("id"))


def enqueue(connection: Connection, changes: Changes) -> None:
    for job in changes.jobs:
        if job.has_webhook and job.ended_at is not None:
            found = connection.execute(_WANTED, {"id": job.id}).one()
            row = {"id": f"msg_{secrets.token_hex(12)}", "job_id": job.id, "owner": job.owner, "tries": 0}
            row.update(url=found.webhook, job=_summary(job, found.name))
            connection.execute(
                deliveries.insert(), {**row, "created_at": job.ended_at, "next_try_at": job.ended_at}
            )


def _summary(job: Job, name: str) -> dict[str, object]:
    """Without commands or environment, since the receiver may be anyone's."""
    return {
        "id": job.id,
        "name": name,
        "owner": job.owner,
        "queue": job.queue.path,
        "state": job.state,
        "tasks": {
            state: sum(getattr(stage, state) for stage in job.stages.values())
            for state in ("succeeded", "failed", "cancelled")
        },
        "submitted_at": timestamp(job.submitted_at),
        "started_at": maybe_timestamp(job.started_at),
        "ended_at": maybe_timestamp(job.ended_at),
    }


def upcoming(
    connection: Connection, but: Collection[str], but_owners: Collection[str], most: int
) -> Sequence[RowMapping]:
    """Pending ones, the soonest first."""
    query = select(deliveries).where(
        deliveries.c.next_try_at >= 0, deliveries.c.id.not_in(but), deliveries.c.owner.not_in(but_owners)
    )
    return connection.execute(query.order_by(deliveries.c.next_try_at).limit(most)).mappings().all()


def note_try(connection: Connection, delivery_id: str, error: str | None, next_try_at: float | None) -> None:
    values = {"tries": deliveries.c.tries + 1, "error": error, "next_try_at": next_try_at}
    connection.execute(deliveries.update().where(deliveries.c.id == delivery_id).values(values))


def of_job(connection: Connection, job_id: int) -> list[DeliveryInfo]:
    query = select(deliveries).where(deliveries.c.job_id == job_id).order_by(deliveries.c.created_at)
    return [
        pick(row, "id", "url", "tries", "error", "created_at", "next_try_at")
        | {"job": job_id, "job_state": row["job"]["state"], "state": _state(row)}
        for row in connection.execute(query).mappings()
    ]


def _state(row: RowMapping) -> str:
    return "pending" if row["next_try_at"] else "failed" if row["error"] else "delivered"


def failing(connection: Connection) -> Counter[str]:
    """How many of each user's are being tried again."""
    query = select(deliveries.c.owner, func.count()).where(
        deliveries.c.next_try_at >= 0, deliveries.c.tries > 0
    )
    return Counter(dict(connection.execute(query.group_by(deliveries.c.owner)).all()))


def secret_of(connection: Connection, owner: str) -> str | None:
    found: str | None = connection.scalar(
        select(webhook_secrets.c.secret).where(webhook_secrets.c.owner == owner)
    )
    return found


def renew_secret(connection: Connection, owner: str) -> str:
    secret = SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
    connection.execute(webhook_secrets.delete().where(webhook_secrets.c.owner == owner))
    connection.execute(webhook_secrets.insert().values(owner=owner, secret=secret))
    return secret
