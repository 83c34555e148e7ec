"""The rule `unchanged`, which compares a job with its baseline: by default in reliance, or else in effects."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from uace.compare.changes import Changes, Pair, choose_target
from uace.contract.rules import Rule
from uace.errors import UaceError, quote_some
from uace.gates.advice import Advice, for_change, narrowing
from uace.gates.bases import EditBasis, TagBasis
from uace.gates.interval_judges import IntervalJudge, interval_verdicts
from uace.gates.judges import CHECKS_LISTED, LEAST_IMAGES, SEND_LABELS, SEVERITY, Judged
from uace.names import tidy
from uace.results.estimates import estimate_change
from uace.results.finished import FinishedJob, doubts_of_both
from uace.results.records import or_none
from uace.stats.columns import Flags
from uace.stats.separation import present_by_annotation

OpenPair = Callable[[str], Pair]
# The row of a class, and the column of a concept or an edit, in a table of `Changes`.
_Cell = tuple[int, int]
_Bases = tuple[EditBasis, EditBasis] | tuple[TagBasis, TagBasis]
_RARE = "the change would exceed the tolerance if half of the images had the concept"
_UNSUPPORTED = (
    "no labelled images confirm that the encoder detects the concept. Annotate it in both jobs, or replace `*` with "
    "the concepts that matter"
)


class _UnchangedJudge(IntervalJudge):
    """The base of the `unchanged` judges. It pairs the job with its baseline, and turns changes into checks."""

    def __init__(self, job: FinishedJob, rule: Rule, open_pair: OpenPair) -> None:
        super().__init__(job, rule)
        assert rule.baseline
        self._pair = open_pair(rule.baseline)
        self._job = self._pair.this
        self.doubts = doubts_of_both(job, self._pair.other)

    def judge(self, error_rate: float) -> Judged:
        return super().judge(error_rate * self._pair.other.error_share)

    def _too_few_images(self) -> str | None:
        ours = self._pair.this.clusters.count
        theirs = self._pair.other.clusters.count
        if min(ours, theirs) < LEAST_IMAGES:
            return (
                f"this job has {ours} independent images and the baseline has {theirs}, counting the clusters of both "
                f"jobs. Each needs at least {LEAST_IMAGES}"
            )
        return None

    def _add_changes(
        self, found: Changes, names: list[str], *, is_blocked: Flags, obstacle_at: Callable[[_Cell], str | None]
    ) -> None:
        """Count every change's verdict, and add checks for only the worst, since there may be millions.

        `is_blocked` marks the cells that have an obstacle, and `obstacle_at` gives it in words.
        """
        change = found.change
        severity = interval_verdicts("unchanged", change, found.margin, self._rule.tolerance)
        severity = np.where(is_blocked, np.minimum(severity, SEVERITY["inconclusive"]), severity)
        worst_first = np.lexsort((-np.nan_to_num(np.abs(change)).ravel(), severity.ravel()))
        for at in worst_first[:CHECKS_LISTED].tolist():
            cell = row, column = divmod(at, len(names))
            obstacle = obstacle_at(cell)
            self._add_interval(
                self._classes[row],
                "change",
                change[cell],
                found.margin[cell],
                obstacle=obstacle,
                advise=None if obstacle else partial(self._advise, change[cell], found.margin[cell]),
                concept=names[column],
                effect=or_none(found.effect[cell]),
            )
        self._judged.counts = Counter({name: int((severity == level).sum()) for name, level in SEVERITY.items()})

    def _advise(self, change: float, margin: float) -> Advice | None:
        return None


class EffectChangeJudge(_UnchangedJudge):
    """The rule `unchanged` with `measure: effect`, which compares concepts' correlations over all images."""

    def __init__(self, job: FinishedJob, rule: Rule, open_pair: OpenPair) -> None:
        super().__init__(job, rule, open_pair)
        self._concepts = self._concepts or list(range(len(job.concepts)))
        if not self._concepts:
            detail = "The job has no concepts. To compare its edits, take `measure` out of the rule."
            raise UaceError("not_comparable", detail, "rules")
        self._pair.check_shared(self._classes, self._concepts)

    @property
    def intervals(self) -> int:
        return len(self._classes) * len(self._concepts)

    def _run(self, error_rate: float) -> None:
        job = self._job
        pair = self._pair
        self._judged.target = target = choose_target(self._rule.target, job, pair.other)
        if self._rule.about_every_concept:
            obstacle = self._obstacle()
        else:
            obstacle = self._obstacle(self._labels(), job.values(self._concepts, pair.annotated)[:, 0])
            self._judged.measured_on = pair.measured_on(self._concepts[0])
        found = pair.concept_changes(self._classes, self._concepts, target, error_rate)
        is_too_rare = self._pass_only_by_rarity(found)
        self._add_changes(
            found,
            [job.concepts[at] for at in self._concepts],
            is_blocked=is_too_rare | bool(obstacle),
            obstacle_at=lambda cell: obstacle or (_RARE if is_too_rare[cell] else None),
        )

    def _pass_only_by_rarity(self, found: Changes) -> Flags:
        """Mark the changes that pass, but would not if half of the images had the concept.

        A rare concept's correlation is small however much the concept matters.
        """
        job = self._job
        tolerance = self._rule.tolerance
        shrinkage = np.ones(len(self._concepts))
        for column, concept in enumerate(self._concepts):
            if concept in job.annotated and (spread := present_by_annotation(job.values([concept], {concept})).std()):
                shrinkage[column] = 0.5 / spread
        # Jobs that stopped early are judged by the far end of the interval, and others by the near end.
        end = 1 if job.is_sample or self._pair.other.is_sample else -1
        passes = interval_verdicts("unchanged", found.change, found.margin, tolerance) == SEVERITY["pass"]
        return passes & ((np.abs(found.change) + end * found.margin) * shrinkage > tolerance)


