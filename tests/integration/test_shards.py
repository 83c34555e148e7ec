"""Shards in the store, on both databases, and a split job on workers with roles."""

import os
import signal
from dataclasses import replace

import pytest
import sqlalchemy as sa

from benchmarks.servers import until
from tests.support.samples import TINY_MODEL, encoded, parts, refusal, run, tarred, work_of
from tests.support.servers import Stack
from uace import UaceError
from uace.contract.jobs import Progress
from uace.demo import scenes
from uace.running.splitting import ShardDone, Split, WorkDone
from uace_service import reconciler
from uace_service.store import jobs, leases, listing, shards, tables, turns, waiting
from uace_service.store.artifacts import Content
from uace_service.store.database import now

DONE = ShardDone(10, WorkDone(seconds={"images": 2}, gpu="cuda:0"))


def queue(backend, owner="local"):
    files, work = work_of(**parts())
    contents = {part: Content.of(file) for part, file in files.items()}
    submission = jobs.Submission(owner, work.kind, work.options, contents, None, "", None)
    return jobs.create(backend.db, backend.blobs, submission, backend.settings)[0].id


def split(backend, count, owner="local"):
    claim = jobs.claim(backend.db, queue(backend, owner), backend.settings)
    progress = Progress(stage="images", done=5, total=5 + 10 * count)
    into = Split([{"at": at} for at in range(count)], progress, WorkDone(seconds={"images": 1}, passes=1))
    assert shards.split(backend.db, claim, into)
    assert not shards.split(backend.db, claim, into)  # As when the commit's answer is lost.
    return claim.id


def take(backend, *roles):
    return turns.claim_next(backend.db, backend.settings, roles or ("estimates", "networks"))


def lapse(backend):
    with backend.db.begin() as connection:
        connection.execute(
            tables.shards.update().where(tables.shards.c.holder.is_not(None)).values(lease_until=now(-1))
        )
    leases.requeue_expired(backend.db, backend.settings)


def test_progress_adds_up_and_the_job_goes_on_after_its_last_shard(backend):
    db, settings, job_id = backend.db, backend.settings, split(backend, 2)
    assert take(backend, "estimates") is None
    first, second = take(backend, "networks"), take(backend)
    assert (first.task, second.task, take(backend)) == ({"at": 0}, {"at": 1}, None)
    for claim, stage, done in ((first, "images", 4), (second, "images", 3), (second, "downloading", 500)):
        assert leases.renew(db, claim, Progress(stage=stage, done=done, total=10), settings)
    assert listing.get(db, "local", job_id).progress == Progress(stage="images", done=12, total=25)

    assert not shards.succeed(db, first, DONE)
    lapse(backend)
    leases.requeue_expired(db, settings)
    job, again = listing.get(db, "local", job_id), take(backend)
    assert (job.status, job.progress.done, again.task) == ("running", 15, second.task)
    assert not shards.succeed(db, second, DONE)  # It lost its lease.
    assert shards.succeed(db, again, DONE)
    assert take(backend, "networks") is None
    resumed = take(backend, "estimates")
    assert (resumed.task, resumed.attempt) == (None, 1)
    assert resumed.spent == WorkDone(seconds={"images": 5}, gpu="cuda:0", passes=1)
    assert leases.renew(db, resumed, job.progress, settings)


def test_only_one_shards_own_crashes_end_the_job(backend):
    job_id = split(backend, 4)
    assert all(take(backend) for _ in range(4))
    lapse(backend)
    leases.release(backend.db, take(backend))
    leases.crash(backend.db, take(backend), "it broke", backend.settings)
    assert listing.get(backend.db, "local", job_id).status == "running"
    leases.crash(backend.db, take(backend), "it broke", backend.settings)
    assert listing.get(backend.db, "local", job_id).error.code == "attempts_exhausted"
    assert take(backend) is None


@pytest.mark.parametrize("ending", ["cancel", "delete", "fail"])
def test_a_jobs_end_is_that_of_its_shards(backend, ending):
    db, job_id = backend.db, split(backend, 3)
    held, other = take(backend), take(backend)
    {
        "cancel": lambda: jobs.cancel(db, "local", job_id),
        "delete": lambda: jobs.delete(db, backend.blobs, "local", job_id),
        "fail": lambda: leases.fail(db, other, UaceError("invalid_model", "It is wrong.")),
    }[ending]()
    assert not leases.renew(db, held, Progress(stage="images", done=1, total=10), backend.settings)
    with db.connect() as connection:
        assert connection.execute(sa.select(tables.shards)).all() == []


def test_short_jobs_and_other_owners_get_workers_between_shards(backend):
    long = split(backend, 9)
    shards.succeed(backend.db, take(backend), DONE)
    names = {long: "long", queue(backend): "short", queue(backend): "shorter"}
    assert [names[take(backend).id] for _ in range(5)] == ["short", "long", "shorter", "long", "long"]
    theirs = split(backend, 9, "other")
    assert [take(backend).id == theirs for _ in range(7)] == [True] * 5 + [False, True]


def test_split_jobs_take_turns_and_one_whose_shards_are_done_goes_on_first(backend):
    long, short = split(backend, 9), split(backend, 1)
    first, second = take(backend, "networks"), take(backend, "networks")
    assert (first.id, second.id) == (long, short)
    shards.succeed(backend.db, second, DONE)
    later = queue(backend)
    take(backend, "networks")
    assert [take(backend, "estimates").id for _ in range(2)] == [short, later]


