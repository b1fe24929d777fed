"""Settings, the audit, webhooks, what pruning keeps, and more about tokens and jobs."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _key(name: str, kind: Any, *extras: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *extras, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def upgrade() -> None:
    op.add_column("tokens", sa.Column("label", sa.Text()))
    op.add_column("tokens", sa.Column("node", sa.Text()))
    op.add_column("tokens", sa.Column("expires_at", sa.Double()))
    op.add_column("jobs", sa.Column("webhook", sa.Text()))
    for name in ("record_bytes", "log_bytes"):
        op.add_column("jobs", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0"))
    op.execute(
        "UPDATE jobs SET log_bytes = (SELECT coalesce(sum(stdout_bytes + stderr_bytes), 0) FROM attempts"
        " WHERE job_id = jobs.id AND ended_at IS NOT NULL)"
    )
    op.create_table("settings", _key("name", sa.Text()), _required("value", sa.JSON()))
    op.create_table(
        "audit",
        sa.Column("id", ID, primary_key=True),
        _required("at", sa.Double()),
        _required("actor", sa.Text()),
        sa.Column("address", sa.Text()),
        _required("action", sa.Text()),
        sa.Column("subject", sa.Text()),
        _required("detail", sa.JSON()),
        sqlite_autoincrement=True,
    )
    op.create_index("audit_by_time", "audit", ["at"])
    op.create_table(
        "deliveries",
        _key("id", sa.Text()),
        _required("job_id", ID),
        _required("owner", sa.Text()),
        _required("url", sa.Text()),
        _required("job", sa.JSON()),
        _required("tries", sa.Integer()),
        sa.Column("error", sa.Text()),
        _required("created_at", sa.Double()),
        sa.Column("next_try_at", sa.Double()),
    )
    op.create_index("deliveries_by_job", "deliveries", ["job_id"])
    op.create_index("deliveries_by_next_try", "deliveries", ["next_try_at"])
    op.create_table(
        "webhook_secrets",
        _key("owner", sa.Text(), sa.ForeignKey("users.name", ondelete="CASCADE", name="secret_owner")),
        _required("secret", sa.Text()),
    )
    op.create_table(
        "past_usage",
        _key("hour", sa.BigInteger()),
        *(_key(name, sa.Text()) for name in ("queue", "owner", "measure")),
        _required("amount", sa.Double()),
    )
    op.create_table("removals", _key("job_id", ID), _key("stage_id", ID))
