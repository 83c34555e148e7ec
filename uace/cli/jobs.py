"""Submitting jobs to a service, and looking after them."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from uace.cli import flags
from uace.cli.decisions import conclude
from uace.cli.display import follow, messages, print_json, results, show_attribution, show_jobs
from uace.cli.report_tables import commonest, show_report
from uace.cli.requests import Request, takes_attribution, takes_explanation
from uace.client import Client
from uace.contract.jobs import Job
from uace.errors import UaceError

commands = typer.Typer()
_FORMATS: dict[str, Literal["json", "html", "csv"]] = {".json": "json", ".html": "html", ".htm": "html", ".csv": "csv"}
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the job, and exit with its verdict if it has one.")]


@commands.command()
@takes_explanation
def submit(
    request: Request,
    idempotency_key: Annotated[str | None, typer.Option(help="The same key gives the same job again.")] = None,
    wait: Wait = False,
    timeout: flags.Timeout = None,
    url: flags.Url = flags.DEFAULT_URL,
    as_json: flags.Json = False,
) -> None:
    """Queue an explanation, and print its id."""
    with Client(url) as client:
        job = client.submit(**request.files, options=request.options, idempotency_key=idempotency_key)
        _announce(client, job, timeout, wait=wait, as_json=as_json)


@commands.command()
@takes_attribution
def attribute(
    request: Request,
    wait: Wait = False,
    timeout: flags.Timeout = None,
    url: flags.Url = flags.DEFAULT_URL,
    as_json: flags.Json = False,
) -> None:
    """Queue the attribution of images to their regions, and print its id."""
    with Client(url) as client:
        job = client.attribute(**request.files, options=request.options)
        _announce(client, job, timeout, wait=wait, as_json=as_json)


def _announce(client: Client, job: Job, timeout: float | None, *, wait: bool, as_json: bool) -> None:
    if not as_json:
        print(job.id, flush=True)
    if wait:
        job = follow(client, job.id, timeout)
    if as_json:
        print_json(job)
    if wait:
        _conclude(client, job)


def _conclude(client: Client, job: Job) -> None:
    if job.verdict and (gate := client.report(job.id, top=1).gate):
        conclude(gate, messages)


@commands.command()
def status(
    job_id: flags.JobId,
    wait: Wait = False,
    timeout: flags.Timeout = None,
    url: flags.Url = flags.DEFAULT_URL,
    as_json: flags.Json = False,
) -> None:
    """Print a job's status."""
    with Client(url) as client:
        job = follow(client, job_id, timeout) if wait else client.get(job_id)
        print_json(job) if as_json else show_jobs([job])
        if wait:
            _conclude(client, job)


@commands.command()
def report(
    job_id: flags.JobId,
    output: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Save it as .html, .csv, .json, .npz or .safetensors.")
    ] = None,
    top: Annotated[str | None, typer.Option(help="How many concepts of each class, or `all`.")] = None,
    classes: flags.Classes = None,
    class_index: flags.ClassIndices = None,
    concept: Annotated[list[str] | None, typer.Option(help="Repeatable.")] = None,
    methods: flags.Methods = None,
    url: flags.Url = flags.DEFAULT_URL,
    as_json: flags.Json = False,
) -> None:
    """Print a job's report, or save it."""
    if output and output.suffix.lower() not in (*_FORMATS, ".npz", ".safetensors"):
        raise UaceError("invalid_parameter", "--output must end in .html, .csv, .json, .npz or .safetensors.")
    chosen: dict[str, Any] = {
        "classes": [*(classes or []), *(class_index or [])],
        "concepts": concept or [],
        "methods": methods or [],
    } | ({"top": top} if top else {})
    flags.prepare_output(output)
    with Client(url) as client:
        if output and output.suffix.lower() == ".npz":
            output.write_bytes(client.measurements(job_id))
            messages.print(f"Saved all of the job's measurements to {output}")
        elif output and output.suffix.lower() == ".safetensors":
            output.write_bytes(client.repair(job_id))
            messages.print(f"Saved the repaired last layer to {output}")
        elif output:
            output.write_bytes(client.export(job_id, _FORMATS[output.suffix.lower()], **chosen))
            messages.print(f"Saved the report to {output}")
        if (as_json or not output) and client.get(job_id).kind == "attribution":
            (print_json if as_json else show_attribution)(client.attribution(job_id))
        elif as_json:
            print_json(client.report(job_id, **chosen))
        elif not output:
            _print_report(client, job_id, chosen)


def _print_report(client: Client, job_id: str, chosen: dict[str, Any]) -> None:
    """Fetch every concept of the classes that will be shown, since the API's `top` goes by size whatever the sign."""
    top = chosen.get("top", "5")
    outline = client.report(job_id, **dict(chosen, top=top))
    classes = next((method.classes for method in outline.methods.values() if method.classes), [])
    shown = [result.index for result in commonest(classes)]
    if any(result.truncated for result in classes):
        whole = client.report(job_id, top="all", classes=shown, concepts=chosen["concepts"], methods=chosen["methods"])
        outline, hidden = outline.model_copy(update={"methods": whole.methods}), len(classes) - len(shown)
    else:
        hidden = 0
    show_report(outline, int(top) if top.isdecimal() else None, hidden)


@commands.command()
def cancel(job_id: flags.JobId, url: flags.Url = flags.DEFAULT_URL, as_json: flags.Json = False) -> None:
    """Stop a queued or running job."""
    with Client(url) as client:
        job = client.cancel(job_id)
    print_json(job) if as_json else show_jobs([job])


@commands.command("list")
def list_jobs(
    status: Annotated[list[str] | None, typer.Option(help="Such as `succeeded`. Repeatable.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="key or key=value. Repeatable.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many jobs at most.")] = 20,
    kind: Annotated[str, typer.Option(help="Such as `attribution`, or `all`.")] = "explanation",
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only their ids.")] = False,
    url: flags.Url = flags.DEFAULT_URL,
    as_json: flags.Json = False,
) -> None:
    """List jobs, newest first."""
    statuses: Any = status or []  # The service checks them.
    with Client(url) as client:
        jobs = list(islice(client.jobs(status=statuses, tags=tag or [], kind=None if kind == "all" else kind), limit))
    if as_json:
        print_json(jobs)
    elif quiet:
        results.print("".join(f"{job.id}\n" for job in jobs), end="")
    else:
        show_jobs(jobs)
