"""`uace report`: print or save a finished job's report."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from uace.cli import flags
from uace.cli.display import messages, print_json, show_attribution
from uace.cli.report_tables import show_report
from uace.cli.sources import local_jobs
from uace.client.client import Client
from uace.errors import UaceError
from uace.saving import save_file

if TYPE_CHECKING:
    from uace.cli.local_jobs import LocalJobs

commands = typer.Typer()
_FORMATS: dict[str, Literal["json", "html", "csv"]] = {".json": "json", ".html": "html", ".htm": "html", ".csv": "csv"}


@commands.command()
def report(
    job_id: flags.JobOrFile,
    output: Annotated[
        Path | None,
        typer.Option(
            dir_okay=False,
            help="Save the report (.html, .csv, .json), the measurements (.npz), the repaired layer "
            "(.safetensors) or the whole result (.uace).",
        ),
    ] = None,
    top: Annotated[str | None, typer.Option(help="How many concepts to list for each class, or `all`.")] = None,
    classes: flags.Classes = None,
    class_index: flags.ClassIndices = None,
    concept: Annotated[list[str] | None, typer.Option(help="A concept to report. Repeatable.")] = None,
    methods: flags.Methods = None,
    url: flags.Url = flags.DEFAULT_URL,
    as_json: flags.Json = False,
) -> None:
    """Print a job's report, or save it."""
    if output and output.suffix.lower() not in (*_FORMATS, ".npz", ".safetensors", ".uace"):
        raise UaceError("invalid_parameter", "--output must end in .html, .csv, .json, .npz, .safetensors or .uace.")
    chosen: dict[str, Any] = {
        "classes": [*(classes or []), *(class_index or [])],
        "concepts": concept or [],
        "methods": methods or [],
    } | ({"top": int(top) if top.isdecimal() else top} if top else {})
    if output and output.suffix.lower() == ".uace":
        flags.prepare_output(result=output)
    else:
        flags.prepare_output(output)
    with nullcontext(local_jobs()) if flags.is_file(job_id) else Client(url) as jobs:
        if output:
            _save(jobs, job_id, output, chosen)
            if not as_json:
                return
        if isinstance(jobs, Client) and jobs.get(job_id).kind == "attribution":
            (print_json if as_json else show_attribution)(jobs.attribution(job_id))
        elif as_json:
            print_json(jobs.report(job_id, **chosen))
        else:
            _print_report(jobs, job_id, chosen)


def _save(jobs: "Client | LocalJobs", job_id: str, output: Path, chosen: dict[str, Any]) -> None:
    match output.suffix.lower():
        case ".uace":
            save_file(output, [jobs.result(job_id)])
            messages.print(f"Saved the result to {output}")
        case ".npz":
            output.write_bytes(jobs.measurements(job_id))
            messages.print(f"Saved all of the job's measurements to {output}")
        case ".safetensors":
            output.write_bytes(jobs.repair(job_id))
            messages.print(f"Saved the repaired last layer to {output}")
            if repair := jobs.report(job_id, top=1).repair:
                messages.print(repair.summary)
        case suffix:
            output.write_bytes(jobs.export(job_id, _FORMATS[suffix], **chosen))
            messages.print(f"Saved the report to {output}")


def _print_report(jobs: "Client | LocalJobs", job_id: str, chosen: dict[str, Any]) -> None:
    top = chosen.get("top", 5)
    found = jobs.report(job_id, **dict(chosen, top=top))
    show_report(found, None if top == "all" else top, with_means="top" in chosen or bool(chosen["concepts"]))
