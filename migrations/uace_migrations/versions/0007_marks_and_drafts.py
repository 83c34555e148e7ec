"""Schema 7: marks on images, draft rules, and the names of a job's files."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("job_inputs", sa.Column("file_name", sa.Text))
    op.create_table(
        "marks",
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("concept", sa.Text, nullable=False),
        sa.Column("pixels", sa.Text, nullable=False),
        sa.Column("present", sa.Boolean),
        sa.Column("dataset", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("owner", "concept", "pixels", name="marks_pkey"),
    )
    op.create_table(
        "rule_drafts",
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("rules", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("job_id", "id", name="rule_drafts_pkey"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="rule_drafts_job_id_fkey", ondelete="CASCADE"),
    )
