"""The rules `not_relied_on` and `relied_on`, judged on the edit that the rule names, or else within each class."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from uace.compare.changes import choose_target
from uace.gates import advice
from uace.gates.bases import EditBasis, TagBasis
from uace.gates.interval_judges import IntervalJudge
from uace.gates.judges import LEAST_IMAGES, SEND_LABELS, Adviser
from uace.results.estimates import Targets, estimate, target_blocks
from uace.results.records import or_none
from uace.results.stored_edits import StoredEdit


@dataclass(frozen=True, kw_only=True)
class _ClassReliance:
    index: int
    value: float
    margin: float
    advise: Adviser
    not_small: str | None
    """Why the value cannot be trusted if it is within the tolerance."""
    not_large: str | None
    """Why it cannot be trusted if it is beyond the tolerance."""
    control: float | None = None


class RelianceJudge(IntervalJudge):
    @property
    def intervals(self) -> int:
        """With two classes, each centred logit is the negative of the other, so their two intervals count as one."""
        is_centred = self._rule.target != "logit" and not self._job.is_multi_label
        return 1 if self._job.summary.logits == 2 and is_centred else len(self._classes)

    def _run(self, error_rate: float) -> None:
        job = self._job
        rule = self._rule
        target = choose_target(rule.target, job)
        blocks = target_blocks(job, self._classes, target)
        basis: EditBasis | TagBasis
        if self._edit:
            basis = EditBasis(self._edit, rule)
            self._judged.basis = "edit"
            found = [entry for some in blocks for entry in self._by_edit(self._edit, basis, some, error_rate)]
        elif job.labels is not None and self._tagged is not None:
            basis = TagBasis(job, rule, self._tagged)
            self._judged.basis = "within_class"
            self._judged.measured_on = basis.tag.measured_on
            self._judged.presence = basis.tag.presence
            found = [entry for some in blocks for entry in self._within_class(basis, some, error_rate)]
        else:
            self._cannot_judge(
                f"The job has no labels, and no edit named {rule.concept!r}, so reliance cannot be distinguished from "
                f"correlation. {SEND_LABELS}, or add such an edit to `options.edits`, and submit it again"
            )
            return
        self._judged.target = target
        obstacle = basis.obstacle or self._obstacle()
        what = "edit's effect" if self._edit else "reliance within class"
        if isinstance(basis, EditBasis) and basis.is_by_class:
            what = "edit's effect on the separation of the classes"
        for entry in sorted(found, key=lambda entry: -round(abs(np.nan_to_num(entry.value)), 9)):
            self._check(entry, what, obstacle)

    def _check(self, found: _ClassReliance, what: str, obstacle: str | None) -> None:
        value = found.value
        margin = found.margin
        add = partial(
            self._add,
            found.index,
            obstacle=obstacle,
            advise=found.advise,
            effect=or_none(value),
            control_effect=found.control,
        )
        if not np.isfinite(value + margin):
            why = f", because {found.not_small}" if found.not_small else ""
            add("inconclusive", f"The {what} is undefined{why}")
            return
        verdict = self._verdict(value, margin)
        reason = self._in_words(what, value, margin)
        if self._edit:
            control = "" if found.control is None else f", and the control effect is {found.control:.2f}"
            reason += f". The edit flips {self._edit.outline.flip_rate:.0%} of the predictions{control}"
        if objection := found.not_small if abs(value) <= self._rule.tolerance else found.not_large:
            reason += (
                f". In addition, {objection}"
                if verdict == "inconclusive"
                else f". But this is not conclusive, because {objection}"
            )
            verdict = "inconclusive"
        add(verdict, reason, effect_interval=(value - margin, value + margin))

    def _by_edit(
        self, edit: StoredEdit, basis: EditBasis, targets: Targets, error_rate: float
    ) -> Iterator[_ClassReliance]:
        tolerance = self._rule.tolerance
        subject, caveats = basis.read(targets)
        effect = estimate(subject, targets)
        controls = np.full(len(targets.classes), np.nan)
        exceeds_control = np.full(len(targets.classes), True)
        if edit.has_control:
            control_changes = targets.control_changes(edit)
            controls = estimate(replace(subject, changes=control_changes), targets).value[:, 0]
            excess = estimate(replace(subject, changes=subject.changes - control_changes), targets)
            exceeds_control = (np.sign(effect.value) * excess.value > excess.margin(error_rate))[:, 0]
        images = edit.independent_images
        standard = edit.standard.edit if edit.standard else None
        for at, (value, margin) in enumerate(zip(effect.value[:, 0], effect.margin(error_rate)[:, 0], strict=True)):
            # A model that the control moves as much may react to any disturbance. That neither passes nor fails.
            not_large = None
            if self._rule.expect == "relied_on" and abs(value) - margin > tolerance and not exceeds_control[at]:
                not_large = (
                    "the effect is not clearly larger than the control effect. Use `pairs` that change nothing else"
                )
            if basis.is_by_class and value < 0:
                not_large = "the effect is negative: the edit makes the class easier to tell from the rest"
            yield _ClassReliance(
                index=targets.classes[at],
                value=value,
                margin=margin,
                advise=partial(advice.for_edit, value, margin, tolerance, images, LEAST_IMAGES, standard),
                not_small=caveats.objection(at, tolerance),
                not_large=not_large,
                control=or_none(controls[at]),
            )

    def _within_class(self, basis: TagBasis, targets: Targets, error_rate: float) -> Iterator[_ClassReliance]:
        subject, caveats = basis.read(targets)
        slopes = estimate(subject, targets)
        for at, (value, margin) in enumerate(zip(slopes.value[:, 0], slopes.margin(error_rate)[:, 0], strict=True)):
            not_small = caveats.objection(at, self._rule.tolerance)
            if too_rare := basis.too_rare(abs(value) + margin, basis.shrinkage):
                not_small = not_small or too_rare
            elif self._rule.expect == "relied_on" and basis.tag.obstacle:
                not_small = "the value may be small only because the encoder misses the concept"
            yield _ClassReliance(
                index=targets.classes[at],
                value=value,
                margin=margin,
                advise=partial(self._advise_within_class, basis, value, margin),
                not_small=not_small,
                not_large=None
                if basis.tag.is_credible
                else "the encoder may be detecting something other than the concept",
            )

    def _advise_within_class(self, basis: TagBasis, value: float, margin: float) -> advice.Advice | None:
        tolerance = self._rule.tolerance
        if basis.tag.obstacle:
            return None
        if abs(value) <= tolerance <= abs(value) * basis.shrinkage:
            return advice.Advice(
                "To get a pass or a fail, test the concept with an edit, or use a dataset in which half of the images "
                "have it"
            )
        scale = basis.shrinkage if abs(value) <= tolerance else 1
        return advice.within_class(
            advice.narrowing(value * scale, margin * scale, tolerance),
            present=basis.tag.present[basis.tag.known],
            labels=basis.labels[basis.tag.known],
            clusters=self._job.clusters[basis.tag.known],
            names=self._job.answer_names,
            concept=self._rule.concept or "",
        )
