"""Job states, files and migrations, on SQLite and on Postgres."""

import fcntl
import gc
import io
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from tests.support.samples import parts, planted, refusal, run
from uace import Options, Report, UaceError
from uace.contract.jobs import Progress
from uace.methods.registry import run_method
from uace.report.reports import ReportReader, Selection, render_json
from uace.storage.blobs import key_of
from uace_service import reconciler
from uace_service.store import artifacts, jobs, leases, listing, results, tables, turns
from uace_service.store.arrays import unpack
from uace_service.store.database import OUTAGE, TRUSTED_SECONDS, now
from uace_service.store.schema import REVISION, check_schema, migrate
from uace_service.store.stored_job import StoredJob
from uace_service.submission import submit

RESULTS = run(**parts())
PROGRESS = Progress(stage="images", done=1, total=2)


def queue(backend, seed=0, key=None, owner="ann"):
    files = {part: io.BytesIO(content) for part, content in parts(planted(seed=seed)).items()}
    return submit(backend, owner, "explanation", files, Options(), key, {}).id


def change(backend, table, **values):
    with backend.db.begin() as connection:
        connection.execute(table.update().values(values))


def lose_worker(backend):
    change(backend, tables.jobs, lease_until=now(-1))
    leases.requeue_expired(backend.db, backend.settings)


def stored_files(backend):
    return sorted(path.name for path in (backend.settings.data_dir / "files").rglob("*") if path.is_file())


def with_settings(backend, **changes):
    return replace(backend, settings=backend.settings.model_copy(update=changes))


def end_connections(backend):
    with psycopg.connect(backend.settings.database_url) as connection:
        connection.execute(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )


def in_parallel(call, times=8):
    with ThreadPoolExecutor(times) as pool:
        return list(pool.map(lambda _: call(), range(times)))


def test_migrations_match_the_tables(backend):
    migrate(backend.db)
    with backend.db.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        assert MigrationContext.configure(connection).get_current_revision() == REVISION


def test_a_newer_schema_is_refused(backend):
    change(backend, sa.table("alembic_version", sa.column("version_num")), version_num="9999")
    for operation in (migrate, check_schema):
        assert "newer uace" in refusal(operation, backend.db).detail


def test_only_one_of_many_deliveries_claims_the_job(backend):
    job_id = queue(backend)
    claims = in_parallel(lambda: jobs.claim(backend.db, job_id, backend.settings))
    assert [claim.attempt for claim in claims if claim] == [1]


def test_a_live_lease_is_left_alone_and_a_lost_one_can_write_nothing(backend):
    job_id = queue(backend)
    stale = jobs.claim(backend.db, job_id, backend.settings)
    leases.requeue_expired(backend.db, backend.settings)
    assert leases.renew(backend.db, stale, PROGRESS, backend.settings)
    lose_worker(backend)
    fresh = jobs.claim(backend.db, job_id, backend.settings)

    assert not leases.renew(backend.db, stale, PROGRESS, backend.settings)
    jobs.succeed(backend.db, stale, RESULTS, results.write)
    leases.fail(backend.db, stale, UaceError("late", "Late."))
    leases.release(backend.db, stale)
    assert listing.get(backend.db, "ann", job_id).status == "running"
    for _ in range(2):
        jobs.succeed(backend.db, fresh, RESULTS, results.write)
    assert (
        len(
            Report.model_validate_json(
                "".join(render_json(ReportReader(StoredJob(backend.db, "ann", job_id), Selection()), None))
            )
            .methods["uace"]
            .classes
        )
        == 3
    )


@pytest.mark.parametrize("backend", ["postgres"], indirect=True)
def test_the_reconciler_neither_waits_for_nor_requeues_a_job_whose_write_outlasts_its_lease(backend):
    claim = jobs.claim(backend.db, queue(backend), backend.settings)
    change(backend, tables.jobs, lease_until=now(-1))
    with ThreadPoolExecutor() as pool:

        def write(*arguments):
            pool.submit(leases.requeue_expired, backend.db, backend.settings).result(timeout=30)
            results.write(*arguments)

        jobs.succeed(backend.db, claim, RESULTS, write)
    assert listing.get(backend.db, "ann", claim.id).status == "succeeded"


