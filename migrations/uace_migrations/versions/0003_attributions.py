"""Schema 3: a second kind of job."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("kind", sa.Text, nullable=False, server_default="explanation"))
    job = sa.ForeignKey("jobs.id", ondelete="CASCADE", name="attributed_images_job_id_fkey")
    op.create_table(
        "attributed_images",
        sa.Column("job_id", sa.Text, job, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("result", sa.JSON, nullable=False),
        sa.Column("jpeg", sa.LargeBinary, nullable=False),
    )
