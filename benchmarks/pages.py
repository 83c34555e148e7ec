"""How soon the app's largest pages can be used."""

import statistics
import time
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa
from playwright.sync_api import sync_playwright

from benchmarks.rig import hardware, production, time_job
from benchmarks.servers import QUIET_BROWSER, program
from benchmarks.shared import Setup, scratch, table
from uace_service.store.tables import job_tags, jobs

JOBS, CLASSES = 20_000, 1000


def _large_job(stack: Any, setup: Setup, folder: Path) -> str:
    """CIFAR-10's real features and concepts, under a random head of a thousand classes, with a rule that fails."""
    with np.load(setup.data / "cifar10-clip/activations.npz") as given:
        logits = given["features"] @ np.random.default_rng(0).normal(size=(given["features"].shape[1], CLASSES))
        np.savez(folder / "large.npz", features=given["features"], logits=logits, similarities=given["similarities"])
    concepts = setup.data / "cifar10-clip/concepts.txt"
    rule = {"expect": "important", "concept": concepts.read_text().splitlines()[0]}
    return time_job(stack, {"gates": [rule]}, activations=folder / "large.npz", concepts=concepts).id


def _copy_rows(db: sa.Engine) -> None:
    with db.begin() as connection:
        row = connection.execute(sa.select(jobs)).one()._asdict()
        del row["number"], row["idempotency_key"]
        copies = [
            row | {"id": str(uuid.uuid4()), "name": f"night {at}", "tags": {"week": str(at // 7)}} for at in range(JOBS)
        ]
        connection.execute(jobs.insert(), copies)
        tags = [{"job_id": copy["id"], "key": "week", "value": str(at // 7)} for at, copy in enumerate(copies)]
        connection.execute(job_tags.insert(), tags)
        connection.execute(sa.text("ANALYZE"))


def run(setup: Setup) -> str:
    with scratch() as folder, production() as stack, sync_playwright() as playwright:
        job_id, rows = _large_job(stack, setup, Path(folder)), []
        _copy_rows(stack.backend.db)
        page = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET_BROWSER).new_page()
        for what, path, sign in (
            (f"The list of {JOBS:,} jobs", "/", "tbody tr"),
            ("The same, searched for an old name", "/?q=night+0", "tbody tr"),
            ("The same, by an old tag", "/?tag=week%3D3", "tbody tr"),
            (f"The page of a job of {CLASSES:,} classes and 730 concepts", f"/app/jobs/{job_id}", "#verdict"),
            (
                "Its report, until the summary and the first plot are there",
                f"/explanations/{job_id}/report.html",
                "#plot button.row",
            ),
            (
                "The same, until every class has come",
                f"/explanations/{job_id}/report.html#class=999",
                "#plot button.row",
            ),
        ):
            seconds = []
            for _ in range(setup.runs):
                page.goto("about:blank")
                started = time.perf_counter()
                page.goto(stack.url + path, wait_until="commit")
                page.locator(sign).first.wait_for()
                seconds.append(time.perf_counter() - started)
                page.wait_for_load_state()
            rows.append([what, statistics.median(seconds)])
    return f"{hardware(setup.runs)}\n" + table(["In Chromium, on Postgres", "Seconds"], rows)
