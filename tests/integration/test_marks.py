"""Whose marks are, and how long they last, on both databases."""

import sqlalchemy as sa

from tests.support.samples import finish, parts, refusal
from tests.support.site import NAMES, finished
from uace_service import forgetting, reconciler
from uace_service.backend import Backend
from uace_service.store import drafts, listing, marks, tables
from uace_service.store.database import now
from uace_service.store.stored_job import StoredJob


def read(backend, owner, job_id):
    return marks.read(backend.db, owner, StoredJob(backend.db, owner, job_id), ["watermark"])["watermark"]


def write(backend, owner, job_id, given):
    marks.write(backend.db, owner, StoredJob(backend.db, owner, job_id), "Watermark ", given)


def count(backend, table):
    with backend.db.connect() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def test_a_mark_follows_its_owners_image_and_goes_with_the_last_job_that_has_it(backend):
    renamed = [f"{row}.png" for row in range(10)]
    first, twin = (finished(backend, "ann", 0, NAMES[:20]) for _ in range(2))
    smaller = finished(backend, "ann", 0, renamed)
    foreign = finished(backend, "bob", 0, NAMES[:20])
    given = {NAMES[0]: True, NAMES[1]: False, NAMES[2]: None, NAMES[15]: True}
    write(backend, "ann", first, dict.fromkeys(given, False))
    write(backend, "ann", first, given)
    assert refusal(write, backend, "ann", smaller, given).code == "unknown_image"
    assert read(backend, "bob", foreign) == {}
    write(backend, "bob", foreign, {NAMES[0]: False})
    drafts.save(backend.db, first, "[]")

    forgetting.delete_job(backend, "ann", first)
    assert (read(backend, "ann", twin), count(backend, tables.rule_drafts)) == (given, 0)
    forgetting.delete_job(backend, "ann", twin)
    assert read(backend, "ann", smaller) == {"0.png": True, "1.png": False, "2.png": None}
    assert count(backend, tables.marks) == 3 + 1

    with backend.db.begin() as connection:
        connection.execute(tables.jobs.update().where(tables.jobs.c.id == smaller).values(finished_at=now(-3 * 86400)))
    settings = backend.settings.model_copy(update={"retention_days": 2})
    reconciler.clean_up(Backend(settings, backend.db, backend.broker, backend.blobs))
    assert (count(backend, tables.marks), read(backend, "bob", foreign)) == (1, {NAMES[0]: False})
    forgetting.purge(backend, "bob")
    assert count(backend, tables.marks) == 0


def test_a_typed_tag_may_be_a_key_or_a_value_in_any_case_and_spacing(backend):
    tags = [{"Project": "Über cats"}, {"project": "dogs"}, {"query": "a=b"}]
    cats, dogs, query = (finish(backend, {"tags": given}, "ann", **parts()) for given in tags)
    finish(backend, {"tags": tags[0]}, "bob", **parts())
    found = {
        "über  CATS": [cats],
        "project = über cats": [cats],
        "PROJECT": [dogs, cats],
        "a=b": [query],
        "query=a=b": [query],
        "query=dogs": [],
        "cats": [],
    }
    for typed, ids in found.items():
        assert [job.id for job in listing.page(backend.db, "ann", [], [], None, 9, typed_tag=typed).items] == ids
    assert listing.audits_among(backend.db, listing.page(backend.db, "ann", [], [], None, 9).items) == set()
