"""The shipments that jobs name, and the outputs that come back."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "shipments",
        sa.Column("job_id", ID, autoincrement=False, nullable=False),
        sa.Column("shipment", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("job_id", "shipment"),
    )
    op.create_table(
        "outputs",
        sa.Column("stage_id", ID, autoincrement=False, nullable=False),
        sa.Column("task", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("job_id", ID, nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("files", sa.Integer(), nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("length", sa.Integer(), nullable=False),
        sa.Column("entries", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("stage_id", "task", "number"),
    )
    op.create_index("outputs_by_job", "outputs", ["job_id"])