class RelianceChangeJudge(_UnchangedJudge):
    """The rule `unchanged` with `measure: reliance`, which compares edits' effects and within-class slopes."""

    def __init__(self, job: FinishedJob, rule: Rule, open_pair: OpenPair) -> None:
        super().__init__(job, rule, open_pair)
        self._edits = [self._edit.number] if self._edit else []
        if rule.about_every_concept:
            self._edits = list(range(len(job.summary.own_edits)))
            edited = {tidy(edit.name).casefold() for edit in job.summary.own_edits}
            self._concepts = [at for at, name in enumerate(job.concepts) if name.casefold() not in edited]
        self._pair.check_shared(self._classes, self._concepts)

    @property
    def intervals(self) -> int:
        return len(self._classes) * (len(self._edits) + len(self._concepts))

    def _missing_input(self) -> str | None:
        job = self._job
        pair = self._pair
        if unlike := [job.summary.edits[at].name for at in self._edits if at not in pair.edits]:
            return (
                f"The baseline has no edit that matches {quote_some(unlike)}. Give both jobs the same edits and "
                "materials"
            )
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
        job = self._job
        pair = self._pair
        if missing := self._missing_input():
            self._cannot_judge(missing)
            return
        self._judged.target = target = choose_target(self._rule.target, job, pair.other)
        if not (self._edits and self._concepts):
            self._judged.basis = "edit" if self._edits else "within_class"
        # A rule on `*` cannot name images, so a concept with no annotations is judged on raw similarities.
        untagged = [at for at in self._concepts if self._rule.about_every_concept and at not in pair.annotated]
        tagged = sorted(set(self._concepts) - set(untagged))
        bases = self._bases(tagged)
        found, objections = self._changes(bases, target, error_rate)
        found = found.beside(pair.concept_changes(self._classes, untagged, target, error_rate, within_class=True))

        of_the_rule = self._obstacle()
        obstacles = [ours.obstacle or theirs.obstacle or of_the_rule for ours, theirs in bases]
        obstacles += [_UNSUPPORTED] * len(untagged)
        is_blocked = np.tile(np.array(obstacles, bool), (len(self._classes), 1))
        for cell in objections:
            is_blocked[cell] = True
        self._add_changes(
            found,
            [job.summary.edits[at].name for at in self._edits] + [job.concepts[at] for at in (*tagged, *untagged)],
            is_blocked=is_blocked,
            obstacle_at=lambda cell: obstacles[cell[1]] or objections.get(cell),
        )

    def _bases(self, concepts: list[int]) -> list[_Bases]:
        """Return an `EditBasis` for each edit and a `TagBasis` for each concept, as (job, baseline) pairs."""
        rule = self._rule
        pair = self._pair
        edits = map(pair.stored_edits, self._edits)
        bases: list[_Bases] = [(EditBasis(ours, rule), EditBasis(theirs, rule)) for ours, theirs in edits]
        for at in concepts:
            ours = TagBasis(pair.this, rule, at)
            bases.append((ours, TagBasis(pair.other, rule, pair.concepts[at])))
            if not rule.about_every_concept:
                self._judged.measured_on = ours.tag.measured_on
                self._judged.presence = ours.tag.presence
        return bases

    def _changes(self, bases: list[_Bases], target: str, error_rate: float) -> tuple[Changes, dict[_Cell, str]]:
        """Return the changes, (classes, bases), and the reasons why some of them must not count as small."""
        found = Changes.empty(len(self._classes), len(bases))
        objections = {}
        for rows, targets in self._pair.target_blocks(self._classes, target):
            for column, (ours, theirs) in enumerate(bases):
                subject, caveats = ours.read(targets[0])
                their_subject, their_caveats = theirs.read(targets[1])
                paired = estimate_change([subject, their_subject], targets, self._pair.shared_rows)
                found.fill(rows, slice(column, column + 1), paired, error_rate)
                caveats = caveats.minus(their_caveats)
                for at, reach in enumerate(np.abs(paired.change.value[:, 0]) + found.margin[rows, column]):
                    objection = caveats.objection(at, self._rule.tolerance)
                    if isinstance(ours, TagBasis) and isinstance(theirs, TagBasis):
                        objection = objection or ours.too_rare(reach, max(ours.shrinkage, theirs.shrinkage))
                    if objection:
                        objections[rows.start + at, column] = objection
        return found, objections

    def _advise(self, change: float, margin: float) -> Advice | None:
        if not np.isfinite(change + margin):
            return None
        return for_change(narrowing(change, margin, self._rule.tolerance), self._job.clusters.count)
