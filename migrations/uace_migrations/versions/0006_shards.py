"""Schema 6: jobs that are split over workers."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

WORKLOAD = """
CREATE VIEW workload AS
SELECT 'networks' AS role, count(*) AS pieces FROM shards WHERE role = 'networks'
UNION ALL
SELECT 'estimates', count(*) + (SELECT count(*) FROM shards WHERE role = 'estimates')
FROM jobs WHERE status = 'queued' OR (status = 'running' AND lease_until IS NOT NULL)
"""


def upgrade() -> None:
    op.add_column("jobs", sa.Column("spent", sa.JSON))
    op.add_column("jobs", sa.Column("served_at", sa.DateTime(timezone=True)))
    op.create_table(
        "shards",
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("task", sa.JSON),
        sa.Column("done", sa.Integer, nullable=False),
        sa.Column("crashes", sa.Integer, nullable=False),
        sa.Column("holder", sa.Text),
        sa.Column("lease_until", sa.DateTime(timezone=True)),
        sa.Column("published_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("job_id", "position", name="shards_pkey"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="shards_job_id_fkey", ondelete="CASCADE"),
    )
    op.execute(WORKLOAD)
