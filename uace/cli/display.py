"""What the terminal shows. Results go to stdout and everything else to stderr."""

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from uace.client import Client
from uace.contract.jobs import Job
from uace.contract.report import ClassResult, Report

# Concept and class names are users' text, never Rich markup or emoji codes.
results = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
messages = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)
MOST_CLASSES_SHOWN = 30


def follow(client: Client, job_id: str) -> None:
    """Wait for the job, with a progress bar on a terminal and a line a stage in a log."""
    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
    )
    stages = set()
    with Progress(*columns, console=messages, transient=True, disable=not messages.is_terminal) as bar:
        task = bar.add_task("queued", total=None)

        def show(job: Job) -> None:
            now = job.progress
            count = f" {now.done}/{now.total}" if now.total else ""
            bar.update(task, description=now.stage + count, completed=now.done, total=now.total or 1)
            if bar.disable and now.stage not in stages:
                stages.add(now.stage)
                messages.print(f"  {now.stage}")

        client.wait(job_id, on_progress=show)


def show_report(report: Report, top: int) -> None:
    for name, method in report.methods.items():
        if method.error:
            results.print(f"\n{name} failed: {method.error.detail}")
            continue
        fit = method.fidelity
        quality = f": held-out R² {_two_places(fit.r2)}, top-1 agreement {fit.agreement:.0%}" if fit else ""
        results.print(f"\n{name}{quality}", style="bold")
        results.print(_table(method.classes[:MOST_CLASSES_SHOWN], top), soft_wrap=False)
        if (hidden := len(method.classes) - MOST_CLASSES_SHOWN) > 0:
            results.print(f"The saved report has {hidden} more classes. Choose classes with --class.")
        if any(entry.significant for result in method.classes for entry in result.importances):
            results.print("* significant, with no correction for multiplicity")
    for warning in report.warnings:
        messages.print(f"Warning ({warning.code}): {warning.detail}", style="yellow")


def _table(classes: list[ClassResult], top: int) -> Table:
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
