"""Each probe image's true class: from the `labels` part, the activations file, metadata or class folders."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uace.contract.reliance import LabelSource
from uace.contract.report import Notice, SkippedImage
from uace.errors import UaceError, quote_some
from uace.inputs.activations import ActivationsFile
from uace.inputs.admission.explanation import NO_LABEL_TABLE, require
from uace.inputs.dataset import Dataset
from uace.inputs.image_names import candidates, match_names
from uace.inputs.label_matching import UnmatchedError, by_name, match_labels, one_each
from uace.inputs.label_sets import has_class_columns, label_sets_in
from uace.inputs.labels import NAME_THE_COLUMN, labels_in, stated_column, unstated_labels
from uace.inputs.table import Table
from uace.inputs.tables import open_table
from uace.pipelines.explanation.read import Inputs
from uace.results.classes import label_names, unnamed_classes
from uace.running.work import Work
from uace.stats.columns import Flags, Indices


@dataclass(frozen=True)
class TrueClasses:
    source: LabelSource
    by_image: Mapping[str, int | Flags]
    """Each image's class or, for a multi-label model, whether it has each class."""

    def of(self, images: Sequence[str]) -> NDArray[Any]:
        return np.array(list(self.by_image.values()))[match_names(images, list(self.by_image), "labels")]

    def count(self, images: Sequence[str], classes: int) -> Indices:
        """Count how many of these images have each class, (classes,). An image without a label has none."""
        places = [found[0] for found in candidates(images, list(self.by_image)) if found]
        labels = np.array(list(self.by_image.values()))[places]
        return labels.sum(axis=0) if labels.ndim == 2 else np.bincount(labels, minlength=classes)


Found = tuple[TrueClasses | None, list[Notice]]


def find_true_classes(inputs: Inputs, images: Sequence[str], class_names: list[str], work: Work) -> Found:
    """Find the labels. A fault is an error only in what the user called labels: that part, or `label_column`."""
    options = work.options
    if inputs.labels:
        with open_table(inputs.labels, "labels", work.settings, images) as table:
            if (by_image := _from_table(table, images, class_names, {}, work)) is None:
                raise table.invalid(
                    f"have no column headed `label`, and none of {quote_some(table.header, 20)} contains or is named "
                    f"after one of the model's classes, {quote_some(class_names)}. {NAME_THE_COLUMN}, or set "
                    "`model.class_names`."
                )
        return TrueClasses("labels", by_image), []
    dataset = inputs.dataset
    if options.label_column:
        has_table = dataset is not None and dataset.table is not None
        require(has_table, "labels", NO_LABEL_TABLE)
        assert dataset
        return _from_metadata(dataset, images, class_names, work, may_infer=False), []
    multi_label = _is_multi_label(class_names, work)
    if inputs.activations and inputs.activations.has_labels:
        return _from_activations(inputs.activations, images, len(label_names(class_names)), multi_label)

    by_folder: Found = None, []
    if not multi_label:  # A folder gives only one class.
        by_folder = from_folders(images, class_names, is_unnamed=_is_unnamed(class_names, work))
    try:
        found = _from_metadata(dataset, images, class_names, work, may_infer=not by_folder[0]) if dataset else None
    except UaceError as error:
        return by_folder if by_folder[0] else _unused(error.detail)
    if found and by_folder[0] and (count := np.sum(found.of(images) != by_folder[0].of(images))):
        return _unused(f"The metadata's labels and the class folders disagree on {count:,} images. Send `labels`.")
    return (found, []) if found else by_folder


def _is_multi_label(class_names: Sequence[str], work: Work) -> bool:
    return work.options.model.task == "multi_label" and len(class_names) > 1


def _is_unnamed(class_names: Sequence[str], work: Work) -> bool:
    return bool(unnamed_classes(work.options.model, class_names))


def _from_table(
    table: Table,
    images: Sequence[str],
    class_names: list[str],
    value_names: Mapping[str, list[str]],
    work: Work,
    *,
    may_infer: bool = True,
) -> Mapping[str, int | Flags] | None:
    """Read labels from a table, or return None if it has none. `value_names` is as in `Dataset`.

    With `may_infer`, a table without a `label` column is searched for class names.
    """
    column = stated_column(table, work.options.label_column)
    is_unnamed = _is_unnamed(class_names, work)
    # A model without class names is taken to number its classes as the dataset does.
    own_names = [] if column is None else value_names.get(table.header[column], [])
    if is_unnamed and len(own_names) == len(label_names(class_names)):
        class_names, is_unnamed = own_names, False

    def match(labels: Collection[str]) -> dict[str, int]:
        return match_labels(labels, class_names, partial(_wordnet, class_names))

    try:
        if _is_multi_label(class_names, work):
            if not work.options.label_column and has_class_columns(table, class_names):
                column = None
            elif column is None and table.part == "dataset":
                return None
            return label_sets_in(table, column, class_names, match, work.settings)
        if column is not None:
            written = labels_in(table, column, work.settings)
        elif not may_infer or not (written := unstated_labels(table, class_names, work.settings) or {}):
            return None
        index_of = match(dict.fromkeys(written.values()))
        by_image = {image: index_of[label] for image, label in written.items()}
        if is_unnamed:
            _check_numbers(images, by_image, len(class_names))
    except UnmatchedError as error:
        raise table.invalid(str(error)) from error
    return by_image


