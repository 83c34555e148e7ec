"""Building a `Finding`: its summary sentence, a gate rule that checks for it, and a suggested fix."""

from typing import Any

import numpy as np

from uace.audit.leads import Lead
from uace.audit.merging import MergedLeads
from uace.audit.scope import Scope
from uace.contract.discovery import Finding
from uace.contract.rules import TOLERANCE
from uace.methods.base import FOLDS
from uace.results.finished import FinishedJob
from uace.results.records import ImageTag
from uace.results.stored_edits import StoredEdit

_LEAST_COST = 0.02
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
    rule: dict[str, Any] = {"expect": "not_relied_on", "concept": lead.name}
    # With the default tolerance, the rule of a slight finding would pass on the job that found it.
    if lead.kind != "weak_group" and abs(lead.now) <= TOLERANCE and not _has_lessened(lead):
        rule["tolerance"] = next((tolerance for tolerance in _TOLERANCES if tolerance < abs(lead.now)), 0)
    if scope.baseline:
        summary = _change(lead, name)
    elif isinstance(source, StoredEdit):
        summary = _edit(lead, source, name)
    elif lead.kind == "reliance":
        summary = _reliance(lead, _images(source, is_of_the_rest), name)
    else:
        summary, least = _weak_group(lead, _images(source, is_of_the_rest), name, scope)
        rule |= {"expect": "accurate", "min_accuracy": least}
    # An index would be ambiguous for one logit, and a name for two classes that share it.
    if not (job.has_one_logit or merged.other_classes):
        rule["class"] = name if names.count(name) == 1 else lead.class_index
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
        rule=rule,
        fix=_fix(lead, name, job),
    )


def _images(tag: ImageTag, is_of_the_rest: bool) -> str:
    if tag.sides:
        return f"that {tag.sides[not is_of_the_rest]}"
    return f"{'without' if is_of_the_rest else 'with'} {tag.name!r} ({tag.facet})"


def _reliance(lead: Lead, images: str, name: str) -> str:
    way = "more" if lead.raises else "less"
    cost = (
        f", and where that misleads it, accuracy is {100 * lead.cost:.0f} points lower"
        if lead.cost and lead.cost >= _LEAST_COST
        else ""
    )
    return f"To the model, images {images} look {way} like {name!r} than others of their class do{cost}."


def _edit(lead: Lead, edit: StoredEdit, name: str) -> str:
    doing = edit.standard.doing if edit.standard else f"The edit {lead.name!r}"
    way = "more" if lead.effect > 0 else "less"
    if edit.takes_away:
        others = ", more than covering the middle does" if edit.outline.kind == "cover" else ""
        return f"{doing} makes images of {name!r} look {way} like their class to the model{others}."
    flips = f", and changes {edit.outline.flip_rate:.0%} of its answers" if edit.outline.flip_rate else ""
    return f"{doing} makes images look {way} like {name!r} to the model{flips}."


def _weak_group(lead: Lead, images: str, name: str, scope: Scope) -> tuple[str, float]:
    """Describe a group with low accuracy, and suggest a `min_accuracy` halfway between its accuracy and the rest's."""
    assert lead.present is not None
    right = scope.view.is_right(scope.job.predictions, lead.class_index)
    own = scope.view.own(lead.class_index)
    is_weak = lead.present == (lead.effect < 0)
    weak = right[own & is_weak]
    rest = right[own & ~is_weak]
    sentence = (
        f"The model is right for only {weak.sum():,} of {len(weak):,} images of {name!r} {images}, against "
        f"{rest.sum():,} of {len(rest):,} others."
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
    return f"For {name!r}, this model reacts {way} to {what} than the other does: {lead.now:.2f} against {before:.2f}."


def _fix(lead: Lead, name: str, job: FinishedJob) -> str:
    if _has_lessened(lead) and abs(lead.now) <= TOLERANCE:
        return "Nothing is needed. The rule guards against its return."
    can_repair = job.labels is not None and np.bincount(job.labels, minlength=len(job.label_names)).min() >= FOLDS
    repair = ""
    if can_repair and not job.is_multi_label:
        repair = f", or refit the last layer with `repair` on {lead.name!r}"
    if lead.kind == "weak_group":
        return f"Train on more images of {name!r} like these{repair}."
    if isinstance(lead.source, ImageTag):
        return f"Train on images in which {lead.name!r} does not go with the class{repair}."
    return f"Train with this edit on images of every class{repair}."
