"""One rule's checks, one for each class. `gates.py` puts the rules together."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from service.classes import find_class, find_concepts
from service.decisions.changes import ERROR_RATE, Pair, choose_target
from service.decisions.presence import LEAST_OF_EACH, Labels, find_labels
from service.numerics.columns import Floats, blocks, standardise
from service.numerics.effect import controlled_effects
from service.results import alphabetical_places, or_none, places_by_score
from service.store import listing
from service.store.findings import Findings
from uace.contract.decisions import Check, MeasuredOn, Presence
from uace.contract.jobs import Verdict
from uace.contract.rules import ANY, Rule
from uace.errors import UaceError, quote_some

LEAST_IMAGES = 2 * LEAST_OF_EACH
LEAST_IMAGES_TO_BET = 200
CHECKS_LISTED = 50
_NUMBERS_A_READ = 2_000_000
_CLAIMS_ABSENCE = ("not_important", "unchanged", "not_in_top", "not_detected")
_SEVERITY: dict[Verdict, int] = {"fail": 0, "inconclusive": 1, "pass": 2}
_FINDINGS: dict[str, dict[Verdict, str]] = {
    "not_important": {"pass": "lies within ±{}", "fail": "lies beyond ±{}", "inconclusive": "reaches across ±{}"},
    "important": {"pass": "lies beyond ±{}", "fail": "lies within ±{}", "inconclusive": "reaches across ±{}"},
    "positive": {"pass": "lies above {}", "fail": "lies below {}", "inconclusive": "reaches across {}"},
    "negative": {"pass": "lies below -{}", "fail": "lies above -{}", "inconclusive": "reaches across -{}"},
}


def worst(verdicts: Sequence[Verdict]) -> Verdict:
    return min(verdicts, key=_SEVERITY.__getitem__)


def interval_verdicts(expect: str, value: Floats, margin: Floats, tolerance: float) -> Floats:
    """`_SEVERITY` for each interval. NaN compares as false, and so is inconclusive."""
    signed = {"positive": value, "negative": -value}.get(expect, np.abs(value))
    beyond, within = signed - margin > tolerance, signed + margin <= tolerance
    passes, fails = (within, beyond) if expect in _CLAIMS_ABSENCE else (beyond, within)
    return 1.0 + passes - fails


@dataclass
class Judged:
    checks: list[Check] = field(default_factory=list)
    counts: Counter[Verdict] = field(default_factory=Counter)
    target: str | None = None
    measured_on: MeasuredOn | None = None
    presence: Presence | None = None


class RuleJudge:
    """Making one resolves the rule's names, so that the gate can count its intervals before any is computed."""

    def __init__(self, job: Findings, rule: Rule) -> None:
        self._job, self._rule, self._names = job, rule, job.summary.classes
        every = rule.class_ is None or rule.class_ == ANY
        self._classes = list(self._names) if every else [find_class(rule.class_ or 0, self._names, "rules")]
        self._concepts = find_concepts(rule.subject, job.concepts, "rules")
        self._controls = find_concepts(rule.controls or [], job.concepts, "rules")
        self._judged = Judged()
        self._run: Callable[[float], None] = self._effects
        self.intervals = len(self._classes)
        if rule.baseline:
            listing.check_baseline(job.connection, job.owner, rule.baseline)
            self._pair = Pair(job, Findings(job.connection, job.owner, rule.baseline))
            self._concepts = self._concepts or list(range(len(job.concepts)))
            self._check_shared()
            self._run, self.intervals = self._changes, len(self._classes) * len(self._concepts)
        elif rule.expect.endswith("detected"):
            self._run = self._tests
        elif rule.expect not in _FINDINGS:
            self._run, self.intervals = self._fidelity if rule.expect == "faithful" else self._ranks, 0

    def judge(self, error_rate: float) -> Judged:
        """`error_rate` is each interval's."""
        self._run(error_rate)
        self._judged.checks.sort(key=lambda check: _SEVERITY[check.verdict])
        del self._judged.checks[CHECKS_LISTED:]
        return self._judged

    def _check_shared(self) -> None:
        lacking = [self._names[at] for at in self._classes if at not in self._pair.classes]
        lacking += [self._job.concepts[at] for at in self._concepts if at not in self._pair.concepts]
        if lacking:
            detail = f"The baseline has no {quote_some(lacking)}. Run it with the same classes and concepts."
            raise UaceError("not_comparable", detail, "rules")

    def _obstacle(self, labels: Labels | None, values: Floats | None) -> str | None:
        """Why no check of this rule may pass."""
        if (images := self._job.summary.provenance.images.used) < LEAST_IMAGES:
            return f"the probe set has {images} images, and a pass needs {LEAST_IMAGES}"
        if labels is None or values is None:
            return None
        return labels.obstacle(values, claims_absence=self._rule.expect in _CLAIMS_ABSENCE)

    def _labels(self) -> Labels:
        labels = find_labels(self._job, self._rule, self._concepts)
        self._judged.presence = labels.presence
        return labels

    def _add(self, index: int | None, verdict: Verdict, reason: str, obstacle: str | None, **numbers: object) -> None:
        if verdict == "pass" and obstacle:
            verdict, reason = "inconclusive", f"{reason}, but {obstacle}"
        elif obstacle and verdict == "inconclusive":
            reason = f"{reason}, and {obstacle}"
        name = None if index is None else self._names[index]
        fields = {"verdict": verdict, "reason": f"{reason}.", "class_index": index, "class_name": name}
        self._judged.checks.append(Check.model_validate(fields | numbers))
        self._judged.counts[verdict] += 1

    def _add_interval(
        self, index: int, what: str, value: float, margin: float, obstacle: str | None, **numbers: object
    ) -> None:
        expect, tolerance = self._rule.expect.replace("unchanged", "not_important"), self._rule.tolerance
        if not np.isfinite(value + margin):
            reason = f"The {what} is undefined: the logit or the concept does not vary enough on the probe set"
            return self._add(index, "inconclusive", reason, obstacle, **numbers, **{what: or_none(value)})
        verdict = list(_SEVERITY)[int(interval_verdicts(expect, np.array(value), np.array(margin), tolerance))]
        low, high, finding = value - margin, value + margin, _FINDINGS[expect][verdict].format(f"{tolerance:g}")
        reason = f"The {what} is {value:.2f}, and its interval, {low:.2f} to {high:.2f}, {finding}"
        return self._add(index, verdict, reason, obstacle, **numbers, **{what: value, f"{what}_interval": (low, high)})

    def _effects(self, error_rate: float) -> None:
        job, rule, labels = self._job, self._rule, self._labels()
        self._judged.target = target = choose_target(rule.target, job)
        if labels.shown is not None and labels.are_complete and rule.present:
            values, self._judged.measured_on = labels.shown[:, None], "named_images"
        else:
            values = standardise(job.values(self._concepts, job.annotated)).sum(axis=1, keepdims=True)
            self._judged.measured_on = "annotations" if job.annotated.issuperset(self._concepts) else "similarities"
        controls = job.values(self._controls, job.annotated) if self._controls else values[:, :0]
        obstacle = self._obstacle(labels, values[:, 0])
        rows: list[tuple[int, float, float, str | None]] = []
        for some in blocks(len(self._classes), max(1, _NUMBERS_A_READ // len(values))):
            targets = job.targets(self._classes[some], target)
            slopes = controlled_effects(values, targets, controls)
            hidden = self._hidden_effects(labels, targets, controls, error_rate)
            rows += zip(self._classes[some], slopes.value[:, 0], slopes.margin(error_rate)[:, 0], hidden, strict=True)
        for index, value, margin, hidden_effect in sorted(rows, key=lambda row: -np.nan_to_num(abs(row[1]))):
            self._add_interval(index, "effect", value, margin, obstacle or hidden_effect, concept=rule.concept)

    def _hidden_effects(self, labels: Labels, targets: Floats, controls: Floats, rate: float) -> Iterator[str | None]:
        """A correlation is small for a rare concept however much it matters, so labels get a say too."""
        if self._rule.expect != "not_important" or labels.shown is None or len(np.unique(labels.shown)) < 2:
            yield from [None] * targets.shape[1]
            return
        known = ~np.isnan(labels.shown)
        slopes = controlled_effects(labels.shown[known, None], targets[known], controls[known])
        # The slope that a probe set with the concept in half of its images would give, near enough.
        balance = 0.5 / labels.shown[known].std()
        for value, margin in zip(balance * slopes.value[:, 0], balance * slopes.margin(rate)[:, 0], strict=True):
            shift = f"the labelled images with the concept differ from those without by {2 * abs(value):.1f} standard"
            yield f"{shift} deviations of the logit" if abs(value) - margin > self._rule.tolerance else None

    def _changes(self, error_rate: float) -> None:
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
        # As in `_hidden_effects`: what the change would be, were the concept in half of the images.
        balance = [1.0] * len(self._concepts)
        for column, concept in enumerate(self._concepts):
            if concept in job.annotated and (spread := np.std(job.values([concept], job.annotated) >= 0.5)):
                balance[column] = 0.5 / spread
        hidden = (np.abs(change) - found.margin) * balance > rule.tolerance
        severity = np.where(hidden | bool(obstacle), np.minimum(severity, 1), severity)
        order = np.lexsort((-np.nan_to_num(np.abs(change)).ravel(), severity.ravel()))
        for at in order[:CHECKS_LISTED].tolist():
            cell = row, column = divmod(at, len(self._concepts))
            rare = "the concept is rare, and on a balanced probe set the change would be larger than the tolerance"
            why = obstacle or (rare if hidden[cell] else None)
            numbers = {"concept": job.concepts[self._concepts[column]], "effect": or_none(found.effect[cell])}
            self._add_interval(self._classes[row], "change", change[cell], found.margin[cell], why, **numbers)
        self._judged.counts = Counter({name: int((severity == level).sum()) for name, level in _SEVERITY.items()})

    def _ranks(self, _: float) -> None:
        job, rule, (concept,) = self._job, self._rule, self._concepts
        obstacle = self._obstacle(self._labels(), job.values([concept], set())[:, 0])
        method, alphabet = job.method(rule.method), alphabetical_places(job.concepts)
        for entry in job.each_class(method, self._classes):
            score, index = entry.columns["score"], entry.class_index
            if not entry.explained:
                self._add(
                    index,
                    "inconclusive",
                    f"The method {method} does not explain the class",
                    None,
                    concept=rule.concept,
                )
                continue
            if "e_value" in (entry.columns.dtype.names or ()) and np.isnan(entry.columns["e_value"][concept]):
                self._add(index, "inconclusive", f"The method {method} did not test it", None, concept=rule.concept)
                continue
            rank = int(places_by_score(score, alphabet)[concept]) + 1
            # The alphabet breaks ties, and must not decide a verdict.
            best, last = 1 + np.sum(score > score[concept]), np.sum(score >= score[concept])
            tied = best <= (rule.top or 0) < last
            holds = (rank <= (rule.top or 0)) == (rule.expect == "in_top")
            reason = f"Its rank under {method} is {rank}" + (f", in a tie from {best} to {last}" if tied else "")
            verdict: Verdict = "inconclusive" if tied else "pass" if holds else "fail"
            self._add(index, verdict, reason, obstacle, concept=rule.concept, rank=rank)

    def _tests(self, error_rate: float) -> None:
        job, rule, (concept,) = self._job, self._rule, self._concepts
        obstacle, method = self._obstacle(self._labels(), job.values([concept], set())[:, 0]), job.method(rule.method)
        if rule.expect == "not_detected" and len(job.images) < LEAST_IMAGES_TO_BET:
            obstacle = obstacle or f"a test takes {LEAST_IMAGES_TO_BET} images to have a fair chance of rejecting"
        for entry in job.each_class(method, self._classes):
            e_value, index = or_none(entry.columns["e_value"][concept]), entry.class_index
            if e_value is None:
                reason = f"It was not tested: it must vary, and be in `method_options.{method}.concepts`"
                self._add(index, "inconclusive", reason, None, concept=rule.concept)
                continue
            # A test can show a dependence, but never that there is none: `detected` cannot fail. And the
            # correction for other rules must not make it easier for `not_detected` to pass.
            verdict: Verdict = "inconclusive"
            if e_value >= 1 / error_rate:
                verdict = "pass" if rule.expect == "detected" else "fail"
            elif rule.expect == "not_detected" and e_value < 1 / ERROR_RATE:
                verdict = "pass"
            reason = f"The e-value of {method} is {e_value:.3g}, and this gate rejects at {1 / error_rate:.3g}"
            self._add(index, verdict, reason, obstacle, concept=rule.concept, e_value=e_value)

    def _fidelity(self, _: float) -> None:
        job, rule, obstacle = self._job, self._rule, self._obstacle(None, None)
        method = job.method(rule.method)

        def add(index: int | None, key: str, words: str, value: float | None, least: float | None) -> None:
            if least is not None and value is None:
                self._add(index, "inconclusive", f"The method {method} has no {words} here", None)
            elif least is not None and value is not None:
                reason = f"The held-out {words} of {method} is {value:.3f}, against a minimum of {least:g}"
                self._add(index, "pass" if value >= least else "fail", reason, obstacle, **{key: value})

        if rule.class_ is None:
            whole = job.summary.methods[method].fidelity
            add(None, "r2", "R²", whole.r2 if whole else None, rule.min_r2)
            add(None, "agreement", "agreement", whole.agreement if whole else None, rule.min_agreement)
            return
        for entry in job.each_class(method, self._classes):
            add(entry.class_index, "r2", "R²", entry.r2, rule.min_r2)
