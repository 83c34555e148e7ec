"""What the terminal shows. Results go to stdout and everything else to stderr."""

import json
import sys
import threading
from collections.abc import Mapping, Sequence

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table

from uace.cli.summaries import MARKS
from uace.client import Client
from uace.contract.attributions import AttributionReport
from uace.contract.decisions import Comparison, Gate
from uace.contract.jobs import Encoder, Failure, Job
from uace.contract.report import ClassResult, Notice, Report
from uace.errors import UaceError
from uace.progress import progress_bar

# Concept and class names are users' text, never Rich markup or emoji codes.
results = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
messages = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)
MOST_CLASSES_SHOWN = 30
_STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow"}
_json_errors = threading.Event()


def errors_as_json(asked: bool) -> bool:
    if asked:
        _json_errors.set()
    return asked


def print_json(value: object) -> None:
    sys.stdout.buffer.write(to_json(value) + b"\n")
    sys.stdout.flush()


def show_error(error: UaceError) -> None:
    messages.print(f"Error ({error.code}): {error}", style="red")
    if _json_errors.is_set():
        print_json({"error": Failure(code=error.code, detail=error.detail, part=error.part)})


def follow(client: Client, job_id: str, timeout: float | None = None) -> Job:
    """Wait for the job, and show its progress."""
    with progress_bar(messages) as show:
        return client.wait(job_id, timeout=timeout, on_progress=lambda job: show(job.progress))


def show_report(report: Report, top: int | None) -> None:
    for name, method in report.methods.items():
        if method.error:
            results.print(f"\n{name} failed: {method.error.detail}")
            continue
        fit = method.fidelity
        quality = f": held-out R² {_two_places(fit.r2)}, top-1 agreement {fit.agreement:.0%}" if fit else ""
        results.print(f"\n{name}{quality}", style="bold")
        shown = _commonest(method.classes)
        results.print(_table(shown, top), soft_wrap=False)
        if hidden := len(method.classes) - len(shown):
            results.print(f"The report has {hidden} more classes, predicted no more often. Choose some with --class.")
        if any(entry.significant for result in method.classes for entry in result.importances):
            correction = "at the false discovery rate" if "skit" in name else "with no correction for multiplicity"
            results.print(f"* significant, {correction}")
    _show_warnings(report.warnings)


def _commonest(classes: list[ClassResult]) -> list[ClassResult]:
    """Return the classes to show: all of them if they are few, else those that the model predicts most often."""
    if len(classes) <= MOST_CLASSES_SHOWN:
        return classes
    return sorted(classes, key=lambda result: -(result.predicted or 0))[:MOST_CLASSES_SHOWN]


def _table(classes: list[ClassResult], top: int | None) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("class", "R²", "concept", "mean", "95% interval", "score"):
        table.add_column(heading, justify="left" if heading in ("class", "concept") else "right", overflow="fold")
    for result in classes:
        lead = [result.name, _two_places(result.r2)]
        if not result.explained:
            table.add_row(*lead, "(not explained)")
        strongest = sorted(result.importances, key=lambda entry: -abs(entry.score))[:top]
        for entry in sorted(strongest, key=lambda entry: entry.rank) if result.explained else []:
            interval = "{:.3g} to {:.3g}".format(*entry.credible_interval) if entry.credible_interval else ""
            score = f"{entry.score:.3g}{'*' if entry.significant else ' '}"
            table.add_row(*lead, entry.concept, f"{entry.mean:.3g}", interval, score)
            lead = ["", ""]
        table.add_section()
    return table


def _two_places(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def show_jobs(jobs: Sequence[Job]) -> None:
    for job in jobs:
        state = f"running: {job.progress.stage}" if job.status == "running" else job.status
        state += "".join(f", {words}" for words in (job.verdict, job.assumption) if words)
        results.print(f"{job.id}  {job.created_at:%Y-%m-%d %H:%M} UTC  {state:<24} {job.name or ''}".rstrip())
        if job.error:
            results.print(f"  {job.error.code}: {job.error.detail}")


def show_encoders(encoders: Sequence[Encoder], here: Mapping[str, str] | None = None) -> None:
    """Print a table of encoders. `here` says, by name, whether this machine has each one's weights."""
    table = Table("encoder", *(["here"] if here else []), "", box=box.SIMPLE_HEAD, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for encoder in encoders:
        name = f"{encoder.name} (default)" if encoder.default else encoder.name
        table.add_row(name, *([here[encoder.name]] if here else []), encoder.description)
    results.print(table, soft_wrap=False)


def show_gate(gate: Gate, console: Console) -> None:
    if gate.assumption:
        console.print(f"This gate passes only by {gate.assumption}.", style="bold yellow")
    for rule in gate.rules:
        console.print(f"{MARKS[rule.verdict]} {rule.outcome}: {rule.title}", style=_STYLES[rule.verdict])
        console.print(f"  {rule.reason}")
    console.print(f"Verdict: {gate.outcome}", style=f"bold {_STYLES[gate.verdict]}")


def show_comparison(comparison: Comparison) -> None:
    results.print(
        f"{comparison.total:,} of {comparison.intervals:,} effects changed by more than their uncertainty. "
        f"The jobs share {comparison.paired_images:,} images, and the drift is {_two_places(comparison.drift)}."
    )
    table = Table("class", "concept", "before", "after", "change", "interval", box=box.SIMPLE_HEAD, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for change in comparison.changes:
        numbers = (f"{number:+.2f}" for number in (change.other_effect, change.effect, change.change))
        table.add_row(change.class_name, change.concept, *numbers, "{:+.2f} to {:+.2f}".format(*change.change_interval))
    if comparison.changes:
        results.print(table, soft_wrap=False)
    for difference in comparison.differences:
        before, after = (json.dumps(value, ensure_ascii=False)[:80] for value in (difference.other, difference.this))
        results.print(f"Differs: {difference.what}: {before} -> {after}")


def show_attribution(report: AttributionReport) -> None:
    for image in report.images:
        for result in image.classes:
            span = f"from {result.base_value:.3g} to {result.output:.3g} in {image.model_calls:,} model calls"
            results.print(f"\n{image.name}: {result.name}, {span}", style="bold")
            for row in result.values:
                results.print(" ".join(f"{value:+7.3f}" for value in row))
    _show_warnings(report.warnings)


def _show_warnings(warnings: Sequence[Notice]) -> None:
    for warning in warnings:
        messages.print(f"Warning ({warning.code}): {warning.detail}", style="yellow")
