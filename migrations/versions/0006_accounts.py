"""Users' accounts, and how each node keeps tasks apart."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("users", sa.Column("account", sa.Text()))
    op.add_column("nodes", sa.Column("accounts", sa.Text(), nullable=False, server_default="shared"))
    op.add_column("nodes", sa.Column("enforcement", sa.Text(), nullable=False, server_default="watchdog"))
