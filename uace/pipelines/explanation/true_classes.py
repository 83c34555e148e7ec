"""Each probe image's true class: from the `labels` part, the activations file, metadata or class folders."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uace.contract.reliance import LabelSource
from uace.contract.report import Notice
from uace.errors import UaceError
from uace.inputs.activations import ActivationsFile
from uace.inputs.dataset import Dataset
from uace.inputs.image_names import candidates, match_names
from uace.inputs.label_matching import UnmatchedError, by_name, match_labels, one_each
from uace.inputs.label_sets import label_sets_in
from uace.inputs.labels import LABEL_HEADINGS, labels_in
from uace.inputs.table import Table
from uace.inputs.tables import open_table
from uace.limits import Limits
from uace.pipelines.explanation.read import Inputs
from uace.results.classes import label_names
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
    """Find the labels. Only a bad `labels` part is an error, since the other sources may not be meant as labels."""
    multi_label = work.options.model.task == "multi_label" and len(class_names) > 1
    if inputs.labels:
        with open_table(inputs.labels, "labels", work.settings) as table:
            return TrueClasses("labels", _from_table(table, class_names, [], multi_label, work.settings)), []
    if inputs.activations and inputs.activations.has_labels:
        return _from_activations(inputs.activations, images, len(label_names(class_names)), multi_label)
    found: Found = None, []
    if inputs.dataset and inputs.dataset.table:
        found = _from_metadata(inputs.dataset, images, class_names, multi_label, work.settings)
    if multi_label:  # A folder gives only one class, which is not enough for a multi-label model.
        return found
    by_folder = from_folders(images, class_names)
    if found[0] and by_folder[0] and (count := np.sum(found[0].of(images) != by_folder[0].of(images))):
        return _unused(f"The metadata's labels and the class folders disagree on {count:,} images. Send `labels`.")
    return found if found[0] or (found[1] and not by_folder[0]) else by_folder


def _from_table(
    table: Table, class_names: list[str], meanings: Sequence[str], multi_label: bool, limits: Limits
) -> Mapping[str, int | Flags]:
    """Read labels from a table. `meanings` has the class name for each integer label, if the source records them."""
    # If the model has no class names, match by the integer labels instead.
    is_named = bool(meanings) and class_names != [str(index) for index in range(len(meanings))]
    meant = {str(index): name for index, name in enumerate(meanings) if is_named}

    def match(labels: Collection[str]) -> dict[str, int]:
        try:
            found = match_labels([meant.get(at, at) for at in labels], class_names, partial(_wordnet, class_names))
        except UnmatchedError as error:
            raise table.invalid(str(error)) from error
        return {label: found[meant.get(label, label)] for label in labels}

    if multi_label:
        return label_sets_in(table, class_names, match, limits)
    written = labels_in(table, limits)
    index_of = match(dict.fromkeys(written.values()))
    return {image: index_of[label] for image, label in written.items()}


def _from_metadata(
    dataset: Dataset, images: Sequence[str], class_names: list[str], multi_label: bool, limits: Limits
) -> Found:
    assert dataset.table
    try:
        table = dataset.table()
        has_columns = multi_label and {name.casefold() for name in class_names} <= set(table.headings)
        if table.column(*LABEL_HEADINGS) is None and not has_columns:
            return None, []
        found = TrueClasses("metadata", _from_table(table, class_names, dataset.label_names, multi_label, limits))
        match_names(images, list(found.by_image), "metadata")
    except UaceError as error:
        return _unused(error.detail)
    return found, []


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


def from_folders(images: Sequence[str], class_names: list[str]) -> Found:
    """Read labels from the deepest folder level that has only class names: `val/cat/1.jpg` or `cat/day/1.jpg`."""
    paths = [image.split("/")[:-1] for image in images]
    nearest = ""
    for level in (-1, *reversed(range(min(map(len, paths))))):
        folders = [path[level] if path else "" for path in paths]
        found = by_name(dict.fromkeys(folders), class_names, partial(_wordnet, class_names))
        try:
            index_of = one_each(found, label_names(class_names))
            _check_numbers(index_of, class_names)
        except UnmatchedError as error:
            if not nearest and len(found) > 1 and (any(found.values()) or len(found) == len(class_names)):
                nearest = str(error)
            continue
        return TrueClasses("folders", {image: index_of[at] for image, at in zip(images, folders, strict=True)}), []
    return _unused(f"The folders were not taken for labels, since they {nearest}") if nearest else (None, [])


def _check_numbers(index_of: Mapping[str, int], class_names: Sequence[str]) -> None:
    """Refuse folders that are named by numbers, if the model has over ten classes and no class names.

    Training may have sorted the folders as text (0, 1, 10, 2), so folder 2 need not be class 2.
    """
    is_unnamed = all(name == str(index) for index, name in enumerate(class_names))
    if is_unnamed and len(class_names) > 10 and all(folder.isdecimal() for folder in index_of):
        raise UnmatchedError("are numbers, which training may have sorted as text. Send `labels`.")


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
