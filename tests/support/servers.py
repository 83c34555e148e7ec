"""The product on real servers, with short ways to submit to it and to run its commands."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from benchmarks.servers import UACE, Deployment, clean_environment, until


def unavailable(reason):
    """Skip, except in CI, which must have everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def call(command, folder, **environment):
    return subprocess.run(command, cwd=folder, env=clean_environment() | environment, capture_output=True, text=True)


class Submitting:
    """Short ways to submit jobs through `self.http`, and to read them."""

    def post(self, options=None, headers=None, url="/explanations", **parts):
        files = {name: (name, part.read_bytes() if isinstance(part, Path) else part) for name, part in parts.items()}
        files["options"] = (None, options if isinstance(options, str) else json.dumps(options or {}))
        return self.http.post(url, files=files, headers=headers)

    def submit(self, options=None, **parts):
        response = self.post(options, **parts)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def job(self, job_id):
        return self.http.get(f"/explanations/{job_id}").raise_for_status().json()

    def wait(self, job_id, condition=lambda job: job["finished_at"], seconds=480):
        return until(lambda: job if condition(job := self.job(job_id)) else None, seconds)

    def report(self, job_id, **params):
        job = self.wait(job_id)
        assert job["status"] == "succeeded", job["error"]
        response = self.http.get(job["links"]["report"], params={"top": "all"} | params)
        return response.raise_for_status().json()


class Stack(Deployment, Submitting):
    def __exit__(self, *exception):
        super().__exit__(*exception)
        print(self.log())

    def run(self, *arguments):
        return subprocess.run([*UACE, *arguments], env=self.environment, capture_output=True, text=True, timeout=300)
