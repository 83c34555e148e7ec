"""One owner's jobs and files must not take the storage or the workers from the others, nor spoil its own jobs."""

import io
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from benchmarks.servers import until
from tests.support.attributing import SMALL
from tests.support.samples import finish, parts, planted, refusal, zipped
from tests.support.servers import Stack, gone
from uace import AttributionOptions, Options, UaceError
from uace.running.work import Work
from uace_service import forgetting, quota, reconciler
from uace_service.settings import ServiceSettings
from uace_service.store import artifacts, jobs, keys, listing, shards, tables, turns
from uace_service.store.database import now
from uace_service.submission import submit
from uace_workers import job_process
from uace_workers.launcher import Launcher
from uace_workers.supervisor import run_next_job
from uace_workers.time_sharing import TimeSharing


def with_settings(backend, **changes):
    return replace(backend, settings=backend.settings.model_copy(update=changes))


def queue(backend, owner, options=None, kind="explanation", **given):
    files = {part: io.BytesIO(content) for part, content in (given or parts()).items()}
    return submit(backend, owner, kind, files, options or Options(), None, {}).id


def stage(backend, owner, *files):
    quota.stage(backend, owner, [artifacts.Content.of(io.BytesIO(file)) for file in files])


def test_the_quota_counts_uploads_and_copies_and_the_cache_gets_what_is_left(backend):
    backend = with_settings(backend, max_owner_bytes=1000)
    active = queue(with_settings(backend, max_owner_bytes=10**6), "someone")
    backend.blobs.put(f"shards/ann/{active}/1-1-0", io.BytesIO(bytes(300)))
    for at, key in enumerate(["cache/bob/kind/a", "cache/ann/kind/old", "cache/ann/kind/new"]):
        backend.blobs.put(key, io.BytesIO(bytes(200)))
        os.utime(backend.settings.data_dir / "files" / key, (at + 1, at + 1))

    stage(backend, "ann", b"a" * 400)
    error = refusal(stage, backend, "ann", b"b" * 200, b"c" * 101)
    assert (error.code, "UACE_MAX_OWNER_BYTES" in error.detail) == ("quota_exceeded", True)
    stage(backend, "ann", b"a" * 400, b"c" * 100)  # A file that is here already costs nothing.
    stage(backend, "bob", b"a" * 800)
    reconciler.clean_cache(backend)
    assert sorted(entry.key for entry in backend.blobs.entries("cache")) == ["cache/ann/kind/new", "cache/bob/kind/a"]


def test_concurrent_uploads_cannot_pass_the_quota_together(backend):
    backend = with_settings(backend, max_owner_bytes=1000)
    with ThreadPoolExecutor(8) as pool:
        uploads = [pool.submit(stage, backend, "ann", bytes([number]) * 400) for number in range(8)]
    assert [type(upload.exception()) for upload in uploads].count(UaceError) == 6
    assert len(backend.blobs.entries("artifacts")) == 2


