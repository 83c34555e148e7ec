"""Building a `Finding`: its summary sentence, a gate rule that checks for it, and a suggested fix."""

from typing import Any

import numpy as np

from uace.audit.edit_tests import accuracies, sampled
from uace.audit.leads import Lead
from uace.audit.merging import FALSE_DISCOVERY_RATE, MergedLeads
from uace.audit.scope import LEAST_OF_A_CLASS, Scope
from uace.contract.discovery import Finding
from uace.contract.rules import TOLERANCE
from uace.errors import quote_some
from uace.methods.base import FOLDS
from uace.results.finished import FinishedJob
from uace.results.presence import present_by_audit
from uace.results.records import ImageTag
from uace.results.stored_edits import StoredEdit
from uace.stats.shares import share_interval
from uace.stats.within_class import LEAST_CONTRASTS, contrasts

_LEAST_COST = 0.02
# The share of a class that has a word, less that of the other images, for the word to describe a swap.
_LEAST_GAP_FOR_A_WORD = 0.8
_TOLERANCES = (0.1, 0.05)


def finding(merged: MergedLeads, scope: Scope) -> Finding:
    lead = merged.lead
    source = lead.source
    job = scope.job
    names = job.label_names
    name = names[lead.class_index]
    described = source if isinstance(source, ImageTag) else source.standard
    # The summary describes the images without the tag if they are the weak group, or the side that raises the class.
    is_of_the_rest = lead.effect > 0 if lead.kind == "weak_group" else lead.is_a_property and lead.now < 0
    shown = (lead.other_rows, lead.rows) if is_of_the_rest else (lead.rows, lead.other_rows)
    context = described.context if described else isinstance(source, StoredEdit) and source.outline.kind != "erase"
    rule = _reliance_rule(lead)
    if scope.baseline:
        summary = _change(lead, name)
    elif isinstance(source, StoredEdit):
        summary = _edit(lead, source, name, scope)
    elif lead.kind == "reliance":
        summary = _reliance(lead, _images(source, is_of_the_rest), name)
    else:
        summary, least = _weak_group(lead, _images(source, is_of_the_rest), name, scope)
        rule = {"expect": "accurate", "concept": lead.name, "min_accuracy": least}
    # An index would be ambiguous for one logit, and a name for two classes that share it.
    if not (job.has_one_logit or (merged.other_classes and _can_judge_every_class(lead, scope))):
        rule["class"] = name if names.count(name) == 1 else lead.class_index
    fix = _fix(lead, name, job)
    if obstacle := _why_no_model_could_pass(lead, rule, scope):
        fix += f" No rule is proposed, because {obstacle}."
    return Finding(
        kind=lead.kind,
        concept=lead.name,
        facet=described.facet if described else "edits",
        context=context,
        class_index=lead.class_index,
        class_name=name,
        effect=lead.effect,
        effect_interval=lead.interval,
        p_value=lead.p_value,
        cost=lead.cost,
        images=[job.images[row] for row in shown[0]],
        other_images=[job.images[row] for row in shown[1]],
        also=merged.also,
        other_classes=[names[index] for index in merged.other_classes],
        summary=summary,
        rule=None if obstacle else rule,
        fix=fix,
    )


def _can_judge_every_class(lead: Lead, scope: Scope) -> bool:
    """Return False for an edit that is judged class by class, if it changed too few images of some class."""
    edit = lead.source
    if not (isinstance(edit, StoredEdit) and (edit.is_by_class or edit.takes_away)):
        return True
    return all(sampled(scope, [edit], index) >= LEAST_OF_A_CLASS for index in scope.view.classes)


def _reliance_rule(lead: Lead) -> dict[str, Any]:
    rule: dict[str, Any] = {"expect": "relied_on" if lead.aucs else "not_relied_on", "concept": lead.name}
    if lead.tolerance is not None:
        if lead.tolerance != TOLERANCE:
            rule["tolerance"] = lead.tolerance
    elif abs(lead.now) <= TOLERANCE and not _has_lessened(lead):
        # With the default tolerance, the rule of a slight finding would pass on the job that found it.
        rule["tolerance"] = next((tolerance for tolerance in _TOLERANCES if tolerance < abs(lead.now)), 0)
    return rule


def _why_no_model_could_pass(lead: Lead, rule: dict[str, Any], scope: Scope) -> str | None:
    """Return why the rule on a tag would be inconclusive on this probe set even for a faultless model, or None."""
    if not isinstance(tag := lead.source, ImageTag):
        return None
    assert lead.present is not None
    assert lead.known is not None
    known = lead.known
    clusters = scope.job.clusters
    if tag.sides and not tag.is_seen:
        return f"{lead.name!r} does not split the images into two clear groups"
    if lead.kind == "weak_group":
        own = scope.view.own(lead.class_index) & known
        fewest = int(min(clusters.count_among(own & lead.present), clusters.count_among(own & ~lead.present)))
        if share_interval(fewest, fewest, FALSE_DISCOVERY_RATE / 2)[0] < rule["min_accuracy"]:
            return f"{fewest} images are too few for any model to pass an accuracy rule"
    elif (count := contrasts(lead.present[known], scope.view.true_classes[known], clusters[known])) < LEAST_CONTRASTS:
        return (
            f"only {count} images differ from most of their class in {lead.name!r}, and a rule needs "
            f"{LEAST_CONTRASTS} to pass"
        )
    return None


def _images(tag: ImageTag, is_of_the_rest: bool) -> str:
    if tag.sides:
        return f"that {tag.sides[not is_of_the_rest]}"
    return f"{'without' if is_of_the_rest else 'with'} {tag.name!r} ({tag.facet})"


