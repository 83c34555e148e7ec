"""Judging a job by a gate's rules, to give one verdict."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TypeVar

from uace.compare.changes import ERROR_RATE, Pair
from uace.contract.decisions import Check, Gate, RuleResult
from uace.contract.jobs import Verdict
from uace.contract.rules import ANY, Rule
from uace.errors import UaceError
from uace.gates.accuracy_judge import AccuracyJudge
from uace.gates.interval_judges import EffectJudge
from uace.gates.judges import Judged, RuleJudge, worst
from uace.gates.method_judges import BetJudge, FidelityJudge, RankJudge
from uace.gates.reliance_judge import RelianceJudge
from uace.gates.unchanged_judges import EffectChangeJudge, OpenPair, RelianceChangeJudge
from uace.results.finished import FinishedJob

_T = TypeVar("_T")
log = logging.getLogger(__name__)


def judge(job: FinishedJob, rules: Sequence[Rule], *, lenient: bool = False) -> Gate:
    """Judge the job by these rules.

    The error rate is divided equally among the intervals of all rules (Bonferroni). With `lenient`, a rule that cannot
    be applied is inconclusive rather than an error, so that a job does not fail because of one rule.
    """

    def attempt(step: Callable[[], _T]) -> _T | Judged:
        try:
            return step()
        except Exception as error:
            if not lenient or (isinstance(error, UaceError) and error.code == "database_unavailable"):
                raise
            reason = str(error)
            if not isinstance(error, UaceError):
                log.exception("A rule could not be judged")
                reason = (
                    f"This rule could not be checked because of an unexpected {type(error).__name__}. The worker's "
                    "log has the cause."
                )
            counts: Counter[Verdict] = Counter(["inconclusive"])
            return Judged([Check(verdict="inconclusive", reason=reason)], counts)

    @cache
    def open_pair(baseline: str) -> Pair:
        return Pair(job, job.baseline(baseline))

    judges = [attempt(partial(_judge_of, job, rule, open_pair)) for rule in rules]
    intervals = sum(entry.intervals for entry in judges if isinstance(entry, RuleJudge))
    error_rate = ERROR_RATE * job.error_share / max(1, intervals)

    results = [
        _result(job, rule, entry if isinstance(entry, Judged) else attempt(partial(entry.judge, error_rate)), intervals)
        for rule, entry in zip(rules, judges, strict=True)
    ]
    verdict = worst([result.verdict for result in results])
    doubts = list(job.doubts)
    for entry in judges:
        if isinstance(entry, RuleJudge):
            doubts += [doubt for doubt in entry.doubts if doubt not in doubts]
    return Gate(
        doubts=doubts, id=job.id, verdict=verdict, confidence=1 - ERROR_RATE, intervals=intervals, rules=results
    )


def _judge_of(job: FinishedJob, rule: Rule, open_pair: OpenPair) -> RuleJudge:
    match rule.expect:  # With no default, mypy asks for a case for each new kind of rule.
        case "not_relied_on" | "relied_on":
            return RelianceJudge(job, rule)
        case "accurate":
            return AccuracyJudge(job, rule)
        case "unchanged":
            kind = RelianceChangeJudge if rule.measure == "reliance" else EffectChangeJudge
            return kind(job, rule, open_pair)
        case "detected":
            return BetJudge(job, rule)
        case "in_top":
            return RankJudge(job, rule)
        case "faithful":
            return FidelityJudge(job, rule)
        case "important" | "positive" | "negative":
            return EffectJudge(job, rule)


def _result(job: FinishedJob, rule: Rule, judged: Judged, intervals: int) -> RuleResult:
    first = judged.checks[0]
    total = judged.counts.total()
    reason = first.reason
    if total > 1 and first.class_name is not None:
        where = f"class {first.class_name!r}" + (f" and {first.concept!r}" if rule.about_every_concept else "")
        reason = f"{judged.counts['pass']:,} of {total:,} checks pass. For {where}: {reason}"
    if intervals > 1 and (first.effect_interval or first.change_interval or first.accuracy_interval):
        reason += (
            f" The interval is wider than a 95% interval, because the gate corrects for making {intervals:,} checks."
        )
    return RuleResult(
        rule=rule.model_dump(mode="json", exclude_none=True),
        title=_title(rule, reports_all=len(job.summary.classes) == job.summary.logits),
        verdict=first.verdict,
        reason=reason,
        counts={verdict: judged.counts[verdict] for verdict in ("pass", "fail", "inconclusive")},
        target=judged.target,
        basis=judged.basis,
        measured_on=judged.measured_on,
        presence=judged.presence,
        checks=judged.checks,
    )


def _title(rule: Rule, *, reports_all: bool) -> str:
    which = "reported class" if rule.takes_edits and not reports_all else "class"
    every = f"any {which}" if rule.expect.startswith("not_") else f"every {which}"
    classes = every if rule.class_ in (None, ANY) else f"class {rule.class_!r}"
    if rule.expect == "faithful":
        return f"The explanation is faithful for {'the model' if rule.class_ is None else classes}"
    if rule.expect == "accurate":
        whose = "the model" if rule.class_ is None and not rule.concept else classes
        groups = f", with and without {rule.concept!r}" if rule.concept else ""
        return f"Accuracy is at least {100 * (rule.min_accuracy or 0):g}% for {whose}{groups}"
    subject = " + ".join(map(repr, rule.subject)) or "Every concept"
    claim = rule.expect.replace("_top", f" the top {rule.top}").replace("_", " ")
    if rule.expect == "detected":
        subject = f"A dependence on {subject}"
        claim = f"{claim} by {rule.method}"
    if rule.measure == "reliance":
        subject = f"Reliance on {subject.lower() if rule.about_every_concept else subject}"
    if rule.expect.endswith("relied_on"):
        return f"{subject} is {claim} by {classes}"
    given = f", given {', '.join(map(repr, rule.controls))}" if rule.controls else ""
    return f"{subject} is {claim} for {classes}{given}"
