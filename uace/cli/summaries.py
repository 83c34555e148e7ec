"""A gate's answer as JUnit XML and as Markdown, for CI systems."""

import re
from xml.etree import ElementTree

from uace.contract.decisions import Gate, RuleResult

MARKS = {"pass": "✓", "fail": "✕", "inconclusive": "?"}


def _details(rule: RuleResult) -> str:
    return "\n".join(
        f"{check.verdict}: {', '.join(map(repr, filter(None, (check.class_name, check.concept))))}: {check.reason}"
        for check in rule.checks
    )


def junit(gate: Gate) -> str:
    """Return the gate as JUnit XML. Blocking warnings and inconclusive rules are errors, since a skip looks green."""
    verdicts = ["inconclusive"] * len(gate.doubts) + [rule.verdict for rule in gate.rules]
    counts = {"tests": len(verdicts), "failures": verdicts.count("fail"), "errors": verdicts.count("inconclusive")}
    attributes = {key: str(count) for key, count in counts.items()}
    attributes["name"] = f"uace gate: {gate.outcome}" if gate.assumption else "uace gate"
    root = ElementTree.Element("testsuites", attributes)
    suite = ElementTree.SubElement(root, "testsuite", attributes, id=gate.id)
    for doubt in gate.doubts:
        case = ElementTree.SubElement(suite, "testcase", classname="uace.gate", name=f"Blocking warning: {doubt.code}")
        ElementTree.SubElement(case, "error", type="doubt", message=doubt.detail)
    for number, rule in enumerate(gate.rules, 1):
        case = ElementTree.SubElement(suite, "testcase", classname="uace.gate", name=f"{number}. {rule.title}")
        if rule.verdict == "pass":
            ElementTree.SubElement(case, "system-out").text = rule.reason
        else:
            tag = "failure" if rule.verdict == "fail" else "error"
            ElementTree.SubElement(case, tag, type=rule.verdict, message=rule.reason).text = _details(rule)
    return f'<?xml version="1.0" encoding="utf-8"?>{ElementTree.tostring(root, "unicode")}\n'


def _plain(text: str) -> str:
    """Escape users' text for Markdown. A word joiner stops GitHub from turning it into a mention, emoji or link."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$#!]", r"\\\g<0>", text)
    return re.sub(r"[@:#](?=\S)|www(?=\.)", "\\g<0>\u2060", escaped)


def markdown(gate: Gate) -> str:
    rows = (f"| {MARKS[r.verdict]} {r.verdict} | {_plain(r.title)} | {_plain(r.reason)} |" for r in gate.rules)
    heading = [
        f"### uace gate: {MARKS[gate.verdict]} {_plain(gate.outcome)}",
        "",
        *(f"**Blocking warning ({_plain(doubt.code)}):** {_plain(doubt.detail)}\n" for doubt in gate.doubts),
        "| Verdict | Rule | Why |",
        "|---|---|---|",
    ]
    footing = f"Job `{gate.id}`. The confidence level is {gate.confidence:.0%} for all intervals together."
    return "\n".join([*heading, *rows, "", footing, ""])
