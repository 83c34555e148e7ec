"""Marks: a person's answers to "does this image show the concept?".

A mark belongs to an owner and to an image's pixels, not to a job or a file name. So each of the owner's jobs that has
the image sees it, and it is deleted with the last of them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from uace.errors import UaceError, quote_some
from uace.names import tidy
from uace.results.finished import FinishedJob
from uace_service.store import measurements, tables
from uace_service.store.database import insert
from uace_service.store.tables import job_inputs, marks

_DATASET_IS_IN_USE = sa.exists().where(job_inputs.c.owner == marks.c.owner, job_inputs.c.artifact_id == marks.c.dataset)


def _key(concept: str) -> str:
    return tidy(concept).casefold()


def _pixels_by_name(job: FinishedJob) -> dict[str, str]:
    if job.pixels is None:
        return {}
    return {name: digest.hex() for name, digest in zip(job.images, job.pixels, strict=True)}


def read(db: sa.Engine, owner: str, job: FinishedJob, concepts: Iterable[str]) -> dict[str, dict[str, bool | None]]:
    """Return the marks on the job's images, by concept and then by image name. None means "cannot tell"."""
    with db.connect() as connection:
        rows = connection.execute(sa.select(marks).where(marks.c.owner == owner).order_by(marks.c.pixels)).all()
    names = {pixels: name for name, pixels in _pixels_by_name(job).items()}
    found: dict[str, dict[str, bool | None]] = defaultdict(dict)
    for row in rows:
        if row.pixels in names:
            found[row.concept][names[row.pixels]] = row.present
    return {concept: found[_key(concept)] for concept in concepts}


def write(db: sa.Engine, owner: str, job: FinishedJob, concept: str, given: Mapping[str, bool | None]) -> None:
    """Store marks on the job's images, by name. Marks on other images stay as they are."""
    pixels = _pixels_by_name(job)
    if unknown := [name for name in given if name not in pixels]:
        raise UaceError("unknown_image", f"The job used no image {quote_some(unknown)}.")
    with db.begin() as connection:
        for name in sorted(given, key=pixels.__getitem__):  # In one order, so that two requests cannot deadlock.
            values = {"present": given[name], "dataset": job.summary.provenance.inputs["dataset"]}
            new = insert(connection, marks).values(owner=owner, concept=_key(concept), pixels=pixels[name], **values)
            connection.execute(new.on_conflict_do_update(index_elements=["owner", "concept", "pixels"], set_=values))


def forget_unused(db: sa.Engine, owner: str = "") -> None:
    """Delete the marks on images that no job has any more: one owner's, or by default everyone's.

    A mark names one dataset that holds its image. When no job has that dataset, the mark moves to another that holds
    the image, and it is deleted only if there is none.
    """
    query = sa.select(marks.c.owner, marks.c.dataset, marks.c.pixels).where(~_DATASET_IS_IN_USE)
    unused: dict[tuple[str, str], set[str]] = defaultdict(set)
    with db.connect() as connection:
        for row in connection.execute(query.where(marks.c.owner == owner) if owner else query):
            unused[row.owner, row.dataset].add(row.pixels)
    for (its_owner, dataset), images in unused.items():
        these = (marks.c.owner == its_owner) & (marks.c.dataset == dataset)
        with db.begin() as connection:
            for other_dataset, job_id in _fullest_jobs(connection, its_owner).items():
                stored = measurements.read(connection, job_id, "pixels", [0])
                if shared := images & {digest.tobytes().hex() for column in stored.values() for digest in column}:
                    moved = marks.update().where(these, marks.c.pixels.in_(shared))
                    connection.execute(moved.values(dataset=other_dataset))
                    images.difference_update(shared)
                if not images:
                    break
            connection.execute(marks.delete().where(these, marks.c.pixels.in_(images), ~_DATASET_IS_IN_USE))


def _fullest_jobs(connection: sa.Connection, owner: str) -> dict[str, str]:
    """Return, for each of the owner's datasets, the id of the finished job that read the most of its images."""
    stored = tables.measurements
    query = sa.select(job_inputs.c.artifact_id, job_inputs.c.job_id)
    query = query.join(stored, (stored.c.job_id == job_inputs.c.job_id) & (stored.c.kind == "pixels"))
    query = query.where(job_inputs.c.owner == owner, job_inputs.c.part == "dataset")
    return {row.artifact_id: row.job_id for row in connection.execute(query.order_by(sa.func.length(stored.c.content)))}
