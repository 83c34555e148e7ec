"""What the terminal shows. Results go to stdout and everything else to stderr."""

import sys
import threading
from collections.abc import Mapping, Sequence

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table

from uace.cli.summaries import MARKS
from uace.client.client import Client
from uace.contract.attributions import AttributionReport
from uace.contract.decisions import Gate
from uace.contract.jobs import Encoder, Failure, Job
from uace.contract.report import Notice
from uace.errors import UaceError
from uace.progress import progress_bar

# Concept and class names are users' text, never Rich markup or emoji codes.
results = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
messages = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)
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


def new_table(*headings: str, numbers_from: int | None = None) -> Table:
    """Make a table whose columns are right-aligned from the index `numbers_from` on."""
    table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False)
    for at, column in enumerate(table.columns):
        column.overflow = "fold"
        column.justify = "right" if numbers_from is not None and at >= numbers_from else "left"
    return table


def places(value: float | None) -> str:
    return "-" if value is None else f"{round(value, 2) + 0.0:.2f}"


def span(interval: tuple[float, float] | None) -> str:
    return " to ".join(map(places, interval)) if interval else ""


def follow(client: Client, job_id: str, timeout: float | None = None) -> Job:
    """Wait for the job, and show its progress."""
    with progress_bar(messages) as show:
        return client.wait(job_id, timeout=timeout, on_progress=lambda job: show(job.shown_progress))


def show_jobs(jobs: Sequence[Job]) -> None:
    for job in jobs:
        state = f"running: {job.shown_progress.stage}" if job.status == "running" else job.status
        state += "".join(f", {words}" for words in (job.verdict, job.assumption) if words)
        results.print(f"{job.id}  {job.created_at:%Y-%m-%d %H:%M} UTC  {state:<24} {job.name or ''}".rstrip())
        if job.error:
            results.print(f"  {job.error.code}: {job.error.detail}")


def show_encoders(encoders: Sequence[Encoder], here: Mapping[str, str] | None = None) -> None:
    """Print a table of encoders. `here` says, by name, whether this machine has each one's weights."""
    table = new_table("encoder", *(["here"] if here else []), "")
    for encoder in encoders:
        name = f"{encoder.name} (default)" if encoder.default else encoder.name
        table.add_row(name, *([here[encoder.name]] if here else []), encoder.description)
    results.print(table, soft_wrap=False)


def show_doubts(doubts: Sequence[Notice], console: Console) -> None:
    for doubt in doubts:
        console.print(f"Blocking warning ({doubt.code}): {doubt.detail}", style="bold yellow")


def show_gate(gate: Gate, console: Console) -> None:
    show_doubts(gate.doubts, console)
    for rule in gate.rules:
        console.print(f"{MARKS[rule.verdict]} {rule.verdict}: {rule.title}", style=_STYLES[rule.verdict])
        console.print(f"  {rule.reason}")
    console.print(f"Verdict: {gate.outcome}", style=f"bold {_STYLES[gate.verdict]}")


def show_attribution(report: AttributionReport) -> None:
    for image in report.images:
        for result in image.classes:
            extent = f"from {result.base_value:.3g} to {result.output:.3g} in {image.model_calls:,} model calls"
            results.print(f"\n{image.name}: {result.name}, {extent}", style="bold")
            for row in result.values:
                results.print(" ".join(f"{value:+7.3f}" for value in row))
    if (fit := report.explainer) and fit.correlation is not None:
        checked = f"On {fit.held_out_images} held-out images"
        results.print(
            f"\n{checked}, this method's maps have a correlation of {fit.correlation:.2f} with those of `kernel`."
        )
    show_warnings(report.warnings)


def show_warnings(warnings: Sequence[Notice]) -> None:
    for warning in warnings:
        messages.print(f"Warning ({warning.code}): {warning.detail}", style="yellow")
