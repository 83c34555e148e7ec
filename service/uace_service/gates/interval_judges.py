"""Rules that rest on an interval: of an effect, or of its change from a baseline."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from uace.contract.jobs import Verdict
from uace.contract.rules import Rule
from uace.errors import UaceError
from uace.stats.columns import Floats, blocks, standardise
from uace.stats.effect import controlled_effects
from uace_service.finished import FinishedJob
from uace_service.gates.advice import Advice
from uace_service.gates.changes import Pair, choose_target
from uace_service.gates.judges import CHECKS_LISTED, CLAIMS_ABSENCE, NUMBERS_A_READ, SEVERITY, RuleJudge
from uace_service.gates.presence import Labels
from uace_service.results import or_none

_COLLINEAR = 0.9
_WORDED_AS = {"unchanged": "not_important", "not_relied_on": "not_important", "relied_on": "important"}
_FINDINGS: dict[str, dict[Verdict, str]] = {
    "not_important": {"pass": "lies within ±{}", "fail": "lies beyond ±{}", "inconclusive": "reaches across ±{}"},
    "important": {"pass": "lies beyond ±{}", "fail": "lies within ±{}", "inconclusive": "reaches across ±{}"},
    "positive": {"pass": "lies above {}", "fail": "lies below {}", "inconclusive": "reaches across {}"},
    "negative": {"pass": "lies below -{}", "fail": "lies above -{}", "inconclusive": "reaches across -{}"},
}


def interval_verdicts(expect: str, value: Floats, margin: Floats, tolerance: float) -> Floats:
    """Return each interval's verdict as its number in `SEVERITY`. NaN compares as false, and so is inconclusive."""
    signed = {"positive": value, "negative": -value}.get(expect, np.abs(value))
    beyond, within = signed - margin > tolerance, signed + margin <= tolerance
    passes, fails = (within, beyond) if expect in CLAIMS_ABSENCE else (beyond, within)
    return 1.0 + passes - fails


class IntervalJudge(RuleJudge):
    def _verdict(self, value: float, margin: float) -> Verdict:
        rule = self._rule
        return list(SEVERITY)[int(interval_verdicts(rule.expect, np.array(value), np.array(margin), rule.tolerance))]

    def _in_words(self, what: str, value: float, margin: float) -> str:
        findings = _FINDINGS[_WORDED_AS.get(self._rule.expect, self._rule.expect)]
        finding = findings[self._verdict(value, margin)].format(f"{self._rule.tolerance:g}")
        return f"The {what} is {value:.2f}, and its interval, {value - margin:.2f} to {value + margin:.2f}, {finding}"

    def _add_interval(
        self,
        index: int,
        what: str,
        value: float,
        margin: float,
        obstacle: str | None,
        advise: Callable[[], Advice | None] | None = None,
        /,
        **numbers: object,
    ) -> None:
        if not np.isfinite(value + margin):
            reason = f"The {what} is undefined: the logit or the concept does not vary enough on the probe set"
            return self._add(index, "inconclusive", reason, obstacle, advise, **numbers, **{what: or_none(value)})
        numbers |= {what: value, f"{what}_interval": (value - margin, value + margin)}
        reason = self._in_words(what, value, margin)
        return self._add(index, self._verdict(value, margin), reason, obstacle, advise, **numbers)


