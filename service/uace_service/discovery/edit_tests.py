"""The tests on edits. Most models react a little to most edits, so a lead must stand out from the others."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from uace.contract.discovery import RegionMap
from uace.stats.columns import Floats
from uace.stats.effect import Slopes
from uace.stats.many_tests import p_values
from uace.stats.paired import EditEffect
from uace_service.discovery.battery import GRID, IMAGES_OF_A_CLASS
from uace_service.discovery.leads import EVIDENCE_IMAGES, LEAST_EFFECT, LEAST_FOR_A_SHORTCUT, Lead, Tally
from uace_service.discovery.scope import Measure, Scope, Side
from uace_service.results import or_none
from uace_service.stored_edits import StoredEdit

STANDS_OUT = 2
_MIDDLE = (GRID // 2, GRID // 2)


@dataclass(frozen=True)
class _Edit:
    scope: Scope
    stored: StoredEdit

    def of(self, side: Side) -> StoredEdit:
        baseline = self.scope.baseline
        is_theirs = baseline is not None and side is baseline.side
        return StoredEdit(side.job, baseline.edits[self.stored.number]) if baseline and is_theirs else self.stored

    def moves(self, index: int, side: Side) -> Floats:
        return side.read(self.of(side).changes, [index])[:, 0]

    def _fit(self, classes: list[int], side: Side) -> EditEffect:
        changes = side.read(self.of(side).changes, classes)
        if self.stored.takes_away:
            changes[~side.own(*classes)] = np.nan
        return EditEffect.of(changes, side.targets(classes))

    def measure(self) -> Measure:
        """Measure every class, as one column."""
        classes = self.scope.classes
        tiles = (
            [[at] for at in classes] if self.stored.takes_away else [classes[s] for s in self.scope.tiles(len(classes))]
        )
        parts = [self.scope.measure(partial(self._fit, tile)) for tile in tiles]
        value, variance = (np.vstack([getattr(part.slopes, name) for part in parts]) for name in ("value", "variance"))
        freedom = np.vstack([np.broadcast_to(part.slopes.freedom, part.now.shape) for part in parts])
        return Measure(Slopes(value, variance, freedom), np.vstack([part.now for part in parts]))

    def cost(self, index: int, effect: float, side: Side) -> float:
        """Return the accuracy on whichever of before and after favours the true class, less that on the other."""
        choices = self.of(side).predictions
        edited = choices[:, 0] >= 0
        before, after = (side.is_right(answers, index)[edited].astype(float) for answers in choices.T)
        return float(np.mean(np.where(side.own(index)[edited] == (effect > 0), after - before, before - after)))

    def is_like_its_control(self, index: int, effect: float) -> bool:
        side = self.scope.side
        if self.scope.baseline or not self.stored.has_control:
            return False
        control = EditEffect.of(side.read(self.stored.control_changes, [index]), side.targets([index]))
        return bool(control.value[0] / effect > 1 / STANDS_OUT)

    def lead(self, found: Measure, row: int) -> Lead:
        scope, index, effect = self.scope, self.scope.classes[row], float(found.slopes.value[row, 0])
        margin, moves = found.slopes.margin(0.05)[row, 0], self.moves(index, scope.side)
        counted = np.flatnonzero(~np.isnan(moves) & (scope.side.own(index) | (not self.stored.takes_away)))
        shown = counted[np.argsort(-np.sign(found.now[row, 0]) * moves[counted], kind="stable")][:EVIDENCE_IMAGES]
        numbers = effect, (effect - margin, effect + margin), p_values(found.slopes)[row, 0]
        cost = scope.cost(partial(self.cost, index), effect, found.now[row, 0])
        return Lead("edit", self.stored, index, *numbers, cost, found.now[row, 0], shown)


def _edits(scope: Scope, *, regions: bool) -> list[_Edit]:
    numbers = scope.baseline.edits if scope.baseline else range(len(scope.job.summary.edits))
    stored = [StoredEdit(scope.job, number) for number in numbers] if scope.classes else []
    stored = [edit for edit in stored if scope.has_like_classes or not edit.takes_away]
    return [_Edit(scope, edit) for edit in stored if bool(edit.standard and edit.standard.cell) == regions]


def covers(scope: Scope) -> list[StoredEdit]:
    return [edit.stored for edit in _edits(scope, regions=True)]


def backgrounds(scope: Scope) -> list[StoredEdit]:
    return [edit.stored for edit in _edits(scope, regions=False) if edit.stored.takes_away]


def _sampled(scope: Scope, stored: list[StoredEdit], index: int) -> int:
    return int(np.sum(np.any([edit.predictions[:, 0] >= 0 for edit in stored], axis=0) & scope.side.own(index)))


def too_few_sampled(scope: Scope, stored: list[StoredEdit]) -> list[int]:
    """Return the classes that have too few images among those that these edits changed."""
    return [index for index in scope.classes if stored and _sampled(scope, stored, index) < IMAGES_OF_A_CLASS]


def edits(scope: Scope) -> Tally:
    """Test the standard edits and the user's own. The usual size is that of a standard edit's largest effect."""
    tally, measured = (
        Tally(),
        [(edit, edit.measure()) for edit in _edits(scope, regions=False) if edit.stored.outline.images > 1],
    )
    largest = [np.nan_to_num(np.abs(found.slopes.value)).max() for edit, found in measured if edit.stored.standard]
    usual = float(np.median(largest)) if largest else 0
    for edit, found in measured:
        tally.count(found.slopes, mirrored=scope.mirrors and not edit.stored.takes_away)
        tally.names.append(edit.stored.outline.name)
        effects = found.slopes.value[:, 0]
        for row in np.flatnonzero(np.abs(effects) > max(LEAST_EFFECT, STANDS_OUT * usual)).tolist():
            if not edit.is_like_its_control(scope.classes[row], effects[row]):
                tally.leads.append(edit.lead(found, row))
    return tally


def regions(scope: Scope) -> tuple[Tally, list[RegionMap]]:
    """Map each class, and test the regions at the edge. In the middle is the subject, which ought to matter."""
    tally, covering = Tally(), _edits(scope, regions=True)
    if not covering:
        return tally, []
    measured = {edit.stored.standard.cell: (edit, edit.measure()) for edit in covering if edit.stored.standard}
    maps = np.full((len(scope.classes), GRID, GRID), np.nan)
    for cell, (_, found) in measured.items():
        assert cell
        maps[:, *cell] = found.slopes.value[:, 0]
    for cell, (edit, found) in measured.items():
        assert cell
        if cell == _MIDDLE:
            continue
        tally.count(found.slopes, mirrored=False)
        tally.names.append(edit.stored.outline.name)
        for row, cells in enumerate(np.nan_to_num(np.abs(maps))):
            is_a_loss = bool(scope.baseline) or found.now[row, 0] < 0
            if is_a_loss and cells[cell] > max(LEAST_FOR_A_SHORTCUT, STANDS_OUT * np.median(cells), cells[_MIDDLE]):
                tally.leads.append(edit.lead(found, row))
    return tally, [
        RegionMap(
            class_index=index,
            class_name=scope.job.label_names[index],
            images=_sampled(scope, [edit.stored for edit in covering], index),
            effects=[[or_none(value) for value in row] for row in cells.tolist()],
        )
        for index, cells in zip(scope.classes, maps, strict=True)
        if np.isfinite(cells).any()
    ]
