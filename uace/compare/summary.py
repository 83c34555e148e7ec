"""The sentence that opens a comparison."""

from uace.contract.decisions import Comparison
from uace.contract.rules import TOLERANCE


def summarise(found: Comparison, *, is_same_model: bool) -> str:
    """Say what changed most. The comparison's lists need to hold only their largest change."""
    changes = [clause for clause in (_accuracy(found), _behaviour(found)) if clause]
    if changes:
        sentence = ", and ".join(changes)
    elif found.reliance_total or found.total:
        sentence = f"no reliance or effect was found to have changed by {TOLERANCE} or more"
    else:
        sentence = "no statistically significant change was found"
    if is_same_model:
        sentence = f"both jobs ran the same model, {'but' if changes else 'and'} {sentence}"
    if any(difference.what == "rules" for difference in found.differences):
        sentence += "; the jobs were judged by different rules, so their verdicts cannot be compared"
    return f"{sentence[0].upper()}{sentence[1:]}."


def _accuracy(found: Comparison) -> str | None:
    for entry in [found.accuracy, *found.class_accuracies] if found.accuracy else []:
        low, high = entry.change_interval
        if low > 0 or high < 0:
            whose = "" if entry.class_name is None else f" on {entry.class_name!r}"
            way = "rose" if entry.change > 0 else "fell"
            return f"accuracy{whose} {way} from {entry.other_accuracy:.1%} to {entry.accuracy:.1%}"
    return None


def _behaviour(found: Comparison) -> str | None:
    """Describe the largest change of reliance, else an audit's first finding, else the largest change of an effect."""
    for change in found.reliance_changes:
        if not change.small:
            what = "the effect of the edit" if change.basis == "edit" else "reliance on"
            numbers = f"from {change.other_reliance:.2f} to {change.reliance:.2f}"
            return f"for {change.class_name!r}, {what} {change.concept!r} went {numbers}"
    if found.findings:
        return f"for {found.findings[0].class_name!r}, the model's reaction to {found.findings[0].concept!r} changed"
    for effect in found.changes:
        if not effect.small:
            numbers = f"from {effect.other_effect:.2f} to {effect.effect:.2f}"
            return f"for {effect.class_name!r}, the effect (correlation) of {effect.concept!r} went {numbers}"
    return None
