"""Processes that stop, die and come back."""

import io
import itertools
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace

import psutil
import pytest

from benchmarks.servers import until
from tests.support.samples import TINY_MODEL, parts, problem, refusal, slow_job, zipped
from tests.support.servers import Stack, gone
from uace import Options
from uace_service.store import listing, tables
from uace_service.store.database import ping
from uace_service.submission import submit
from uace_workers.launcher import Launcher
from uace_workers.supervisor import run_next_job


def estimating(stack, job_id, attempt):
    """Wait until that attempt is computing, and return its process."""
    stack.wait(job_id, lambda job: (job["attempt"], job["progress"]["stage"]) == (attempt, "estimating"))
    (child,) = stack.children()
    return child


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_serve_leaves_no_process_and_resumes_its_jobs(tmp_path, stop):
    with Stack(tmp_path, lease_seconds=3) as stack:
        stack.start()
        (child,) = until(stack.children)
        child.suspend()
        interrupted, waiting = stack.submit(**parts()), stack.submit(**parts())
        stack.wait(interrupted, lambda job: job["attempt"])
        family = psutil.Process(stack.api.pid).children(recursive=True)
        assert len(family) == 3
        if stop == signal.SIGKILL:
            for process in family:
                process.kill()
        stack.api.send_signal(stop)
        assert stack.api.wait(30) == (-stop if stop == signal.SIGKILL else 0)
        until(lambda: all(map(gone, family)), seconds=20)
        if stop == signal.SIGINT:
            return  # From here on it is as for SIGTERM.

        stack.start()
        assert stack.report(interrupted)["methods"] == stack.report(waiting)["methods"]
        assert stack.job(interrupted)["attempt"] == 2

        family = psutil.Process(stack.api.pid).children(recursive=True)
        stack.api.kill()
        until(lambda: all(map(gone, family)), seconds=20)


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_a_busy_process_stops_cleanly_under_a_storm_of_signals(tmp_path, command):
    with Stack(tmp_path) as stack:
        stack.start(worker=command == "serve")
        process = stack.api if command == "serve" else stack.spawn("worker")
        job_id = stack.submit(**slow_job())
        stack.wait(job_id, lambda job: job["attempt"])
        family = psutil.Process(process.pid).children(recursive=True)
        deadline = time.monotonic() + 30
        for stop in itertools.cycle([signal.SIGTERM, signal.SIGTERM, signal.SIGINT, signal.SIGHUP]):
            process.send_signal(stop)
            time.sleep(0.00005)
            if process.poll() is not None or time.monotonic() > deadline:
                break
        assert (process.returncode, all(map(gone, family))) == (0, True)
        with stack.backend.db.connect() as connection:
            assert connection.exec_driver_sql("SELECT status, crashes FROM jobs").all() == [("queued", 0)]


SIGNALS_INSIDE_THE_EVENTS_LOCK = """
import signal
from uace_service.stop_signals import stop_on_signals

stopping = stop_on_signals()
with stopping._cond:  # Where `Event.wait` and `Event.set` are when a signal interrupts them.
    signal.raise_signal(signal.SIGTERM)
    signal.raise_signal(signal.SIGTERM)
print(stopping.wait(20))
"""


def test_a_signal_handler_takes_no_lock():
    done = subprocess.run([sys.executable, "-c", SIGNALS_INSIDE_THE_EVENTS_LOCK], capture_output=True, timeout=30)
    assert done.stdout == b"True\n"


def test_outages_cost_no_attempt_and_crashes_end_at_the_cap(tmp_path, postgres):
    with Stack(tmp_path, postgres, lease_seconds=3, max_attempts=2) as stack:
        job_id = stack.start().submit(**slow_job())
        child = estimating(stack, job_id, 1)

        postgres.stop()
        assert problem(stack.http.get(f"/explanations/{job_id}"), 503)["code"] == "database_unavailable"
        assert "database" in problem(stack.http.get("/readyz?for=traffic"), 503)["detail"]
        stack.worker.send_signal(signal.SIGSTOP)  # So that the reconciler meets the lapsed lease first.
        time.sleep(3.5)
        postgres.start()
        time.sleep(1.5)
        stack.worker.send_signal(signal.SIGCONT)
        assert (stack.job(job_id)["status"], stack.job(job_id)["attempt"]) == ("running", 1)

        stack.worker.kill()
        until(lambda: gone(child), seconds=20)
        stack.spawn("worker")
        child = estimating(stack, job_id, 2)
        stack.redis.stop()  # So that the worker cannot acknowledge the message.
        child.kill()
        error = stack.wait(job_id)["error"]
        assert error["code"] == "attempts_exhausted"
        assert "signal 9" in error["detail"]

        assert "broker" in problem(stack.http.get("/readyz"), 503)["detail"]
        assert stack.http.get("/readyz?for=traffic").is_success
        unannounced = stack.submit(**parts())
        stack.redis.start()
        assert stack.wait(unannounced)["status"] == "succeeded"


