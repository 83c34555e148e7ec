"""Schema 2: values for each image, thumbnails, verdicts, webhooks and metrics."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

INSTANT = sa.DateTime(timezone=True)


def _job_id(table: str) -> sa.Column[str]:
    job = sa.ForeignKey("jobs.id", ondelete="CASCADE", name=f"{table}_job_id_fkey")
    return sa.Column("job_id", sa.Text, job, primary_key=True)


def upgrade() -> None:
    op.add_column("jobs", sa.Column("request_id", sa.Text))
    op.add_column("jobs", sa.Column("verdict", sa.Text))
    op.add_column("jobs", sa.Column("webhook", sa.JSON))
    op.add_column("jobs", sa.Column("webhook_due_at", INSTANT))
    op.create_index("jobs_webhook_due_at_index", "jobs", ["webhook_due_at"])
    op.create_table(
        "measurements",
        _job_id("measurements"),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "thumbnails",
        _job_id("thumbnails"),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("jpeg", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "counters",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("value", sa.Double, nullable=False),
    )
    op.create_table(
        "workers", sa.Column("id", sa.Text, primary_key=True), sa.Column("seen_at", INSTANT, nullable=False)
    )
    if op.get_bind().dialect.name == "postgresql":
        # Compressing these saves nothing, and takes a third of a job's write.
        incompressible = {
            "class_results": "mean variance columns groups",
            "measurements": "content",
            "thumbnails": "jpeg",
        }
        for table, columns in incompressible.items():
            for column in columns.split():
                op.execute(f'ALTER TABLE {table} ALTER COLUMN "{column}" SET STORAGE EXTERNAL')
            # A row that fits in a page stays in it, which saves a second table and index for each value.
            op.execute(f"ALTER TABLE {table} SET (toast_tuple_target = 8160)")
