"""The account that a node's agent runs as."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("nodes", sa.Column("account", sa.Text(), nullable=False, server_default=""))
