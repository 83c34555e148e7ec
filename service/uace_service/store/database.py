"""Connections, the clock and the few statements in which Postgres and SQLite differ."""

import math
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from itertools import islice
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
from uace.storage.permissions import PrivateFolder, data_folder, sqlite_files
from uace_service.settings import ServiceSettings
from uace_service.store.arrays import accept_vectors

# What a lost, restarting or overloaded database raises.
OUTAGE = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)
# A connection that was used this recently is not pinged before its next use.
TRUSTED_SECONDS = 0.1
_ROWS_PER_INSERT = 16


def connect(settings: ServiceSettings) -> sa.Engine:
    given = settings.database_url
    if given and given.startswith(("postgres://", "postgresql://", "postgresql+psycopg://")):
        # PgBouncer hands each transaction another connection, which would not know a prepared statement.
        arguments: dict[str, Any] = {"connect_timeout": 5, "prepare_threshold": None}
        given = f"postgresql://{given.partition('://')[2]}"
        hosts = given.rpartition("@")[2].removeprefix("postgresql://").partition("/")[0].partition("?")[0]
        if "," in hosts:  # SQLAlchemy cannot parse a list of hosts, so pass it to libpq as arguments.
            arguments = {"target_session_attrs": "read-write"} | arguments | conninfo_to_dict(given)
            given = "postgresql://"
        url = sa.make_url(given).set(drivername="postgresql+psycopg")
        # No overflow: such a connection is opened and closed for each request, just when the load is highest.
        pool = {"pool_size": 15, "max_overflow": 0, "pool_use_lifo": True}
        engine = sa.create_engine(url, connect_args=arguments, **pool)
        sa.event.listen(engine, "connect", accept_vectors)
        return _pinging(engine)
    if given and not given.startswith("sqlite:///"):
        raise UaceError("invalid_settings", "UACE_DATABASE_URL must start with postgresql://.")

    if given:
        path = Path(given.removeprefix("sqlite:///"))
        folder = PrivateFolder(path.parent, sqlite_files(path.name))
    else:
        path = settings.data_dir / "uace.db"
        folder = data_folder(settings.data_dir)
    folder.make_database(path.name)
    engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": 60})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: SqliteConnection, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        # Keep the write-ahead log short, so that a full disk needs little room to empty it.
        connection.execute("PRAGMA wal_autocheckpoint = 100")
        connection.execute("PRAGMA journal_size_limit = 500000")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA secure_delete = ON")  # A deleted job's thumbnails must not stay in free pages.

    return engine


def close(db: sa.Engine) -> None:
    """Disconnect. SQLite's write-ahead log is first moved into the database's file, so that a copy of it is whole."""
    checkpoint(db)
    db.dispose()


def checkpoint(db: sa.Engine) -> None:
    """Move SQLite's write-ahead log into the database's file, and free the log's space."""
    if sqlite_path(db):
        with db.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def sqlite_path(db: sa.Engine) -> Path | None:
    """Return the database's file, or None for Postgres."""
    return Path(str(db.url.database)) if db.dialect.name == "sqlite" else None


def _pinging(engine: sa.Engine) -> sa.Engine:
    """Make the engine ping a connection before use, as `pool_pre_ping` does, unless it was used moments ago.

    The ping is a third of the cost of a status poll.
    """

    @sa.event.listens_for(engine, "checkin")
    def note(_: object, entry: ConnectionPoolEntry) -> None:
        entry.info["answered"] = time.monotonic()

    @sa.event.listens_for(engine, "checkout")
    def ping_if_idle(connection: Any, entry: ConnectionPoolEntry, _: object) -> None:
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


def insert_all(connection: sa.Connection, table: sa.Table, rows: Iterable[Mapping[str, Any]]) -> None:
    """Insert the rows in batches, so that only a few are in memory at a time. Each must have every column."""
    remaining = iter(rows)
    while batch := list(islice(remaining, _ROWS_PER_INSERT)):
        connection.execute(table.insert(), batch)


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


def is_full(error: Exception) -> bool:
    """Return whether one of the `OUTAGE` exceptions was caused by a full disk."""
    cause = getattr(error, "orig", None)
    if getattr(cause, "sqlstate", None) == "53100":
        return True
    return getattr(cause, "sqlite_errorname", None) in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")


def full_error() -> UaceError:
    return UaceError("storage_full", "The database's disk is full. Delete old jobs, or ask the operator to free space.")


def outage_error(error: Exception) -> UaceError:
    """Turn one of the `OUTAGE` exceptions into an error for the user."""
    if is_full(error):
        return full_error()
    return UaceError("database_unavailable", "The database did not answer. Try again shortly.")
