"""Which images have a concept. Gates and audits both get their present/absent tags from here.

A tag comes from images that a rule names, from annotations or metadata, from an audit's scores, or from the encoder's
similarities.

Raw similarities are noisy and leak the class, so they are split in two at a threshold. They cannot show that the
concept occurs at all, so a rule cannot pass on them unless labelled images support the split.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uace.contract.decisions import MeasuredOn, Presence
from uace.results.finished import FinishedJob
from uace.results.records import ImageTag
from uace.stats.columns import Flags, Floats, Indices
from uace.stats.separation import auc, best_cut, present_by_annotation, two_groups
from uace.stats.within_class import contrasts, less_class_means

# A rule needs this many independent images with the concept, and as many without, to pass.
LEAST_OF_EACH = 20
LEAST_AUC = 0.9
# Similarities count as two groups if the split explains this share of their variance, as it does of a uniform spread.
TWO_GROUPS = 0.75
LEAST_NAMED_CONTRASTS = 5
LEAST_KNOWN_OF_A_CLASS = 5
LEAST_AGREEMENT = 0.8
_REMEDY = (
    f"Send `annotations`, list {LEAST_OF_EACH} `present` and {LEAST_OF_EACH} `absent` images in the rule, or add an "
    "edit"
)


def present_by_score(scores: Floats) -> Flags:
    """Mark the images that have an audit's tag. Scores are stored minus their threshold, so positive is present."""
    return scores > 0


def present_by_audit(job: FinishedJob, tags: Sequence[ImageTag]) -> Flags:
    """Return whether each image has each of these audit tags, (N, tags)."""
    return present_by_score(job.tag_scores([tag.name for tag in tags]))


def marks_by_audit(job: FinishedJob, tags: Sequence[ImageTag]) -> Floats:
    """Return 1 where an image has an audit tag, 0 where it lacks it and NaN where that is unknown, (N, tags).

    The tags may be another job's, whose tables spell `site=A` as `Site=a`.
    """
    spelt = {tag.name.casefold(): tag.name for tag in job.image_tags}
    scores = job.tag_scores([spelt[tag.name.casefold()] for tag in tags])
    return np.where(np.isnan(scores), np.nan, present_by_score(scores))


def by_column(tags: Sequence[ImageTag]) -> dict[str | None, list[ImageTag]]:
    """Group tags by their metadata column, or under None. A group's tags are unknown for the same images."""
    groups: dict[str | None, list[ImageTag]] = {}
    for tag in tags:
        groups.setdefault(tag.column, []).append(tag)
    return groups


@dataclass(frozen=True)
class ConceptLabels:
    """Which images have a concept according to the user: from the images that a rule names, or from annotations."""

    presence: Presence
    shown: Floats | None = None
    """Each image's label, (N,): 1 where the concept is, 0 where it is not and NaN where that is unknown."""

    @property
    def are_complete(self) -> bool:
        return self.shown is not None and not np.isnan(self.shown).any()

    def obstacle(self, values: Floats, *, claims_absence: bool) -> str | None:
        """Return the reason why a check on these (N,) concept values must not pass, or None if there is none."""
        present = self.presence.present
        absent = self.presence.absent
        if present is not None and absent is not None and min(present, absent) < LEAST_OF_EACH:
            return (
                f"{present} images have the concept and {absent} lack it, and at least {LEAST_OF_EACH} of each are "
                "needed"
            )
        if claims_absence and self.presence.source == "unknown":
            return (
                "nothing shows that the concept occurs in the dataset. Send `annotations`, or list `present` and "
                "`absent` images in the rule"
            )
        if self.shown is None or self.shown[~np.isnan(self.shown)].all():
            return None
        known = ~np.isnan(self.shown)
        if (seen := auc(values[known, None], self.shown[known, None] == 1)[0]) < LEAST_AUC:
            return (
                f"the encoder detects the concept poorly (AUC {seen:.2f} on the images that you labelled). Use "
                "`annotations` for it instead"
            )
        return None


def find_labels(job: FinishedJob, positions: Sequence[int], named: Floats | None) -> ConceptLabels:
    """Find which images show these concepts, from the images that a rule names or else from annotations.

    `named`, (N,), is 1 for the rule's `present` images, 0 for its `absent` ones and NaN for the rest. For several
    concepts, the counts are those of the scarcest.
    """
    count = job.clusters.count_among
    if named is not None:
        presence = Presence(source="named_images", present=count(named == 1), absent=count(named == 0))
        return ConceptLabels(presence, shown=named)
    if annotated := [position for position in positions if position in job.annotated]:
        marks = present_by_annotation(job.values(annotated, job.annotated))
        presence = Presence(source="annotations", present=count(marks).min(), absent=count(~marks).min())
        if len(annotated) == len(positions):
            return ConceptLabels(presence, shown=marks.any(axis=1).astype(float))
        if min(presence.present or 0, presence.absent or 0) < LEAST_OF_EACH:
            return ConceptLabels(presence)
    return ConceptLabels(Presence(source="unknown"))


@dataclass(frozen=True, kw_only=True)
class ConceptTag:
    """Whether each image has one concept, and how far that can be trusted."""

    present: Flags
    measured_on: MeasuredOn
    presence: Presence
    obstacle: str | None = None
    """Why no check on this tag may pass, or None if labelled images support it."""
    is_credible: bool = True
    """Whether the tag is reliable enough for a check on it to fail."""
    agreement: float = 1
    """The factor by which the tag's mistakes shrink a slope within class."""
    unknown: Flags | None = None
    """The images whose metadata is blank. `present` is False for them, but they must not count as lacking it."""

    @property
    def known(self) -> Flags:
        return np.ones_like(self.present) if self.unknown is None else ~self.unknown

    @property
    def marks(self) -> Floats:
        """`present` as 1 and 0, with NaN where it is unknown."""
        return np.where(self.known, self.present, np.nan)


