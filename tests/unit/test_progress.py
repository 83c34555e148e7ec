"""What a long run prints."""

import io

from rich.console import Console

from uace.contract.jobs import Progress
from uace.progress import progress_bar


def test_a_log_gets_each_stage_and_the_time_left_every_half_minute(monkeypatch):
    log = io.StringIO()
    steps = [(0, "model", 0, 0), (5, "images", 100, 1100), (15, "images", 150, 1100), (45, "images", 300, 1100)]
    steps += [(165, "images", 900, 1100), (210, "edits", 0, 50), (220, "edits", 50, 50), (221, "edits", 0, 50)]
    with progress_bar(Console(file=log)) as show:
        for second, stage, done, total in [*steps, (251, "edits", 30, 50)]:
            monkeypatch.setattr("uace.progress.monotonic", lambda second=second: second)
            show(Progress(stage=stage, done=done, total=total))
    assert log.getvalue().strip("\n").splitlines() == [
        "  Loading the model",
        "  Looking at the images: 100 of 1,100",
        "  Looking at the images: 300 of 1,100, about 3 min left",
        "  Looking at the images: 900 of 1,100, about 40 s left",
        "  Editing the images: 0 of 50",
        "  Editing the images: 30 of 50, about 20 s left",
    ]
