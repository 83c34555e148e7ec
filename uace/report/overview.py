"""The summary at the top of a job's page: its result in plain words, and what to do next."""

from dataclasses import dataclass

import numpy as np

from uace.contract.decisions import Check, Gate, RuleResult
from uace.contract.discovery import Finding
from uace.contract.report import Notice
from uace.results.finished import FinishedJob
from uace.results.records import ClassColumns

# The headline of a failed rule, by its `expect`. Some kinds have been removed, but stored verdicts still have them.
_OPPOSITES = {
    "not_relied_on": "The model relies on {}",
    "relied_on": "The model does not rely on {}",
    "not_important": "The model's score goes with {}",
    "important": "The model's score does not go with {}",
    "positive": "The score does not rise enough with {}",
    "negative": "The score does not fall enough with {}",
    "unchanged": "The model has changed on {}",
    "in_top": "The leading concepts lack {}",
    "not_in_top": "The leading concepts include {}",
    "not_detected": "A dependence on {} was detected",
    "faithful": "The concepts reproduce the model too poorly",
    "accurate": "Accuracy is too low",
}
_CLASSES_NAMED = 4
_CLASSES_TRIED = 40
_CONCEPTS_NAMED = 3


@dataclass(frozen=True)
class Leading:
    index: int
    name: str
    concepts: list[str]


@dataclass(frozen=True)
class Overview:
    job: FinishedJob
    gate: Gate | None
    findings: list[Finding]
    doubts: list[Notice]
    leading: list[Leading]
    """The strongest concepts of the explained classes that the model predicts most."""
    advice: str


def headline(result: RuleResult) -> str:
    """Return a rule's heading. Its title states what was expected, so a failed rule gets the opposite statement."""
    if result.verdict != "fail":
        return result.title if result.verdict == "pass" else f"Not shown either way: {result.title}"
    names = result.rule.get("group") or [result.rule.get("concept")]
    subject = "some concepts" if names == ["*"] else " + ".join(map(repr, names))
    if result.rule["expect"] == "accurate" and names[0]:
        return f"Accuracy is too low with or without {subject}"
    return _OPPOSITES.get(result.rule["expect"], "A rule on {} is broken").replace("{}", subject)


def unpassed_checks(result: RuleResult) -> list[Check]:
    """Return the checks that made the rule fail or be inconclusive, one for each class and concept."""
    checks = [check for check in result.checks if check.verdict == result.verdict != "pass" and check.class_name]
    return list({(check.class_index, check.concept): check for check in checks[::-1]}.values())[::-1]


def overview(job: FinishedJob) -> Overview:
    summary = job.summary
    doubts = (summary.gate.doubts if summary.gate else []) or job.doubts  # A gate's include its baselines' doubts.
    return Overview(job, summary.gate, summary.findings, doubts, _leading(job), _advice(job, bool(doubts)))


def _leading(job: FinishedJob) -> list[Leading]:
    def strongest(entry: ClassColumns) -> list[str]:
        scores = entry.columns["score"]
        counts = entry.columns["significant"] if "significant" in (entry.columns.dtype.names or ()) else scores > 0
        return [job.concepts[at] for at in np.argsort(-scores)[:_CONCEPTS_NAMED] if scores[at] > 0 and counts[at]]

    summary = job.summary
    commonest = sorted(summary.classes, key=lambda index: -summary.predicted.get(index, 0))[:_CLASSES_TRIED]
    entries = job.classes(job.method(None), commonest) if job.concepts else []
    found = [Leading(e.class_index, summary.classes[e.class_index], strongest(e)) for e in entries if e.explained]
    return [entry for entry in found if entry.concepts][:_CLASSES_NAMED]


def _advice(job: FinishedJob, is_in_doubt: bool) -> str:
    gate = job.summary.gate
    findings = [finding for finding in job.summary.findings if finding.context]
    if is_in_doubt:
        return "First clear each doubt above, and run the job again. Until then, these numbers may not be your model's."
    if gate and gate.verdict == "fail":
        return f"Do not ship this model. {findings[0].fix if findings else 'Look at the classes named above.'}"
    if gate and gate.verdict == "inconclusive":
        return "Do not take this for a pass. Each open rule says above what would settle it."
    if findings:
        return f"Look at the first finding's images. If they show what it says: {findings[0].fix}"
    if gate:
        return "The model meets these rules on these images. What no rule asks about was not judged."
    if leaks := [finding for finding in job.summary.findings if finding.kind == "leak"]:
        return f"No shortcut stood out, but the probe set leaks its labels. {leaks[0].fix}"
    if job.summary.discovery:
        return "No shortcut stood out. See what was searched before you rely on that."
    return "To ship or block the model, judge it by a rule. A concept can lead merely because it comes with a class."
