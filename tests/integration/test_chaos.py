"""Jobs under fire, on real Postgres and Redis. `CHAOS_JOBS=200` runs the long version."""

import json
import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import httpx
import numpy as np
import psutil
import pytest

from benchmarks.servers import Postgres, free_port, until
from tests.support.audits import FACETS
from tests.support.disks import fill, small_disk
from tests.support.samples import CONCEPTS, TINY_MODEL, means, parts, planted, run, zipped
from tests.support.servers import Stack, gone
from uace.demo import scenes
from uace.report.reports import ReportReader, Selection, render_json
from uace.results.finished import JobInMemory
from uace_service.store import keys
from uace_service.store.database import OUTAGE

JOBS = int(os.environ.get("CHAOS_JOBS", 18))
# The audits are then split, into shards of eight images.
SPLIT = {"shard_seconds": 1e-6, "batch_size": 8}
# The database itself records each time that a job ends, however the service behaves.
ENDINGS = """
CREATE TABLE endings (id text, status text);
CREATE FUNCTION record_ending() RETURNS trigger LANGUAGE plpgsql
  AS 'BEGIN INSERT INTO endings VALUES (NEW.id, NEW.status); RETURN NEW; END';
CREATE TRIGGER ending AFTER UPDATE OF status ON jobs FOR EACH ROW
  WHEN (NEW.status NOT IN ('queued', 'running')) EXECUTE FUNCTION record_ending();
"""


class Faults:
    def __init__(self, stack, postgres, rng):
        self.stack, self.postgres, self.rng = stack, postgres, rng
        self.ports = [stack.port, free_port()]
        self.apis = [stack.api, stack.start_api(port=self.ports[1])]
        self.workers = [stack.worker, stack.spawn("worker")]
        self.jobs, self.children_seen = [], []
        self.keys = [keys.create(stack.backend.db, owner) for owner in ("ann", "bob")]

    def act_as_owner_of(self, number):
        self.stack.http.headers["Authorization"] = f"Bearer {self.keys[number // 15 % 2]}"

    def busy_child(self):
        child = self.rng.choice(until(self.stack.children, tolerate=[psutil.Error]))
        self.children_seen.append(child)
        return child

    def kill_child(self):
        with suppress(psutil.NoSuchProcess):
            self.busy_child().kill()

    def busy_worker(self):
        return until(
            lambda: [[worker.pid for worker in self.workers].index(self.busy_child().ppid())], tolerate=[psutil.Error]
        )[0]

    def kill_worker(self):
        at = self.busy_worker()
        self.workers[at].kill()
        self.workers[at] = self.stack.spawn("worker")

    def signal_twice(self):
        worker = self.workers[self.busy_worker()]
        worker.send_signal(signal.SIGTERM)
        time.sleep(self.rng.uniform(0, 0.001))
        worker.send_signal(self.rng.choice([signal.SIGTERM, signal.SIGINT]))
        assert worker.wait(60) == 0
        self.revive()

    def fill_disk(self):
        """Fill the storage's disk under the running jobs, and free it again after two seconds."""
        disk = self.stack.backend.settings.data_dir
        filler = fill(disk)

        def status(method, path, **request):
            def answer():
                self.revive()
                return self.stack.http.request(method, path, **request).status_code

            return until(answer, tolerate=[httpx.TransportError])

        until(lambda: status("GET", "/readyz?for=traffic") == 200)
        # The service makes room by evicting its cache, so fill the disk again each time.
        until(lambda: fill(disk) and status("GET", "/readyz") == 503)
        until(lambda: fill(disk) and status("POST", "/artifacts", files={"file": os.urandom(8)}) == 507)
        time.sleep(2)
        filler.unlink()

    def kill_api(self):
        at = self.rng.randrange(2)
        self.apis[at].kill()
        self.apis[at].wait()
        self.apis[at] = self.stack.spawn("api", "--port", str(self.ports[at]))

    def flush_redis(self):
        self.stack.redis.client.flushall()

    def restart_redis(self):
        self.stack.redis.stop()
        self.stack.redis.start()

    def restart_postgres(self):
        self.postgres.stop()
        self.postgres.start()

    def deliver_twice(self):
        self.stack.backend.broker.publish(self.jobs[-10:] * 2)

    def revive(self):
        """What Compose's restart policy does for a process that started while the database was down."""
        for at in range(2):
            if self.workers[at].poll() is not None:
                self.workers[at] = self.stack.spawn("worker")
            if self.apis[at].poll() is not None:
                self.apis[at] = self.stack.spawn("api", "--port", str(self.ports[at]))

    def submit(self, number, options, given):
        """As a pipeline would: either API, again and again, under one idempotency key."""

        def attempt():
            self.revive()
            url = f"http://127.0.0.1:{random.choice(self.ports)}/explanations"
            response = self.stack.post(options, {"Idempotency-Key": str(number)}, url, **given)
            assert response.status_code in (202, 503), response.text
            return response.json().get("id")

        self.act_as_owner_of(number)
        self.jobs.append(until(attempt, tolerate=[httpx.TransportError]))


