"""How two jobs differ in what they were given: files, options, versions, names and rules."""

from collections.abc import Iterator, Mapping
from typing import Any

from uace.compare.changes import Pair
from uace.contract.decisions import Difference
from uace.contract.options import Options
from uace.results.finished import FinishedJob

# These options are not compared: they only describe a job, or `provenance` has their resolved values.
_NOT_INPUTS = {"name", "tags", "inputs", "gates", "webhook", "model"}
_NAMES_LISTED = 100


def differences(pair: Pair) -> Iterator[Difference]:
    # A job from an earlier release lacks the options that were added since.
    usual = dict(_flatten(Options().model_dump(mode="json"), "options."))
    ours, theirs = (usual | dict(_flatten(_inputs(job))) for job in (pair.this, pair.other))
    for path in sorted(ours.keys() | theirs.keys()):
        if ours.get(path) != theirs.get(path):
            yield Difference(what=path, this=ours.get(path), other=theirs.get(path))
    for what, these, those, shared in (
        ("classes", pair.this.summary.classes, pair.other.summary.classes, pair.classes),
        ("concepts", dict(enumerate(pair.this.concepts)), dict(enumerate(pair.other.concepts)), pair.concepts),
    ):
        only_here = [these[at] for at in sorted(these.keys() - shared.keys())]
        only_there = [those[at] for at in sorted(those.keys() - set(shared.values()))]
        if only_here or only_there:
            yield Difference(what=what, this=only_here[:_NAMES_LISTED], other=only_there[:_NAMES_LISTED])
    if pair.this.summary.gate and pair.other.summary.gate:
        rules = _rules(pair.this)
        their_rules = _rules(pair.other)
        new = [_briefly(rule) for rule in rules if rule not in their_rules]
        dropped = [_briefly(rule) for rule in their_rules if rule not in rules]
        if new or dropped:
            yield Difference(what="rules", this=new, other=dropped)


def _rules(job: FinishedJob) -> list[dict[str, Any]]:
    """Return the rules of the job's verdict. A verdict of an earlier release may have `assume_present` set to false."""
    results = job.summary.gate.rules if job.summary.gate else []
    return [{key: value for key, value in result.rule.items() if value is not False} for result in results]


def _briefly(rule: dict[str, Any]) -> dict[str, Any]:
    """Return the rule with counts in place of the images that it names, which can be thousands."""
    return rule | {key: len(rule[key]) for key in ("present", "absent") if key in rule}


def _inputs(job: FinishedJob) -> dict[str, Any]:
    provenance = job.summary.provenance
    options = {key: value for key, value in provenance.options.items() if key not in _NOT_INPUTS}
    options["discover"] = bool(options.get("discover"))
    options["edits"] = {edit["name"]: edit for edit in options.get("edits", [])}
    described = provenance.model_dump(mode="json", include={"inputs", "model", "encoder", "versions"})
    if described["model"]:
        del described["model"]["preprocess_source"]  # How the values became known changes no number.
    return described | {"options": options, "images": {"used": provenance.images.used}}


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        yield from _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
