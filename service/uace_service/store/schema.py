"""Bringing a database to this release's schema, and refusing to run on another."""

import logging
import time

import sqlalchemy as sa

from uace.errors import UaceError
from uace_service.store.database import now

# The latest migration. Revisions are numbered in order, so a server can check one without loading Alembic.
REVISION = "0009"
_MIGRATION_LOCK = int.from_bytes(b"uace")
_VERSION = sa.table("alembic_version", sa.column("version_num"))
_WORKERS = sa.table("workers", sa.column("seen_at"))
# Three of a worker's heartbeats, and longer than an API takes to shut down.
QUIET_SECONDS = 15
log = logging.getLogger(__name__)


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


def wait_for_old_workers(db: sa.Engine) -> None:
    """If the schema needs an upgrade, wait for `QUIET_SECONDS` in which no worker is heard from.

    A worker of this release does not start on an old schema, so any that is heard from is of an older one.
    """
    recent = sa.select(sa.func.count()).where(_WORKERS.c.seen_at > now(-QUIET_SECONDS))
    earliest = time.monotonic() + QUIET_SECONDS
    while True:
        with db.connect() as connection:
            if _revision(connection) in (None, REVISION):
                return
            running = connection.scalar(recent) if sa.inspect(connection).has_table(_WORKERS.name) else 0
        if running:
            log.warning("The migration waits for %d worker(s) of the old release to stop", running)
        elif time.monotonic() >= earliest:
            return
        time.sleep(QUIET_SECONDS / 5)


def check_schema(db: sa.Engine) -> None:
    with db.connect() as connection:
        if _revision(connection) != REVISION:
            raise UaceError("schema_mismatch", "The database is empty or out of date. Run `uace migrate` first.")
