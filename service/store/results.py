"""Writing and reading a job's numbers."""

import io
from collections.abc import Collection
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from service.results import ClassColumns, Results, Summary, or_none
from service.store.tables import class_results, concepts, summaries
from uace.contract.report import Concept

_NUMBERS_A_BATCH = 200_000


def write(connection: sa.Connection, job_id: str, results: Results) -> None:
    connection.execute(summaries.insert().values(job_id=job_id, summary=results.summary.model_dump(mode="json")))
    # Positions start at 1, like the subscripts of the Postgres arrays that they index.
    listed = [{"job_id": job_id, "position": at, **c.model_dump()} for at, c in enumerate(results.concepts, 1)]
    connection.execute(concepts.insert(), listed)
    step = max(1, _NUMBERS_A_BATCH // len(listed))
    for start in range(0, len(results.classes), step):
        batch = results.classes[start : start + step]
        connection.execute(class_results.insert(), [_to_row(job_id, entry, results.summary) for entry in batch])


def _pack(table: NDArray[np.void]) -> bytes:
    packed = io.BytesIO()
    np.save(packed, table)
    return packed.getvalue()


def _to_row(job_id: str, entry: ClassColumns, summary: Summary) -> dict[str, Any]:
    return vars(entry) | {
        "job_id": job_id,
        "class_name": summary.classes[entry.class_index],
        "mean": entry.mean.tolist(),
        "variance": None if entry.variance is None else list(map(or_none, entry.variance.tolist())),
        "columns": _pack(entry.columns),
        "groups": None if entry.groups is None else _pack(entry.groups),
    }


def read_overview(db: sa.Engine, job_id: str) -> tuple[Summary, list[Concept]] | None:
    listed = sa.select(concepts).where(concepts.c.job_id == job_id).order_by(concepts.c.position)
    with db.connect() as connection:
        rows = connection.execute(listed).all()
        summary = connection.scalar(sa.select(summaries.c.summary).where(summaries.c.job_id == job_id))
    if summary is None or not rows:
        return None
    return Summary.model_validate(summary), [Concept.model_validate(row._asdict()) for row in rows]


def read_classes(db: sa.Engine, job_id: str, method: str, indices: Collection[int]) -> list[ClassColumns]:
    """In index order."""
    query = sa.select(class_results).where(class_results.c.job_id == job_id, class_results.c.method == method)
    query = query.where(class_results.c.class_index.in_(indices))
    with db.connect() as connection:
        return [
            ClassColumns(
                method=method,
                class_index=row.class_index,
                r2=row.r2,
                explained=row.explained,
                hyperparameters=row.hyperparameters,
                mean=np.array(row.mean, dtype=np.float64),
                variance=None if row.variance is None else np.array(row.variance, dtype=np.float64),
                columns=np.load(io.BytesIO(row.columns)),
                groups=None if row.groups is None else np.load(io.BytesIO(row.groups)),
            )
            for row in connection.execute(query.order_by(class_results.c.class_index))
        ]
