"""The sentence under a job's summary that says what to do next."""

from uace.contract.decisions import RuleResult
from uace.contract.discovery import Finding
from uace.errors import quote_some
from uace.names import place_of
from uace.report.leading import unreadable_concepts
from uace.report.links import unpassed_checks
from uace.results.records import Summary


def next_step(summary: Summary, *, is_in_doubt: bool) -> str:
    gate = summary.gate
    findings = [finding for finding in summary.findings if finding.context]
    if is_in_doubt:
        return (
            "First fix each blocking warning above, and run the job again. Until then, these numbers may not describe "
            "your model."
        )
    if gate and gate.verdict == "fail":
        failed = [result for result in gate.rules if result.verdict == "fail"]
        fixes = dict.fromkeys(_fix(result, summary.findings) for result in failed[:3])
        sentences = ["Do not ship this model.", *fixes]
        if summary.repair and summary.repair.helps:
            sentences.append("Or use the repaired last layer, and check the repaired model on other images.")
        return " ".join(sentences)
    if gate and gate.verdict == "inconclusive":
        return "Do not treat this as a pass. Each inconclusive rule above says what is needed to decide it."
    if findings:
        return f"Check the finding on {findings[0].concept!r} against its images. {findings[0].fix}"
    if gate:
        return "The model meets these rules on these images. Anything that the rules do not cover was not checked."
    if leaks := [finding for finding in summary.findings if finding.kind == "leak"]:
        return f"No shortcut was found, but the dataset leaks its labels. {leaks[0].fix}"
    if summary.discovery:
        return "No shortcut was found. Check what was searched, because the audit cannot find what it did not test."
    if unreadable_concepts(summary):
        return "Run the job again with `annotations`, or with `examples` of each concept. Or run an audit instead."
    return (
        "To ship or block the model, check it with a rule. A concept may rank high simply because it is correlated "
        "with a class."
    )


def _fix(result: RuleResult, findings: list[Finding]) -> str:
    """Say how to mend what this rule failed on. An audit's advice is used only if its finding is of the same fault."""
    concept = result.rule.get("concept")
    expect = result.rule["expect"]
    classes = [check.class_name or "" for check in unpassed_checks(result)]
    for found in findings:
        is_named = place_of(concept or "", [found.concept]) is not None and found.class_name in classes
        is_measured_alike = (found.kind == "edit") == (result.basis == "edit")
        if is_named and is_measured_alike and found.rule and found.rule["expect"] == expect:
            return found.fix
    named = quote_some(list(dict.fromkeys(classes)), 3)
    if expect in ("not_relied_on", "accurate") and result.basis == "edit":
        return f"Add the edit {concept!r} to your training augmentation, for every class."
    if expect == "not_relied_on":
        return f"Train on images in which {concept!r} is not correlated with the class."
    if expect == "relied_on":
        return f"Find out what the model uses instead of {concept!r}: run an audit to search for it."
    if expect == "accurate" and concept:
        return f"Train on more images of {named}, both with {concept!r} and without it."
    if expect == "accurate":
        return f"Look at the model's mistakes, and train on more images {f'of {named}' if named else 'like them'}."
    if expect == "unchanged":
        return "Compare this job with its baseline to see what else has changed."
    if expect == "faithful":
        return "Add concepts that describe the classes, since the list misses what drives the model."
    return f"Check that the concept's images show what you meant, and then look at the training images of {named}."
