"""A typed client for the HTTP API."""

import io
import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, Literal, Self, Unpack
from urllib.parse import quote

from uace.client.exporting import Transform, export_content, module_in, with_the_modules_task
from uace.client.pictures import own_transform
from uace.client.transport import Transport
from uace.client.uploads import open_parts
from uace.contract.artifact_ids import artifact_id
from uace.contract.attributions import AttributionOptions, AttributionReport, ImageConcepts
from uace.contract.decisions import Comparison, Gate
from uace.contract.jobs import ACTIVE, Encoder, EncoderList, Job, JobPage, Links, Status
from uace.contract.methods import NonlinearMethod
from uace.contract.options import JobOptions, Options
from uace.contract.parts import AttributionParts, ExplanationParts, Part
from uace.contract.report import Report, Top
from uace.contract.rules import Rule
from uace.errors import UaceError

_OUTAGE = ("service_unreachable", "database_unavailable", "unexpected_response")
_OUTAGE_SECONDS = 120


def _quoted(job_id: str) -> str:
    if not job_id.strip(". "):  # Probably from an unset variable. The path would then match another route.
        raise UaceError("not_found", "The job's id is empty.", "id")
    return quote(job_id.strip(), safe="")


def _listed(values: Sequence[Any]) -> list[Any]:
    return [values] if isinstance(values, str) else list(values)


def _selection(top: Top | None, classes: Sequence[str | int], concepts: Sequence[str]) -> dict[str, Any]:
    return {
        "top": [] if top is None else [top],
        "class": [entry for entry in _listed(classes) if isinstance(entry, str)],
        "class_index": [entry for entry in _listed(classes) if not isinstance(entry, str)],
        "concept": _listed(concepts),
    }


