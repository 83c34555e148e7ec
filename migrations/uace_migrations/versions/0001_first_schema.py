"""Schema 1."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY

revision = "0001"
down_revision = None

INSTANT = sa.DateTime(timezone=True)
DOUBLES = sa.JSON().with_variant(ARRAY(sa.Double, dimensions=1), "postgresql")

POSTGRES_VIEW = """
CREATE VIEW importances AS
SELECT r.job_id AS explanation_id, r.method, r.class_index, r.class_name, c.name AS concept, u.mean, u.variance
FROM class_results r
CROSS JOIN LATERAL unnest(r.mean, r.variance) WITH ORDINALITY AS u (mean, variance, position)
JOIN concepts c ON c.job_id = r.job_id AND c.position = u.position
"""
SQLITE_VIEW = """
CREATE VIEW importances AS
SELECT r.job_id AS explanation_id, r.method, r.class_index, r.class_name, c.name AS concept,
       u.value AS mean, json_extract(r.variance, '$[' || u.key || ']') AS variance
FROM class_results r
CROSS JOIN json_each(r.mean) AS u
CROSS JOIN concepts c ON c.job_id = r.job_id AND c.position = u.key + 1
"""


def upgrade() -> None:
    op.create_table(
        "api_keys",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("revoked_at", INSTANT, nullable=True),
        sa.PrimaryKeyConstraint("id", name="api_keys_pkey"),
        sa.UniqueConstraint("sha256", name="api_keys_sha256_key"),
    )
    op.create_table(
        "artifacts",
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("kept", sa.Boolean(), nullable=False),
        sa.Column("used_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("owner", "id", name="artifacts_pkey"),
    )
    op.create_table(
        "jobs",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("tags", sa.JSON(), nullable=False),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("idempotency_key", sa.Text(), nullable=True),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("progress", sa.JSON(), nullable=False),
        sa.Column("error", sa.JSON(), nullable=True),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("crashes", sa.Integer(), nullable=False),
        sa.Column("lease_until", INSTANT, nullable=True),
        sa.Column("published_at", INSTANT, nullable=True),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("started_at", INSTANT, nullable=True),
        sa.Column("finished_at", INSTANT, nullable=True),
        sa.PrimaryKeyConstraint("number", name="jobs_pkey"),
        sa.UniqueConstraint("id", name="jobs_id_key"),
        sa.UniqueConstraint("owner", "idempotency_key", name="jobs_owner_idempotency_key_key"),
    )
    op.create_index("jobs_owner_number_index", "jobs", ["owner", "number"])
    op.create_index("jobs_status_number_index", "jobs", ["status", "number"])
    op.create_table(
        "owners", sa.Column("name", sa.Text(), nullable=False), sa.PrimaryKeyConstraint("name", name="owners_pkey")
    )
    op.create_table(
        "class_results",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("method", sa.Text(), nullable=False),
        sa.Column("class_index", sa.Integer(), nullable=False),
        sa.Column("class_name", sa.Text(), nullable=False),
        sa.Column("r2", sa.Double(), nullable=True),
        sa.Column("explained", sa.Boolean(), nullable=False),
        sa.Column("hyperparameters", sa.JSON(), nullable=False),
        sa.Column("mean", DOUBLES, nullable=False),
        sa.Column("variance", DOUBLES, nullable=True),
        sa.Column("columns", sa.LargeBinary(), nullable=False),
        sa.Column("groups", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="class_results_job_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "method", "class_index", name="class_results_pkey"),
    )
    op.create_table(
        "concepts",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("alignment", sa.Double(), nullable=False),
        sa.Column("noise", sa.Double(), nullable=False),
        sa.Column("evidence", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="concepts_job_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "position", name="concepts_pkey"),
    )
    op.create_table(
        "job_inputs",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("part", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("artifact_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="job_inputs_job_id_fkey", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["owner", "artifact_id"], ["artifacts.owner", "artifacts.id"], name="job_inputs_owner_artifact_id_fkey"
        ),
        sa.PrimaryKeyConstraint("job_id", "part", name="job_inputs_pkey"),
    )
    op.create_index("job_inputs_owner_artifact_id_index", "job_inputs", ["owner", "artifact_id"])
    op.create_table(
        "job_tags",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="job_tags_job_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", "key", name="job_tags_pkey"),
    )
    op.create_index("job_tags_key_value_index", "job_tags", ["key", "value"])
    op.create_table(
        "summaries",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("summary", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="summaries_job_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", name="summaries_pkey"),
    )
    op.execute(POSTGRES_VIEW if op.get_bind().dialect.name == "postgresql" else SQLITE_VIEW)
