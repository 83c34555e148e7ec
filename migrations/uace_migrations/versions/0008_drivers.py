"""Schema 8: each class's drivers and their view. The option `group_correlation` is gone."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0006"

POSTGRES_VIEW = """
CREATE VIEW drivers AS
SELECT r.job_id AS explanation_id, r.class_index, r.class_name, d.number AS driver, c.concept,
       (d.entry -> 'probabilities' ->> (c.place::int - 1))::float8 AS probability,
       (d.entry ->> 'weight')::float8 AS weight,
       (d.entry -> 'weight_interval' ->> 0)::float8 AS weight_low,
       (d.entry -> 'weight_interval' ->> 1)::float8 AS weight_high
FROM class_results r
CROSS JOIN LATERAL json_array_elements(r.drivers) WITH ORDINALITY AS d (entry, number)
CROSS JOIN LATERAL json_array_elements_text(d.entry -> 'concepts') WITH ORDINALITY AS c (concept, place)
"""
SQLITE_VIEW = """
CREATE VIEW drivers AS
SELECT r.job_id AS explanation_id, r.class_index, r.class_name, d.key + 1 AS driver, c.value AS concept,
       json_extract(d.value, '$.probabilities[' || c.key || ']') AS probability,
       json_extract(d.value, '$.weight') AS weight,
       json_extract(d.value, '$.weight_interval[0]') AS weight_low,
       json_extract(d.value, '$.weight_interval[1]') AS weight_high
FROM class_results r
CROSS JOIN json_each(r.drivers) AS d
CROSS JOIN json_each(d.value, '$.concepts') AS c
"""


def upgrade() -> None:
    connection = op.get_bind()
    op.add_column("class_results", sa.Column("drivers", sa.JSON))
    op.execute(POSTGRES_VIEW if connection.dialect.name == "postgresql" else SQLITE_VIEW)

    # A job's options are read again when it runs or is run again. Its report keeps its own copy.
    jobs = sa.table("jobs", sa.column("id"), sa.column("options", sa.JSON))
    for job_id in connection.scalars(sa.select(jobs.c.id)).all():
        options = connection.execute(sa.select(jobs.c.options).where(jobs.c.id == job_id)).scalar_one()
        if options.get("method_options", {}).get("uace", {}).pop("group_correlation", None):
            connection.execute(jobs.update().where(jobs.c.id == job_id).values(options=options))
