"""A job's progress, on a terminal, in a notebook or in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich import progress
from rich.console import Console

from uace.contract.jobs import Progress

_SECONDS_BETWEEN_LINES = 30


class _Describer:
    """Describes progress in words. The time left is that of the current stage, at its pace so far."""

    def __init__(self) -> None:
        self._first = self._last = Progress(stage="", done=0, total=0)
        self._started = 0.0

    def __call__(self, now: Progress) -> str:
        last = self._last
        if (now.stage, now.total) != (last.stage, last.total) or now.done < last.done:
            self._first = now
            self._started = monotonic()
        self._last = now
        if not now.total:
            return now.title
        text = f"{now.title}: {now.done:,} of {now.total:,}{' MB' if now.stage == 'downloading' else ''}"
        if not self._first.done < now.done < now.total:
            return text
        left = (monotonic() - self._started) * (now.total - now.done) / (now.done - self._first.done)
        return f"{text}, about {left:.0f} s left" if left < 100 else f"{text}, about {left / 60:.0f} min left"


@contextmanager
def progress_bar(console: Console) -> Iterator[Callable[[Progress], None]]:
    """Yield a function that shows progress: as a bar, or in a log as a line for each stage and each half minute."""
    columns = (
        progress.SpinnerColumn(),
        progress.TimeElapsedColumn(),
        progress.BarColumn(bar_width=12),
        progress.TextColumn("{task.description}", markup=False),
    )
    can_draw = console.is_terminal or console.is_jupyter
    describe = _Describer()
    printed_at: dict[str, float] = {}
    with progress.Progress(*columns, console=console, transient=True, disable=not can_draw) as bar:
        task = bar.add_task("Starting", total=None)

        def show(now: Progress) -> None:
            text = describe(now)
            # rich stops the clock and the spinner of a task that is complete, so never let it be.
            bar.update(task, description=text, completed=now.done, total=now.total + 1e-6)
            is_new = now.stage not in printed_at
            is_due = is_new or (now.total and monotonic() - printed_at[now.stage] > _SECONDS_BETWEEN_LINES)
            if is_due and not can_draw:
                printed_at[now.stage] = monotonic()
                console.print(f"  {text}")

        yield show
