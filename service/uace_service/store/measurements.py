"""A job's values for each image. Each row stores one column of numbers, so that a gate reads only what it needs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from numpy.typing import NDArray

from uace.results.records import ImageColumns, Measured
from uace_service.store.arrays import pack, unpack
from uace_service.store.database import insert_all
from uace_service.store.tables import measurements, thumbnails

_KEYS_A_QUERY = 5000


def write(connection: sa.Connection, job_id: str, columns: ImageColumns, pictures: Mapping[str, bytes]) -> None:
    rows = (
        {"job_id": job_id, "kind": kind, "position": position, "content": pack(array)}
        for (kind, position), array in columns.items()
    )
    insert_all(connection, measurements, rows)
    jpegs = (
        {"job_id": job_id, "position": position, "name": name, "jpeg": jpeg}
        for position, (name, jpeg) in enumerate(pictures.items())
    )
    insert_all(connection, thumbnails, jpegs)


def positions(connection: sa.Connection, job_id: str, kind: Measured) -> set[int]:
    query = sa.select(measurements.c.position).where(measurements.c.job_id == job_id, measurements.c.kind == kind)
    return set(connection.scalars(query))


def read(connection: sa.Connection, job_id: str, kind: Measured, wanted: Sequence[int]) -> dict[int, NDArray[Any]]:
    """Read the columns of this kind, by position, leaving out any of `wanted` that the job did not keep."""
    query = sa.select(measurements).where(measurements.c.job_id == job_id, measurements.c.kind == kind)
    return {
        row.position: unpack(row.content)
        for start in range(0, len(wanted), _KEYS_A_QUERY)
        for row in connection.execute(query.where(measurements.c.position.in_(wanted[start : start + _KEYS_A_QUERY])))
    }


def read_thumbnails(connection: sa.Connection, job_id: str, names: Collection[str]) -> dict[str, bytes]:
    query = sa.select(thumbnails).where(thumbnails.c.job_id == job_id)
    if len(names) < _KEYS_A_QUERY:
        query = query.where(thumbnails.c.name.in_(list(names)))
    wanted = set(names)
    return {row.name: row.jpeg for row in connection.execute(query) if row.name in wanted}


def thumbnail_names(connection: sa.Connection, job_id: str) -> list[str]:
    query = sa.select(thumbnails.c.name).where(thumbnails.c.job_id == job_id).order_by(thumbnails.c.position)
    return list(connection.scalars(query))
