"""Writing and reading an explanation's results."""

from collections.abc import Collection
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from uace.contract.report import Concept, Driver
from uace.results.records import ClassColumns, Results, Summary
from uace_service.store import measurements, summaries
from uace_service.store.arrays import pack, unpack
from uace_service.store.database import insert_all
from uace_service.store.tables import class_results, concepts


def write(connection: sa.Connection, job_id: str, results: Results) -> None:
    summaries.write(connection, job_id, results.summary.model_dump(mode="json"))
    # Positions start at 1, like the subscripts of the Postgres arrays that they index.
    listed = [{"job_id": job_id, "position": at, **c.model_dump()} for at, c in enumerate(results.concepts, 1)]
    insert_all(connection, concepts, listed)
    insert_all(connection, class_results, (_to_row(job_id, entry, results.summary) for entry in results.classes))
    measurements.write(connection, job_id, results.measurements, results.thumbnails)


def _to_row(job_id: str, entry: ClassColumns, summary: Summary) -> dict[str, Any]:
    return {
        "job_id": job_id,
        "method": entry.method,
        "class_index": entry.class_index,
        "class_name": summary.classes[entry.class_index],
        "r2": entry.r2,
        "explained": entry.explained,
        "hyperparameters": entry.hyperparameters,
        "mean": entry.mean,
        "variance": entry.variance,
        "columns": pack(entry.kept_columns),
        "drivers": None if entry.drivers is None else [driver.model_dump(mode="json") for driver in entry.drivers],
    }


def read_concept_names(connection: sa.Connection, job_id: str) -> list[str]:
    query = sa.select(concepts.c.name).where(concepts.c.job_id == job_id).order_by(concepts.c.position)
    return list(connection.scalars(query))


def read_alignments(connection: sa.Connection, job_id: str) -> NDArray[np.float64]:
    query = sa.select(concepts.c.alignment).where(concepts.c.job_id == job_id).order_by(concepts.c.position)
    return np.array(connection.scalars(query).all())


def read_concepts(connection: sa.Connection, job_id: str, positions: Collection[int] | None) -> list[Concept]:
    """Read the concepts at these positions, or with None all of them, in list order."""
    query = sa.select(concepts).where(concepts.c.job_id == job_id).order_by(concepts.c.position)
    if positions is not None:
        query = query.where(concepts.c.position.in_([position + 1 for position in positions]))
    return [Concept.model_validate(row._asdict()) for row in connection.execute(query)]


def read_classes(connection: sa.Connection, job_id: str, method: str, indices: Collection[int]) -> list[ClassColumns]:
    """Read a method's results for these classes, in the order of their indices."""
    query = sa.select(class_results).where(class_results.c.job_id == job_id, class_results.c.method == method)
    query = query.where(class_results.c.class_index.in_(indices))
    return [
        ClassColumns(
            method=method,
            class_index=row.class_index,
            r2=row.r2,
            explained=row.explained,
            hyperparameters=row.hyperparameters,
            mean=row.mean,
            variance=row.variance,
            kept_columns=unpack(row.columns),
            kept_groups=None if row.groups is None else unpack(row.groups),
            drivers=None if row.drivers is None else list(map(Driver.model_validate, row.drivers)),
        )
        for row in connection.execute(query.order_by(class_results.c.class_index))
    ]
