"""The rules `not_relied_on` and `relied_on`: on an edit, or else within class."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from uace.stats.columns import Floats, blocks
from uace.stats.paired import EditEffect
from uace_service.gates import advice
from uace_service.gates.bases import OnEdit, OnTag
from uace_service.gates.changes import choose_target
from uace_service.gates.interval_judges import IntervalJudge
from uace_service.gates.judges import LEAST_IMAGES, NUMBERS_A_READ, SEND_LABELS
from uace_service.results import or_none
from uace_service.stored_edits import StoredEdit


@dataclass(frozen=True)
class _Finding:
    """One class's estimate, and what keeps it from counting as small or as large, whichever the rule wants."""

    index: int
    value: float
    margin: float
    advise: Callable[[], advice.Advice | None]
    not_small: str | None = None
    not_large: str | None = None
    control: float | None = None


class RelianceJudge(IntervalJudge):
    @property
    def intervals(self) -> int:
        """Two classes' centred logits mirror each other, so their intervals are one."""
        return 1 if self._job.summary.logits == 2 and self._rule.target != "logit" else len(self._classes)

    def _run(self, error_rate: float) -> None:
        job, rule, judged = self._job, self._rule, self._judged
        target, obstacle = choose_target(rule.target, job), self._obstacle(None, None)
        if self._edit:
            judged.basis, what = "edit", "edit's effect"
            on_edit = OnEdit(self._edit, rule)
            findings = list(self._by_edit(self._edit, on_edit, target, error_rate))
            obstacle = on_edit.obstacle or obstacle
        elif job.labels is not None and self._tagged is not None:
            on_tag = OnTag(job, rule, self._tagged)
            judged.basis, what = "within_class", "reliance within class"
            judged.measured_on, judged.presence = on_tag.tag.measured_on, on_tag.tag.presence
            findings, obstacle = list(self._within_class(on_tag, target, error_rate)), on_tag.obstacle or obstacle
        else:
            return self._lack(
                f"The job has no labels, and no edit named {rule.concept!r}, so reliance cannot be told from "
                f"coincidence. {SEND_LABELS}, or add such an edit to `options.edits`, and submit it again"
            )
        judged.target = target
        for finding in sorted(findings, key=lambda finding: -round(abs(np.nan_to_num(finding.value)), 9)):
            self._conclude(finding, what, obstacle)
        return None

    def _conclude(self, found: _Finding, what: str, obstacle: str | None) -> None:
        value, margin = found.value, found.margin
        numbers = {"concept": self._rule.concept, "effect": or_none(value), "control_effect": found.control}
        if not np.isfinite(value + margin):
            return self._add(found.index, "inconclusive", f"The {what} is undefined", obstacle, found.advise, **numbers)
        verdict, reason = self._verdict(value, margin), self._in_words(what, value, margin)
        if self._edit:
            control = "" if found.control is None else f"the control's effect is {found.control:.2f}, and "
            reason += f" ({control}{self._edit.outline.flip_rate:.0%} of predictions flip)"
        objection = found.not_small if abs(value) <= self._rule.tolerance else found.not_large
        if objection and verdict != "inconclusive":
            verdict, reason = "inconclusive", f"{reason}, but {objection}"
        elif objection:
            reason = f"{reason}, and {objection}"
        interval = value - margin, value + margin
        return self._add(found.index, verdict, reason, obstacle, found.advise, **numbers, effect_interval=interval)

    def _tiles(self, target: str) -> Iterator[tuple[list[int], Floats]]:
        for some in blocks(len(self._classes), max(1, NUMBERS_A_READ // len(self._job.images))):
            yield self._classes[some], self._job.targets(self._classes[some], target)

    def _by_edit(self, edit: StoredEdit, basis: OnEdit, target: str, error_rate: float) -> Iterator[_Finding]:
        tolerance, outline = self._rule.tolerance, edit.outline
        for classes, targets in self._tiles(target):
            fitted, signs = basis.fit(classes, targets, target)
            effect = fitted.slopes()
            controls, is_beyond = np.full(len(classes), np.nan), np.full(len(classes), True)
            if edit.has_control:
                control_changes = edit.control_changes(classes, target)
                controls = EditEffect.of(control_changes, targets).value
                excess = EditEffect.of(edit.changes(classes, target) - control_changes, targets).slopes()
                is_beyond = (np.sign(effect.value) * excess.value > excess.margin(error_rate))[:, 0]
            for at, (value, margin) in enumerate(zip(effect.value[:, 0], effect.margin(error_rate)[:, 0], strict=True)):
                not_small, not_large = signs.objection(at, tolerance), None
                # A model that any disturbance moves is not shown to rely on this one. Nor is it cleared.
                if self._rule.expect == "relied_on" and abs(value) - margin > tolerance and not is_beyond[at]:
                    not_large = "it is not clearly more than its control's. Use `pairs` that change nothing else"
                advise = partial(advice.for_edit, value, margin, tolerance, outline.images, LEAST_IMAGES)
                yield _Finding(classes[at], value, margin, advise, not_small, not_large, or_none(controls[at]))

    def _within_class(self, basis: OnTag, target: str, error_rate: float) -> Iterator[_Finding]:
        job, rule, tag, labels, stretch = self._job, self._rule, basis.tag, basis.labels, basis.stretch

        def advise(value: float, margin: float) -> advice.Advice | None:
            if tag.doubt:
                return None
            if abs(value) <= rule.tolerance <= abs(value) * stretch:
                return advice.Advice("An edit would settle it, or a probe set with the concept in half of its images")
            scale = stretch if abs(value) <= rule.tolerance else 1
            narrower_by = advice.narrowing(value * scale, margin * scale, rule.tolerance)
            return advice.within_class(narrower_by, tag.present, labels, job.answer_names, rule.concept or "")

        for classes, targets in self._tiles(target):
            fitted, signs = basis.fit(classes, targets, target)
            slopes = fitted.slopes()
            for at, (value, margin) in enumerate(zip(slopes.value[:, 0], slopes.margin(error_rate)[:, 0], strict=True)):
                not_small, not_large = signs.objection(at, rule.tolerance), None
                if abs(value) + margin <= rule.tolerance < (reach := (abs(value) + margin) * stretch):
                    not_small = not_small or basis.too_rare(reach)
                elif rule.expect == "relied_on" and tag.doubt:
                    not_small = "that may be only because the encoder misses the concept"
                if not tag.is_credible:
                    not_large = "the similarities may be of something else"
                yield _Finding(classes[at], value, margin, partial(advise, value, margin), not_small, not_large)
