"""The rules `not_relied_on` and `relied_on`: on an edit, or else within class."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from uace.stats.columns import Floats, blocks
from uace.stats.paired import EditEffect
from uace.stats.within_class import Reliance
from uace_service.gates import advice
from uace_service.gates.changes import choose_target
from uace_service.gates.interval_judges import IntervalJudge
from uace_service.gates.judges import LEAST_IMAGES, NUMBERS_A_READ, SEND_LABELS
from uace_service.gates.tags import Tag, find_tag, too_few_contrasts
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
            findings = list(self._by_edit(self._edit, target, error_rate))
            if (count := self._edit.outline.images) < LEAST_IMAGES:
                obstacle = f"the edit changed {count} images, and a pass needs {LEAST_IMAGES}"
        elif job.labels is not None:
            tag = find_tag(job, rule, self._concepts[0], job.labels)
            judged.basis, judged.measured_on, judged.presence = "within_class", tag.measured_on, tag.presence
            what, findings = "reliance within class", list(self._within_class(tag, target, error_rate))
            obstacle = tag.doubt or too_few_contrasts(tag.present, job.labels) or obstacle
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

    def _by_edit(self, edit: StoredEdit, target: str, error_rate: float) -> Iterator[_Finding]:
        tolerance, outline = self._rule.tolerance, edit.outline
        # About half of the images may have had such a scene already, and then hardly move.
        is_diluted = outline.kind == "background" and not edit.definition["against"]
        for classes, targets in self._tiles(target):
            changes, control_changes = edit.changes(classes, target), edit.control_changes(classes, target)
            effect, sizes = EditEffect.of(changes, targets).slopes(), EditEffect.of(np.abs(changes), targets).value
            controls, is_own = np.full(len(classes), np.nan), np.full(len(classes), True)
            if control_changes is not None:
                controls = EditEffect.of(control_changes, targets).value
                excess = EditEffect.of(changes - control_changes, targets).slopes()
                is_own = (np.sign(effect.value) * excess.value > excess.margin(error_rate))[:, 0]
            for at, (value, margin) in enumerate(zip(effect.value[:, 0], effect.margin(error_rate)[:, 0], strict=True)):
                not_small = not_large = None
                if is_diluted and abs(value) + margin <= tolerance < 2 * sizes[at]:
                    not_small = (
                        f"single images move by {sizes[at]:.2f} on average, and those that had such a scene already "
                        "would hide more. Give the edit `against`, a folder of the other kind of scene"
                    )
                elif abs(value) + margin <= tolerance < sizes[at]:
                    not_small = (
                        f"single images move by {sizes[at]:.2f} on average, in ways that cancel. Use an edit that "
                        "moves all images one way"
                    )
                # A model that any disturbance moves is not shown to rely on this one. Nor is it cleared.
                if self._rule.expect == "relied_on" and abs(value) - margin > tolerance and not is_own[at]:
                    not_large = "it is not clearly more than its control's. Use `pairs` that change nothing else"
                advise = partial(advice.for_edit, value, margin, tolerance, outline.images, LEAST_IMAGES)
                yield _Finding(classes[at], value, margin, advise, not_small, not_large, or_none(controls[at]))

    def _within_class(self, tag: Tag, target: str, error_rate: float) -> Iterator[_Finding]:
        job, rule, labels = self._job, self._rule, self._job.labels
        assert labels is not None
        # A slope is small for a rare concept, and on a tag with mistakes, however much the concept matters.
        stretch = 0.5 / (tag.present.std() or 0.5) / tag.agreement

        def advise(value: float, margin: float) -> advice.Advice | None:
            if tag.doubt:
                return None
            if abs(value) <= rule.tolerance <= abs(value) * stretch:
                return advice.Advice("An edit would settle it, or a probe set with the concept in half of its images")
            scale = stretch if abs(value) <= rule.tolerance else 1
            narrower_by = advice.narrowing(value * scale, margin * scale, rule.tolerance)
            return advice.within_class(narrower_by, tag.present, labels, job.label_names, rule.concept or "")

        for classes, targets in self._tiles(target):
            slopes = Reliance.of(tag.present[:, None].astype(float), targets, labels).slopes()
            for index, value, margin in zip(classes, slopes.value[:, 0], slopes.margin(error_rate)[:, 0], strict=True):
                not_small = not_large = None
                if abs(value) + margin <= rule.tolerance < (reach := (abs(value) + margin) * stretch):
                    mistakes = " and no mistakes of the encoder" if tag.agreement < 1 else ""
                    not_small = f"with the concept in half of the images{mistakes}, it could reach {reach:.2f}"
                elif rule.expect == "relied_on" and tag.doubt:
                    not_small = "that may be only because the encoder misses the concept"
                if not tag.is_credible:
                    not_large = "the similarities may be of something else"
                yield _Finding(index, value, margin, partial(advise, value, margin), not_small, not_large)
