"""What was computed from a user's images goes with the last job that used those images."""

import io
import threading
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.servers import until
from tests.support.samples import TINY_MODEL, finish, parts, work_of, zipped
from tests.support.servers import Stack
from uace import UaceError
from uace.contract.jobs import Progress
from uace.networks.cache import Cache, digest
from uace.running.splitting import Split
from uace.running.work import Work
from uace.storage import cache_upkeep
from uace_service import forgetting, reconciler
from uace_service.store import jobs, leases, shards, tables
from uace_service.store.artifacts import Content
from uace_service.store.database import now
from uace_workers import supervisor
from uace_workers.launcher import Launcher


def queue(backend, owner="local", **files):
    """Queue a job with these bytes as its parts. No worker will run it."""
    options = work_of(**parts())[1].options
    contents = {part: Content.of(io.BytesIO(content)) for part, content in files.items()}
    submission = jobs.Submission(owner, "explanation", options, contents, None, "", None)
    job, _ = jobs.create(backend.db, backend.blobs, submission, backend.settings)
    inputs = {part: content.id for part, content in contents.items()}
    return Work(owner, inputs, options, backend.settings, id=job.id)


def compute(work, images, identity="an encoder"):
    """Get a number for each image through the cache, under a kind that the service does not know. Count the misses."""
    cached = Cache.of(work).lookup("a_new_kind", identity, [digest(bytes([image])) for image in images])
    missing = np.flatnonzero(~cached.known).tolist()
    if missing:
        cached.add(missing, {"image": np.array(images)[missing]})
        cached.save()
    assert cached.arrays["image"].tolist() == list(images)
    return len(missing)


def cached_files(settings):
    return sorted(entry.key for entry in cache_upkeep.open_cache(settings).entries("cache"))


def cached_images(settings):
    """List each image that any file of the cache has a row for."""
    cache = cache_upkeep.open_cache(settings)
    content = b"".join(cache.read(key, 10**6) for key in cached_files(settings))
    return [image for image in range(256) if digest(bytes([image])) in content]


def delete(backend, work):
    forgetting.delete_job(backend, work.owner, work.id)


def with_settings(backend, **changes):
    return replace(backend, settings=backend.settings.model_copy(update=changes))


def test_each_image_goes_with_the_last_job_that_used_it(backend):
    first = queue(backend, dataset=b"images 0 to 29")
    second = queue(backend, dataset=b"images 20 to 39")
    others = queue(backend, "bob", dataset=b"images 0 to 29")
    assert [compute(first, range(30)), compute(second, range(20, 40)), compute(others, [99])] == [30, 10, 1]
    assert Cache.of(second).lookup("a_new_kind", "an encoder", [digest(bytes([20]))]).hit.all()

    delete(backend, first)
    assert cached_images(backend.settings) == [*range(20, 40), 99]
    assert compute(second, range(20, 40)) == 0
    delete(backend, second)
    assert cached_images(backend.settings) == [99]


def test_jobs_with_one_dataset_share_its_files_and_a_models_outputs_go_with_the_model(backend):
    first = queue(backend, dataset=b"images", model=b"old", concepts=b"red")
    compute(first, [1, 2])
    compute(first, [3], identity=[first.inputs["model"]])
    before = cached_files(backend.settings)
    second = queue(backend, dataset=b"images", model=b"new", concepts=b"blue")
    assert compute(second, [1, 2]) == 0
    assert cached_files(backend.settings) == before

    waiting = queue(backend, dataset=b"images")
    delete(backend, first)
    delete(backend, second)
    assert cached_images(backend.settings) == [1, 2]
    delete(backend, waiting)
    assert cached_files(backend.settings) == []


@pytest.mark.parametrize("part", ["examples", "materials", "masks", "background"])
def test_images_of_other_parts_go_although_the_dataset_stays(backend, part):
    first = queue(backend, dataset=b"images", **{part: b"more images"})
    second = queue(backend, dataset=b"images")
    assert [compute(first, [1, 2, 3]), compute(second, [1, 2])] == [3, 0]
    delete(backend, first)
    assert cached_images(backend.settings) == [1, 2]


def test_a_job_with_no_images_leaves_nothing_either(backend):
    work = queue(backend, activations=b"numbers", concepts=b"red")
    compute(work, [1])
    delete(backend, work)
    assert cached_files(backend.settings) == []


def test_retention_takes_the_cache_of_failed_and_cancelled_jobs(backend):
    failed, cancelled, waiting = (queue(backend, dataset=bytes([number])) for number in range(3))
    for number, work in enumerate((failed, cancelled, waiting)):
        compute(work, [number])
    leases.fail(backend.db, jobs.claim(backend.db, failed.id, backend.settings), UaceError("invalid_model", "No."))
    jobs.cancel(backend.db, "local", cancelled.id)
    backend = with_settings(backend, retention_days=2)
    reconciler.clean_up(backend)
    assert cached_images(backend.settings) == [0, 1, 2]

    with backend.db.begin() as connection:
        ended = tables.jobs.update().where(tables.jobs.c.finished_at.is_not(None))
        connection.execute(ended.values(finished_at=now(-3 * 86400)))
    reconciler.clean_up(backend)
    assert cached_images(backend.settings) == [2]