def test_a_baseline_stays_until_the_job_that_needs_it_has_ended(backend):
    baseline = finish(backend, owner="ann", **parts())
    options = Options.parse({"gates": [{"expect": "unchanged", "concept": "wing", "baseline": baseline}]})
    waiting = queue(backend, "ann", options)
    error = refusal(forgetting.delete_job, backend, "ann", baseline)
    assert (error.code, waiting in error.detail) == ("baseline_in_use", True)

    with backend.db.begin() as connection:
        connection.execute(tables.jobs.update().where(tables.jobs.c.id == baseline).values(finished_at=now(-9e5)))
    reconciler.clean_up(with_settings(backend, retention_days=1))
    assert jobs.ids_of(backend.db, "ann") == [waiting, baseline]
    jobs.cancel(backend.db, "ann", waiting)
    last = queue(backend, "ann", options)
    forgetting.delete_job(backend, "ann", last)
    queue(backend, "ann", options)
    forgetting.purge(backend, "ann")
    assert jobs.ids_of(backend.db, "ann") == []


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
def test_deleting_another_job_keeps_an_attributions_finished_shards(backend, tiny_checkpoint, some_scenes):
    backend = with_settings(backend, shard_seconds=1e-9)
    options = AttributionOptions.parse(SMALL)
    queue(backend, "ann", options, "attribution", model=tiny_checkpoint, dataset=zipped(some_scenes(0, 4)))
    other = queue(backend, "ann", options, "attribution", model=tiny_checkpoint, dataset=zipped(some_scenes(4, 5)))
    jobs.cancel(backend.db, "ann", other)
    pipe = SimpleNamespace(send=lambda _: None)

    claim = turns.claim_next(backend.db, backend.settings)
    work = Work("ann", claim.inputs, options.parse(claim.options), backend.settings, claim.kind, claim.id)
    shards.split(backend.db, claim, job_process._run_job(work, pipe))
    while (claim := turns.claim_next(backend.db, backend.settings)).task:
        with job_process._ShardRunner() as runner:
            shards.succeed(backend.db, claim, runner.run(replace(work, task=claim.task), pipe))
    forgetting.delete_job(backend, "ann", other)
    reconciler.clean_up(backend)

    stages = set()
    pipe.send = lambda progress: stages.add(progress.stage)
    assert len(job_process._run_job(replace(work, spent=claim.spent), pipe).report.images) == 4
    assert ("storing" in stages, "attributing" in stages) == (True, False)


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
@pytest.mark.parametrize(("share_processes", "count"), [(False, 2), (True, 1)])
def test_each_owner_gets_a_new_process_unless_the_operator_opts_out(backend, share_processes, count):
    backend, launcher, used = with_settings(backend, share_processes=share_processes), Launcher(600), []
    keep = launcher.keep
    launcher.keep = lambda child: used.append(child) or keep(child)
    for owner in ("ann", "ann", "bob"):
        job_id = queue(backend, owner)
        run_next_job(backend, launcher, threading.Event())
        assert listing.get(backend.db, owner, job_id).status == "succeeded"
    assert (len(used), used[0] is used[1], len(set(used))) == (3, True, count)
    assert [child.process.poll() is None for child in used] == [share_processes, share_processes, True]
    launcher.stop()


def test_turns_go_round_and_the_last_to_arrive_leaves_when_memory_is_short():
    sharing = TimeSharing(ServiceSettings(max_job_memory_bytes=100))
    first, second = sharing.add(), sharing.add()
    served = []
    for _ in range(4):  # A stream of short jobs starves neither long one.
        short = sharing.add()
        assert sharing.has_turn(short)
        sharing.remove(short)
        served.append(sharing.has_turn(first))
    assert served == [True, False, True, False]

    first.memory_bytes, second.memory_bytes = 60, 40
    assert not sharing.must_leave(second)
    first.memory_bytes = 61
    assert (sharing.must_leave(first), sharing.must_leave(second)) == (False, True)


def test_a_job_that_cannot_be_split_takes_turns_with_another_owners(tmp_path, postgres, tiny_checkpoint, some_scenes):
    with Stack(tmp_path, postgres, shard_seconds=0.5, lease_seconds=4) as stack:
        backend = stack.start().backend
        headers = {owner: {"Authorization": f"Bearer {keys.create(backend.db, owner)}"} for owner in ("ann", "bob")}
        options = AttributionOptions.parse(SMALL | {"method": "permutation", "grid": [7, 7], "budget": 1_900_000})
        options = options.model_copy(update={"tolerance": 0})
        given = {"model": tiny_checkpoint, "dataset": zipped(some_scenes(0, 1))}
        long = queue(backend, "ann", options, "attribution", **given)

        def state():
            return listing.get(backend.db, "ann", long)

        def is_paused():
            return child.status() == psutil.STATUS_STOPPED

        until(lambda: state().progress.stage == "attributing")
        (child,) = stack.children()
        own = queue(backend, "ann")
        stack.http.headers.update(headers["bob"])
        short = stack.submit(**parts(planted(seed=1)))
        until(is_paused)
        assert stack.report(short)["methods"]
        done = state().progress.done
        until(lambda: state().progress.done > done)
        assert (state().status, state().attempt, stack.children()) == ("running", 1, [child])
        assert listing.get(backend.db, "ann", own).status == "queued"  # An owner's own jobs wait in order.

        stack.submit(**parts())
        until(is_paused)
        stack.worker.send_signal(signal.SIGKILL)
        until(lambda: gone(child), seconds=20)
