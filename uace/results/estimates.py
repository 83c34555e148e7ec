"""Estimates from finished jobs. Gates, audits and comparisons get theirs from `estimate` and `estimate_change`.

    targets = Targets(job, classes=[0, 2], kind="centred_logit")
    found = estimate(WithinClass(present), targets)

To add a kind of estimate, write its function in `uace.stats`, and give it a `Subject` and a case in `estimate`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uace.results.finished import FinishedJob, read_blocks
from uace.results.stored_edits import StoredEdit
from uace.stats.columns import Flags, Floats, Indices
from uace.stats.edit_effect import class_contrasts, class_sides, edit_effects
from uace.stats.effect import controlled_effects, effects
from uace.stats.estimate import EffectEstimate
from uace.stats.within_class import within_class_slopes


@dataclass(frozen=True)
class Targets:
    """The logits of L of a job's classes, raw or centred, on which effects are estimated."""

    job: FinishedJob
    classes: Sequence[int]
    kind: str
    """`logit` or `centred_logit`."""
    signs: Indices | int = 1
    """What to multiply the logits by. With [−1, 1], a binary model's one logit gives a target for each class."""

    @cached_property
    def values(self) -> Floats:
        """Each image's logits for these classes, (N, L), centred if `kind` says so, and multiplied by `signs`."""
        return self.job.targets(self.classes, self.kind) * self.signs

    def changes(self, edit: StoredEdit) -> Floats:
        """Read how the edit changed each image's targets, (N, L), with NaN where it was not edited."""
        return edit.changes(self.classes, self.kind) * self.signs

    def own_images(self, true_classes: Indices) -> Flags:
        """Mark the images of each target's class, (N, L)."""
        classes = [1] if self.job.has_one_logit else self.classes
        own = np.column_stack([self.job.has(true_classes, index) for index in classes])
        return own == (np.asarray(self.signs) > 0)

    def of_edit(self, edit: StoredEdit, *, by_class: bool = False) -> "EditChanges":
        """Read what `estimate` needs for the edit's effect. `by_class` asks for a class contrast of any edit."""
        if not (by_class or edit.is_by_class):
            return EditChanges(self.changes(edit))
        return EditChanges(self.changes(edit), has_class=self.own_images(self.job.true_classes), donors=edit.donors)

    def control_changes(self, edit: StoredEdit) -> Floats:
        return edit.control_changes(self.classes, self.kind) * self.signs


def target_blocks(job: FinishedJob, classes: Sequence[int], kind: str) -> Iterator[Targets]:
    """Yield these classes' targets a few classes at a time, so that a large job is never all in memory."""
    for some in read_blocks(len(classes), job):
        yield Targets(job, classes[some], kind)


@dataclass(frozen=True)
class Correlation:
    """Input to `estimate` for a slope over all images: concept values, (N, K). With `controls`, (N, C), K is 1."""

    values: Floats
    controls: Floats | None = None


@dataclass(frozen=True)
class WithinClass:
    """Input to `estimate` for a slope within each true class: concept values or present/absent tags, (N, K)."""

    values: Floats | Flags
    are_noisy: Flags | bool = False
    """Which columns are an encoder's similarities."""
    groups: Indices | None = None
    """Groups, (N,), to compare within in place of the true classes."""


@dataclass(frozen=True)
class EditChanges:
    """Input to `estimate` for an edit: its change of each image's targets, (N, L), NaN for images to leave out."""

    changes: Floats
    has_class: Flags | None = None
    donors: Indices | None = None
    """With `has_class`, the effect is one of `class_contrasts`, which describes these two."""

    @property
    def sides(self) -> Indices | None:
        return None if self.has_class is None else class_sides(self.has_class, self.donors)


Subject = Correlation | WithinClass | EditChanges


def estimate(subject: Subject, targets: Targets) -> EffectEstimate:
    """Return the effect of the concepts or the edit in `subject` on the targets, with cluster-robust intervals."""
    job = targets.job
    match subject:
        case Correlation(values, controls):
            if controls is None:
                return effects(values, targets.values, job.clusters, keep_influence=True)
            return controlled_effects(values, targets.values, controls, job.clusters)
        case WithinClass():
            groups = job.labels if subject.groups is None else subject.groups
            assert groups is not None
            values = np.asarray(subject.values, float)
            return within_class_slopes(values, targets.values, groups, job.clusters, are_noisy=subject.are_noisy)
        case EditChanges(changes, has_class, donors):
            if has_class is not None:
                return class_contrasts(changes, has_class, targets.values, job.clusters, donors)
            return edit_effects(changes, targets.values, job.clusters)


@dataclass(frozen=True)
class PairedEstimate:
    """The same estimate in a job and in its baseline, and the first minus the second."""

    now: EffectEstimate
    before: EffectEstimate
    change: EffectEstimate


def estimate_change(
    subjects: Sequence[Subject], targets: Sequence[Targets], shared_rows: tuple[Indices, Indices]
) -> PairedEstimate:
    """Estimate how an effect differs between two jobs. Each argument is a pair: the job's, then the baseline's."""
    now, before = (estimate(subject, its) for subject, its in zip(subjects, targets, strict=True))
    return PairedEstimate(now=now, before=before, change=now.minus(before, *shared_rows))