@pytest.mark.parametrize(
    ("setting", "code"), [({"max_job_seconds": 2}, "time_limit"), ({"max_job_memory_bytes": "200MB"}, "memory_limit")]
)
def test_a_job_over_a_limit_is_killed_without_a_retry(tmp_path, setting, code):
    with Stack(tmp_path, **setting) as stack:
        job = stack.wait(stack.start().submit(**slow_job()))
        assert (job["status"], job["error"]["code"], job["attempt"]) == ("failed", code, 1)
        assert not stack.children()


def test_start_up_errors_are_messages(tmp_path, embedded):
    with Stack(tmp_path) as stack:
        assert "Choose another --host or --port" in stack.run("serve", "--port", str(embedded.port)).stderr
        assert "uace migrate" in stack.run("worker").stderr
        stack.environment["UACE_MAX_IMAGES"] = "many"
        assert stack.run("migrate").stderr.startswith("Error: `UACE_MAX_IMAGES`")


def test_what_a_warm_child_holds_fails_no_job(tmp_path, scene_files, tiny_checkpoint):
    with Stack(tmp_path) as stack:
        backend, children = stack.start(worker=False).backend, Launcher(warm_seconds=600)
        given = {"model": tiny_checkpoint, "dataset": zipped(scene_files), "concepts": b"red"}
        with_torch = stack.submit({"model": TINY_MODEL, "encoder": "demo"}, **given)
        run_next_job(backend, children, threading.Event())
        tight = replace(backend, settings=backend.settings.model_copy(update={"max_job_memory_bytes": 400e6}))
        light = stack.submit(**parts())
        run_next_job(tight, children, threading.Event())
        child = children.take("local")
        assert [stack.job(job_id)["status"] for job_id in (with_torch, light)] == ["succeeded"] * 2
        assert not any("torch" in area.path for area in psutil.Process(child.process.pid).memory_maps())

        Launcher(warm_seconds=0.1).keep(child)
        assert until(child.process.poll) == -signal.SIGKILL


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("command", ["serve", "api", "worker"])
def test_after_a_clean_stop_a_copy_of_the_database_file_has_the_jobs(tmp_path, command, stop):
    with Stack(tmp_path) as stack:
        assert stack.run("migrate").returncode == 0
        # While this connection is open, SQLite does not checkpoint by itself when another one closes.
        ping(stack.backend.db)
        process = stack.start_api("serve" if command == "serve" else "api")
        job_id = stack.submit(**parts())
        if command == "worker":
            process = stack.spawn("worker")
        status = "queued" if command == "api" else stack.wait(job_id)["status"]
        process.send_signal(stop)
        process.wait(30)
        with closing(sqlite3.connect(shutil.copy(tmp_path / "data/uace.db", tmp_path / "copy.db"))) as copy:
            assert copy.execute("SELECT id, status FROM jobs").fetchall() == [(job_id, status)]


def test_stored_options_that_no_longer_parse_fail_their_job_at_once(backend):
    files = {part: io.BytesIO(content) for part, content in parts().items()}
    job_id = submit(backend, "ann", "explanation", files, Options(), None, {}).id
    stored = {"gates": [{"concept": "wing", "expect": "a_removed_rule"}]}
    with backend.db.begin() as connection:
        connection.execute(tables.jobs.update().values(options=stored))
    run_next_job(backend, Launcher(warm_seconds=0), threading.Event())
    job = listing.get(backend.db, "ann", job_id)
    expected = refusal(Options.parse, stored)
    assert (job.status, job.attempt) == ("failed", 1)
    assert (job.error.code, job.error.detail) == (expected.code, expected.detail)
