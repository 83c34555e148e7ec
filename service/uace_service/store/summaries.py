"""Storing each succeeded job's summary, the one JSON document that jobs of every kind have."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from uace.contract.decisions import Gate
from uace.errors import UaceError
from uace_service.store.tables import summaries


def write(connection: sa.Connection, job_id: str, document: dict[str, Any]) -> None:
    connection.execute(summaries.insert().values(job_id=job_id, summary=document))


def read(connection: sa.Connection, job_id: str) -> dict[str, Any]:
    """Read the job's summary, or raise if the job is gone. Call this after reading other rows, to detect a deletion."""
    document = connection.scalar(sa.select(summaries.c.summary).where(summaries.c.job_id == job_id))
    if document is None:
        raise UaceError("not_found", "The job has just been deleted.", "id")
    return document


def set_gate(connection: sa.Connection, job_id: str, gate: Gate | None) -> None:
    document = read(connection, job_id) | {"gate": gate.model_dump(mode="json") if gate else None}
    connection.execute(summaries.update().where(summaries.c.job_id == job_id).values(summary=document))


def read_gates(db: sa.Engine, job_ids: Sequence[str]) -> dict[str, Gate]:
    query = sa.select(summaries.c.job_id, summaries.c.summary["gate"]).where(summaries.c.job_id.in_(job_ids))
    with db.connect() as connection:
        return {job_id: Gate.model_validate(gate) for job_id, gate in connection.execute(query) if gate}
