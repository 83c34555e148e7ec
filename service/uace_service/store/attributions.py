"""Writing and reading an attribution's results."""

import sqlalchemy as sa

from uace.contract.attributions import AttributionReport, ImageAttribution
from uace.results.records import Attributions
from uace_service.store import summaries
from uace_service.store.database import insert_all
from uace_service.store.tables import attributed_images


def write(connection: sa.Connection, job_id: str, results: Attributions) -> None:
    summaries.write(connection, job_id, results.report.model_dump(mode="json", exclude={"id", "images"}))
    rows = (
        {"job_id": job_id, "position": position, "result": image.model_dump(mode="json"), "jpeg": jpeg}
        for position, (image, jpeg) in enumerate(zip(results.report.images, results.pictures, strict=True))
    )
    insert_all(connection, attributed_images, rows)


def read(connection: sa.Connection, job_id: str) -> Attributions:
    query = sa.select(attributed_images).where(attributed_images.c.job_id == job_id)
    rows = connection.execute(query.order_by(attributed_images.c.position)).all()
    images = [ImageAttribution(**row.result) for row in rows]
    report = AttributionReport(**summaries.read(connection, job_id), id=job_id, images=images)
    return Attributions(report, [row.jpeg for row in rows])