def assert_same_audit(report, quiet):
    expected = json.loads("".join(render_json(ReportReader(JobInMemory("", quiet, None), Selection()), None)))
    assert [entry["summary"] for entry in report["findings"]] == [entry["summary"] for entry in expected["findings"]]

    def effects(of):
        return {(edit["name"], entry["index"]): entry["effect"] for edit in of["edits"] for entry in edit["classes"]}

    assert len(effects(report)) > 3
    assert effects(report) == pytest.approx(effects(expected), abs=1e-3)


def test_every_accepted_job_ends_once_with_the_numbers_of_a_quiet_run(tmp_path, tiny_checkpoint, scene_files):
    def job(number):
        if number % 7 != 6:
            return {}, parts(planted(seed=number))
        model, edits = TINY_MODEL | {"class_names": scenes.SHAPES}, [{"name": "noise", "kind": "noise"}]
        options = {
            "model": model,
            "encoder": "demo",
            "discover": True,
            "facets": FACETS,
            "edits": edits,
            "seed": number,
        }
        return options, {"model": tiny_checkpoint, "dataset": zipped(scene_files)}

    rng, postgres = random.Random(0), Postgres()
    try:
        with (
            small_disk(tmp_path / "data", 200),
            Stack(tmp_path, postgres, lease_seconds=3, max_attempts=20, warm_seconds=5, **SPLIT) as stack,
        ):
            faults = Faults(stack.start(), postgres, rng)
            with stack.backend.db.begin() as connection:
                connection.exec_driver_sql(ENDINGS)
            kinds = [
                "kill_child",
                "kill_worker",
                "kill_api",
                "flush_redis",
                "restart_redis",
                "restart_postgres",
                "deliver_twice",
                "signal_twice",
                "fill_disk",
            ]
            schedule = [kind for _ in range(JOBS) for kind in rng.sample(kinds, len(kinds))][: JOBS // 2]

            def query(sql):
                return until(lambda: [rows(sql)], tolerate=OUTAGE)[0]

            def rows(sql):
                with stack.backend.db.connect() as connection:
                    return connection.exec_driver_sql(sql).all()

            def unfinished():
                faults.revive()
                return query("SELECT count(*) FROM jobs WHERE finished_at IS NULL")[0][0]

            for number in range(JOBS):
                faults.submit(number, *job(number))
                if number % 2:
                    getattr(faults, schedule[number // 2])()
                    until(lambda: unfinished() < 6, 300)  # So that faults meet jobs in every state.
            until(lambda: not unfinished(), 300)

            assert sorted(query("SELECT * FROM endings")) == sorted((job_id, "succeeded") for job_id in faults.jobs)
            assert len(set(faults.jobs)) == JOBS == query("SELECT count(*) FROM jobs")[0][0]
            attempts = Counter(attempt for (attempt,) in query("SELECT attempt FROM jobs"))
            assert max(attempts) > 1, "no fault hit a running job"
            assert query("SELECT count(*) FROM jobs WHERE spent IS NOT NULL") == [(JOBS // 7,)]
            until(lambda: stack.http.get("/readyz").is_success, tolerate=[httpx.TransportError])
            for number, job_id in enumerate(faults.jobs):
                options, given = job(number)
                faults.act_as_owner_of(number)
                if options:
                    assert_same_audit(stack.report(job_id), run(options, **given))
                    continue
                classes = stack.report(job_id)["methods"]["uace"]["classes"]
                by_name = [{entry["concept"]: entry["mean"] for entry in result["importances"]} for result in classes]
                quiet = means(run(**given))
                np.testing.assert_allclose([[row[name] for name in CONCEPTS] for row in by_name], quiet, rtol=1e-12)

            until(lambda: not stack.children() and all(map(gone, faults.children_seen)), 20)
            until(lambda: not list((tmp_path / "data/files/incoming").iterdir()))
            assert not list(stack.temporary.iterdir())
            print(f"Faults: {dict(Counter(schedule))}. Jobs by attempts: {dict(attempts)}.")
    finally:
        postgres.close()
