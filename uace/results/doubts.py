"""What each warning means for a gate.

A doubt is a sign that the job did not measure the user's model, or not on their images. While a job has one, no rule
passes. Every warning code needs a line in one of the two tables here. A code with none counts as a doubt.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from uace.contract.jobs import Notice
from uace.results.records import Summary

# The share of a class's images that may be unreadable.
MOST_UNREADABLE = 0.02


@dataclass(frozen=True)
class Doubt:
    cleared_by_expected: bool = False
    """Whether reproducing the user's own outputs, in `expected`, settles it."""
    remedy: str = ""
    """What to send to clear it, if the warning does not say so itself."""


DOUBTS = {
    # The model may have been read wrongly.
    "accuracy_near_chance": Doubt(cleared_by_expected=True),
    "preprocessing_assumed": Doubt(cleared_by_expected=True),
    "weights_assumed": Doubt(cleared_by_expected=True),
    "head_assumed": Doubt(cleared_by_expected=True),
    "architecture_assumed": Doubt(cleared_by_expected=True),
    "task_assumed": Doubt(),
    "class_order_assumed": Doubt(),
    "logits_are_probabilities": Doubt(),
    # The images may have been read wrongly, or are missing.
    "bit_depth_assumed": Doubt(remedy="Or send `expected` for one of those images, beside the model."),
    "class_unreadable": Doubt(),
    # What is known about the images may be wrong.
    "classes_swapped": Doubt(remedy="Send the class names in the model's order, or corrected labels."),
    "labels_unused": Doubt(cleared_by_expected=True, remedy="Send `labels`, or class names that match."),
    "absence_assumed": Doubt(remedy="Give each of those images a row, with an empty concept if it has none."),
    "mask_orientation_assumed": Doubt(),
}

# Warnings that cannot make a verdict wrong, by the reason.
HARMLESS = {
    "It states a fact about an input that was read correctly": {
        "adapter_merged",
        "class_names_assumed",
        "classes_unnamed",
        "concepts_merged",
        "duplicate_images",
        "files_ignored",
        "fourth_band",
        "head_rebuilt",
        "head_renamed",
        "images_unreadable",
        "input_unused",
        "multi_label",
        "names_garbled",
        "near_duplicates",
        "possible_heading",
        "preprocessing_found",
        "settings_recorded",
        "settings_unused",
        "several_weights",
        "title_ignored",
        "weights_unused",
    },
    "Each rule checks this for itself, by its interval or by a minimum count": {
        "concept_barely_varies",
        "concept_not_seen",
        "concepts_not_readable",
        "constant_concept",
        "demo_encoder",
        "edit_changes_nothing",
        "edit_partial",
        "few_contrasts",
        "few_images",
        "stopped_early",
        "weak_control",
    },
    "It is about how well a method explains the model, and no rule that clears a model rests on that": {
        "approximate_method",
        "class_never_predicted",
        "class_unexplained",
        "common_logit",
        "concept_not_encoded",
        "groups_skipped",
        "low_fidelity",
        "not_converged",
    },
    "Only an attribution has it, and an attribution has no gate": {
        "regions_untested",
        "tolerance_not_met",
        "weak_explainer",
    },
}
_HARMLESS_CODES = set().union(*HARMLESS.values())


def find_doubts(summary: Summary) -> list[Notice]:
    """Return the job's warnings that keep its rules from passing, each with what would clear it."""
    doubts = []
    for warning in (*summary.warnings, *_unrecorded_warnings(summary)):
        doubt = DOUBTS.get(warning.code, Doubt())
        if warning.code in _HARMLESS_CODES or (doubt.cleared_by_expected and "expected" in summary.provenance.inputs):
            continue
        sentences = [warning.detail, doubt.remedy]
        if doubt.cleared_by_expected and "`expected`" not in warning.detail:
            sentences.append("Sending `expected`, your own outputs for a few images, clears this if they match.")
        doubts.append(Notice(code=warning.code, detail=" ".join(filter(None, sentences))))
    return doubts


def _unrecorded_warnings(summary: Summary) -> Iterator[Notice]:
    """Infer the warnings that block a pass for a job that an older version stored without them."""
    provenance = summary.provenance
    codes = {warning.code for warning in summary.warnings}
    if provenance.images.independent is not None:
        return
    asked = provenance.options["model"]
    is_stated = any(asked["preprocess"].values())
    if provenance.model and asked["architecture"] and not is_stated and "preprocessing_assumed" not in codes:
        detail = "The job may have guessed the model's preprocessing from its architecture. Run it again."
        yield Notice(code="preprocessing_assumed", detail=detail)
    # In such a job, each of these warnings may stand for a guess.
    for warning in summary.warnings:
        detail = f"{warning.detail} Run the job again."
        match warning.code:
            case "class_names_assumed":
                yield Notice(code="class_order_assumed", detail=detail)
            case "head_rebuilt":
                yield Notice(code="head_assumed", detail=detail)
            case "several_weights":
                yield Notice(code="weights_assumed", detail=detail)
    sizes = [entry.images for entry in summary.performance.classes] if summary.performance else [provenance.images.used]
    if "images_unreadable" in codes and len(provenance.images.skipped) > MOST_UNREADABLE * min(sizes):
        detail = f"Over {MOST_UNREADABLE:.0%} of a class's images may be unreadable. Run the job again to find out."
        yield Notice(code="class_unreadable", detail=detail)
