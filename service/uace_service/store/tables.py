"""The schema. A change here needs a migration; a test compares the two on both databases."""

import sqlalchemy as sa

from uace_service.store.arrays import Doubles
from uace_service.store.database import Instant

metadata = sa.MetaData(
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "fk": "%(table_name)s_%(column_0_N_name)s_fkey",
        "uq": "%(table_name)s_%(column_0_N_name)s_key",
        "ix": "%(table_name)s_%(column_0_N_name)s_index",
    }
)
_Json = sa.JSON(none_as_null=True)


def _job_id() -> sa.Column[str]:
    return sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)


owners = sa.Table("owners", metadata, sa.Column("name", sa.Text, primary_key=True))

api_keys = sa.Table(
    "api_keys",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("sha256", sa.Text, nullable=False, unique=True),
    sa.Column("created_at", Instant, nullable=False),
    sa.Column("revoked_at", Instant),
)

sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("sha256", sa.Text, primary_key=True),
    sa.Column("key_id", sa.Text, nullable=False),
    sa.Column("expires_at", Instant, nullable=False),
)

artifacts = sa.Table(
    "artifacts",
    metadata,
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("size", sa.BigInteger, nullable=False),
    # Uploaded for reuse, so it outlives the jobs that name it.
    sa.Column("kept", sa.Boolean, nullable=False),
    sa.Column("used_at", Instant, nullable=False),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("name", sa.Text),
    sa.Column("tags", _Json, nullable=False),
    sa.Column("options", _Json, nullable=False),
    sa.Column("idempotency_key", sa.Text),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("progress", _Json, nullable=False),
    sa.Column("error", _Json),
    # `attempt` is the lease's fencing token. Only `crashes` counts towards `max_attempts`: a clean shutdown must not.
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("crashes", sa.Integer, nullable=False),
    sa.Column("lease_until", Instant),
    sa.Column("published_at", Instant),
    sa.Column("created_at", Instant, nullable=False),
    sa.Column("started_at", Instant),
    sa.Column("finished_at", Instant),
    sa.Column("request_id", sa.Text),
    sa.Column("kind", sa.Text, nullable=False, server_default="explanation"),
    sa.Column("verdict", sa.Text),
    sa.Column("assumption", sa.Text),
    sa.Column("webhook", _Json),
    sa.Column("webhook_due_at", Instant, index=True),
    # For a job that has been split: its `WorkDone` so far, and when a worker last claimed one of its shards.
    sa.Column("spent", _Json),
    sa.Column("served_at", Instant),
    # When a worker last held the job or one of its shards.
    sa.Column("active_at", Instant),
    sa.UniqueConstraint("owner", "idempotency_key"),
    sa.Index(None, "owner", "number"),
    sa.Index(None, "status", "number"),
)

# The unfinished shards of split jobs. When a job's last one is deleted, a row with no task queues the job to resume.
shards = sa.Table(
    "shards",
    metadata,
    _job_id(),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("task", _Json),
    sa.Column("done", sa.Integer, nullable=False),
    sa.Column("crashes", sa.Integer, nullable=False),
    sa.Column("holder", sa.Text),
    sa.Column("lease_until", Instant),
    sa.Column("published_at", Instant),
)

job_tags = sa.Table(
    "job_tags",
    metadata,
    _job_id(),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
    sa.Index(None, "key", "value"),
)

job_inputs = sa.Table(
    "job_inputs",
    metadata,
    _job_id(),
    sa.Column("part", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("artifact_id", sa.Text, nullable=False),
    sa.Column("file_name", sa.Text),
    sa.ForeignKeyConstraint(["owner", "artifact_id"], ["artifacts.owner", "artifacts.id"]),
    sa.Index(None, "owner", "artifact_id"),
)

summaries = sa.Table("summaries", metadata, _job_id(), sa.Column("summary", _Json, nullable=False))

concepts = sa.Table(
    "concepts",
    metadata,
    _job_id(),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("alignment", sa.Double, nullable=False),
    sa.Column("noise", sa.Double, nullable=False),
    sa.Column("evidence", _Json, nullable=False),
    sa.Column("auc", sa.Double),
)

# One row per method and class, with arrays in concept order. One row per importance would be millions of rows per job.
# The `importances` view unnests them.
class_results = sa.Table(
    "class_results",
    metadata,
    _job_id(),
    sa.Column("method", sa.Text, primary_key=True),
    sa.Column("class_index", sa.Integer, primary_key=True),
    sa.Column("class_name", sa.Text, nullable=False),
    sa.Column("r2", sa.Double),
    sa.Column("explained", sa.Boolean, nullable=False),
    sa.Column("hyperparameters", _Json, nullable=False),
    sa.Column("mean", Doubles, nullable=False),
    sa.Column("variance", Doubles),
    # The other per-concept fields, and those of the groups, each as a structured array in NumPy's .npy format.
    # Fields that `uace.results.normal_columns` can derive from `mean` and `variance` are left out.
    sa.Column("columns", sa.LargeBinary, nullable=False),
    sa.Column("groups", sa.LargeBinary),  # Only jobs that predate `drivers` have them.
    sa.Column("drivers", _Json),  # The `drivers` view unnests them.
)

measurements = sa.Table(
    "measurements",
    metadata,
    _job_id(),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),  # In NumPy's .npy format.
)

thumbnails = sa.Table(
    "thumbnails",
    metadata,
    _job_id(),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("jpeg", sa.LargeBinary, nullable=False),
)

attributed_images = sa.Table(
    "attributed_images",
    metadata,
    _job_id(),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("result", _Json, nullable=False),
    sa.Column("jpeg", sa.LargeBinary, nullable=False),
)

marks = sa.Table(
    "marks",
    metadata,
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("concept", sa.Text, primary_key=True),  # In lower case.
    sa.Column("pixels", sa.Text, primary_key=True),  # The digest of the decoded image.
    sa.Column("present", sa.Boolean),  # Null where the person could not tell.
    sa.Column("dataset", sa.Text, nullable=False),  # The id of an artifact that holds the image.
)

rule_drafts = sa.Table(
    "rule_drafts",
    metadata,
    _job_id(),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("rules", sa.Text, nullable=False),
)

counters = sa.Table(
    "counters",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("label", sa.Text, primary_key=True),
    sa.Column("value", sa.Double, nullable=False),
)

workers = sa.Table(
    "workers", metadata, sa.Column("id", sa.Text, primary_key=True), sa.Column("seen_at", Instant, nullable=False)
)
