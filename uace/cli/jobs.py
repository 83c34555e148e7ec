"""Submitting jobs to a service, and looking after them."""

from itertools import islice
from typing import Annotated, Any

import typer

from uace.cli import flags
from uace.cli.decisions import conclude
from uace.cli.display import follow, messages, print_json, results, show_jobs
from uace.cli.requests import Request, takes_attribution, takes_explanation
from uace.client.client import Client
from uace.contract.jobs import Job

commands = typer.Typer()
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the job, and exit with its verdict if it has one.")]


@commands.command()
@takes_explanation
def submit(
    request: Request,
    idempotency_key: Annotated[
        str | None, typer.Option(help="Makes a retry safe: the same key gives the same job.")
    ] = None,
    wait: Wait = False,
    timeout: flags.Timeout = None,
    url: flags.Url = flags.DEFAULT_URL,
    as_json: flags.Json = False,
) -> None:
    """Queue an audit or an explanation on a service, and print the job's id."""
    flags.refuse_files_as_baselines([rule.baseline for rule in request.options.gates])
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
    """Queue a job that finds which regions of each image matter, and print its id."""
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
def cancel(job_id: flags.JobId, url: flags.Url = flags.DEFAULT_URL, as_json: flags.Json = False) -> None:
    """Stop a queued or running job."""
    with Client(url) as client:
        job = client.cancel(job_id)
    print_json(job) if as_json else show_jobs([job])


@commands.command("list")
def list_jobs(
    status: Annotated[
        list[str] | None, typer.Option(help="Keep jobs with this status, such as succeeded. Repeatable.")
    ] = None,
    tag: Annotated[
        list[str] | None, typer.Option(help="Keep jobs with this tag: key or key=value. Repeatable.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most jobs to list.")] = 20,
    kind: Annotated[str, typer.Option(help="The kind of job: explanation, attribution or all.")] = "explanation",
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