def _reliance(lead: Lead, images: str, name: str) -> str:
    way = "higher" if lead.raises else "lower"
    cost = (
        f" Accuracy is {100 * lead.cost:.0f} points lower where this favours the wrong class."
        if lead.cost and lead.cost >= _LEAST_COST
        else ""
    )
    return f"The model gives a {way} {name!r} score to images {images} than to other images of the same class.{cost}"


def _edit(lead: Lead, edit: StoredEdit, name: str, scope: Scope) -> str:
    doing = edit.standard.doing if edit.standard else f"The edit {lead.name!r}"
    if edit.outline.kind == "swap":
        return _swap(lead, edit, name, scope)
    if lead.aucs:
        rest = "the other class" if len(scope.job.label_names) == 2 else "the other classes"
        whole, hidden = lead.aucs
        return (
            f"{doing}, the model can still tell {name!r} from {rest} (AUC {hidden:.2f}, against {whole:.2f} on the "
            "whole image). So it recognises the class from the surroundings."
        )
    moves = "raises" if lead.effect > 0 else "lowers"
    if edit.takes_away:
        others = ", more than covering the middle does" if edit.cell else ""
        return f"{doing} {moves} the model's {name!r} score on images of that class{others}."
    flips = f", and changes {edit.outline.flip_rate:.0%} of its predictions" if edit.outline.flip_rate else ""
    return f"{doing} {moves} the model's {name!r} score{flips}."


def _swap(lead: Lead, edit: StoredEdit, name: str, scope: Scope) -> str:
    part = edit.edit.part
    if len(scope.job.label_names) == 2:
        swapped = f"When images get the {part} of an image of the other class"
    else:
        swapped = f"When images of {name!r} and of other classes swap their {part}"
    before, after = accuracies(scope.view, edit, lead.class_index)
    what = "accuracy" if scope.job.labels is not None else "agreement with the model's original predictions"
    if before - after >= _LEAST_COST:
        sentence = f"{swapped}, {what} falls from {before:.0%} to {after:.0%}."
    else:
        sentence = (
            f"{swapped}, the model's scores move towards the class that the {part} came from, although {what} stays "
            f"at {after:.0%}."
        )
    if part in ("lighting", "texture"):
        sentence += f" The {part} may be a real feature of the subject, so check the images."
    if words := _words_that_fit(lead.class_index, scope):
        sentence += f" The encoder sees {quote_some(words, 3)} in most images of one class, but in few other images."
    return sentence


def _words_that_fit(index: int, scope: Scope) -> list[str]:
    """Return the context tags that nearly coincide with this class, or with the rest, the closest first."""
    job = scope.job
    tags = [tag for tag in job.image_tags if tag.is_seen and tag.context and not (tag.sides or tag.is_given)]
    if not tags:
        return []
    present = present_by_audit(job, tags)
    own = scope.view.own(index)
    gaps = present[own].mean(axis=0) - present[~own].mean(axis=0)
    gaps = np.abs(gaps) if len(job.label_names) == 2 else gaps
    return [tags[at].name for at in np.argsort(-gaps, kind="stable") if gaps[at] >= _LEAST_GAP_FOR_A_WORD]


def _weak_group(lead: Lead, images: str, name: str, scope: Scope) -> tuple[str, float]:
    """Describe a group with low accuracy, and suggest a `min_accuracy` halfway between its accuracy and the rest's."""
    assert lead.present is not None
    assert lead.known is not None
    right = scope.view.is_right(scope.job.predictions, lead.class_index)
    own = scope.view.own(lead.class_index) & lead.known
    is_weak = lead.present == (lead.effect < 0)
    weak = right[own & is_weak]
    rest = right[own & ~is_weak]
    sentence = (
        f"The model is correct on {weak.sum():,} of {len(weak):,} images of {name!r} {images}, compared with "
        f"{rest.sum():,} of the {len(rest):,} other images of that class."
    )
    return sentence, round(float(weak.mean() + rest.mean()) / 2, 2)


def _has_lessened(lead: Lead) -> bool:
    """Return whether a comparison's model reacts less than its baseline. With no baseline, it is False."""
    return abs(lead.now) < abs(lead.now - lead.effect)


def _change(lead: Lead, name: str) -> str:
    source = lead.source
    before = lead.now - lead.effect
    what = f"{lead.name!r} ({source.facet})" if isinstance(source, ImageTag) else f"the edit {lead.name!r}"
    way = "less" if _has_lessened(lead) else "more"
    return (
        f"For {name!r}, this model reacts {way} to {what} than the baseline does: the effect went from {before:.2f} "
        f"to {lead.now:.2f}."
    )


def _fix(lead: Lead, name: str, job: FinishedJob) -> str:
    if _has_lessened(lead) and abs(lead.now) <= TOLERANCE:
        return "No fix is needed. Use the rule to check that the reliance does not come back."
    can_repair = job.labels is not None and np.bincount(job.labels, minlength=len(job.label_names)).min() >= FOLDS
    if lead.aucs:
        return "Train on images whose surroundings are not correlated with the class, or crop them to the subject."
    repair = ""
    if can_repair and not job.is_multi_label:
        repair = f", or refit the last layer with `repair` on {lead.name!r}"
    if lead.kind == "weak_group":
        return f"Train on more images of {name!r} like these{repair}."
    if isinstance(lead.source, ImageTag):
        return f"Train on images in which {lead.name!r} is not correlated with the class{repair}."
    if lead.source.outline.kind == "swap":
        return f"Train on images in which the classes do not differ in their {lead.source.edit.part}{repair}."
    return f"Add this edit to your training augmentation, for every class{repair}."
