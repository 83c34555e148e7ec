"""`uace audit`: search a model for shortcuts that nobody named."""

import json
from pathlib import Path
from typing import Annotated

import typer

from uace.cli import flags
from uace.cli.decisions import conclude
from uace.cli.display import messages, print_json, results
from uace.cli.explain import run
from uace.cli.report_tables import show_report
from uace.cli.requests import Request, takes_explanation
from uace.contract.report import Report

commands = typer.Typer()
_MOST_RULES = 100


@commands.command()
@takes_explanation
def audit(
    request: Request,
    url: flags.OptionalUrl = None,
    output: flags.ReportPath = Path("report.json"),
    result: flags.ResultPath = None,
    html: Annotated[Path, typer.Option(dir_okay=False, help="Where to save the HTML report.")] = Path("report.html"),
    rules_out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Save rules here that check for the findings, for `uace gate`.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Search a model for shortcuts.

    Give it --model, and a --dataset with a folder for each class. It prints the findings and saves the report.
    """
    flags.prepare_output(rules_out)
    report = run(request.files, request.options.model_copy(update={"discover": True}), url, output, html, result)
    print_json(report) if as_json else show_report(report, 5)
    if report.findings:
        messages.print(f"Open {html} to see each finding's images.")
    if rules_out:
        write_rules(report, rules_out)
    if report.gate:
        conclude(report.gate, None if as_json else results)


def write_rules(report: Report, path: Path) -> None:
    """Save the findings' rules. Write the file even if there are none, so that no earlier audit's rules remain."""
    rules = [finding.rule for finding in report.findings if finding.rule][:_MOST_RULES]
    path.write_text(json.dumps({"rules": rules}, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    messages.print(f"Saved the findings' rules to {path}" if rules else f"No finding has a rule, so {path} has none.")
