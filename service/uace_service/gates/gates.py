"""Judging a job by a gate's rules, to give one verdict."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from uace.contract.decisions import Check, Gate, RuleResult
from uace.contract.jobs import Verdict
from uace.contract.rules import ANY, Rule
from uace.errors import UaceError
from uace_service.finished import FinishedJob
from uace_service.gates.accuracy_judge import AccuracyJudge
from uace_service.gates.changes import ERROR_RATE
from uace_service.gates.coincidence import note_coincidences
from uace_service.gates.interval_judges import ChangeJudge, EffectJudge
from uace_service.gates.judges import Judged, RuleJudge, worst
from uace_service.gates.method_judges import BetJudge, FidelityJudge, RankJudge
from uace_service.gates.reliance_change_judge import RelianceChangeJudge
from uace_service.gates.reliance_judges import RelianceJudge

_T = TypeVar("_T")
log = logging.getLogger(__name__)


def judge(job: FinishedJob, rules: Sequence[Rule], *, lenient: bool = False) -> Gate:
    """Judge the job by these rules.

    With `lenient`, a rule that cannot be applied is inconclusive rather than an error, so no job is lost to it.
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
                reason = f"Judging it met an unexpected {type(error).__name__}. The worker's log has the cause."
            counts: Counter[Verdict] = Counter(["inconclusive"])
            return Judged([Check(verdict="inconclusive", reason=reason)], counts)

    judges = [attempt(partial(_judge_of, job, rule)) for rule in rules]
    intervals = sum(entry.intervals for entry in judges if isinstance(entry, RuleJudge))
    error_rate = ERROR_RATE * job.error_share / max(1, intervals)

    def run(rule: Rule, its_judge: RuleJudge) -> Judged:
        judged = its_judge.judge(error_rate * (job.baseline(rule.baseline).error_share if rule.baseline else 1))
        note_coincidences(job, rule, judged.checks)
        return judged

    results = [
        _result(job, rule, entry if isinstance(entry, Judged) else attempt(partial(run, rule, entry)))
        for rule, entry in zip(rules, judges, strict=True)
    ]
    verdict = worst([result.verdict for result in results])
    return Gate(id=job.id, verdict=verdict, confidence=1 - ERROR_RATE, intervals=intervals, rules=results)


def _judge_of(job: FinishedJob, rule: Rule) -> RuleJudge:
    match rule.expect:  # With no default, mypy asks for a case for each new kind of rule.
        case "not_relied_on" | "relied_on":
            return RelianceJudge(job, rule)
        case "accurate":
            return AccuracyJudge(job, rule)
        case "unchanged":
            return RelianceChangeJudge(job, rule) if rule.measure == "reliance" else ChangeJudge(job, rule)
        case "detected" | "not_detected":
            return BetJudge(job, rule)
        case "in_top" | "not_in_top":
            return RankJudge(job, rule)
        case "faithful":
            return FidelityJudge(job, rule)
        case "not_important" | "important" | "positive" | "negative":
            return EffectJudge(job, rule)


def _result(job: FinishedJob, rule: Rule, judged: Judged) -> RuleResult:
    first, total = judged.checks[0], judged.counts.total()
    reason = first.reason
    if total > 1 and first.class_name is not None:
        where = f"class {first.class_name!r}" + (f" and {first.concept!r}" if rule.about_every_concept else "")
        reason = f"{judged.counts['pass']:,} of {total:,} checks pass. For {where}: {reason}"
    if judged.presence and judged.presence.source == "assumed":
        trust = (
            "It is assumed, not shown, that the probe set has the concept and the encoder sees it (`assume_present`)."
        )
        reason = f"{trust} {reason}" if first.verdict == "pass" else f"{reason} {trust}"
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
    if rule.expect.endswith("detected"):
        subject, claim = f"A dependence on {subject}", f"{claim} by {rule.method}"
    if rule.measure == "reliance":
        subject = f"Reliance on {subject.lower() if rule.about_every_concept else subject}"
    if rule.expect.endswith("relied_on"):
        return f"{subject} is {claim} by {classes}"
    given = f", given {', '.join(map(repr, rule.controls))}" if rule.controls else ""
    return f"{subject} is {claim} for {classes}{given}"