def test_results_and_status_commit_together(backend):
    claim = jobs.claim(backend.db, queue(backend), backend.settings)
    with pytest.raises(sa.exc.IntegrityError):
        jobs.succeed(backend.db, claim, replace(RESULTS, classes=RESULTS.classes * 2), results.write)
    assert listing.get(backend.db, "ann", claim.id).status == "running"
    with backend.db.connect() as connection:
        assert not connection.execute(sa.select(tables.concepts)).all()


@pytest.mark.parametrize("backend", ["postgres"], indirect=True)
def test_a_connection_lost_while_results_are_written_is_an_outage_and_the_write_can_be_repeated(backend):
    class CutOff(list):
        def __iter__(self):
            yield self[0]
            end_connections(backend)
            yield from self[1:]

    claim = jobs.claim(backend.db, queue(backend), backend.settings)
    with pytest.raises(OUTAGE):
        jobs.succeed(backend.db, claim, replace(RESULTS, classes=CutOff(RESULTS.classes)), results.write)
    assert listing.get(backend.db, "ann", claim.id).status == "running"
    jobs.succeed(backend.db, claim, RESULTS, results.write)
    assert listing.get(backend.db, "ann", claim.id).status == "succeeded"


@pytest.mark.parametrize("backend", ["postgres"], indirect=True)
def test_a_connection_lost_at_rest_fails_no_request(backend):
    job_id = queue(backend)
    end_connections(backend)
    time.sleep(TRUSTED_SECONDS)
    assert listing.get(backend.db, "ann", job_id).status == "queued"


def test_every_methods_columns_and_drivers_read_back_bit_for_bit(backend, monkeypatch):
    probe, fitted = planted(), {}
    similarities = probe.similarities.copy()
    similarities[:, 5] = similarities[:, 0] + similarities[:, 5] / 20
    monkeypatch.setattr(
        "uace.pipelines.explanation.estimate.run_method",
        lambda name, *rest: fitted.setdefault(name, run_method(name, *rest)),
    )
    options = {"methods": ["uace", "bayes", "ycbm", "ocbm", "skit"], "method_options": {"ycbm": {"bootstrap": 10}}}
    written = run(options, **parts(logits=probe.logits * [1, 1, 0], similarities=similarities))
    claim = jobs.claim(backend.db, queue(backend), backend.settings)
    jobs.succeed(backend.db, claim, written, results.write)
    with backend.db.connect() as connection:
        stored = connection.execute(sa.select(tables.class_results)).all()
        read = {name: results.read_classes(connection, claim.id, name, range(3)) for name in options["methods"]}

    for method, estimate in fitted.items():
        table = np.stack([entry.columns for entry in read[method]])
        assert {name for name in ("score", "margin", "significant") if getattr(estimate, name) is not None} <= set(
            table.dtype.names
        )
        for name in table.dtype.names:
            np.testing.assert_array_equal(table[name], getattr(estimate, name), strict=True)
    assert {row.method for row in stored if "score" not in unpack(row.columns).dtype.names} == {"uace", "bayes"}
    drivers = [entry.drivers for entry in read["uace"]]
    assert drivers == [entry.drivers for entry in written.classes if entry.method == "uace"]
    assert [bool(found) for found in drivers] == [True, True, False]
    with backend.db.connect() as connection:
        view = connection.execute(sa.text("SELECT * FROM drivers")).all()
    assert sorted(map(tuple, view)) == sorted(
        (claim.id, index, written.summary.classes[index], number, *member, driver.weight, *driver.weight_interval)
        for index, found in enumerate(drivers)
        for number, driver in enumerate(found, 1)
        for member in zip(driver.concepts, driver.probabilities, strict=True)
    )


def test_crashes_count_towards_the_cap_and_shutdowns_do_not(backend):
    job_id = queue(backend)
    for _ in range(4):
        leases.release(backend.db, jobs.claim(backend.db, job_id, backend.settings))
    for _ in range(3):
        assert jobs.claim(backend.db, job_id, backend.settings)
        lose_worker(backend)
    job = listing.get(backend.db, "ann", job_id)
    assert (job.status, job.attempt, job.error.code) == ("failed", 7, "attempts_exhausted")


def test_the_reconciler_repeats_only_messages_that_are_lost(backend):
    queue(backend)
    change(backend, tables.jobs, published_at=now(-30))
    reconciler.republish(backend)
    assert backend.broker.waiting() == 1
    backend.broker.celery.control.purge()
    assert backend.broker.waiting() == 0
    reconciler.republish(backend)
    assert backend.broker.waiting() == 1


