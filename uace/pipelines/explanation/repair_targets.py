"""What a repair is fitted against: the training rows of each name in `options.repair`, or why there are none."""

from dataclasses import dataclass

import numpy as np

from uace.audit.battery import SUBJECT_HIDDEN
from uace.contract.options import Options
from uace.edits.edit_pass import Edited
from uace.errors import UaceError, quote_some
from uace.methods.base import FOLDS
from uace.methods.repair import Examples
from uace.names import place_of
from uace.pipelines.explanation.measurements import Measurements
from uace.results.classes import label_names
from uace.stats.columns import Floats, Indices
from uace.stats.separation import present_by_annotation


@dataclass(frozen=True)
class Target:
    """An edit, an annotated concept or a tag that the new layer should not use."""

    name: str
    examples: Examples
    old_logits: Floats
    """The original layer's logits for each of the examples, (R, L)."""
    edited: Edited | None = None

    @property
    def is_swap(self) -> bool:
        return self.edited is not None and self.edited.donors is not None


def refuse(problem: str) -> UaceError:
    return UaceError("cannot_repair", f"A repair needs {problem}", "options")


def check_repairable(measured: Measurements, options: Options) -> None:
    """Raise now, before the edits run, if it is already clear that the repair is impossible."""
    if not options.repair:
        return
    if measured.label_sets:
        raise refuse("a model with one label per image, and this one is multi-label.")
    if measured.labels is None:
        raise refuse("labels. Send `labels`, or put the images in folders named after their classes.")
    _check_classes(np.arange(len(measured.images)), measured, "independent images")
    hiding = [edit.name for edit in options.edits if edit.part == "subject"]
    if options.discover and place_of(SUBJECT_HIDDEN, [edit.name for edit in options.edits]) is None:
        hiding.append(SUBJECT_HIDDEN)
    for name in options.repair.concepts:
        if place_of(name, hiding) is not None:
            raise refuse(
                f"an edit that keeps the true class, and {name!r} hides what the label describes. "
                "Repair against 'background swapped' and 'edges swapped' instead."
            )


def _check_classes(rows: Indices, measured: Measurements, what: str) -> None:
    assert measured.labels is not None
    names = label_names(measured.class_names)
    counts = measured.clusters[rows].count_among(measured.labels[rows, None] == np.arange(len(names)))
    if scarce := [names[at] for at in np.flatnonzero(counts < FOLDS)]:
        raise refuse(
            f"at least {FOLDS} {what} in every class of the model, and preferably 50. Add images of "
            f"{quote_some(scarce)}."
        )


def find_targets(measured: Measurements, names: list[str]) -> list[Target]:
    """Return a target for each distinct name."""
    edits = [edited.edit.name for edited in measured.edited]
    names = [name for at, name in enumerate(names) if place_of(name, names) == at]
    scores = {name: _scores(name, measured) for name in names if place_of(name, edits) is None}
    # Tags are balanced together, so an image counts only if all of them are known for it.
    is_known = np.ones(len(measured.images), bool)
    for name, values in scores.items():
        is_known &= ~np.isnan(values)
        _check_classes(np.flatnonzero(is_known), measured, f"independent images for which {name!r} is known")
    targets = []
    for name in names:
        if (edit := place_of(name, edits)) is not None:
            targets.append(_of_edit(name, measured.edited[edit], measured))
        else:
            examples = Examples.unedited(measured.rows.features, scores[name] > 0).take(is_known)
            targets.append(Target(name, examples, measured.rows.logits[is_known]))
    return targets


def _of_edit(name: str, edited: Edited, measured: Measurements) -> Target:
    """Take the images before and after the edit, and those left unchanged because they already look edited.

    The latter can be most of the class with the shortcut. For `background` and `swap` the unchanged images are left
    out, since there it only means that the mask is useless.
    """
    rows = measured.rows
    pairs = edited.rows
    if edited.edit.kind == "erase" and measured.subject_masks:
        raise refuse(f"an edit that keeps the true class, and without `masks`, {name!r} erases the subject.")
    if not len(pairs):
        raise refuse(
            f"images that {name!r} changes, and it changed none. {_why_none(edited, measured)} "
            "Otherwise leave it out of the repair."
        )
    _check_classes(pairs, measured, f"independent images that {name!r} changes")
    already = np.empty(0, np.intp) if edited.edit.kind in ("background", "swap") else edited.unchanged
    features = [edited.features.get("before", rows.features[pairs]), edited.features["after"], rows.features[already]]
    logits = [rows.logits[pairs] if edited.before is None else edited.before, edited.after, rows.logits[already]]
    images = np.concatenate([pairs, pairs, already])
    at = np.arange(len(images))
    examples = Examples(np.vstack(features, dtype=float), images, at >= len(pairs), at < 2 * len(pairs))
    return Target(name, examples, np.vstack(logits, dtype=float), edited)


def _why_none(edited: Edited, measured: Measurements) -> str:
    if not edited.edit.needs_masks:
        return "Check that the edit suits these images."
    if measured.subjects:
        return "Check that the masks belong to these images, and leave some background."
    if measured.subject_masks and not measured.subject_masks.trusted:
        return "It needs masks of the subject, and the automatic ones were not reliable. Send `masks`."
    return "It needs masks of the subject, and the job has none. Send `masks`."


def _scores(name: str, measured: Measurements) -> Floats:
    """Return values, (N,), that are positive where an image has an annotated concept or a tag, and NaN if unknown."""
    annotations = measured.rows.annotations
    position = place_of(name, measured.concepts)
    if annotations is not None and position in measured.annotated:
        return present_by_annotation(annotations[:, measured.annotated.index(position)]).astype(float)
    tags = measured.searched.tags if measured.searched else []
    tag = place_of(name, [entry.name for entry in tags])
    if tag is not None and measured.tag_scores is not None:
        scores = measured.tag_scores[:, tag]
        if tags[tag].is_seen or (tags[tag].sides and scores.any()):
            return scores
    unseen = "" if tag is None else " The audit does not detect it in these images."
    raise refuse(f"annotations of {name!r}, or an edit of that name.{unseen}")
