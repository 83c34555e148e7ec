"""A typed client for the HTTP API."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, Self

import httpx

from uace.contract.jobs import ACTIVE, Job, Problem
from uace.contract.options import Options
from uace.contract.report import Report
from uace.errors import UaceError

File = str | os.PathLike[str]
_POLL_RETRIES = 15


class Client:
    """Talks to the service at `url`. A refusal, a failed job or a lost connection raises `UaceError`.

    `api_key` defaults to the environment's `UACE_API_KEY`.
    """

    def __init__(self, url: str, *, api_key: str | None = None, timeout: float = 300) -> None:
        key = (api_key or os.environ.get("UACE_API_KEY", "")).strip()
        try:
            # A proxy named in the environment cannot reach this machine's loopback.
            local = httpx.URL(url).host in ("127.0.0.1", "localhost", "::1")
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout, trust_env=not local)
        except (httpx.InvalidURL, UnicodeError) as error:
            raise UaceError("service_unreachable", f"The URL or the key is malformed: {error}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(
        self,
        *,
        model: File | None = None,
        dataset: File | None = None,
        concepts: File | None = None,
        annotations: File | None = None,
        activations: File | None = None,
        examples: File | None = None,
        options: Options | Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> Job:
        """Upload the files and queue an explanation."""
        paths = {
            "model": model,
            "dataset": dataset,
            "concepts": concepts,
            "annotations": annotations,
            "activations": activations,
            "examples": examples,
        }
        parsed = options if isinstance(options, Options) else Options.parse(dict(options or {}))
        with ExitStack() as stack:
            files: dict[str, Any] = {"options": (None, parsed.model_dump_json(exclude_unset=True))}
            for part, path in paths.items():
                if path is not None:
                    files[part] = (part, stack.enter_context(Path(path).open("rb")))
            headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
            return Job.model_validate_json(self._send("POST", "/explanations", files=files, headers=headers))

    def get(self, job_id: str) -> Job:
        return Job.model_validate_json(self._send("GET", f"/explanations/{job_id}"))

    def cancel(self, job_id: str) -> Job:
        return Job.model_validate_json(self._send("POST", f"/explanations/{job_id}/cancel"))

    def delete(self, job_id: str) -> None:
        self._send("DELETE", f"/explanations/{job_id}")

    def wait(
        self, job_id: str, *, timeout: float | None = None, on_progress: Callable[[Job], None] | None = None
    ) -> Job:
        """Poll until the job succeeds. Raise its error if it fails or is cancelled."""
        started = time.monotonic()
        while (job := self._poll(job_id)).status in ACTIVE:
            if on_progress:
                on_progress(job)
            waited = time.monotonic() - started
            if timeout is not None and waited > timeout:
                raise UaceError("wait_timeout", f"Job {job_id} is still {job.status} after {timeout:g} s.")
            time.sleep(min(2, 0.1 + waited / 20))
        if job.error:
            raise UaceError(job.error.code, job.error.detail, job.error.part)
        if job.status == "cancelled":
            raise UaceError("job_cancelled", f"Job {job_id} was cancelled.")
        return job

    def report(
        self,
        job_id: str,
        *,
        top: int | Literal["all"] = 25,
        classes: Sequence[str | int] = (),
        concepts: Sequence[str] = (),
        methods: Sequence[str] = (),
    ) -> Report:
        """Fetch the report. `classes` takes names and indices; an empty filter keeps everything."""
        classes = [classes] if isinstance(classes, str) else classes
        params = {
            "top": top,
            "class": [entry for entry in classes if isinstance(entry, str)],
            "class_index": [entry for entry in classes if not isinstance(entry, str)],
            "concept": concepts,
            "method": methods,
        }
        return Report.model_validate_json(self._send("GET", f"/explanations/{job_id}/report", params=params))

    def _poll(self, job_id: str) -> Job:
        """The job outlives a restart of the API or the database, so the wait for it should too."""
        for _ in range(_POLL_RETRIES):
            try:
                return self.get(job_id)
            except UaceError as error:
                if error.code not in ("service_unreachable", "database_unavailable", "unexpected_response"):
                    raise
            time.sleep(2)
        return self.get(job_id)

    def _send(self, method: str, path: str, **arguments: Any) -> bytes:
        url = self._http.base_url
        try:
            response = self._http.request(method, path, **arguments)
        except httpx.TransportError as error:
            raise UaceError("service_unreachable", f"No answer from {url}: {error}") from error
        if response.is_success:
            return response.content
        if response.headers.get("content-type") == "application/problem+json":
            problem = Problem.model_validate_json(response.content)
            raise UaceError(problem.code, problem.detail, problem.part)
        raise UaceError(
            "unexpected_response", f"{url} answered {response.status_code}. Is it the URL of a uace service?"
        )