class EffectJudge(IntervalJudge):
    def _run(self, error_rate: float) -> None:
        job, rule, labels = self._job, self._rule, self._labels()
        self._judged.target = target = choose_target(rule.target, job)
        if labels.shown is not None and labels.are_complete and rule.present:
            values, self._judged.measured_on = labels.shown[:, None], "named_images"
        else:
            values = standardise(job.values(self._concepts, job.annotated)).sum(axis=1, keepdims=True)
            self._judged.measured_on = "annotations" if job.annotated.issuperset(self._concepts) else "similarities"
        controls = job.values(self._controls, job.annotated) if self._controls else values[:, :0]
        obstacle = self._obstacle(labels, values[:, 0])
        advise = cache(lambda: self._collinearity(values, controls))
        rows: list[tuple[int, float, float, str | None]] = []
        for some in blocks(len(self._classes), max(1, NUMBERS_A_READ // len(values))):
            targets = job.targets(self._classes[some], target)
            slopes = controlled_effects(values, targets, controls)
            hidden = self._hidden_effects(labels, targets, controls, error_rate)
            rows += zip(self._classes[some], slopes.value[:, 0], slopes.margin(error_rate)[:, 0], hidden, strict=True)
        for index, value, margin, hidden_effect in sorted(rows, key=lambda row: -np.nan_to_num(abs(row[1]))):
            self._add_interval(index, "effect", value, margin, obstacle or hidden_effect, advise, concept=rule.concept)

    def _collinearity(self, values: Floats, controls: Floats) -> Advice | None:
        """Say so if the controls leave next to nothing of the concept, which makes its interval huge."""
        concept, others = standardise(values)[:, 0], standardise(controls)
        if not (self._controls and concept.any()):
            return None
        share = 1 - np.mean((concept - others @ np.linalg.lstsq(others, concept)[0]) ** 2)
        nearest = self._job.concepts[self._controls[np.abs(concept @ others).argmax()]]
        words = (
            f"The controls, above all {nearest!r}, account for {share:.1%} of the concept's variation, so little is "
            "left to judge. Take that control out, or add images in which the two vary apart"
        )
        return Advice(words) if share > _COLLINEAR else None

    def _hidden_effects(self, labels: Labels, targets: Floats, controls: Floats, rate: float) -> Iterator[str | None]:
        """Yield, for each class, why the labelled images keep `not_important` from passing, or None.

        A correlation is small for a rare concept however much it matters, so labels get a say too.
        """
        if self._rule.expect != "not_important" or labels.shown is None or len(np.unique(labels.shown)) < 2:
            yield from [None] * targets.shape[1]
            return
        known = ~np.isnan(labels.shown)
        slopes = controlled_effects(labels.shown[known, None], targets[known], controls[known])
        # The slope that a probe set with the concept in half of its images would give, near enough.
        balance = 0.5 / labels.shown[known].std()
        for value, margin in zip(balance * slopes.value[:, 0], balance * slopes.margin(rate)[:, 0], strict=True):
            shift = f"the labelled images with the concept differ from those without by {2 * abs(value):.1f} standard"
            reach = abs(value) + (margin if self._job.is_sample else -margin)
            yield f"{shift} deviations of the logit" if reach > self._rule.tolerance else None


class ChangeJudge(IntervalJudge):
    def __init__(self, job: FinishedJob, rule: Rule) -> None:
        super().__init__(job, rule)
        assert rule.baseline
        self._pair = Pair(job, job.baseline(rule.baseline))
        self._concepts = self._concepts or list(range(len(job.concepts)))
        if not self._concepts:
            detail = 'The job has no concepts. To compare its edits, add `"measure": "reliance"` to the rule.'
            raise UaceError("not_comparable", detail, "rules")
        self._pair.check_shared(self._classes, self._concepts)

    @property
    def intervals(self) -> int:
        return len(self._classes) * len(self._concepts)

    def _run(self, error_rate: float) -> None:
        job, rule, pair, labels, values = self._job, self._rule, self._pair, None, None
        self._judged.target = target = choose_target(rule.target, job, pair.other)
        if not rule.about_every_concept:
            labels, values = self._labels(), job.values(self._concepts, pair.annotated)[:, 0]
            self._judged.measured_on = pair.measured_on(self._concepts[0])
        obstacle, found = (
            self._obstacle(labels, values),
            pair.changes(self._classes, self._concepts, target, error_rate),
        )
        change = found.effect - found.other_effect
        # There may be millions, so only those that will be listed are put into words.
        severity = interval_verdicts("unchanged", change, found.margin, rule.tolerance)
        # As in `EffectJudge`: what the change would be, were the concept in half of the images.
        balance = [1.0] * len(self._concepts)
        for column, concept in enumerate(self._concepts):
            if concept in job.annotated and (spread := np.std(job.values([concept], job.annotated) >= 0.5)):
                balance[column] = 0.5 / spread
        doubt = found.margin if job.is_sample or pair.other.is_sample else -found.margin
        hidden = (np.abs(change) + doubt) * balance > rule.tolerance
        hidden &= severity == SEVERITY["pass"]
        severity = np.where(hidden | bool(obstacle), np.minimum(severity, 1), severity)
        order = np.lexsort((-np.nan_to_num(np.abs(change)).ravel(), severity.ravel()))
        for at in order[:CHECKS_LISTED].tolist():
            cell = row, column = divmod(at, len(self._concepts))
            rare = "with the concept in half of the images, the change would be larger than the tolerance"
            why = obstacle or (rare if hidden[cell] else None)
            numbers = {"concept": job.concepts[self._concepts[column]], "effect": or_none(found.effect[cell])}
            self._add_interval(self._classes[row], "change", change[cell], found.margin[cell], why, **numbers)
        self._judged.counts = Counter({name: int((severity == level).sum()) for name, level in SEVERITY.items()})
