"""An audit's tests on parts of the image: swapping one between classes, hiding the subject, and covering a region.

They need no word for a shortcut, and no image that breaks it.
"""

from dataclasses import replace

import numpy as np

from uace.audit.battery import GRID
from uace.audit.edit_tests import STANDS_OUT, EditTest, edit_tests, sampled
from uace.audit.leads import EVIDENCE_IMAGES, LEAST_FOR_A_SHORTCUT, Lead, SearchLog
from uace.audit.scope import Scope, ScopeEffects
from uace.contract.discovery import RegionMap
from uace.results.estimates import estimate
from uace.results.records import or_none
from uace.stats.many_tests import p_values
from uace.stats.separation import auc

# A swap is a finding if its interval lies above this. Edges often hold some of the subject, and so does the
# background of an imperfect mask, so their bars are higher.
SWAP_BARS = {"background": 0.15, "edges": 0.2, "lighting": 0.1, "texture": 0.1}
# The hidden subject is a finding if this share of the gap between a class's scores and the rest's is clearly left.
KEPT_SHARE = 0.4
LEAST_AUC = 0.8
# The gap, as an effect, of a model that separates the classes perfectly.
_MOST_GAP = 0.5
_MIDDLE = (GRID // 2, GRID // 2)


def swaps(scope: Scope) -> SearchLog:
    log = SearchLog()
    for test in edit_tests(scope):
        if test.stored.outline.kind != "swap":
            continue
        found = test.measure()
        log.count(found.tested, mirrored=scope.mirrors)
        if np.isfinite(found.now).any():
            log.names.append(test.stored.outline.name)
        bar = SWAP_BARS[str(test.stored.edit.part)]
        size = np.abs(found.tested.value) if scope.baseline else found.tested.value
        for row in np.flatnonzero(size - found.tested.margin(0.05) > bar).tolist():
            log.leads.append(replace(test.lead(found, row), tolerance=bar))
    return log


def subject_hidden(scope: Scope) -> SearchLog:
    log = SearchLog()
    for test in edit_tests(scope):
        if test.stored.standard and test.stored.standard.hides_subject:
            found = test.measure()
            log.count(found.tested, mirrored=scope.mirrors)
            if rows := np.flatnonzero(np.isfinite(found.now)).tolist():
                log.names.append(test.stored.outline.name)
            log.leads += filter(None, (_still_told_apart(test, found, row) for row in rows))
    return log


def _still_told_apart(test: EditTest, found: ScopeEffects, row: int) -> Lead | None:
    """Return a lead if the class's scores stay well above the other images' with the subject hidden."""
    view = test.scope.view
    index = test.scope.classes[row]
    targets = view.targets([index])
    subject = test.subject(view, [index])
    hidden = targets.values + subject.changes
    edited = np.flatnonzero(~np.isnan(hidden[:, 0]))
    own = view.own(index)[edited]
    # A contrast is positive where the class's own images fall, so the gap between scores is that of their negatives.
    left = estimate(replace(subject, changes=-hidden), targets)
    excess = estimate(replace(subject, changes=KEPT_SHARE * targets.values - hidden), targets)
    whole_auc, hidden_auc = (float(auc(scores[edited], own[:, None])[0]) for scores in (targets.values, hidden))
    if not (excess.value.item() > excess.margin(0.05).item() and min(whole_auc, hidden_auc) >= LEAST_AUC):
        return None
    gap = left.value.item() + found.now[row, 0]
    return replace(
        test.lead(found, row),
        p_value=p_values(left).item(),
        rows=edited[own][np.argsort(-hidden[edited[own], 0], kind="stable")][:EVIDENCE_IMAGES],
        tolerance=round((1 - KEPT_SHARE) * min(gap, _MOST_GAP), 2),
        aucs=(whole_auc, hidden_auc),
    )


def regions(scope: Scope) -> tuple[SearchLog, list[RegionMap]]:
    """Map the effect of covering each region, for each class, and test the regions at the edge.

    The middle is not tested, since it usually shows the subject, which ought to matter.
    """
    log = SearchLog()
    tests = [test for test in edit_tests(scope) if test.stored.cell]
    measured = {cell: (test, test.measure()) for test in tests if (cell := test.stored.cell)}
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
            images=sampled(scope, [test.stored for test in tests], index),
            effects=[[or_none(value) for value in row] for row in cells.tolist()],
        )
        for index, cells in zip(scope.classes, maps, strict=True)
        if np.isfinite(cells).any()
    ]
