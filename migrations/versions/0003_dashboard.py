"""Sessions, history, and the indexes that the dashboard's pages read by."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("id", ID, nullable=False),
        sa.Column("token_id", ID, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name="session_token", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("sessions_by_digest", "sessions", ["digest"], unique=True)
    op.create_table(
        "history",
        sa.Column("step", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("series", sa.Text(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("numbers", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("step", "at", "series"),
    )
    op.create_table(
        "queue_colours",
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("colour", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("path"),
    )
    not_won = sa.text("state <> 'succeeded'")
    op.create_index(
        "attempts_not_won",
        "attempts",
        ["job_id", "state", "id"],
        sqlite_where=not_won,
        postgresql_where=not_won,
    )
    for column in ("name", "owner", "queue"):
        op.create_index(f"jobs_by_{column}", "jobs", [column, "id"])
