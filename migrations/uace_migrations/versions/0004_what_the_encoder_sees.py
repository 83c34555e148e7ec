"""Schema 4: each concept's AUC, and the assumption that a job's pass rests on."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_ASSUMPTION = "assuming that the probe set shows the rules' concepts and that the encoder sees them"


def upgrade() -> None:
    op.add_column("concepts", sa.Column("auc", sa.Double))
    op.add_column("jobs", sa.Column("assumption", sa.Text))

    jobs = sa.table("jobs", sa.column("id"), sa.column("verdict"), sa.column("assumption"))
    summaries = sa.table("summaries", sa.column("job_id"), sa.column("summary", sa.JSON))
    connection = op.get_bind()
    for job_id in connection.scalars(sa.select(jobs.c.id).where(jobs.c.verdict == "pass")).all():
        summary = connection.execute(sa.select(summaries.c.summary).where(summaries.c.job_id == job_id)).scalar_one()
        if any((rule["presence"] or {}).get("source") == "assumed" for rule in summary["gate"]["rules"]):
            connection.execute(jobs.update().where(jobs.c.id == job_id).values(assumption=_ASSUMPTION))
