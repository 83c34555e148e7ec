"""What a search looks at: one job's model, or how it differs from another job's."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from uace.stats.columns import Flags, Floats, Indices, blocks
from uace.stats.effect import Slopes
from uace.stats.paired import EditEffect
from uace.stats.within_class import Reliance
from uace_service.finished import FinishedJob

LEAST_OF_A_CLASS = 5
_NUMBERS_A_READ = 2_000_000
_Fit = TypeVar("_Fit", Reliance, EditEffect)


class Side:
    """One job, addressed by the classes of the job that the findings are about.

    Classes are numbered as labels are. So one logit is the target of class 1, and its negative that of class 0.
    """

    def __init__(self, job: FinishedJob, classes: Mapping[int, int]) -> None:
        self.job, self.classes = job, {0: 0, 1: 1} if job.has_one_logit else classes
        self.true_classes = job.predictions if job.labels is None else job.labels
        """The labels or, without them, the model's own choices."""

    def read(self, reader: Callable[[Sequence[int], str], Floats], classes: list[int]) -> Floats:
        """Read these classes' targets, or changes of them, (N, classes)."""
        if self.job.has_one_logit:
            return reader([0], "logit") * (2 * np.array(classes) - 1)
        return reader(
            [self.classes[index] for index in classes], "logit" if self.job.is_multi_label else "centred_logit"
        )

    def targets(self, classes: list[int]) -> Floats:
        return self.read(self.job.targets, classes)

    def own(self, index: int) -> Flags:
        return self.job.has(self.true_classes, self.classes[index])

    def is_right(self, answers: Indices, index: int) -> Flags:
        return self.job.agree(answers, self.true_classes, self.classes[index])


@dataclass(frozen=True)
class Baseline:
    side: Side
    rows: tuple[Indices, Indices]
    """The rows of the shared images, in this job and in the baseline."""
    edits: Mapping[int, int]
    """The baseline's number for each edit that both jobs made alike."""


@dataclass(frozen=True)
class Measure:
    """Slopes, (L, K), or with a baseline their changes, and the slopes of this job alone."""

    slopes: Slopes
    now: Floats


@dataclass(frozen=True)
class Scope:
    side: Side
    baseline: Baseline | None = None

    @property
    def job(self) -> FinishedJob:
        return self.side.job

    @cached_property
    def classes(self) -> list[int]:
        """The classes that have enough images to be searched."""
        return [at for at in self.side.classes if min(side.own(at).sum() for side in self.sides) >= LEAST_OF_A_CLASS]

    @property
    def sides(self) -> list[Side]:
        return [self.side, *([self.baseline.side] if self.baseline else [])]

    @property
    def has_like_classes(self) -> bool:
        """Whether all jobs have labels, or none. A class's own images are otherwise not the same thing in each."""
        return len({side.job.labels is None for side in self.sides}) == 1

    @property
    def mirrors(self) -> bool:
        """Whether the classes are two, whose centred logits mirror each other, so that a test of one is of both."""
        return len(self.job.label_names) == len(self.classes) == 2 and not self.job.is_multi_label

    def tiles(self, count: int) -> Iterator[slice]:
        """Cut so many columns into blocks that are small enough to read."""
        return iter(blocks(count, max(1, _NUMBERS_A_READ // len(self.job.images))))

    def measure(self, fit: Callable[[Side], _Fit]) -> Measure:
        ours = fit(self.side)
        now = ours.slopes()
        if not self.baseline:
            return Measure(now, now.value)
        return Measure(ours.minus(fit(self.baseline.side), *self.baseline.rows), now.value)

    def cost(self, of: Callable[[float, Side], float], effect: float, now: float) -> float | None:
        """Return a loss of accuracy, less the baseline's, or None without labels. `of` gets each job's own effect."""
        if any(side.job.labels is None for side in self.sides):
            return None
        ours, *theirs = (float(np.nan_to_num(of(*pair))) for pair in zip((now, now - effect), self.sides, strict=False))
        return ours - sum(theirs)
