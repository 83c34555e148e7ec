"""A job's progress, on a terminal, in a notebook or in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from uace.contract.jobs import Progress


@contextmanager
def progress_bar(console: Console) -> Iterator[Callable[[Progress], None]]:
    """Yield a function that shows progress: as a bar where one can be drawn, and otherwise as a line a stage."""
    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    can_draw, stages = console.is_terminal or console.is_jupyter, set()
    with progress.Progress(*columns, console=console, transient=True, disable=not can_draw) as bar:
        task = bar.add_task("starting", total=None)

        def show(now: Progress) -> None:
            count = f" {now.done}/{now.total}{' MB' if now.stage == 'downloading' else ''}" if now.total else ""
            bar.update(task, description=now.stage + count, completed=now.done, total=now.total or 1)
            if not can_draw and now.stage not in stages:
                stages.add(now.stage)
                console.print(f"  {now.stage}")

        yield show
