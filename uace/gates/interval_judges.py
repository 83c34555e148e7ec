"""Verdicts from confidence intervals, and the rules on a concept's effect: `important`, `positive` and `negative`."""

from functools import cache
from typing import Any

import numpy as np

from uace.compare.changes import choose_target
from uace.contract.jobs import Verdict
from uace.gates.advice import Advice
from uace.gates.judges import CLAIMS_ABSENCE, SEVERITY, RuleJudge
from uace.results.estimates import Correlation, estimate, target_blocks
from uace.results.records import or_none
from uace.stats.columns import Floats, standardise

_COLLINEAR = 0.9
_Wording = dict[Verdict, str]
_WITHIN = "is entirely within the tolerance of ±{}"
_OUTSIDE = "is entirely outside the tolerance of ±{}"
_CROSSES = "crosses the tolerance of ±{}"
_SMALL: _Wording = {"pass": _WITHIN, "fail": _OUTSIDE, "inconclusive": _CROSSES}
_LARGE: _Wording = {"pass": _OUTSIDE, "fail": _WITHIN, "inconclusive": _CROSSES}
_WORDING: dict[str, _Wording] = {
    "not_relied_on": _SMALL,
    "unchanged": _SMALL,
    "relied_on": _LARGE,
    "important": _LARGE,
    "positive": {"pass": "is entirely above {}", "fail": "is entirely below {}", "inconclusive": "includes {}"},
    "negative": {"pass": "is entirely below -{}", "fail": "is entirely above -{}", "inconclusive": "includes -{}"},
}


def interval_verdicts(expect: str, value: Floats, margin: Floats, tolerance: float) -> Floats:
    """Return each interval's verdict as its number in `SEVERITY`. NaN compares as false, and so is inconclusive."""
    signed = {"positive": value, "negative": -value}.get(expect, np.abs(value))
    beyond = signed - margin > tolerance
    within = signed + margin <= tolerance
    passes, fails = (within, beyond) if expect in CLAIMS_ABSENCE else (beyond, within)
    return 1.0 + passes - fails


class IntervalJudge(RuleJudge):
    """The base of the judges that compare a confidence interval with the rule's tolerance."""

    def _verdict(self, value: float, margin: float) -> Verdict:
        rule = self._rule
        return list(SEVERITY)[int(interval_verdicts(rule.expect, np.array(value), np.array(margin), rule.tolerance))]

    def _in_words(self, what: str, value: float, margin: float) -> str:
        finding = _WORDING[self._rule.expect][self._verdict(value, margin)].format(f"{self._rule.tolerance:g}")
        return (
            f"The {what} is {value:.2f}. Its confidence interval, {value - margin:.2f} to {value + margin:.2f}, "
            f"{finding}"
        )

    def _add_interval(self, index: int, what: str, value: float, margin: float, **fields: Any) -> None:
        """Add a check of `value` ± `margin`. `what` is "effect" or "change", and `fields` are passed to `_add`."""
        fields[what] = or_none(value)
        if np.isfinite(value + margin):
            fields[f"{what}_interval"] = (value - margin, value + margin)
            self._add(index, self._verdict(value, margin), self._in_words(what, value, margin), **fields)
        else:
            reason = f"The {what} is undefined: the logit or the concept does not vary enough in the dataset"
            self._add(index, "inconclusive", reason, **fields)


class EffectJudge(IntervalJudge):
    def _run(self, error_rate: float) -> None:
        job = self._job
        rule = self._rule
        labels = self._labels()
        self._judged.target = target = choose_target(rule.target, job)
        if labels.shown is not None and labels.are_complete and rule.present:
            values = labels.shown[:, None]
            self._judged.measured_on = "named_images"
        else:
            values = standardise(job.values(self._concepts, job.annotated)).sum(axis=1, keepdims=True)
            self._judged.measured_on = "annotations" if job.annotated.issuperset(self._concepts) else "similarities"
        controls = job.values(self._controls, job.annotated) if self._controls else values[:, :0]
        obstacle = self._obstacle(labels, values[:, 0])
        advise = cache(lambda: self._collinearity(values, controls))
        rows: list[tuple[int, float, float]] = []
        for targets in target_blocks(job, self._classes, target):
            found = estimate(Correlation(values, controls=controls), targets)
            rows += zip(targets.classes, found.value[:, 0], found.margin(error_rate)[:, 0], strict=True)
        for index, value, margin in sorted(rows, key=lambda row: -np.nan_to_num(abs(row[1]))):
            self._add_interval(index, "effect", value, margin, obstacle=obstacle, advise=advise)

    def _collinearity(self, values: Floats, controls: Floats) -> Advice | None:
        """Return advice if the controls explain nearly all of the concept's variance, which makes its interval huge."""
        concept = standardise(values)[:, 0]
        others = standardise(controls)
        if not (self._controls and concept.any()):
            return None
        share = 1 - np.mean((concept - others @ np.linalg.lstsq(others, concept)[0]) ** 2)
        nearest = self._job.concepts[self._controls[np.abs(concept @ others).argmax()]]
        words = (
            f"The concepts in `controls`, mainly {nearest!r}, explain {share:.1%} of this concept's variance, so "
            f"little is left to test. Remove {nearest!r} from `controls`, or add images that have one of the two "
            "without the other"
        )
        return Advice(words) if share > _COLLINEAR else None
