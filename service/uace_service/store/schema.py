"""Bringing a database to this release's schema, and refusing to run on another."""

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from uace.errors import UaceError

_MIGRATION_LOCK = int.from_bytes(b"uace")


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", "uace_migrations:.")
    return config


def _revisions(connection: sa.Connection) -> tuple[str | None, str | None]:
    """Return the database's revision and this release's. Raise if the database is from a newer release."""
    scripts = ScriptDirectory.from_config(_config())
    current = MigrationContext.configure(connection).get_current_revision()
    if current and current not in {script.revision for script in scripts.walk_revisions()}:
        raise UaceError("schema_mismatch", f"The database has schema {current}, from a newer uace. Upgrade.")
    return current, scripts.get_current_head()


def migrate(db: sa.Engine) -> None:
    """Upgrade the database to this release's schema: all or nothing, and one process at a time."""
    with db.begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        else:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        _revisions(connection)
        config = _config()
        config.attributes["connection"] = connection
        command.upgrade(config, "head")


def check_schema(db: sa.Engine) -> None:
    with db.connect() as connection:
        current, head = _revisions(connection)
    if current != head:
        raise UaceError("schema_mismatch", "The database is empty or out of date. Run `uace migrate` first.")
