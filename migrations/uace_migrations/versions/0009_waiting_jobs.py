"""Schema 9: when a worker last worked on a job, so that the wait of a split job can be measured."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("active_at", sa.DateTime(timezone=True)))
    op.execute("UPDATE jobs SET active_at = coalesce(served_at, started_at) WHERE status = 'running'")