def find_tag(job: FinishedJob, concept: ImageTag | int, named: Floats | None) -> ConceptTag:
    """Decide which images have the concept, and how far that can be trusted. The job must have class labels.

    `concept` is a position in the concept list, or one of an audit's tags. `named` is as for `find_labels`.
    """
    if isinstance(concept, ImageTag) and concept.is_given:
        return _given_tag(job, concept, named)
    if isinstance(concept, ImageTag):
        labels = find_labels(job, [], named)
        values = job.tag_scores([concept.name])[:, 0]
    else:
        labels = find_labels(job, [concept], named)
        values = job.values([concept], job.annotated)[:, 0]

    if labels.are_complete or (not isinstance(concept, ImageTag) and concept in job.annotated):
        assert labels.shown is not None
        return ConceptTag(
            present=np.where(np.isnan(labels.shown), present_by_annotation(values), labels.shown == 1),
            measured_on="named_images" if named is not None and labels.are_complete else "annotations",
            presence=labels.presence,
        )

    if isinstance(concept, ImageTag):
        if concept.sides and named is None:
            return _pixel_tag(job, concept, present_by_score(values))
        cut = 0.0
        is_credible = concept.is_seen
    else:
        cut, explained = two_groups(values)
        is_credible = explained >= TWO_GROUPS
    if named is not None:
        return _calibrated_tag(job, values, cut, labels)
    return ConceptTag(
        present=present_by_score(values - cut),
        measured_on="similarities",
        presence=labels.presence,
        obstacle=f"no labelled images confirm that the encoder detects the concept. {_REMEDY}",
        is_credible=is_credible,
    )


def _given_tag(job: FinishedJob, tag: ImageTag, named: Floats | None) -> ConceptTag:
    """Build a tag that the user's annotations or metadata give. Images that a rule names overrule those."""
    assert job.labels is not None
    marks = marks_by_audit(job, [tag])[:, 0]
    if named is not None:
        marks = np.where(np.isnan(named), marks, named)
    unknown = np.isnan(marks)
    count = job.clusters.count_among
    obstacle = None
    for label in np.unique(job.labels[unknown]).tolist():
        if (known := count((job.labels == label) & ~unknown)) < LEAST_KNOWN_OF_A_CLASS:
            obstacle = (
                f"only {known} images of {job.answer_names[label]!r} have a value in the column {tag.column!r}. Fill "
                "in more of them"
            )
    return ConceptTag(
        present=marks == 1,
        unknown=unknown,
        measured_on="annotations",
        presence=Presence(source="annotations", present=count(marks == 1), absent=count(marks == 0)),
        obstacle=obstacle,
    )


def _pixel_tag(job: FinishedJob, tag: ImageTag, present: Flags) -> ConceptTag:
    """Build the tag of a pixel property such as brightness, which is measured and so needs no labelled images."""
    count = job.clusters.count_among
    return ConceptTag(
        present=present,
        measured_on="pixels",
        presence=Presence(source="pixels", present=count(present), absent=count(~present)),
        obstacle=None
        if tag.is_seen
        else f"{tag.name!r} does not split the images into two clear groups. Add images that differ more in it",
    )


def _calibrated_tag(job: FinishedJob, values: Floats, cut: float, labels: ConceptLabels) -> ConceptTag:
    """Tag the images at the threshold that best fits the user's named images, and check the tags against those."""
    assert labels.shown is not None
    assert job.labels is not None
    known = ~np.isnan(labels.shown)
    truth = labels.shown[known] == 1
    guess = values > best_cut(values[known], truth, near=cut)
    agreement = _agreement(guess[known], truth, job.labels[known])
    named_contrasts = contrasts(truth, job.labels[known], job.clusters[known])
    return ConceptTag(
        present=np.where(known, labels.shown == 1, guess),
        measured_on="similarities",
        presence=labels.presence,
        obstacle=labels.obstacle(values, claims_absence=True) or _obstacle_within_class(named_contrasts, agreement),
        is_credible=bool(auc(values[known, None], truth[:, None])[0] >= LEAST_AUC),
        agreement=max(agreement, LEAST_AGREEMENT),
    )


def _agreement(guess: Flags, truth: Flags, classes: Indices) -> float:
    """Return the within-class slope of the true tag on the guessed one: the factor by which mistakes shrink effects."""
    guessed: Floats = less_class_means(guess[:, None].astype(float), classes)[:, 0]
    return min(float(guessed @ truth / (guessed @ guessed)), 1) if guessed.any() else 0


def _obstacle_within_class(named_contrasts: int, agreement: float) -> str | None:
    """Return why the named images do not show that the encoder sees the concept and not just the class, or None."""
    if named_contrasts < LEAST_NAMED_CONTRASTS:
        return (
            f"only {named_contrasts} of the rule's `present` and `absent` images are exceptions in their class, so "
            "the encoder may be detecting the class and not the concept. List "
            f"{LEAST_NAMED_CONTRASTS - named_contrasts} more that have the concept where it is rare, or lack it where "
            "it is common"
        )
    if agreement < LEAST_AGREEMENT:
        return (
            "within each class, the encoder gets too many of the rule's `present` and `absent` images wrong. Send "
            "`annotations`, or add an edit"
        )
    return None