class Client:
    """A client of the service at `url`. A refusal, a failed job or a lost connection raises `UaceError`.

    `api_key` defaults to `UACE_API_KEY`. `timeout` is the seconds allowed for a request. After a lost connection, a
    full queue or a restart of the service, a request is repeated up to `retries` times.
    """

    def __init__(self, url: str, *, api_key: str | None = None, timeout: float = 300, retries: int = 4) -> None:
        self._transport = Transport(url, api_key, timeout, retries)
        self._longest_wait = min(20, timeout / 2)
        self._send = self._transport.send

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections. A `with` block does this for you."""
        self._transport.close()

    def submit(
        self,
        *,
        transform: Transform | None = None,
        options: Options | Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        **parts: Unpack[ExplanationParts],
    ) -> Job:
        """Queue an audit or an explanation.

        The files are given as for `uace.explain`. A folder is sent as a zip without its hidden files, and a file that
        the service already has is not sent again. If `model` is a PyTorch module, it is exported with its `transform`
        first, as by `uace.export`.
        """
        parsed = options if isinstance(options, Options) else Options.parse(dict(options or {}))
        module = module_in(parts, transform)
        parsed = with_the_modules_task(parsed, module)
        with open_parts(parts if module is None else {**parts, "model": None}, ExplanationParts) as files:
            if module is not None:
                transform = own_transform(parts.get("dataset")) if transform is None else transform
                content = export_content(module, transform, files.get("dataset"), bit_depth=parsed.bit_depth)
                files["model"] = io.BytesIO(content)
            return self._submit("explanation", files, parsed, idempotency_key)

    def attribute(
        self,
        *,
        options: AttributionOptions | Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        **parts: Unpack[AttributionParts],
    ) -> Job:
        """Queue a job that finds which regions of each image matter to the model. `attribution` fetches its report."""
        parsed = options if isinstance(options, AttributionOptions) else AttributionOptions.parse(dict(options or {}))
        with open_parts(parts, AttributionParts) as files:
            return self._submit("attribution", files, parsed, idempotency_key)

    def _submit(
        self, kind: str, files: Mapping[Part, BinaryIO], parsed: JobOptions, idempotency_key: str | None
    ) -> Job:
        headers = {"Idempotency-Key": idempotency_key or str(uuid.uuid4())}

        def post(known: Mapping[Part, str]) -> Job:
            fields = parsed.model_dump(mode="json", exclude_unset=True) | {"inputs": parsed.inputs | dict(known)}
            form: dict[str, Any] = {part: (part, file) for part, file in files.items() if part not in known}
            form["options"] = (None, json.dumps(fields))
            return Job.model_validate_json(self._send("POST", f"/{kind}s", files=form, headers=headers))

        ids = {part: artifact_id(file) for part, file in files.items() if part not in parsed.inputs}
        known = {part: name for part, name in ids.items() if self._has_artifact(name)}
        try:
            return post(known)
        except UaceError as error:
            if error.code != "unknown_artifact" or error.part not in known:
                raise
            return post({})  # The artifact was deleted after the check, so upload every file.

    def _has_artifact(self, name: str) -> bool:
        return self._transport.request("HEAD", f"/artifacts/{name}").is_success

    def _of_job(self, method: str, job_id: str, route: str = "", **arguments: Any) -> bytes:
        """Call a route under the job's own path, which depends on its kind."""
        job = self.get(job_id)  # Not `job.links`: those may repeat a path prefix that the base URL already has.
        return self._send(method, Links.of(job.kind, job.id).self + route, **arguments)

    def get(self, job_id: str, *, wait: int = 0) -> Job:
        """Fetch the job. With `wait`, the service holds its answer for up to that many seconds, until the job ends."""
        headers = {"Prefer": f"wait={wait}"} if wait else {}
        return Job.model_validate_json(self._send("GET", f"/jobs/{_quoted(job_id)}", headers=headers))

    def jobs(
        self, *, status: Sequence[Status] = (), tags: Sequence[str] = (), kind: str | None = "explanation"
    ) -> Iterator[Job]:
        """Yield the jobs that have any of the statuses and all of the tags (`key` or `key=value`), newest first.

        With `kind=None` they are of every kind.
        """
        params: dict[str, Any] = {"status": _listed(status), "tag": _listed(tags)}
        while True:
            page = JobPage.model_validate_json(self._send("GET", f"/{kind or 'job'}s", params=params))
            yield from page.items
            if not page.next_cursor:
                return
            params["cursor"] = page.next_cursor

    def cancel(self, job_id: str) -> Job:
        """Stop a queued or running job."""
        return Job.model_validate_json(self._of_job("POST", job_id, "/cancel"))

    def delete(self, job_id: str) -> None:
        """Delete a job, with its results and the files that no other job has."""
        self._of_job("DELETE", job_id)

    def wait(
        self, job_id: str, *, timeout: float | None = None, on_progress: Callable[[Job], None] | None = None
    ) -> Job:
        """Wait until the job succeeds. Raise its error if it fails or is cancelled."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        job = self.get(job_id)
        while job.status in ACTIVE:
            if on_progress:
                on_progress(job)
            asked = time.monotonic()
            if asked >= deadline:
                raise UaceError("wait_timeout", f"Job {job_id} is still {job.status} after {timeout:g} s.")
            job = self._poll(job_id, int(min(1 if on_progress else self._longest_wait, deadline - asked)))
            if job.status in ACTIVE:
                time.sleep(max(0, asked + 0.5 - time.monotonic()))  # In case a proxy drops the `Prefer` header.
        if job.error:
            raise UaceError(job.error.code, job.error.detail, job.error.part)
        if job.status == "cancelled":
            raise UaceError("job_cancelled", f"Job {job_id} was cancelled.")
        return job

    def _poll(self, job_id: str, wait: int) -> Job:
        """Fetch the job, and keep trying through a restart of the API or the database, which the job outlives."""
        import tenacity  # Imported late, like httpx, to keep `import uace` light.

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, UaceError) and error.code in _OUTAGE),
            wait=tenacity.wait_fixed(2),
            stop=tenacity.stop_after_delay(_OUTAGE_SECONDS),
            reraise=True,
        )
        return retrying(self.get, job_id, wait=wait)

    def report(
        self,
        job_id: str,
        *,
        top: Top = 25,
        classes: Sequence[str | int] = (),
        concepts: Sequence[str] = (),
        methods: Sequence[str] = (),
    ) -> Report:
        """Fetch the report. `classes` takes names and indices; an empty filter keeps everything."""
        params = _selection(top, classes, concepts) | {"method": _listed(methods)}
        return Report.model_validate_json(self._send("GET", f"/explanations/{_quoted(job_id)}/report", params=params))

    def attribution(self, job_id: str) -> AttributionReport:
        """Fetch the report of an attribution."""
        return AttributionReport.model_validate_json(self._send("GET", f"/attributions/{_quoted(job_id)}/report"))

    def image(
        self,
        job_id: str,
        name: str,
        *,
        top: Top = 25,
        classes: Sequence[str | int] = (),
        concepts: Sequence[str] = (),
        surrogate: Literal["uace", NonlinearMethod] = "uace",
        game: Literal["marginal", "conditional"] = "marginal",
        test: Literal["x_skit"] | None = None,
        given: Sequence[str] = (),
    ) -> ImageConcepts:
        """Fetch how much each concept adds to the model's output for one of a job's images."""
        params = _selection(top, classes, concepts) | {
            "surrogate": surrogate,
            "game": game,
            "test": _listed(test or []),
            "given": _listed(given),
        }
        path = f"/explanations/{_quoted(job_id)}/images/{quote(name, safe='')}"
        return ImageConcepts.model_validate_json(self._send("GET", path, params=params))

    def export(
        self,
        job_id: str,
        format: Literal["json", "html", "csv"],
        *,
        top: Top | None = None,
        classes: Sequence[str | int] = (),
        concepts: Sequence[str] = (),
        methods: Sequence[str] = (),
    ) -> bytes:
        """Fetch the report as the content of a file. Without `top`, each format has its own default."""
        params = _selection(top, classes, concepts) | {"method": _listed(methods)}
        suffix = "" if format == "json" else f".{format}"
        return self._of_job("GET", job_id, f"/report{suffix}", params=params)

    def measurements(self, job_id: str) -> bytes:
        """Fetch the values that the statistics ran on, as an .npz's content. `numpy.load(io.BytesIO(...))` opens it."""
        return self._send("GET", f"/explanations/{_quoted(job_id)}/measurements.npz")

    def result(self, job_id: str) -> bytes:
        """Fetch the whole job as the content of a `result.uace` file, which `uace.load` opens."""
        return self._send("GET", f"/explanations/{_quoted(job_id)}/result.uace")

    def repair(self, job_id: str) -> bytes:
        """Fetch the last layer that `options.repair` refitted, as a safetensors file's content.

        A repair that does not help leaves no layer, and this raises `not_found`.
        """
        return self._send("GET", f"/explanations/{_quoted(job_id)}/repair.safetensors")

    def encoders(self) -> list[Encoder]:
        """List the encoders that `options.encoder` may name."""
        return EncoderList.model_validate_json(self._send("GET", "/encoders")).items

    def gate(self, job_id: str, rules: Sequence[Rule | Mapping[str, Any] | None], *, keep: bool = False) -> Gate:
        """Judge a job that has succeeded. A verdict of `fail` raises nothing. `keep` stores the verdict in the job."""
        given = [rule for rule in rules if rule is not None]
        listed = [rule.model_dump(exclude_unset=True) if isinstance(rule, Rule) else dict(rule) for rule in given]
        try:
            json.dumps(listed, allow_nan=False)
        except ValueError as error:
            raise UaceError("invalid_rules", "A rule has NaN or infinity for a number. Correct it.", "rules") from error
        path = f"/explanations/{_quoted(job_id)}/gate"
        params = {"keep": "true"} if keep else {}
        return Gate.model_validate_json(self._send("POST", path, json={"rules": listed}, params=params))

    def comparison_html(self, job_id: str, other: str) -> bytes:
        """Fetch the comparison of two jobs as a page that works offline."""
        return self._send("GET", f"/explanations/{_quoted(job_id)}/compare/{_quoted(other)}/report.html")

    def compare(
        self, job_id: str, other: str, *, top: Top = 25, target: Literal["logit", "centred_logit"] | None = None
    ) -> Comparison:
        """Fetch the comparison of two jobs: the effects that rose or fell from the job `other` to `job_id`."""
        path = f"/explanations/{_quoted(job_id)}/compare/{_quoted(other)}"
        params = {"top": top, "target": [target] if target else []}
        return Comparison.model_validate_json(self._send("GET", path, params=params))
