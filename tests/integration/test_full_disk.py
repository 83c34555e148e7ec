"""A service whose database and files are on a disk that fills."""

import os
import re
import shutil

import numpy as np
import pytest
import sqlalchemy as sa

from benchmarks.servers import until
from tests.support.disks import fill, small_disk
from tests.support.samples import finish, parts, planted, problem
from tests.support.servers import Stack
from uace.networks.cache import Cache, digest
from uace_service import forgetting, reconciler
from uace_service.backend import open_backend
from uace_service.settings import ServiceSettings
from uace_service.store import jobs, schema, spare_room, tables


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "data", 20) as folder:
        yield folder


def upload(stack, size):
    return stack.http.post("/artifacts", files={"file": os.urandom(size)})


def test_uploads_are_refused_before_the_reserve_is_gone(tmp_path, disk):
    with Stack(tmp_path, reserve_bytes="5MB") as stack:
        stack.start(worker=False)
        until((disk / "uace.db-spare").exists)
        statuses = [upload(stack, 2_000_000).status_code for _ in range(9)]
        assert statuses == [201] * 7 + [507] * 2
        assert 5_000_000 <= shutil.disk_usage(disk).free < 7_000_000
        assert stack.http.get("/readyz").is_success

        (disk / "other").write_bytes(bytes(2_000_000))
        assert "disk is full" in problem(stack.http.get("/readyz"), 503)["detail"]
        assert problem(stack.post(**parts()), 507)["code"] == "storage_full"


def test_the_cache_leaves_room_for_uploads(disk):
    cache = Cache("local", ServiceSettings(data_dir=disk))
    for number in range(30):
        cached = cache.lookup("rows", number, [digest(b"")])
        cached.add([0], {"megabyte": np.zeros((1, 10**6), np.uint8)})
        cached.save()
    assert 10_000_000 < shutil.disk_usage(disk).free < 12_000_000
    assert cache.lookup("rows", 29, [digest(b"")]).known.all()


def test_an_upload_is_refused_before_it_fills_the_temporary_folder(tmp_path):
    with small_disk(tmp_path / "small", 4) as small, Stack(tmp_path, environment={"TMPDIR": str(small)}) as stack:
        stack.start(worker=False)
        # This would fit, but not with 5% to spare.
        assert [upload(stack, size).status_code for size in (4_050_000, 3_800_000)] == [507, 201]


def test_on_a_full_disk_jobs_end_checks_fail_and_deletion_works(tmp_path, disk):
    with Stack(tmp_path) as stack:
        http = stack.start().http
        done = [finish(stack.backend, **parts(planted(seed=seed))) for seed in range(4)]
        finish(stack.backend, owner="bob", **parts())
        artifact = upload(stack, 1000).json()["id"]
        (child,) = until(stack.children)
        child.suspend()
        running, queued = stack.submit(**parts()), stack.submit(**parts())
        stack.wait(running, lambda job: job["attempt"])

        filler = fill(disk)
        assert http.post(f"/explanations/{queued}/cancel").json()["status"] == "cancelled"
        fill(disk)
        assert problem(upload(stack, 1000), 507)["code"] == "storage_full"
        assert "disk is full" in problem(http.get("/readyz"), 503)["detail"]
        assert "disk is full" in stack.run("check").stderr
        assert http.get("/readyz?for=traffic").is_success
        assert stack.wait(running, seconds=60)["error"]["code"] == "storage_full"
        assert stack.report(done[0])["methods"]

        for path in (f"/explanations/{done[0]}", f"/explanations/{done[1]}", f"/artifacts/{artifact}", "/owner/data"):
            fill(disk)  # The other program takes all that each deletion frees.
            assert http.delete(path).status_code == 204, path
        assert http.get("/jobs").json()["items"] == []

        stack.api.terminate()
        assert stack.api.wait(30) == 0
        stack.backend.db.dispose()
        fill(disk)
        assert stack.run("purge", "bob").returncode == 0
        assert [path for path in (disk / "files").rglob("*") if path.is_file()] == []
        fill(disk)
        stack.start()

        filler.unlink()
        assert http.get("/readyz").is_success
        assert stack.report(stack.submit(**parts()))["methods"]


def test_a_result_that_does_not_fit_fails_its_job_and_queued_jobs_run_when_there_is_room(tmp_path, disk):
    with Stack(tmp_path) as stack:
        stack.start(worker=False)
        until((disk / "uace.db-spare").exists)
        log = tmp_path / "log"
        large = stack.submit(**parts(planted(n=5000, k=100), [f"c{k}" for k in range(100)]))
        filler = fill(disk)
        os.truncate(filler, filler.stat().st_size - 1_500_000)
        worker = stack.spawn("worker")
        assert stack.wait(large)["error"]["code"] == "storage_full"
        until(lambda: shutil.disk_usage(disk).free > 1_200_000)  # The failed write keeps no space.

        worker.terminate()
        worker.wait(30)
        queued = stack.submit(**parts())
        spare_room.shrink_log(stack.backend.db)
        fill(disk)
        logged = len(log.read_text())
        stack.spawn("worker")
        until(lambda: re.search(r'"logger": "(celery|uace_workers)[^\n]*disk is full', log.read_text()[logged:]))
        filler.unlink()
        assert stack.wait(queued, seconds=60)["status"] == "succeeded"


def test_a_result_larger_than_the_spare_file_is_deleted_at_once_and_erased_when_there_is_room(disk):
    backend = open_backend(ServiceSettings(data_dir=disk))
    schema.migrate(backend.db)
    spare_room.keep(backend.db)
    job_id = finish(backend, **parts())
    with backend.db.begin() as connection:
        picture = {"job_id": job_id, "position": 0, "name": "a", "jpeg": b"JPEG" * 1_000_000}
        connection.execute(tables.thumbnails.insert().values(picture))
    spare_room.shrink_log(backend.db)

    filler = fill(disk)
    forgetting.delete_job(backend, "local", job_id)
    assert (jobs.ids_of(backend.db, "local"), jobs.exists(backend.db, job_id)) == ([], False)
    assert backend.blobs.entries("") == []
    assert (disk / "uace.db-spare").stat().st_size == shutil.disk_usage(disk).total // 20

    filler.unlink()
    reconciler.clean_up(backend)
    with backend.db.connect() as connection:
        assert connection.execute(sa.select(tables.jobs)).all() == []
    backend.db.dispose()
    assert b"JPEG" * 10 not in (disk / "uace.db").read_bytes()
