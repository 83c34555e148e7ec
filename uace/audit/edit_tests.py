"""An audit's tests on edits. Most models react a little to most edits, so only effects that stand out are kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from uace.audit.battery import IMAGES_OF_A_CLASS
from uace.audit.leads import EVIDENCE_IMAGES, LEAST_EFFECT, Lead, SearchLog
from uace.audit.scope import JobView, Scope, ScopeEffects
from uace.results.estimates import EditChanges, estimate
from uace.results.finished import read_blocks
from uace.results.stored_edits import StoredEdit
from uace.stats.estimate import EffectEstimate
from uace.stats.many_tests import p_values

# How many times larger an effect must be than the typical one, and than its control's.
STANDS_OUT = 2


@dataclass(frozen=True)
class EditTest:
    scope: Scope
    stored: StoredEdit

    def _stored_in(self, view: JobView) -> StoredEdit:
        baseline = self.scope.baseline
        if baseline and view is baseline.view:
            return StoredEdit(view.job, baseline.edits[self.stored.number])
        return self.stored

    def subject(self, view: JobView, classes: list[int]) -> EditChanges:
        """Read how the edit changes these classes' logits. If it `takes_away`, keep only the class's own images."""
        subject = view.targets(classes).of_edit(self._stored_in(view))
        if self.stored.takes_away:
            subject.changes[~view.own(*classes)] = np.nan
        return subject

    def measure(self) -> ScopeEffects:
        """Estimate the edit's effect on each of the L searched classes, (L, 1)."""
        classes = self.scope.classes
        if self.stored.takes_away:
            batches = [[index] for index in classes]
        else:
            batches = [classes[some] for some in read_blocks(len(classes), self.scope.job)]
        parts = [self.scope.measure(batch, partial(self.subject, classes=batch)) for batch in batches]
        tested = EffectEstimate(
            np.vstack([part.tested.value for part in parts]),
            variance=np.vstack([part.tested.variance for part in parts]),
            freedom=np.vstack([np.broadcast_to(part.tested.freedom, part.now.shape) for part in parts]),
        )
        return ScopeEffects(tested=tested, now=np.vstack([part.now for part in parts]))

    def _cost(self, view: JobView, effect: float, index: int) -> float:
        """Return how much accuracy depends on the edit.

        Each image has an edited and an unedited version, and the sign of `effect` says which one favours its true
        class. The result is the accuracy on those versions minus the accuracy on the other versions.
        """
        if self.stored.is_by_class:
            with_own, with_other = accuracies(view, self._stored_in(view), index)
            return with_own - with_other if self.stored.outline.kind == "swap" else 0
        choices = self._stored_in(view).predictions
        edited = choices[:, 0] >= 0
        before, after = (view.is_right(answers, index)[edited].astype(float) for answers in choices.T)
        return float(np.mean(np.where(view.own(index)[edited] == (effect > 0), after - before, before - after)))

    def is_like_its_control(self, index: int, effect: float) -> bool:
        if self.scope.baseline or not self.stored.has_control:
            return False
        targets = self.scope.view.targets([index])
        control = estimate(EditChanges(targets.control_changes(self.stored)), targets)
        return bool(control.value[0, 0] / effect > 1 / STANDS_OUT)

    def lead(self, found: ScopeEffects, row: int) -> Lead:
        index = self.scope.classes[row]
        effect = float(found.tested.value[row, 0])
        margin = found.tested.margin(0.05)[row, 0]
        now = found.now[row, 0]
        subject = self.subject(self.scope.view, [index])
        changes = subject.changes[:, 0]
        if subject.sides is not None:
            changes = np.where(subject.sides[:, 0], changes * subject.sides[:, 0], np.nan)
        counted = np.flatnonzero(~np.isnan(changes))
        most_moved = counted[np.argsort(-np.sign(now) * changes[counted], kind="stable")]
        return Lead(
            kind="edit",
            source=self.stored,
            class_index=index,
            effect=effect,
            interval=(effect - margin, effect + margin),
            p_value=p_values(found.tested)[row, 0],
            cost=self.scope.cost(partial(self._cost, index=index), effect=effect, now=now),
            now=now,
            rows=most_moved[:EVIDENCE_IMAGES],
        )


def accuracies(view: JobView, stored: StoredEdit, index: int) -> tuple[float, float]:
    """Return the accuracy before and after a by-class edit, on the images that its effect on this class counts."""
    sides = view.targets([index]).of_edit(stored).sides
    assert sides is not None
    counted = (stored.predictions[:, 0] >= 0) & (sides[:, 0] != 0)
    before, after = (view.is_right(answers, index)[counted] for answers in stored.predictions.T)
    return float(before.mean()), float(after.mean())


def edit_tests(scope: Scope) -> list[EditTest]:
    """List a test for each edit that changed some images. With a baseline, both jobs must have made it alike."""
    numbers = scope.baseline.edits if scope.baseline else range(len(scope.job.summary.edits))
    stored = [StoredEdit(scope.job, number) for number in numbers] if scope.classes else []
    return [
        EditTest(scope, edit)
        for edit in stored
        if edit.outline.images > 1 and (scope.has_like_classes or not (edit.takes_away or edit.is_by_class))
    ]


def sampled(scope: Scope, stored: Sequence[StoredEdit], index: int) -> int:
    """Count the class's independent images that any of these edits changed."""
    edited = np.any([edit.predictions[:, 0] >= 0 for edit in stored], axis=0)
    return int(scope.job.clusters.count_among(edited & scope.view.own(index)))


def too_few_sampled(scope: Scope) -> list[int]:
    """Return the classes that have too few images in one of the edits that are judged class by class."""
    stored = [test.stored for test in edit_tests(scope) if test.stored.is_by_class or test.stored.takes_away]
    # A region that is already plain is not changed, so the regions count together.
    regions = [edit for edit in stored if edit.cell]
    groups = [[edit] for edit in stored if not edit.cell] + ([regions] if regions else [])
    return [at for at in scope.classes if any(sampled(scope, group, at) < IMAGES_OF_A_CLASS for group in groups)]


def edits(scope: Scope) -> SearchLog:
    """Test the standard edits and the user's own, except those that `part_tests.py` has.

    An effect is kept if it is over twice the typical one: the median, over standard edits, of their largest effect.
    """
    log = SearchLog()
    tests = [test for test in edit_tests(scope) if not (test.stored.is_by_class or test.stored.cell)]
    measured = [(test, test.measure()) for test in tests]
    largest = [np.nan_to_num(np.abs(found.tested.value)).max() for test, found in measured if test.stored.standard]
    typical = float(np.median(largest)) if largest else 0
    for test, found in measured:
        log.count(found.tested, mirrored=scope.mirrors and not test.stored.takes_away)
        log.names.append(test.stored.outline.name)
        effects = found.tested.value[:, 0]
        for row in np.flatnonzero(np.abs(effects) > max(LEAST_EFFECT, STANDS_OUT * typical)).tolist():
            if not test.is_like_its_control(scope.classes[row], effects[row]):
                log.leads.append(test.lead(found, row))
    return log
