"""`uace explain`: one job from start to finish."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from uace.cli import flags
from uace.cli.decisions import conclude
from uace.cli.display import follow, messages, print_json, results
from uace.cli.processes import throwaway
from uace.cli.report_tables import show_report
from uace.cli.requests import Request, takes_explanation
from uace.client import Client
from uace.contract.options import Options
from uace.contract.report import Report
from uace.errors import UaceError

commands = typer.Typer()
# Past this many importances, the saved report keeps the strongest of each class.
_WHOLE_REPORT_LIMIT = 1_000_000


@commands.command()
@takes_explanation
def explain(
    request: Request,
    url: flags.OptionalUrl = None,
    output: flags.ReportPath = Path("report.json"),
    html: Annotated[Path | None, typer.Option(dir_okay=False, help="Save the HTML report too.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many concepts to print for each class.")] = 5,
    as_json: flags.Json = False,
) -> None:
    """Explain a model: submit, wait, print each class's strongest concepts and save the report."""
    report = run(request.files, request.options, url, output, html)
    print_json(report) if as_json else show_report(report, top)
    if report.gate:
        conclude(report.gate, None if as_json else results)


def run(files: Mapping[str, Any], options: Options, url: str | None, output: Path, html: Path | None) -> Report:
    head = output.with_name(f"{output.stem}.repair.safetensors") if options.repair else None
    flags.prepare_output(output, html, head)
    with ExitStack() as stack:
        client = stack.enter_context(Client(url or stack.enter_context(throwaway()).url))
        job = client.submit(**files, options=options, idempotency_key=None)
        messages.print(f"Submitted job {job.id}")
        try:
            follow(client, job.id)
        except KeyboardInterrupt:
            with suppress(UaceError):
                client.cancel(job.id)
            raise
        outline = client.report(job.id, top=1)
        rows = sum(len(method.classes) for method in outline.methods.values())
        kept = max(25, _WHOLE_REPORT_LIMIT // max(1, rows))
        report = client.report(job.id, top=kept)
        if html:
            html.write_bytes(client.export(job.id, "html"))
        if head:
            head.write_bytes(client.repair(job.id))
            messages.print(f"Saved the repaired last layer to {head}")
    output.write_text(report.model_dump_json(), encoding="utf-8")
    cut = f", with the {kept:,} strongest concepts of each class" if kept < len(report.concepts) else ""
    messages.print(f"Saved the report to {output}{cut}")
    return report
