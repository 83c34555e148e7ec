"""Bringing a database to this release's schema, and refusing to run on another."""

import sqlalchemy as sa

from uace.errors import UaceError

# The latest migration. Revisions are numbered in order, so a server can check one without loading Alembic.
REVISION = "0009"
_MIGRATION_LOCK = int.from_bytes(b"uace")
_VERSION = sa.table("alembic_version", sa.column("version_num"))


def _revision(connection: sa.Connection) -> str | None:
    """Return the database's revision, or None if it is empty. Raise if it is from a newer release."""
    current = connection.scalar(sa.select(_VERSION)) if sa.inspect(connection).has_table(_VERSION.name) else None
    if current and current > REVISION:
        raise UaceError("schema_mismatch", f"The database has schema {current}, from a newer uace. Upgrade.")
    return current


def migrate(db: sa.Engine) -> None:
    """Upgrade the database to this release's schema: all or nothing, and one process at a time."""
    from alembic import command
    from alembic.config import Config

    with db.begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        else:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        _revision(connection)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "uace_migrations:.")
        command.upgrade(config, "head")


def check_schema(db: sa.Engine) -> None:
    with db.connect() as connection:
        if _revision(connection) != REVISION:
            raise UaceError("schema_mismatch", "The database is empty or out of date. Run `uace migrate` first.")
