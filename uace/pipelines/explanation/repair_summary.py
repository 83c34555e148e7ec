"""A repair's result in words."""

from collections.abc import Sequence

from uace.contract.reliance import RecallChange, Repair, SensitivityChange
from uace.contract.rules import TOLERANCE
from uace.errors import quote_some

NOTABLE_FALL = 0.05
_MOST_NAMED = 3


def summary(repair: Repair, empty_groups: Sequence[str]) -> str:
    """Give the verdict and what blocks the repair, if anything does. Then say what it gains, and what else it costs."""
    before = repair.before
    after = repair.after
    names = quote_some([concept.name for concept in repair.concepts])
    harms = [
        *_recalls([change for change in repair.classes if change.blocks]),
        *_sensitivities([change for change in repair.edits if change.blocks]),
    ]
    verdict = "helps" if repair.helps else "does not clearly help"
    sentences = [
        f"The repair for {names} {'does harm' if harms else verdict}.",
        *harms,
        f"On held-out images, the worst group's accuracy goes from {before.worst_group_accuracy:.0%} to "
        f"{after.worst_group_accuracy:.0%}, and overall accuracy from {before.accuracy:.0%} to {after.accuracy:.0%}.",
    ]
    still_relies = (after.reliance or 0) > TOLERANCE
    if before.reliance is not None and after.reliance is not None:
        remains = ", which is still over the default tolerance" if still_relies else ""
        sentences.append(f"Reliance goes from {before.reliance:.2f} to {after.reliance:.2f}{remains}.")
    sentences += _recalls([change for change in repair.classes if _is_notable(change) and not change.blocks])
    sentences += _sensitivities([change for change in repair.edits if change.more_sensitive and not change.blocks])
    if empty_groups:
        others = len(empty_groups) - _MOST_NAMED
        more = f", or of {others:,} more groups" if others > 0 else ""
        groups = ", or of ".join(empty_groups[:_MOST_NAMED])
        sentences.append(f"The dataset has no image of {groups}{more}, so accuracy on such images is unknown.")
    reweighted = [concept.name for concept in repair.concepts if concept.basis == "within_class"]
    if reweighted and (still_relies or not repair.helps):
        sentences.append(
            f"A repair usually works better with an edit for {quote_some(reweighted)}, because it can then train on "
            "the same images with and without the concept."
        )
    return " ".join(sentences)


def _is_notable(change: RecallChange) -> bool:
    return round(change.before - change.after, 9) >= NOTABLE_FALL or change.change_interval[1] < 0


def _recalls(changes: Sequence[RecallChange]) -> list[str]:
    sentences = []
    for change in changes[:_MOST_NAMED]:
        fall = (
            f"The recall of {change.name!r} falls from {round(change.before * change.images):,} to "
            f"{round(change.after * change.images):,} of {change.images:,} images"
        )
        if change.blocks:
            sentences.append(f"{fall}, which is clearly more than removing the shortcut can explain.")
        elif change.before - change.after > change.explained_fall:
            sentences.append(f"{fall}. That is more than removing the shortcut can explain, but it could be chance.")
        else:
            sentences.append(f"{fall}, which removing the shortcut may explain.")
    if others := changes[_MOST_NAMED:]:
        sentences.append(f"Recall also falls for {quote_some([change.name for change in others])}.")
    return sentences


def _sensitivities(changes: Sequence[SensitivityChange]) -> list[str]:
    sentences = []
    for change in changes[:_MOST_NAMED]:
        old = change.before
        new = change.after
        effect = ""
        if old.effect is not None and new.effect is not None:
            effect = f"its effect goes from {old.effect:.2f} to {new.effect:.2f}, and "
        excuse = "" if change.blocks else ", which may be correct for a model that uses the subject"
        sentences.append(
            f"The new layer is more sensitive to {change.name!r}{excuse}: {effect}it flips {new.flip_rate:.0%} of the "
            f"predictions, compared with {old.flip_rate:.0%} before."
        )
    if others := changes[_MOST_NAMED:]:
        sentences.append(f"It is also more sensitive to {quote_some([change.name for change in others])}.")
    return sentences
