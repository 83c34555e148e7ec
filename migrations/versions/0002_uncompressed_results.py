"""Schema 2."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        # Compressing doubles saves nothing, and takes a third of a job's write.
        for column in ("mean", "variance", "columns", "groups"):
            op.execute(f'ALTER TABLE class_results ALTER COLUMN "{column}" SET STORAGE EXTERNAL')
