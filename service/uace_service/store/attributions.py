"""Writing and reading an attribution's results."""

import sqlalchemy as sa

from uace.contract.attributions import AttributionReport, ImageAttribution
from uace.contract.jobs import Job
from uace.errors import UaceError
from uace_service.results import Attributions
from uace_service.store import listing
from uace_service.store.tables import attributed_images, summaries


def write(connection: sa.Connection, job_id: str, results: Attributions) -> None:
    outline = results.report.model_dump(mode="json", exclude={"id", "images"})
    connection.execute(summaries.insert().values(job_id=job_id, summary=outline))
    for position, (image, jpeg) in enumerate(zip(results.report.images, results.pictures, strict=True)):
        row = {"job_id": job_id, "position": position, "result": image.model_dump(mode="json"), "jpeg": jpeg}
        connection.execute(attributed_images.insert(), row)


def read(db: sa.Engine, owner: str, job_id: str) -> tuple[Job, Attributions]:
    images = sa.select(attributed_images).where(attributed_images.c.job_id == job_id)
    with db.connect() as connection:
        listing.check_succeeded(job := listing.get(connection, owner, job_id, "attribution"))
        rows = connection.execute(images.order_by(attributed_images.c.position)).all()
        outline = connection.scalar(sa.select(summaries.c.summary).where(summaries.c.job_id == job_id))
    if outline is None:
        raise UaceError("not_found", "The job has just been deleted.", "id")
    report = AttributionReport(**outline, id=job_id, images=[ImageAttribution(**row.result) for row in rows])
    return job, Attributions(report, [row.jpeg for row in rows])