def test_concurrent_retries_get_one_job(backend):
    backend = with_settings(backend, max_queued_jobs=1)
    assert len(set(in_parallel(lambda: queue(backend, key="nightly")))) == 1
    assert refusal(queue, backend, seed=1, key="nightly").code == "idempotency_key_reused"
    assert refusal(queue, backend, key="other").code == "queue_full"
    assert listing.get(backend.db, "bob", queue(backend, key="nightly", owner="bob")).status == "queued"


def test_deleting_a_job_removes_only_the_files_that_no_other_has(backend):
    first, second = queue(backend, seed=1), queue(backend, seed=2)
    assert len(stored_files(backend)) == 3
    jobs.delete(backend.db, backend.blobs, "ann", first)
    needed = jobs.claim(backend.db, second, backend.settings).inputs.values()
    assert stored_files(backend) == sorted(artifact_id.removeprefix("sha256:") for artifact_id in needed)
    jobs.delete(backend.db, backend.blobs, "ann", second)
    assert stored_files(backend) == []


def test_deletion_never_takes_a_file_from_a_concurrent_submission(backend):
    def submit_and_delete():
        for _ in range(8):
            claim = jobs.claim(backend.db, queue(backend), backend.settings)
            assert all(backend.blobs.exists(key_of("ann", artifact_id)) for artifact_id in claim.inputs.values())
            jobs.delete(backend.db, backend.blobs, "ann", claim.id)

    in_parallel(submit_and_delete, 3)
    assert stored_files(backend) == []


def test_retention_removes_old_jobs_and_files_but_not_what_is_waiting(backend):
    old, waiting = queue(backend, seed=1), queue(backend, seed=2)
    artifacts.keep(backend.db, backend.blobs, "ann", artifacts.Content.of(io.BytesIO(b"for later")))
    jobs.succeed(backend.db, jobs.claim(backend.db, old, backend.settings), RESULTS, results.write)
    change(backend, tables.artifacts, used_at=now(-3 * 86400))
    change(backend, tables.jobs, finished_at=sa.case((tables.jobs.c.id == old, now(-3 * 86400))))
    for days in (None, 4):
        reconciler.clean_up(with_settings(backend, retention_days=days))
        assert len(stored_files(backend)) == 4
    reconciler.clean_up(with_settings(backend, retention_days=2))
    assert [job.id for job in listing.page(backend.db, "ann", [], [], None, 9).items] == [waiting]
    assert len(stored_files(backend)) == 2
    with backend.db.connect() as connection:
        assert not connection.execute(sa.text("SELECT * FROM importances")).all()


def test_the_sweep_takes_abandoned_files_and_not_those_being_written(backend):
    backend.blobs.check()
    abandoned, in_progress = (backend.settings.data_dir / "files/incoming" / name for name in "ab")
    for path in (abandoned, in_progress):
        path.touch()
        os.utime(path, (0, 0))
    with in_progress.open("rb") as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        backend.blobs.sweep()
    assert stored_files(backend) == ["b"]


def test_the_sqlite_broker_gives_its_connections_back(backend):
    """A long first job is many minutes of this, and the collector seldom runs in an API that only waits."""
    with backend.broker.celery.connection_for_write() as connection:
        pool = connection.default_channel.session.get_bind().pool
    gc.disable()
    try:
        for use in (
            backend.broker.declare,
            backend.broker.waiting,
            backend.broker.sweep,
            lambda: backend.broker.publish(["a"]),
        ):
            use()
            assert pool.checkedout() == 0
    finally:
        gc.enable()


def test_owners_take_turns_and_each_keeps_its_own_order(backend):
    queued = {
        queue(backend, seed, owner=owner): f"{owner}{seed}"
        for owner, count in (("a", 4), ("b", 2), ("c", 1))
        for seed in range(count)
    }
    order = []
    while claim := turns.claim_next(backend.db, backend.settings):
        order.append(queued[claim.id])
        if len(order) > 1:  # The first goes on running.
            jobs.succeed(backend.db, claim, RESULTS, results.write)
    assert order == ["a0", "b0", "c0", "b1", "a1", "a2", "a3"]


def test_workers_that_claim_at_once_take_each_job_once(backend):
    queued = [queue(backend, seed, owner="ab"[seed % 2]) for seed in range(4)]
    claims = in_parallel(lambda: turns.claim_next(backend.db, backend.settings))
    assert sorted(claim.id for claim in claims if claim) == sorted(queued)
