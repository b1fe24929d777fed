"""Jobs that wait for another's end or failure, in place of its success."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("after_outcomes", sa.JSON()))
