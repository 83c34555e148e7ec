"""Putting a person's marks into rules, as the images that they name as `present` and `absent`."""

from collections.abc import Sequence

from uace.contract.rules import Rule
from uace.errors import UaceError
from uace.inputs.image_names import candidates, normalise
from uace.names import place_of
from uace.results.finished import FinishedJob
from uace_service.web import labelling
from uace_service.web.labelling import Marks


def is_judged_on_an_edit(job: FinishedJob, rule: Rule) -> bool:
    return rule.takes_edits and place_of(rule.concept or "", [edit.name for edit in job.summary.edits]) is not None


def takes_marks(job: FinishedJob, rule: Rule) -> bool:
    """Return whether marks on the rule's concept would count when it is judged."""
    can_be_labelled = place_of(rule.concept or "", labelling.concepts(job)) is not None
    return can_be_labelled and not is_judged_on_an_edit(job, rule)


def concepts_to_mark(job: FinishedJob, rules: Sequence[Rule]) -> list[str]:
    """List the concepts whose marks one of these rules would use, and then those that a new rule could use."""
    edits = [edit.name for edit in job.summary.edits]
    asked = [rule.concept or "" for rule in rules if takes_marks(job, rule)]
    in_rules = [name for name in labelling.concepts(job) if place_of(name, asked) is not None]
    others = [name for name in labelling.concepts(job) if place_of(name, [*asked, *edits]) is None]
    return [*in_rules, *others]


def with_marks(job: FinishedJob, rule: Rule, marks: Marks) -> Rule:
    """Add the marks to the images that the rule names. A mark overrules what the rule says of the same image.

    The rule is returned as it is if it would not use marks, or if there is no image on one of the two sides.
    """
    if not (marks and takes_marks(job, rule)):
        return rule
    before = _named_images(job, rule)
    after = {name: has for name, has in {**before, **marks}.items() if has is not None}
    present = sorted(name for name, has in after.items() if has)
    absent = sorted(name for name, has in after.items() if not has)
    if after == before or not (present and absent):
        return rule
    return rule.model_copy(update={"present": present, "absent": absent})


def _named_images(job: FinishedJob, rule: Rule) -> dict[str, bool]:
    """Return the images that the rule names, as the job spells them. A name that fits no single image is left out."""
    named = {}
    for has, names in ((True, rule.present), (False, rule.absent)):
        for rows in candidates([normalise(name) for name in names or []], job.images):
            if len(rows) == 1:
                named[job.images[rows[0]]] = has
    return named


def resting_on(job: FinishedJob, rules: Sequence[Rule], concept: str, marks: Marks) -> list[Rule]:
    """Put the marks in each rule on the concept that takes them. If there is no such rule, add `not_relied_on`."""

    def is_about_it(rule: Rule) -> bool:
        return place_of(concept, [rule.concept or ""]) is not None and takes_marks(job, rule)

    if not any(map(is_about_it, rules)):
        rules = [*rules, Rule(expect="not_relied_on", concept=concept)]
    changed = [with_marks(job, rule, marks) if is_about_it(rule) else rule for rule in rules]
    if not any(map(is_about_it, changed)):
        detail = f"A rule on {concept!r} is judged on the edit of that name, so it would not use marks."
        raise UaceError("invalid_rules", detail, "rules")
    if not all(rule.present for rule in changed if is_about_it(rule)):
        raise UaceError("invalid_rules", "Mark some images with the concept, and some without.", "rules")
    return changed
