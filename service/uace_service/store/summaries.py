"""The one JSON document that every succeeded job has, whatever its kind."""

from typing import Any

import sqlalchemy as sa

from uace.errors import UaceError
from uace_service.store.tables import summaries


def write(connection: sa.Connection, job_id: str, document: dict[str, Any]) -> None:
    connection.execute(summaries.insert().values(job_id=job_id, summary=document))


def read(connection: sa.Connection, job_id: str) -> dict[str, Any]:
    """Read the job's document. Call this after reading its other rows: if it is still here, they were whole."""
    document = connection.scalar(sa.select(summaries.c.summary).where(summaries.c.job_id == job_id))
    if document is None:
        raise UaceError("not_found", "The job has just been deleted.", "id")
    return document
