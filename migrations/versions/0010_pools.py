"""Pools and their allocations."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "pools",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.Column("removed", sa.Boolean(), nullable=False),
        sa.Column("backoff", sa.JSON(), nullable=False),
    )
    op.create_table(
        "allocations",
        sa.Column("node", sa.Text(), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("pool", "provider", "edition", "state")),
        sa.Column("failed", sa.Boolean(), nullable=False),
        *(sa.Column(name, sa.Text()) for name in ("provider_id", "detail", "output")),
        sa.Column("submitted_at", sa.Double(), nullable=False),
        sa.Column("started_at", sa.Double()),
        sa.Column("ended_at", sa.Double()),
    )
