"""The doubts of a finished job.

A doubt is a sign that the job did not measure the user's model, or not on their images. While a job has one, no rule
passes. `uace.contract.warning_codes` says which warnings are doubts.
"""

from collections.abc import Iterator

from uace.contract.jobs import Notice
from uace.contract.warning_codes import DOUBTS_WITHOUT_EXPECTED, HARMLESS
from uace.results.records import Summary

# The share of a class's images that may be unreadable.
MOST_UNREADABLE = 0.02
# What to send to clear a doubt, where its warning does not say so itself.
_REMEDIES = {
    "bit_depth_assumed": "Or send `expected` for one of those images, together with the model.",
    "classes_swapped": "Send the class names in the model's order, or corrected labels.",
    "labels_unused": "Send `labels`, or class names that match.",
    "absence_assumed": "Give each of those images a row, with an empty concept if it has none.",
}


def find_doubts(summary: Summary) -> list[Notice]:
    """Return the job's warnings that keep its rules from passing, each with what would clear it."""
    doubts = []
    for warning in (*summary.warnings, *_unrecorded_warnings(summary)):
        cleared_by_expected = warning.code in DOUBTS_WITHOUT_EXPECTED
        if warning.code in HARMLESS or (cleared_by_expected and "expected" in summary.provenance.inputs):
            continue
        sentences = [warning.detail, _REMEDIES.get(warning.code)]
        if cleared_by_expected and "`expected`" not in warning.detail:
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
