"""The rule `unchanged` with `"measure": "reliance"`: on edits, and within class."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from uace.contract.rules import Rule
from uace.errors import quote_some
from uace.names import tidy
from uace_service.finished import FinishedJob
from uace_service.gates.advice import Advice, for_change, narrowing
from uace_service.gates.bases import OnEdit, OnTag
from uace_service.gates.changes import LEAST_CHANGE, Changes, Pair, choose_target
from uace_service.gates.interval_judges import IntervalJudge, interval_verdicts
from uace_service.gates.judges import CHECKS_LISTED, SEND_LABELS, SEVERITY
from uace_service.results import or_none
from uace_service.stored_edits import StoredEdit

_Bases = tuple[OnEdit, OnEdit] | tuple[OnTag, OnTag]
_UNSUPPORTED = (
    "nothing shows that the encoder sees the concept. Annotate it in both jobs, or name the concepts that matter"
)


class RelianceChangeJudge(IntervalJudge):
    def __init__(self, job: FinishedJob, rule: Rule) -> None:
        super().__init__(job, rule)
        assert rule.baseline
        self._pair, self._edits = Pair(job, job.baseline(rule.baseline)), [self._edit.number] if self._edit else []
        if rule.about_every_concept:
            self._edits = list(range(len(job.summary.own_edits)))
            edited = {tidy(edit.name).casefold() for edit in job.summary.own_edits}
            self._concepts = [at for at, name in enumerate(job.concepts) if name.casefold() not in edited]
        self._pair.check_shared(self._classes, self._concepts)

    @property
    def intervals(self) -> int:
        return len(self._classes) * (len(self._edits) + len(self._concepts))

    def _lacking(self) -> str | None:
        job, pair = self._job, self._pair
        if unlike := [job.summary.edits[at].name for at in self._edits if at not in pair.edits]:
            return f"The baseline has no edit like {quote_some(unlike)}. Give both jobs the same edits and materials"
        dropped = [edit.name for at, edit in enumerate(pair.other.summary.own_edits) if at not in pair.edits.values()]
        if dropped and self._rule.about_every_concept:
            return f"The job lacks the baseline's edit {quote_some(dropped)}. Give both jobs the same edits"
        if not (self._edits or self._concepts):
            return "`*` stands for the job's own concepts and edits, and it has none. Name a standard edit instead"
        if self._concepts and not pair.are_labelled:
            which = "The job" if job.labels is None else "The baseline"
            return f"{which} has no labels. {SEND_LABELS}, and submit it again"
        return None

    def _run(self, error_rate: float) -> None:
        job, rule, pair, judged = self._job, self._rule, self._pair, self._judged
        if lacking := self._lacking():
            return self._lack(lacking)
        judged.target = target = choose_target(rule.target, job, pair.other)
        if not (self._edits and self._concepts):
            judged.basis = "edit" if self._edits else "within_class"
        # Under `*`, no images can be named, so nothing can support a tag that is cut from similarities.
        untagged = [at for at in self._concepts if rule.about_every_concept and at not in pair.annotated]
        tagged = sorted(set(self._concepts) - set(untagged))
        names = [job.summary.edits[at].name for at in self._edits] + [job.concepts[at] for at in (*tagged, *untagged)]
        bases = self._bases(tagged)
        found, objections = self._changes(bases, target, error_rate)
        found = found.beside(pair.changes(self._classes, untagged, target, error_rate, within_class=True))

        change, few = found.effect - found.other_effect, self._obstacle(None, None)
        obstacles = [one.obstacle or two.obstacle or few for one, two in bases] + [_UNSUPPORTED] * len(untagged)
        is_blocked = np.tile(np.array(obstacles, bool), (len(self._classes), 1))
        for cell in objections:
            is_blocked[cell] = True
        severity = interval_verdicts("unchanged", change, found.margin, rule.tolerance)
        severity = np.where(is_blocked, np.minimum(severity, 1), severity)
        for at in np.lexsort((-np.nan_to_num(np.abs(change)).ravel(), severity.ravel()))[:CHECKS_LISTED].tolist():
            cell = row, column = divmod(at, len(names))
            why = obstacles[column] or objections.get(cell)
            advise = None if why else partial(self._advise, change[cell], found.margin[cell])
            numbers = {"concept": names[column], "effect": or_none(found.effect[cell])}
            self._add_interval(self._classes[row], "change", change[cell], found.margin[cell], why, advise, **numbers)
        judged.counts = Counter({name: int((severity == level).sum()) for name, level in SEVERITY.items()})
        return None

    def _bases(self, concepts: list[int]) -> list[_Bases]:
        """Return each edit's and each concept's basis, in this job and in the baseline."""
        rule, pair, bases = self._rule, self._pair, list[_Bases]()
        for at in self._edits:
            bases.append(
                (OnEdit(StoredEdit(pair.this, at), rule), OnEdit(StoredEdit(pair.other, pair.edits[at]), rule))
            )
        for at in concepts:
            bases.append((ours := OnTag(pair.this, rule, at), OnTag(pair.other, rule, pair.concepts[at])))
            if not rule.about_every_concept:
                self._judged.measured_on, self._judged.presence = ours.tag.measured_on, ours.tag.presence
        return bases

    def _changes(self, bases: list[_Bases], target: str, rate: float) -> tuple[Changes, dict[tuple[int, int], str]]:
        """Return the changes, (classes, bases), and by cell what keeps one from counting as small."""
        pair, tolerance, objections = self._pair, self._rule.tolerance, {}
        found = np.empty((3, len(self._classes), len(bases)))
        for rows, theirs, targets, their_targets in pair.target_tiles(self._classes if bases else [], target):
            for column, (one, two) in enumerate(bases):
                first: Any
                first, signs = one.fit(self._classes[rows], targets, target)
                second, their_signs = two.fit(theirs, their_targets, target)
                change, signs = first.minus(second, *pair.shared_rows), signs.less(their_signs)
                margin = np.maximum(change.margin(rate)[:, 0], LEAST_CHANGE)
                found[:, rows, column] = first.value.ravel(), second.value.ravel(), margin
                for at, reach in enumerate(np.abs(change.value[:, 0]) + margin):
                    why = signs.objection(at, tolerance)
                    if isinstance(one, OnTag) and reach <= tolerance < (
                        stretched := reach * max(one.stretch, two.stretch)
                    ):
                        why = why or one.too_rare(stretched)
                    if why:
                        objections[rows.start + at, column] = why
        return Changes(*found), objections

    def _advise(self, change: float, margin: float) -> Advice | None:
        narrower_by = narrowing(change, margin, self._rule.tolerance)
        return for_change(narrower_by, len(self._job.images)) if np.isfinite(change + margin) else None
