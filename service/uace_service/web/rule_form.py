"""Converting between the fields of the rules page and a list of rules."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from uace.contract import parsing
from uace.contract.decisions import Gate
from uace.contract.rules import REMOVED_EXPECTATIONS, Rule, Rules
from uace.errors import UaceError
from uace.results.finished import FinishedJob

# The kinds of rule that need no more than a concept, a class and one number.
KINDS = {
    "not_relied_on": "The model does not rely on it",
    "relied_on": "The model relies on it",
    "accurate": "The model is accurate, with and without it",
    "positive": "It goes with a higher score",
    "negative": "It goes with a lower score",
}


def parse(text: str) -> list[Rule]:
    return parsing.parse(Rules, text.strip() or "[]", "rules")


def as_text(rules: Sequence[Rule]) -> str:
    lines = (json.dumps(rule.model_dump(mode="json", exclude_defaults=True), ensure_ascii=False) for rule in rules)
    return '{"rules": [\n' + ",\n".join(f"  {line}" for line in lines) + "\n]}\n"


def own_rules(gate: Gate | None, options: Mapping[str, Any]) -> list[Rule]:
    """Return a job's rules: those of its verdict or, if it has none, those that it was submitted with.

    A stored rule of a kind that no longer exists becomes `not_relied_on`.
    """
    rules = []
    for rule in [result.rule for result in gate.rules] if gate else options.get("gates", []):
        if rule["expect"] not in REMOVED_EXPECTATIONS:
            rules.append({**rule, "assume_present": False})
            continue
        kept: dict[str, Any] = {key: rule[key] for key in ("class", "tolerance", "present", "absent") if key in rule}
        for concept in rule.get("group") or [rule["concept"]]:
            rules.append({"expect": "not_relied_on", "concept": concept, **kept})
    return [Rule.model_validate(rule) for rule in rules]


def suggestions(job: FinishedJob, rules: Sequence[Rule]) -> dict[int, Rule]:
    """Return the rules that an audit's findings suggest and that `rules` lack, by the finding's index."""
    listed = [_question(rule) for rule in rules]
    found = {}
    for at, finding in enumerate(job.summary.findings):
        if finding.context and finding.rule:
            (rule,) = own_rules(None, {"gates": [finding.rule]})
            if _question(rule) not in listed:
                listed.append(_question(rule))
                found[at] = rule
    return found


def _question(rule: Rule) -> tuple[object, ...]:
    return rule.expect, rule.concept, rule.class_


def typed_rule(fields: Mapping[str, str]) -> Rule:
    """Make a rule from the fields of "Add a rule"."""
    rule: dict[str, Any] = {key: fields[key].strip() for key in ("expect", "concept", "class") if key in fields}
    rule = {key: value for key, value in rule.items() if value}
    is_about_accuracy = rule.get("expect") == "accurate"
    if "concept" not in rule and not is_about_accuracy:
        raise _invalid("Name the concept or the edit that the rule is about.")
    if number := fields.get("number", "").strip():
        rule["min_accuracy" if is_about_accuracy else "tolerance"] = _share(number)
    elif is_about_accuracy:
        raise _invalid("Give the minimum accuracy, such as 0.8 or 80%.")
    return parse(json.dumps([rule]))[0]


def _share(text: str) -> float:
    problem = _invalid("Give the limit as a number from 0 to 1, such as 0.8, or as a percentage, such as 80%.")
    try:
        number = float(text.replace(",", ".").removesuffix("%"))
    except ValueError as error:
        raise problem from error
    share = number / 100 if text.endswith("%") else number
    if not 0 <= share <= 1:
        raise problem
    return share


def digest(gate: Gate) -> str:
    """Return a digest of what the page shows of a verdict, to check later that the same one is being kept."""
    shown = [(result.rule, result.verdict, result.reason) for result in gate.rules]
    return hashlib.sha256(json.dumps(shown).encode()).hexdigest()


def _invalid(detail: str) -> UaceError:
    return UaceError("invalid_rules", detail, "rules")
