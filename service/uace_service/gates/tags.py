"""Which probe images have a concept, for the rules that compare images with it and without.

Raw similarities are noisy and leak the class, so these rules take annotations, or else similarities cut in two.
"""

from dataclasses import dataclass

import numpy as np

from uace.contract.decisions import MeasuredOn, Presence
from uace.contract.rules import Rule
from uace.stats.columns import Flags, Floats, Indices
from uace.stats.separation import auc, best_cut, two_groups
from uace.stats.within_class import LEAST_CONTRASTS, contrasts, group_sizes, less_class_means
from uace_service.finished import FinishedJob
from uace_service.gates.presence import LEAST_AUC, LEAST_OF_EACH, find_labels
from uace_service.results import ImageTag

# The share of the similarities' variance that a cut must explain for them to count as two groups. A flat spread has it.
TWO_GROUPS = 0.75
LEAST_NAMED_CONTRASTS = 5
LEAST_AGREEMENT = 0.8
_REMEDY = f"Send `annotations`, name {LEAST_OF_EACH} `present` and {LEAST_OF_EACH} `absent` images, or add an edit"


@dataclass(frozen=True)
class Tag:
    present: Flags
    measured_on: MeasuredOn
    presence: Presence
    doubt: str | None = None
    """Why no check on this tag may pass, or None if labelled images support it."""
    is_credible: bool = True
    """Whether the tag is likely enough to mean something for a check on it to fail."""
    agreement: float = 1
    """The share of a difference within class that survives the tag's mistakes."""


def find_tag(job: FinishedJob, rule: Rule, concept: ImageTag | int, classes: Indices) -> Tag:
    """Tag the job's images, whose true classes are `classes`. `assume_present` counts for nothing here.

    `concept` is a position in the concept list, or one of discovery's tags, whose scores are cut at zero.
    """
    found = concept if isinstance(concept, ImageTag) else None
    positions = [] if isinstance(concept, ImageTag) else [concept]
    labels = find_labels(job, rule.model_copy(update={"assume_present": False}), positions)
    values = (job.tag_scores([found.name]) if found else job.values(positions, job.annotated))[:, 0]
    shown = np.full(len(values), np.nan) if labels.shown is None else labels.shown
    known = ~np.isnan(shown)
    if known.all() or job.annotated.intersection(positions):
        measured_on: MeasuredOn = "named_images" if rule.present and known.all() else "annotations"
        return Tag(np.where(known, shown == 1, values >= 0.5), measured_on, labels.presence)

    cut, explained = (0.0, float(found.is_seen)) if found else two_groups(values)
    if found and found.sides and not known.any():
        presence = Presence(source="pixels", present=np.sum(values > 0), absent=np.sum(values <= 0))
        doubt = None if found.is_seen else "the images do not fall into two groups by it. Add some that differ more"
        return Tag(values > 0, "pixels", presence, doubt)
    if not known.any():
        unchecked = f"nothing shows that the encoder sees the concept. {_REMEDY}"
        return Tag(values > cut, "similarities", labels.presence, unchecked, is_credible=explained >= TWO_GROUPS)
    truth = shown[known] == 1
    guess = values > best_cut(values[known], truth, cut)
    agreement = _agreement(guess[known], truth, classes[known])
    doubt = labels.obstacle(values, claims_absence=True) or _doubt_within_class(truth, classes[known], agreement)
    is_seen = bool(auc(values[known, None], truth[:, None])[0] >= LEAST_AUC)
    present = np.where(known, shown == 1, guess)
    return Tag(present, "similarities", labels.presence, doubt, is_seen, max(agreement, LEAST_AGREEMENT))


def too_few_contrasts(present: Flags, classes: Indices) -> str | None:
    """Return why a slope within class must not pass, if too few images differ from the rest of their class."""
    if not (count := contrasts(group_sizes(present, classes)[1])):
        return "the concept never varies within a class"
    if count < LEAST_CONTRASTS:
        return f"only {count} images differ in the concept from most of their class, and a pass needs {LEAST_CONTRASTS}"
    return None


def _agreement(guess: Flags, truth: Flags, classes: Indices) -> float:
    """Return the slope, within class, of the true tag on the guessed one. Mistakes shrink any other slope by it."""
    guessed: Floats = less_class_means(guess[:, None].astype(float), classes)[:, 0]
    return min(float(guessed @ truth / (guessed @ guessed)), 1) if guessed.any() else 0


def _doubt_within_class(truth: Flags, classes: Indices, agreement: float) -> str | None:
    """An encoder that saw only the class would match named images well, if the concept goes with the class there."""
    if (count := contrasts(group_sizes(truth, classes)[1])) < LEAST_NAMED_CONTRASTS:
        return (
            f"only {count} of the named images go against their class, so the encoder may be seeing the class. Name "
            f"{LEAST_NAMED_CONTRASTS - count} more that have it where that is unusual, or lack it where it is usual"
        )
    if agreement < LEAST_AGREEMENT:
        return (
            "the encoder mistakes too many of the named images within their class. Send `annotations`, or add an edit"
        )
    return None
