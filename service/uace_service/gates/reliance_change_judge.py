"""The rule `unchanged` with `"measure": "reliance"`: on edits, and within class."""

from collections import Counter
from functools import partial

import numpy as np

from uace.contract.rules import Rule
from uace.errors import quote_some
from uace.stats.separation import two_groups
from uace_service.finished import FinishedJob
from uace_service.gates.advice import Advice, for_change, narrowing
from uace_service.gates.changes import Pair, choose_target
from uace_service.gates.interval_judges import IntervalJudge, interval_verdicts
from uace_service.gates.judges import CHECKS_LISTED, LEAST_IMAGES, SEND_LABELS, SEVERITY
from uace_service.gates.tags import find_tag, too_few_contrasts
from uace_service.results import or_none


class RelianceChangeJudge(IntervalJudge):
    def __init__(self, job: FinishedJob, rule: Rule) -> None:
        super().__init__(job, rule)
        assert rule.baseline
        self._pair, self._edits = Pair(job, job.baseline(rule.baseline)), [self._edit.number] if self._edit else []
        if rule.about_every_concept:
            self._edits = list(range(len(job.summary.edits)))
            edited = {edit.name.casefold() for edit in job.summary.edits}
            self._concepts = [at for at, name in enumerate(job.concepts) if name.casefold() not in edited]
        self._pair.check_shared(self._classes, self._concepts)

    @property
    def intervals(self) -> int:
        return len(self._classes) * (len(self._edits) + len(self._concepts))

    def _run(self, error_rate: float) -> None:
        job, rule, pair, judged = self._job, self._rule, self._pair, self._judged
        names = [job.summary.edits[at].name for at in self._edits]
        if lacking := [name for at, name in zip(self._edits, names, strict=True) if at not in pair.edits]:
            return self._lack(
                f"The baseline has no edit like {quote_some(lacking)}. Submit it again with the same edits"
            )
        if self._concepts and not pair.are_labelled:
            which = "The job" if job.labels is None else "The baseline"
            return self._lack(f"{which} has no labels. {SEND_LABELS}, and submit it again")
        judged.target = target = choose_target(rule.target, job, pair.other)
        if not (self._edits and self._concepts):
            judged.basis = "edit" if self._edits else "within_class"
        names += [job.concepts[at] for at in self._concepts]
        found = pair.edit_changes(self._classes, self._edits, target, error_rate).beside(
            pair.changes(self._classes, self._concepts, target, error_rate, within_class=True)
        )
        obstacles, stretch = zip(
            *map(self._about_edit, self._edits), *map(self._about_concept, self._concepts), strict=True
        )
        change = found.effect - found.other_effect
        severity = interval_verdicts("unchanged", change, found.margin, rule.tolerance)
        reach = (np.abs(change) + found.margin) * stretch
        hidden = (reach > rule.tolerance) & (severity == SEVERITY["pass"])
        severity = np.where(hidden | np.array(obstacles, bool), np.minimum(severity, 1), severity)
        for at in np.lexsort((-np.nan_to_num(np.abs(change)).ravel(), severity.ravel()))[:CHECKS_LISTED].tolist():
            cell = row, column = divmod(at, len(names))
            rare = f"with the concept in half of the images, it could reach {reach[cell]:.2f}"
            why = obstacles[column] or (rare if hidden[cell] else None)
            advise = None if why else partial(self._advise, change[cell], found.margin[cell])
            numbers = {"concept": names[column], "effect": or_none(found.effect[cell])}
            self._add_interval(self._classes[row], "change", change[cell], found.margin[cell], why, advise, **numbers)
        judged.counts = Counter({name: int((severity == level).sum()) for name, level in SEVERITY.items()})
        return None

    def _advise(self, change: float, margin: float) -> Advice | None:
        narrower_by = narrowing(change, margin, self._rule.tolerance)
        return for_change(narrower_by, len(self._job.images)) if np.isfinite(change + margin) else None

    def _about_edit(self, edit: int) -> tuple[str | None, float]:
        theirs = self._pair.other.summary.edits[self._pair.edits[edit]]
        count = min(self._job.summary.edits[edit].images, theirs.images)
        return f"the edit changed {count} images, and a pass needs {LEAST_IMAGES}" if count < LEAST_IMAGES else None, 1

    def _about_concept(self, concept: int) -> tuple[str | None, float]:
        """Return what keeps the concept from passing, and by how much its rarity shrinks a slope."""
        pair, obstacle, spread = self._pair, self._obstacle(None, None), 0.5
        for job, values in zip((pair.this, pair.other), pair.values([concept]), strict=True):
            assert job.labels is not None
            present = values[:, 0] >= 0.5 if concept in pair.annotated else values[:, 0] > two_groups(values[:, 0])[0]
            obstacle, spread = obstacle or too_few_contrasts(present, job.labels), min(spread, present.std() or 0.5)
        if not self._rule.about_every_concept:
            assert pair.this.labels is not None
            tag = find_tag(pair.this, self._rule, concept, pair.this.labels)
            self._judged.measured_on, self._judged.presence = pair.measured_on(concept), tag.presence
            obstacle = tag.doubt or too_few_contrasts(tag.present, pair.this.labels) or obstacle
            if tag.measured_on != "similarities" and concept not in pair.annotated:
                obstacle = obstacle or self._labels().obstacle(pair.values([concept])[0][:, 0], claims_absence=True)
        return obstacle, 0.5 / spread
