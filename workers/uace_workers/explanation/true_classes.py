"""Each probe image's true class: from the `labels` part, else the activations file, else class folders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from uace.contract.reliance import LabelSource
from uace.contract.report import Notice
from uace.errors import UaceError
from uace.stats.columns import Indices
from uace_service.classes import label_names
from uace_service.formats import labels as labels_file
from uace_service.formats.activations import ActivationsFile
from uace_service.formats.image_names import match_names
from uace_service.label_matching import UnmatchedError, by_name, match_labels, one_each


@dataclass(frozen=True)
class TrueClasses:
    source: LabelSource
    by_image: Mapping[str, int]

    def of(self, images: Sequence[str]) -> Indices:
        return np.array(list(self.by_image.values()), np.intp)[match_names(images, list(self.by_image), "labels")]


Found = tuple[TrueClasses | None, list[Notice]]


def find_true_classes(
    written: Mapping[str, str] | None,
    activations: ActivationsFile | None,
    images: Sequence[str],
    class_names: list[str],
) -> Found:
    """Only a fault in the `labels` part is an error. The other two sources may never have been meant as labels."""
    if written:
        try:
            index_of = match_labels(dict.fromkeys(written.values()), class_names, partial(_wordnet, class_names))
        except UnmatchedError as error:
            raise labels_file.invalid(str(error)) from error
        return TrueClasses("labels", {image: index_of[label] for image, label in written.items()}), []
    if activations and activations.has_labels:
        return _from_activations(activations, images, len(label_names(class_names)))
    return _from_folders(images, class_names)


def _unused(why: str) -> Found:
    detail = f"{why} Without labels there is no accuracy, and no reliance within class."
    return None, [Notice(code="labels_unused", detail=detail)]


def _from_activations(activations: ActivationsFile, images: Sequence[str], classes: int) -> Found:
    try:
        labels = activations.labels()
    except UaceError as error:
        return _unused(error.detail)
    if min(labels) < 0 or max(labels) >= classes:
        span = f"{min(labels)} to {max(labels)}"
        return _unused(f"The activations file has `labels` from {span}. Give indices from 0 to {classes - 1}.")
    return TrueClasses("activations", dict(zip(images, labels, strict=True))), []


def _from_folders(images: Sequence[str], class_names: list[str]) -> Found:
    """Take the deepest level of folders at which every name is a class's: `val/cat/1.jpg` and `cat/day/1.jpg` do."""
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
    """A model that was trained on folders 0 to 11 has them in the order 0, 1, 10, 11, 2, which it does not record."""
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
