"""The summary at the top of a job's page: its result in plain words, and what to do next."""

from dataclasses import dataclass

from uace.contract.decisions import Gate, RuleResult
from uace.contract.discovery import Finding
from uace.contract.report import Notice
from uace.errors import quote_some
from uace.report.leading import Leading, commonest_classes, unreadable_concepts
from uace.report.next_step import next_step
from uace.report.reports import ReportReader, Selection
from uace.results.finished import FinishedJob

# The headline of a failed rule, by its `expect`. Some kinds have been removed, but stored verdicts still have them.
_OPPOSITES = {
    "not_relied_on": "The model relies on {}",
    "relied_on": "The model does not rely on {}",
    "not_important": "The model's score is correlated with {}",
    "important": "The model's score is not correlated with {}",
    "positive": "The score does not rise enough with {}",
    "negative": "The score does not fall enough with {}",
    "unchanged": "The model's response to {} has changed",
    "in_top": "The top concepts do not include {}",
    "not_in_top": "The top concepts include {}",
    "not_detected": "A dependence on {} was detected",
    "faithful": "The concepts reproduce the model too poorly",
    "accurate": "Accuracy is too low",
}


@dataclass(frozen=True)
class Overview:
    job: FinishedJob
    reader: ReportReader
    """The part of the report that links may lead to."""
    gate: Gate | None
    findings: list[Finding]
    doubts: list[Notice]
    unreadable: Notice | None
    """The warning that the encoder cannot read the concepts. With it, no class has leading concepts."""
    leading: list[Leading]
    advice: str


def headline(result: RuleResult) -> str:
    """Return a rule's heading. Its title states what was expected, so a failed rule gets the opposite statement."""
    if result.verdict != "fail":
        return result.title if result.verdict == "pass" else f"Could not be decided: {result.title}"
    names = result.rule.get("group") or [result.rule.get("concept")]
    subject = "some concepts" if names == ["*"] else " + ".join(map(repr, names))
    if result.rule["expect"] == "accurate" and names[0]:
        return f"Accuracy is too low {_weak_groups(result, subject)}"
    return _OPPOSITES.get(result.rule["expect"], "A rule on {} failed").replace("{}", subject)


def _weak_groups(result: RuleResult, subject: str) -> str:
    """Name the groups that failed a rule on accuracy, as in "for 'cat' with 'sea', and for 'dog' without 'sea'"."""
    sides = {True: "with", False: "without"}
    if result.basis == "edit":
        sides = {True: "after the edit", False: "before the edit"}
    groups = []
    for has_concept, side in sides.items():
        failed = (check for check in result.checks if check.verdict == "fail" and check.has_concept == has_concept)
        if classes := list(dict.fromkeys(check.class_name or "" for check in failed)):
            groups.append(f"for {quote_some(classes, 3)} {side} {subject}")
    return ", and ".join(groups)


def overview(job: FinishedJob, reader: ReportReader | None = None) -> Overview:
    """Sum the job up. `reader` is the part of its report that the page has, which by default is all of it."""
    reader = reader or ReportReader(job, Selection())
    summary = job.summary
    doubts = (summary.gate.doubts if summary.gate else []) or job.doubts  # A gate's include its baselines' doubts.
    return Overview(
        job=job,
        reader=reader,
        gate=summary.gate,
        findings=summary.findings,
        doubts=doubts,
        unreadable=unreadable_concepts(summary),
        leading=commonest_classes(reader),
        advice=next_step(summary, is_in_doubt=bool(doubts)),
    )
