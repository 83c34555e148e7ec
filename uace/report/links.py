"""Where a report shows the evidence for a rule's check. A check whose evidence it does not show gets no link."""

from urllib.parse import urlencode

from uace.contract.decisions import Check, RuleResult
from uace.names import place_of
from uace.report.reports import ReportReader, Selection
from uace.results.finished import FinishedJob


def unpassed_checks(result: RuleResult) -> list[Check]:
    """Return the checks that made the rule fail or be inconclusive, one for each class and concept."""
    checks = [check for check in result.checks if check.verdict == result.verdict != "pass" and check.class_name]
    return list({(check.class_index, check.concept): check for check in checks[::-1]}.values())[::-1]


def judged_edit(job: FinishedJob, result: RuleResult, check: Check) -> int | None:
    """Return the number of the edit that this check was judged on, or None if it was judged on something else."""
    if result.basis != "edit" and result.rule.get("measure") != "reliance":
        return None
    return place_of(check.concept or "", [edit.name for edit in job.summary.edits])


def class_anchor(index: int, concept: str | None = None, method: str | None = None) -> str:
    """Return the part of an address, after `#`, at which `report.js` shows this class."""
    shown = {"class": index, "concept": concept, "method": method}
    return urlencode({key: value for key, value in shown.items() if value is not None})


def check_anchor(job: FinishedJob, result: RuleResult, check: Check, reader: ReportReader | None = None) -> str | None:
    """Return the part of the report's address, after `#`, for this check. Without `reader`, it is the whole report."""
    reader = reader or ReportReader(job, Selection())
    if result.rule["expect"] == "accurate" and not check.concept:
        return "performance" if job.summary.performance else None
    index = check.class_index
    # With one logit, `accurate` numbers the two labels, so an index may not be a class of the report.
    is_reported = index in reader.class_indices and job.summary.classes[index] == check.class_name
    edit = judged_edit(job, result, check)
    if edit is not None and not job.summary.edits[edit].standard:
        return f"edit-{edit}" if is_reported else None
    position = place_of(check.concept or "", reader.names)
    if edit is not None or (check.concept and position is None):
        return _finding_anchor(reader, check, is_of_an_edit=edit is not None)
    method = result.rule.get("method")
    has_concept = position is None or position in reader.concept_positions
    if index is None or not (is_reported and has_concept and reader.methods and method in (None, *reader.methods)):
        return None
    return class_anchor(index, None if position is None else reader.names[position], method)


def _finding_anchor(reader: ReportReader, check: Check, *, is_of_an_edit: bool) -> str | None:
    """An audit's tags and standard edits have images only where they are findings."""
    for number, found in enumerate(reader.findings(), 1):
        is_named = place_of(check.concept or "", [found.concept]) is not None
        if is_named and (found.kind == "edit") == is_of_an_edit:
            return f"finding-{number}"
    return None
