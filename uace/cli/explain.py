"""`uace explain`: one job from start to finish."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from uace.cli import flags
from uace.cli.decisions import conclude
from uace.cli.display import follow, messages, print_json, results
from uace.cli.report_tables import show_report
from uace.cli.requests import Request, takes_explanation
from uace.cli.sources import local_jobs
from uace.client.client import Client
from uace.contract.options import Options
from uace.contract.report import Report
from uace.errors import UaceError
from uace.saving import is_stream, save_file

if TYPE_CHECKING:
    from uace.cli.local_jobs import LocalJobs

commands = typer.Typer()
# Past this many importances, the saved report keeps the strongest of each class.
_WHOLE_REPORT_LIMIT = 1_000_000


@commands.command()
@takes_explanation
def explain(
    request: Request,
    url: flags.OptionalUrl = None,
    output: flags.ReportPath = Path("report.json"),
    result: flags.ResultPath = None,
    html: Annotated[Path | None, typer.Option(dir_okay=False, help="Also save the HTML report here.")] = None,
    top: Annotated[int | None, typer.Option(min=1, help="Also print this many importances for each class.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Explain a model by your own concepts or edits.

    This prints the results and saves the report. The saved report has up to a million importances, and beyond that
    keeps each class's strongest. Ctrl-C cancels the job.
    """
    report = run(request.files, request.options, url, output, html, result)
    print_json(report) if as_json else show_report(report, top or 5, with_means=bool(top))
    if report.gate:
        conclude(report.gate, None if as_json else results)


def run(
    files: Mapping[str, Any],
    options: Options,
    url: str | None,
    output: Path,
    html: Path | None,
    result: Path | None = None,
) -> Report:
    """Run the job on the service at `url`, or locally without one, save its output files and return its report."""
    head = output.with_name(f"{output.stem}.repair.safetensors") if options.repair else None
    if not (url or result or is_stream(output)):
        result = (output.resolve() if output.is_symlink() else output).with_name("result.uace")
    flags.prepare_output(output, html, head, result=result)
    if result:
        _clear_result(result, options)
    with _finished_job(files, options, url) as (jobs, job_id):
        if result:
            save_file(result, [jobs.result(job_id)])
            messages.print(f"Saved the result to {result}")
        outline = jobs.report(job_id, top=1)
        rows = sum(len(method.classes) for method in outline.methods.values())
        kept = max(25, _WHOLE_REPORT_LIMIT // max(1, rows))
        report = jobs.report(job_id, top=kept)
        if html:
            html.write_bytes(jobs.export(job_id, "html"))
        if head:
            _save_repair(jobs, report, head)
    output.write_text(report.model_dump_json(), encoding="utf-8")
    cut = f", with the {kept:,} strongest concepts of each class" if kept < len(report.concepts) else ""
    messages.print(f"Saved the report to {output}{cut}")
    return report


def _clear_result(path: Path, options: Options) -> None:
    """Empty an earlier run's result file, so that a gate cannot judge stale results if this run fails."""
    if any(rule.baseline and Path(rule.baseline).resolve() == path.resolve() for rule in options.gates):
        detail = f"This run would overwrite its own baseline, {path}. Save its result elsewhere, with --result."
        raise UaceError("invalid_parameter", detail)
    if path.is_file():
        path.write_bytes(b"")


@contextmanager
def _finished_job(
    files: Mapping[str, Any], options: Options, url: str | None
) -> Iterator[tuple["Client | LocalJobs", str]]:
    if not url:
        jobs = local_jobs()
        yield jobs, jobs.run(files, options)
        return
    flags.refuse_files_as_baselines([rule.baseline for rule in options.gates])
    with Client(url) as client:
        job = client.submit(**files, options=options, idempotency_key=None)
        messages.print(f"Submitted job {job.id}")
        try:
            follow(client, job.id)
        except KeyboardInterrupt:
            with suppress(UaceError):
                client.cancel(job.id)
            raise
        yield client, job.id


def _save_repair(jobs: "Client | LocalJobs", report: Report, path: Path) -> None:
    if report.repair and report.repair.helps:
        path.write_bytes(jobs.repair(report.id))
        messages.print(f"Saved the repaired last layer to {path}")
        return
    messages.print("The repair does not help, so its layer was not saved.")
    if path.is_file():  # Beside the new report, it would pass for this run's.
        path.unlink()
        messages.print(f"Removed {path}, which was from an earlier run.")