@pytest.mark.parametrize("is_shard", [False, True])
def test_a_worker_removes_what_its_job_wrote_after_a_purge(backend, monkeypatch, is_shard):
    work = queue(backend, dataset=b"images")
    if is_shard:
        claim = jobs.claim(backend.db, work.id, backend.settings)
        progress = Progress(stage="images", done=0, total=1)
        shards.split(backend.db, claim, Split([{"at": 0}], progress, claim.spent))

    def purge_and_write(_, claim, *__):
        assert bool(claim.task) == is_shard
        forgetting.purge(backend, "local")
        compute(work, [1])
        backend.blobs.put(f"shards/local/{work.id}/1-1-0", io.BytesIO(b"packed images"))
        written.extend(backend.blobs.entries(""))

    written = []
    monkeypatch.setattr(supervisor, "_compute", purge_and_write)
    supervisor.run_next_job(backend, Launcher(0), threading.Event())
    assert (len(written), backend.blobs.entries("")) == (2, [])


def test_the_reconciler_removes_the_cache_files_of_earlier_releases(backend):
    for name in (f"{'a' * 64}-1-{'b' * 64}", f"{'a' * 64}-1-{'c' * 12}-{'b' * 64}"):
        backend.blobs.put(f"cache/local/image_embeddings/{name}", io.BytesIO(b"rows"))
    backend.blobs.put("cache/another-program/notes.txt", io.BytesIO(b"not ours"))
    reconciler.clean_up(backend)
    assert cached_files(backend.settings) == ["cache/another-program/notes.txt"]


def test_a_service_leaves_what_local_runs_cached_in_the_same_folder(backend, tmp_path):
    service = with_settings(backend, cache_dir=tmp_path / "shared")
    served = queue(service, dataset=b"served")
    compute(replace(served, inputs={"dataset": "sha256:" + "0" * 64}, is_local=True), [1])
    compute(served, [2])
    assert cached_images(service.settings) == [1, 2]
    delete(service, served)
    reconciler.clean_up(service)
    assert cached_images(service.settings) == [1]


def test_a_worker_cleans_a_cache_folder_that_no_api_reaches(tmp_path):
    with Stack(tmp_path, cache_dir=str(tmp_path / "disk")) as stack:
        assert stack.run("migrate").returncode == 0
        backend = stack.backend
        work = queue(backend, dataset=b"images")
        compute(work, [1])
        jobs.delete(backend.db, backend.blobs, "local", work.id)
        assert cached_images(backend.settings) == [1]
        stack.spawn("worker")
        until(lambda: not cached_files(backend.settings))


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
def test_a_deleted_jobs_rows_do_not_stay_in_the_sqlite_file(backend):
    job_id = finish(backend, **parts())
    with backend.db.begin() as connection:
        connection.execute(tables.thumbnails.insert().values(job_id=job_id, position=0, name="a", jpeg=b"JPEG" * 5000))
    backend.db.dispose()
    assert b"JPEG" * 10 in (backend.settings.data_dir / "uace.db").read_bytes()
    forgetting.delete_job(backend, "local", job_id)
    backend.db.dispose()
    assert b"JPEG" * 10 not in (backend.settings.data_dir / "uace.db").read_bytes()


def test_real_jobs_share_their_work_and_leave_no_file(tmp_path, some_scenes, tiny_checkpoint):
    def stored(owner):
        return [path for path in (tmp_path / "data/files").glob(f"*/{owner}/**/*") if path.is_file()]

    def run(start, end):
        options = {"model": TINY_MODEL, "encoder": "demo", "edits": [{"name": "grey", "kind": "grey"}]}
        job_id = stack.submit(options, model=tiny_checkpoint, dataset=zipped(some_scenes(start, end)), concepts=b"red")
        use = stack.report(job_id)["provenance"]["cache"]
        return job_id, [use[kind]["misses"] for kind in ("image_embeddings", "classifier_outputs", "edited_outputs")]

    with Stack(tmp_path) as stack:
        stack.start()
        first, _ = run(0, 30)
        second, misses = run(20, 40)
        assert misses == [10, 10, 10]
        stack.http.delete(f"/explanations/{first}")
        third, misses = run(15, 40)
        assert misses == [5, 5, 5]
        assert {"thumbnails", "edit_examples", "classifiers"} < {path.parent.name for path in stored("local")}
        stack.http.delete(f"/explanations/{second}")
        stack.http.delete(f"/explanations/{third}")
        assert stored("local") == []

        run(0, 10)
        stack.http.post("/artifacts", files={"file": b"kept"})
        others = finish(stack.backend, owner="bob", **parts())
        assert stack.http.delete("/owner/data").status_code == 204
        assert (stored("local"), jobs.ids_of(stack.backend.db, "local")) == ([], [])
        assert (len(stored("bob")), jobs.ids_of(stack.backend.db, "bob")) == (2, [others])
        assert [stack.run("purge", owner).returncode for owner in ("..", "bob")] == [1, 0]
        assert (stored("bob"), jobs.ids_of(stack.backend.db, "bob")) == ([], [])
