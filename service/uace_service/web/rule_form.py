"""Converting between the fields of the rules page and a list of rules."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from uace.contract.rules import REMOVED_EXPECTATIONS, Rule, Rules
from uace.errors import UaceError, describe_errors
from uace.names import place_of
from uace.results.finished import FinishedJob
from uace_service.web import labelling

_RULES = TypeAdapter(Rules)
# The kinds that need no more than a concept, a class and one number, with that number's key.
_SIMPLE = {
    "not_relied_on": ("The model does not rely on it", "tolerance"),
    "relied_on": ("The model relies on it", "tolerance"),
    "accurate": ("The model is accurate, with and without it", "min_accuracy"),
    "positive": ("It goes with a higher score", "tolerance"),
    "negative": ("It goes with a lower score", "tolerance"),
}


def parse(text: str) -> list[Rule]:
    try:
        return _RULES.validate_json(text or "[]")
    except ValidationError as error:
        raise UaceError("invalid_rules", f"Correct the rules. {describe_errors(error.errors())}", "rules") from error


def as_text(rules: Sequence[Rule]) -> str:
    lines = (json.dumps(rule.model_dump(mode="json", exclude_defaults=True), ensure_ascii=False) for rule in rules)
    return '{"rules": [\n' + ",\n".join(f"  {line}" for line in lines) + "\n]}\n"


def own_rules(job: FinishedJob) -> list[Rule]:
    """Return the rules of the job's gate, or else those that its findings suggest."""
    summary = job.summary
    suggested = [entry.rule for entry in summary.findings if entry.context and entry.rule][:100]
    listed = [result.rule for result in summary.gate.rules] if summary.gate else suggested
    return [Rule.model_validate(rule) for rule in upgrade_stored(listed)]


def upgrade_stored(stored: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Prepare stored rules for the form. A rule of a kind that no longer exists becomes `not_relied_on`."""
    rules = []
    for rule in stored:
        if rule["expect"] not in REMOVED_EXPECTATIONS:
            rules.append({**rule, "assume_present": False})
            continue
        kept: dict[str, Any] = {key: rule[key] for key in ("class", "tolerance", "present", "absent") if key in rule}
        for concept in rule.get("group") or [rule["concept"]]:
            rules.append({"expect": "not_relied_on", "concept": concept, **kept})
    return rules


def choices(job: FinishedJob) -> dict[str, Any]:
    labelled = labelling.concepts(job)
    return {
        "kinds": {name: words for name, (words, _) in _SIMPLE.items()},
        "concepts": list(dict.fromkeys([*(edit.name for edit in job.summary.edits), *labelled])),
        "can_label": lambda name: bool(name) and place_of(name, labelled) is not None,
    }


def changed(rules: list[Rule], fields: Mapping[str, str]) -> list[Rule]:
    """Apply the pressed button (add or remove) to the rules. JSON in the text box overrides the listed rules."""
    action, _, place = fields.get("action", "").partition(" ")
    if action == "remove":
        return [rule for at, rule in enumerate(rules) if str(at) != place]
    rules = parse(fields["text"]) if "text" in fields else rules
    if action != "add":
        return rules
    expect = fields.get("expect", "")
    added: dict[str, Any] = {"expect": expect} | {
        key: fields[key] for key in ("concept", "class") if fields.get(key, "").strip()
    }
    if number := fields.get("number", "").strip().replace(",", "."):
        try:
            added[_SIMPLE[expect][1]] = float(number[:-1]) / 100 if number.endswith("%") else float(number)
        except (KeyError, ValueError) as error:
            raise UaceError("invalid_rules", "Give the limit as a number from 0 to 1, such as 0.2.", "rules") from error
    return parse(json.dumps([*json.loads(as_text(rules))["rules"], added]))


def with_marks(rules: list[Rule], concept: str, marks: Mapping[str, bool]) -> list[Rule]:
    """Put the marked images in `present` and `absent` of each rule on the concept. Add a rule if there is none."""

    def is_about_it(rule: Rule) -> bool:
        return place_of(concept, [rule.concept or ""]) is not None

    if not any(map(is_about_it, rules)):
        rules = [*rules, Rule(expect="not_relied_on", concept=concept)]
    named = {
        side: [name for name, has in marks.items() if has == (side == "present")] for side in ("present", "absent")
    }
    return [rule.model_copy(update=named) if is_about_it(rule) else rule for rule in rules]
