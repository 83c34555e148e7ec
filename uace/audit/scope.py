"""What an audit searches: one job's model, or the difference between that model and a baseline job's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uace.results.estimates import Subject, Targets, estimate, estimate_change
from uace.results.finished import FinishedJob
from uace.stats.columns import Flags, Floats, Indices
from uace.stats.estimate import EffectEstimate

LEAST_OF_A_CLASS = 5


class JobView:
    """A job or its baseline, read with the class indices of the job that is being audited.

    `classes` maps those numbers to this job's. A binary model with one logit has two classes, as its labels do: the
    logit is the target of class 1, and its negative that of class 0.
    """

    def __init__(self, job: FinishedJob, classes: Mapping[int, int]) -> None:
        self.job = job
        self.classes = {0: 0, 1: 1} if job.has_one_logit else classes
        self.true_classes = job.true_classes

    def targets(self, classes: list[int]) -> Targets:
        if self.job.has_one_logit:
            return Targets(self.job, classes=[0], kind="logit", signs=2 * np.array(classes) - 1)
        kind = "logit" if self.job.is_multi_label else "centred_logit"
        return Targets(self.job, classes=[self.classes[index] for index in classes], kind=kind)

    def own(self, index: int) -> Flags:
        """Mark the images of this class."""
        return self.job.has(self.true_classes, self.classes[index])

    def is_right(self, answers: Indices, index: int) -> Flags:
        return self.job.agree(answers, self.true_classes, self.classes[index])


@dataclass(frozen=True)
class Baseline:
    view: JobView
    rows: tuple[Indices, Indices]
    """The rows of the shared images, in this job and in the baseline."""
    edits: Mapping[int, int]
    """The baseline's number for each edit that both jobs made alike."""


@dataclass(frozen=True)
class ScopeEffects:
    tested: EffectEstimate
    """The job's effects, (L, K), or with a baseline their changes."""
    now: Floats
    """The effects in this job alone."""


@dataclass(frozen=True)
class Scope:
    view: JobView
    baseline: Baseline | None = None

    @property
    def job(self) -> FinishedJob:
        return self.view.job

    @cached_property
    def classes(self) -> list[int]:
        """The classes that have enough independent images, in the job and in any baseline, to be searched."""
        return [
            at
            for at in self.view.classes
            if min(view.job.clusters.count_among(view.own(at)) for view in self.views) >= LEAST_OF_A_CLASS
        ]

    @property
    def views(self) -> list[JobView]:
        return [self.view, self.baseline.view] if self.baseline else [self.view]

    @property
    def has_like_classes(self) -> bool:
        """Whether the job and its baseline both have labels or both lack them, and so assign classes alike."""
        return len({view.job.labels is None for view in self.views}) == 1

    @property
    def mirrors(self) -> bool:
        """Whether there are two classes. Each centred logit is then the other's negative, so one test covers both."""
        return len(self.job.label_names) == len(self.classes) == 2 and not self.job.is_multi_label

    def measure(self, classes: list[int], subject_in: Callable[[JobView], Subject]) -> ScopeEffects:
        """Estimate a tag's or an edit's effect on these classes or, with a baseline, the change of that effect."""
        subjects = [subject_in(view) for view in self.views]
        targets = [view.targets(classes) for view in self.views]
        if self.baseline:
            paired = estimate_change(subjects, targets, self.baseline.rows)
            return ScopeEffects(tested=paired.change, now=paired.now.value)
        found = estimate(subjects[0], targets[0])
        return ScopeEffects(tested=found, now=found.value)

    def cost(self, cost_in: Callable[[JobView, float], float], *, effect: float, now: float) -> float | None:
        """Return a loss of accuracy, minus the baseline's, or None without labels.

        `cost_in` is called with each job and that job's own effect.
        """
        if any(view.job.labels is None for view in self.views):
            return None
        cost = float(np.nan_to_num(cost_in(self.view, now)))
        if self.baseline:
            cost -= float(np.nan_to_num(cost_in(self.baseline.view, now - effect)))
        return cost
