"""A succeeded explanation, read from the database."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

import sqlalchemy as sa
from numpy.typing import NDArray

from uace.contract.report import Concept
from uace.results.finished import FinishedJob
from uace.results.records import ClassColumns, Measured, Summary
from uace.stats.columns import Floats
from uace_service.store import listing, measurements, results, summaries
from uace_service.store.database import OUTAGE, outage_error

log = logging.getLogger(__name__)


@contextmanager
def _reading(db: sa.Engine) -> Iterator[sa.Connection]:
    """Connect for one read. An outage is raised as a `UaceError`, since gates and reports do not import SQLAlchemy."""
    try:
        with db.connect() as connection:
            yield connection
    except OUTAGE as error:
        log.warning("The database failed: %s", error)
        raise outage_error(error) from error


class StoredJob(FinishedJob):
    """A finished job that is read from the database.

    It holds no connection between reads, so a long computation or a slow client does not tie one up.
    """

    def __init__(
        self, db: sa.Engine, owner: str, job_id: str, before_reading: Callable[[], None] = lambda: None
    ) -> None:
        """Open the job, or raise unless it is this owner's and has succeeded.

        `before_reading` is called before each read, and may raise to end the work.
        """
        self._db = db
        self._owner = owner
        self.id = job_id
        self._before_reading = before_reading
        with self._connect() as connection:
            job = listing.get_succeeded(connection, owner, job_id, "explanation")
            self.concepts = results.read_concept_names(connection, job_id)
            self.summary = Summary.model_validate(summaries.read(connection, job_id))
            self.summary.file_names = listing.file_names_of(connection, job_id)
        assert job.finished_at
        self.finished_at = job.finished_at

    @classmethod
    def as_baseline(cls, db: sa.Engine, owner: str, job_id: str) -> Self:
        """Open the job as an `unchanged` rule's baseline. If it does not exist, the error points at the rules."""
        with _reading(db) as connection:
            listing.check_baseline(connection, owner, job_id)
        return cls(db, owner, job_id)

    def _connect(self) -> AbstractContextManager[sa.Connection]:
        self._before_reading()
        return _reading(self._db)

    def _check_not_deleted(self, connection: sa.Connection) -> None:
        """Raise if the job has been deleted. Without this check, deleted rows would look as if never stored."""
        listing.get(connection, self._owner, self.id)

    def stored_columns(self, kind: Measured, positions: Sequence[int]) -> dict[int, NDArray[Any]]:
        with self._connect() as connection:
            found = measurements.read(connection, self.id, kind, positions)
            if len(found) < len(set(positions)):
                self._check_not_deleted(connection)
        return found

    def stored_positions(self, kind: Measured) -> set[int]:
        with self._connect() as connection:
            found = measurements.positions(connection, self.id, kind)
            self._check_not_deleted(connection)
        return found

    def classes(self, method: str, indices: Sequence[int]) -> list[ClassColumns]:
        with self._connect() as connection:
            found = {entry.class_index: entry for entry in results.read_classes(connection, self.id, method, indices)}
            if len(found) < len(set(indices)):
                self._check_not_deleted(connection)
        return [found[index] for index in indices]

    def alignments(self) -> Floats:
        with self._connect() as connection:
            found = results.read_alignments(connection, self.id)
            self._check_not_deleted(connection)
        return found

    def describe_concepts(self, positions: Sequence[int] | None) -> list[Concept]:
        with self._connect() as connection:
            found = results.read_concepts(connection, self.id, positions)
            self._check_not_deleted(connection)
        return found

    def thumbnails(self, names: Collection[str]) -> dict[str, bytes]:
        with self._connect() as connection:
            found = measurements.read_thumbnails(connection, self.id, names)
            self._check_not_deleted(connection)
        return found

    def thumbnail_names(self) -> list[str]:
        with self._connect() as connection:
            found = measurements.thumbnail_names(connection, self.id)
            self._check_not_deleted(connection)
        return found

    def baseline(self, job_id: str) -> FinishedJob:
        return self.as_baseline(self._db, self._owner, job_id)