def _from_metadata(
    dataset: Dataset, images: Sequence[str], class_names: list[str], work: Work, *, may_infer: bool
) -> TrueClasses | None:
    if not dataset.table:
        return None
    by_image = _from_table(dataset.table(), images, class_names, dataset.value_names, work, may_infer=may_infer)
    if by_image is None:
        return None
    match_names(images, list(by_image), "metadata")
    return TrueClasses("metadata", by_image)


def _unused(why: str) -> Found:
    detail = f"{why} Without labels there is no accuracy, and no reliance within class."
    return None, [Notice(code="labels_unused", detail=detail)]


def _from_activations(activations: ActivationsFile, images: Sequence[str], classes: int, multi_label: bool) -> Found:
    try:
        if multi_label:
            return TrueClasses("activations", dict(zip(images, activations.label_sets(classes), strict=True))), []
        labels = activations.labels()
    except UaceError as error:
        return _unused(error.detail)
    if min(labels) < 0 or max(labels) >= classes:
        span = f"{min(labels)} to {max(labels)}"
        return _unused(f"The activations file has `labels` from {span}. Give indices from 0 to {classes - 1}.")
    return TrueClasses("activations", dict(zip(images, labels, strict=True))), []


def from_folders(images: Sequence[str], class_names: list[str], *, is_unnamed: bool) -> Found:
    """Read labels from the deepest folder level that has only class names: `val/cat/1.jpg` or `cat/day/1.jpg`."""
    paths = [image.split("/")[:-1] for image in images]
    nearest = ""
    for level in (-1, *reversed(range(min(map(len, paths))))):
        folders = [path[level] if path else "" for path in paths]
        found = by_name(dict.fromkeys(folders), class_names, partial(_wordnet, class_names))
        try:
            index_of = one_each(found, label_names(class_names))
            by_image = {image: index_of[at] for image, at in zip(images, folders, strict=True)}
            if is_unnamed:
                _check_numbers(images, by_image, len(class_names))
        except UnmatchedError as error:
            if not nearest and len(found) > 1 and (any(found.values()) or len(found) == len(class_names)):
                nearest = str(error)
            continue
        return TrueClasses("folders", by_image), []
    return _unused(f"The folder names were not used as labels, because they {nearest}") if nearest else (None, [])


def _check_numbers(images: Sequence[str], by_image: Mapping[str, int], classes: int) -> None:
    """Refuse labels that are the numbers of their images' folders, for a model without class names.

    `ImageFolder` sorts over ten such folders as 0, 1, 10, 2, so the folder 2 need not be the class 2.
    """
    if classes <= 10:
        return
    labels = list(by_image.values())
    rows = zip(images, candidates(images, list(by_image)), strict=True)
    is_its_folder = [str(labels[found[0]]) in image.split("/")[:-1] for image, found in rows if found]
    if is_its_folder and all(is_its_folder):
        raise UnmatchedError(
            "are the folders' numbers, which training may have sorted as text: 0, 1, 10, 11, 2. Set "
            "`model.class_names` to those numbers, in the order of the model's logits."
        )


def refuse_two_labels(truth: TrueClasses, duplicates: Sequence[SkippedImage]) -> None:
    """Raise if an image that was skipped as a duplicate has another label than the copy that was kept."""
    labels = list(truth.by_image.values())
    names = [name for image in duplicates for name in (image.reason.partition(" duplicate of ")[2], image.name)]
    rows = dict(zip(names, candidates(names, list(truth.by_image)), strict=True))
    clashes = [
        f"{kept!r} and {copy!r}"
        for kept, copy in zip(names[::2], names[1::2], strict=True)
        if rows[kept] and rows[copy] and not np.array_equal(labels[rows[kept][0]], labels[rows[copy][0]])
    ]
    if clashes:
        part = "labels" if truth.source == "labels" else "dataset"
        detail = (
            f"{len(clashes):,} image(s) are in the dataset twice, with different labels: {'; '.join(clashes[:20])}. "
            "Remove the wrong copies. If an image can have several classes, give each copy all of them in `labels`, "
            "and set `model.task` to `multi_label`."
        )
        raise UaceError(f"invalid_{part}", detail, part)


def _wordnet(class_names: Sequence[str]) -> dict[str, int]:
    """Return ImageNet's classes by WordNet id, if the model's names show that it has them in the usual order."""
    if len(class_names) != 1000:
        return {}
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    usual = sum(
        name == str(index) or name.partition(",")[0].replace("_", " ").casefold() in description.casefold()
        for index, (name, description) in enumerate(zip(class_names, info.label_descriptions(), strict=True))
    )
    return {label: index for index, label in enumerate(info.label_names())} if usual > 500 else {}
