"""The backup commands of docs/service.md, run on a busy service."""

import shlex
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from benchmarks.servers import UACE, program, until
from tests.support.manual import examples
from tests.support.samples import parts, planted, slow_job
from tests.support.servers import Stack

BLOCKS = [block for block in examples("service.md", "sh") if "$BACKUP" in block]


def run_documented(block, stack, backup):
    for name in ("rsync", "sqlite3", "pg_dump"):
        program(name)
    script = f'uace() {{ {shlex.join(UACE)} "$@"; }}\n{BLOCKS[block]}'
    environment = stack.environment | {"BACKUP": str(backup)}
    done = subprocess.run(["sh", "-eu", "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def listed(stack, *statuses):
    return [job["id"] for job in stack.http.get("/jobs", params={"status": statuses, "limit": 500}).json()["items"]]


def keep_busy(stack, stop):
    """Keep four jobs waiting, and upload and delete files in between."""
    for seed in count():
        if stop.wait(0.05):
            return
        if len(listed(stack, "queued")) < 4:
            stack.submit(**parts(planted(seed=seed)))
        upload = stack.http.post("/artifacts", files={"file": str(seed).encode()}).json()
        stack.http.delete(f"/artifacts/{upload['id']}").raise_for_status()


@pytest.mark.parametrize("mode", ["serve", "postgres"])
def test_a_backup_under_load_restores_every_finished_job_with_its_report(tmp_path, request, mode):
    postgres = request.getfixturevalue("postgres") if mode == "postgres" else None
    backing_up, restoring = (2, 3) if postgres else (0, 1)

    def service(name):
        storage = {"storage_url": str(tmp_path / name / "storage")} if postgres else {}
        return Stack(tmp_path / name, postgres, lease_seconds=3, **storage)

    stop = threading.Event()
    with service("old") as old, ThreadPoolExecutor() as pool:
        old.start()
        key = {"Authorization": f"Bearer {old.run('keys', 'create', 'ann').stdout.strip()}"}
        old.http.headers.update(key)
        load = pool.submit(keep_busy, old, stop)
        try:
            until(lambda: len(listed(old, "succeeded")) >= 5, 300)
            finished = listed(old, "succeeded")
            # The worker needs far longer for this job than the backup takes, so the backup has unfinished work.
            unfinished = old.submit(**slow_job())
            run_documented(backing_up, old, tmp_path / "backup")
        finally:
            stop.set()
        load.result()
        reports = {job_id: old.report(job_id) for job_id in finished}

    with service("new") as new:
        if not postgres:
            shutil.rmtree(tmp_path / "new/data")  # Making a `Stack` has put empty databases there.
        run_documented(restoring, new, tmp_path / "backup")
        new.start()
        assert new.http.get("/jobs").status_code == 401
        new.http.headers.update(key)
        assert {job_id: new.report(job_id) for job_id in finished} == reports
        rules = [{"expect": "positive", "class": "plane", "concept": "wing"}]
        assert new.http.post(f"/explanations/{finished[0]}/gate", json={"rules": rules}).json()["verdict"] == "pass"

        new.wait(unfinished, lambda job: job["progress"]["stage"] == "estimating")
        new.http.delete(f"/explanations/{unfinished}").raise_for_status()
        again = new.submit({"inputs": reports[finished[0]]["provenance"]["inputs"]})
        assert new.report(again)["methods"] == reports[finished[0]]["methods"]
        for job_id in listed(new):
            assert new.report(job_id)["methods"]["uace"]["status"] == "succeeded"
