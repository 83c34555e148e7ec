"""Connections, the clock and the few statements in which Postgres and SQLite differ."""

import math
import time
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection as SqliteConnection
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.pool import ConnectionPoolEntry
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from uace.errors import UaceError
from uace_service.settings import Settings
from uace_service.store.arrays import accept_vectors

# What a lost, restarting or overloaded database raises.
OUTAGE = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)
TRUSTED_SECONDS = 0.1


def connect(settings: Settings) -> sa.Engine:
    given = settings.database_url
    if given and given.startswith(("postgres://", "postgresql://", "postgresql+psycopg://")):
        # PgBouncer hands each transaction another connection, which would not know a prepared statement.
        arguments: dict[str, Any] = {"connect_timeout": 5, "prepare_threshold": None}
        given = f"postgresql://{given.partition('://')[2]}"
        if (
            "," in given.rpartition("@")[2].removeprefix("postgresql://").partition("/")[0].partition("?")[0]
        ):  # Only libpq reads a list of hosts.
            given, arguments = (
                "postgresql://",
                {"target_session_attrs": "read-write"} | arguments | conninfo_to_dict(given),
            )
        url = sa.make_url(given).set(drivername="postgresql+psycopg")
        # An overflow connection would be opened and closed for each request, just when there are most.
        pool = {"pool_size": 15, "max_overflow": 0, "pool_use_lifo": True}
        engine = sa.create_engine(url, connect_args=arguments, **pool)
        sa.event.listen(engine, "connect", accept_vectors)
        return _pinging(engine)
    if given and not given.startswith("sqlite:///"):
        raise UaceError("invalid_settings", "UACE_DATABASE_URL must start with postgresql://.")

    path = Path(given.removeprefix("sqlite:///")) if given else settings.data_dir / "uace.db"
    path.parent.mkdir(parents=True, exist_ok=True)
    engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": 60})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: SqliteConnection, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def _pinging(engine: sa.Engine) -> sa.Engine:
    """Make the engine ping a connection before use, as `pool_pre_ping` does, unless it has just answered.

    The ping is a third of a poll's cost.
    """

    @sa.event.listens_for(engine, "checkin")
    def note(_: object, entry: ConnectionPoolEntry) -> None:
        entry.info["answered"] = time.monotonic()

    @sa.event.listens_for(engine, "checkout")
    def ping_if_rested(connection: Any, entry: ConnectionPoolEntry, _: object) -> None:
        if time.monotonic() - entry.info.get("answered", math.inf) > TRUSTED_SECONDS:
            try:
                engine.dialect.do_ping(connection)
            except psycopg.Error as error:
                raise sa.exc.InvalidatePoolError from error

    return engine


def first_row(db: sa.Engine | sa.Connection, query: sa.Executable, **parameters: object) -> sa.Row[Any] | None:
    """Return a query's first row, or None. Given an engine it opens no transaction, which halves the round trips.

    It is for the reads that every request makes.
    """
    if isinstance(db, sa.Connection):
        return db.execute(query, parameters).first()
    with db.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        return connection.execute(query, parameters).first()


def ping(db: sa.Engine) -> None:
    with db.connect() as connection:
        connection.execute(sa.select(1))


def insert(connection: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """Start an INSERT in the connection's dialect, so that it offers ON CONFLICT."""
    return postgresql.insert(table) if connection.dialect.name == "postgresql" else sqlite.insert(table)


class Instant(sa.TypeDecorator[datetime]):
    """A time that reads back in UTC from either database."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


class _Clock(FunctionElement[datetime]):
    type = Instant()
    inherit_cache = True


def now(plus_seconds: float = 0) -> _Clock:
    """Return SQL for the database's own time plus some seconds, so that no two machines' clocks need agree."""
    return _Clock(float(plus_seconds))


@compiles(_Clock, "postgresql")
def _postgres_clock(element: _Clock, compiler: SQLCompiler, **arguments: Any) -> str:
    return f"(clock_timestamp() + make_interval(secs => {compiler.process(element.clauses, **arguments)}))"


@compiles(_Clock, "sqlite")
def _sqlite_clock(element: _Clock, compiler: SQLCompiler, **arguments: Any) -> str:
    seconds = compiler.process(element.clauses, **arguments)
    return f"strftime('%Y-%m-%d %H:%M:%f', 'now', printf('%f seconds', {seconds}))"


def outage_error(error: Exception) -> UaceError:
    """Word one of `OUTAGE` for the user."""
    cause = getattr(error, "orig", None)
    if getattr(cause, "sqlstate", None) == "53100" or getattr(cause, "sqlite_errorname", None) == "SQLITE_FULL":
        return UaceError("storage_full", "The database's disk is full. Ask the operator to free space.")
    return UaceError("database_unavailable", "The database did not answer. Try again shortly.")
