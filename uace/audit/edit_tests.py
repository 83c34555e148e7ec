"""An audit's tests on edits. Most models react a little to most edits, so only effects that stand out are kept."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from uace.audit.battery import GRID, IMAGES_OF_A_CLASS
from uace.audit.leads import EVIDENCE_IMAGES, LEAST_EFFECT, LEAST_FOR_A_SHORTCUT, Lead, SearchLog
from uace.audit.scope import JobView, Scope, ScopeEffects
from uace.contract.discovery import RegionMap
from uace.results.estimates import EditChanges, estimate
from uace.results.finished import read_blocks
from uace.results.records import or_none
from uace.results.stored_edits import StoredEdit
from uace.stats.estimate import EffectEstimate
from uace.stats.many_tests import p_values

# How many times larger an effect must be than the typical one, and than its control's.
STANDS_OUT = 2
_MIDDLE = (GRID // 2, GRID // 2)


@dataclass(frozen=True)
class _EditTest:
    scope: Scope
    stored: StoredEdit

    def _stored_in(self, view: JobView) -> StoredEdit:
        baseline = self.scope.baseline
        if baseline and view is baseline.view:
            return StoredEdit(view.job, baseline.edits[self.stored.number])
        return self.stored

    def _subject(self, view: JobView, classes: list[int]) -> EditChanges:
        """Read how the edit changes these classes' logits. If it `takes_away`, keep only the class's own images."""
        changes = view.targets(classes).changes(self._stored_in(view))
        if self.stored.takes_away:
            changes[~view.own(*classes)] = np.nan
        return EditChanges(changes)

    def measure(self) -> ScopeEffects:
        """Estimate the edit's effect on each of the L searched classes, (L, 1)."""
        classes = self.scope.classes
        if self.stored.takes_away:
            batches = [[index] for index in classes]
        else:
            batches = [classes[some] for some in read_blocks(len(classes), self.scope.job)]
        parts = [self.scope.measure(batch, partial(self._subject, classes=batch)) for batch in batches]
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
        changes = self._subject(self.scope.view, [index]).changes[:, 0]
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


def _tests(scope: Scope, *, regions: bool) -> list[_EditTest]:
    """List the tests of the edits that cover a grid region or, if `regions` is false, of all other edits."""
    numbers = scope.baseline.edits if scope.baseline else range(len(scope.job.summary.edits))
    stored = [StoredEdit(scope.job, number) for number in numbers] if scope.classes else []
    stored = [edit for edit in stored if scope.has_like_classes or not edit.takes_away]
    return [_EditTest(scope, edit) for edit in stored if bool(edit.standard and edit.standard.cell) == regions]


def covers(scope: Scope) -> list[StoredEdit]:
    return [test.stored for test in _tests(scope, regions=True)]


def backgrounds(scope: Scope) -> list[StoredEdit]:
    return [test.stored for test in _tests(scope, regions=False) if test.stored.takes_away]


def _sampled(scope: Scope, stored: list[StoredEdit], index: int) -> int:
    edited = np.any([edit.predictions[:, 0] >= 0 for edit in stored], axis=0)
    return int(scope.job.clusters.count_among(edited & scope.view.own(index)))


def too_few_sampled(scope: Scope, stored: list[StoredEdit]) -> list[int]:
    """Return the classes that have too few images among those that these edits changed."""
    return [index for index in scope.classes if stored and _sampled(scope, stored, index) < IMAGES_OF_A_CLASS]


def edits(scope: Scope) -> SearchLog:
    """Test the standard edits and the user's own, except those that cover a grid region.

    An effect is kept if it is over twice the typical one: the median, over standard edits, of their largest effect.
    """
    log = SearchLog()
    measured = [(test, test.measure()) for test in _tests(scope, regions=False) if test.stored.outline.images > 1]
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


def regions(scope: Scope) -> tuple[SearchLog, list[RegionMap]]:
    """Map the effect of covering each region, for each class, and test the regions at the edge.

    The middle is not tested, since it usually shows the subject, which ought to matter.
    """
    log = SearchLog()
    tests = _tests(scope, regions=True)
    measured = {
        standard.cell: (test, test.measure()) for test in tests if (standard := test.stored.standard) and standard.cell
    }
    maps = np.full((len(scope.classes), GRID, GRID), np.nan)
    for cell, (_, found) in measured.items():
        maps[:, *cell] = found.tested.value[:, 0]
    for cell, (test, found) in measured.items():
        if cell == _MIDDLE:
            continue
        log.count(found.tested, mirrored=False)
        log.names.append(test.stored.outline.name)
        for row, cells in enumerate(np.nan_to_num(np.abs(maps))):
            is_a_loss = bool(scope.baseline) or found.now[row, 0] < 0
            if is_a_loss and cells[cell] > max(LEAST_FOR_A_SHORTCUT, STANDS_OUT * np.median(cells), cells[_MIDDLE]):
                log.leads.append(test.lead(found, row))
    return log, [
        RegionMap(
            class_index=index,
            class_name=scope.job.label_names[index],
            images=_sampled(scope, [test.stored for test in tests], index),
            effects=[[or_none(value) for value in row] for row in cells.tolist()],
        )
        for index, cells in zip(scope.classes, maps, strict=True)
        if np.isfinite(cells).any()
    ]