def test_a_split_job_says_what_it_waits_for_and_its_wait_counts_towards_its_time_limit(backend):
    db, job_id = backend.db, split(backend, 1)
    settings = backend.settings.model_copy(update={"max_job_seconds": 100})

    def after_waiting(seconds, up_seconds=1000):
        with db.begin() as connection:
            connection.execute(tables.jobs.update().values(active_at=now(-seconds)))
        waiting.fail_overdue(db, settings, up_seconds)
        job = listing.get(db, "local", job_id)
        return job.status, job.waiting_for

    assert after_waiting(90) == ("running", "networks")
    assert after_waiting(500, up_seconds=90) == ("running", "networks")  # The service was stopped for the rest.
    shard = take(backend)
    assert after_waiting(500) == ("running", None)
    shards.succeed(db, shard, ShardDone(10, WorkDone(seconds={"images": 50})))
    assert waiting.waiting_jobs(db)[0].waited_seconds < 40
    assert after_waiting(40) == ("running", "estimates")
    assert after_waiting(60) == ("failed", None)
    assert take(backend) is None


def test_a_job_with_no_worker_for_its_shards_shows_in_the_metrics_and_ends(tmp_path):
    with Stack(tmp_path, lease_seconds=2, max_job_seconds=5) as stack:
        job_id = split(stack.start(worker=False).backend, 2)
        assert stack.job(job_id)["waiting_for"] == "networks"
        metrics = dict(line.rsplit(" ", 1) for line in stack.http.get("/metrics").text.splitlines())
        assert metrics['uace_jobs_waiting{role="networks"}'] == "1.0"
        assert float(metrics["uace_queue_age_seconds"]) > 0
        assert "Waiting for a worker with the role networks" in stack.http.get(f"/app/jobs/{job_id}").text
        error = stack.wait(job_id, seconds=60)["error"]
        assert (error["code"], "`networks`" in error["detail"]) == ("time_limit", True)


def test_split_jobs_count_towards_the_queue_limit(backend):
    backend = replace(backend, settings=backend.settings.model_copy(update={"max_queued_jobs": 2}))
    jobs.claim(backend.db, queue(backend), backend.settings)
    split(backend, 2)
    split(backend, 2)
    assert refusal(queue, backend).code == "queue_full"
    queue(backend, "other")


def test_a_shards_lost_message_is_sent_again_to_its_own_queue(backend):
    split(backend, 2)
    leases.release(backend.db, take(backend))
    reconciler.republish(backend)
    assert (backend.broker.waiting("networks"), backend.broker.waiting("estimates")) == (1, 0)


def test_workers_with_roles_share_a_job_and_one_that_is_killed_loses_its_shard(tmp_path, postgres, tiny_checkpoint):
    files = {f"{at}.png": encoded(image) for at, image in enumerate(scenes.generate(600, seed=3)[1])}
    options = {"model": TINY_MODEL, "encoder": "demo"}
    given = {"model": tiny_checkpoint, "dataset": tarred(files, "gz"), "concepts": b"red\ndots"}
    with Stack(tmp_path, postgres, lease_seconds=4, worker_role="estimates") as stack:
        db = stack.start().backend.db

        def shards_of(stage):
            with db.connect() as connection:
                rows = connection.execute(sa.select(tables.shards)).all()
            return [row for row in rows if row.task and row.task["stage"] == stage]

        job_id = stack.submit(options, **given)
        until(lambda: shards_of("concepts"))
        assert "uace_shards_queued 1.0" in stack.http.get("/metrics").text
        assert stack.wait(stack.submit(**parts()))["status"] == "succeeded"  # It needs no network, and does not wait.

        stack.environment["UACE_WORKER_ROLE"] = "networks"
        doomed = stack.spawn("worker")
        until(lambda: shards_of("concepts") == [])
        (child,) = [child for child in stack.children() if child.ppid() == doomed.pid]
        child.suspend()  # So that it is surely in mid-shard when it dies.
        until(lambda: any(row.holder for row in shards_of("images")))
        assert len(list((tmp_path / "data/files/shards").rglob("*-*-*"))) >= 2
        os.kill(doomed.pid, signal.SIGKILL)
        child.kill()
        stack.spawn("worker")

        report, quiet = stack.report(job_id), run(options, **given)
        found = report["methods"]["uace"]["classes"]
        for entry, expected in zip(found, quiet.classes, strict=True):
            by_name = {row["concept"]: row["mean"] for row in entry["importances"]}
            assert [by_name["red"], by_name["dots"]] == pytest.approx(expected.mean, rel=1e-4)
        assert report["provenance"]["cache"]["image_embeddings"] == {"hits": 0, "misses": 600}
        assert (stack.job(job_id)["attempt"], (tmp_path / "log").read_text().count("A shard started")) == (1, 4)
        reconciler.clean_up(stack.backend)
        assert [path for path in (tmp_path / "data/files/shards").rglob("*") if path.is_file()] == []


def test_the_view_that_keda_reads_counts_what_waits_and_runs(backend):
    def pieces():
        with backend.db.connect() as connection:
            return dict(connection.execute(sa.text("SELECT role, pieces FROM workload")).all())

    assert pieces() == {"estimates": 0, "networks": 0}
    split(backend, 3)
    take(backend)
    queue(backend)
    assert pieces() == {"estimates": 1, "networks": 3}
