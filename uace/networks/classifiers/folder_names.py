"""A model folder's class names: from its config, its weights' own settings, or a file such as labels.txt."""

from typing import Any

from uace.contract.model import ModelOptions
from uace.contract.report import Notice
from uace.errors import quote_some
from uace.inputs.checkpoint import invalid
from uace.inputs.model_folder import ModelFolder
from uace.names import is_a_name, tidy
from uace.networks.classifiers.classifier import Classifier
from uace.networks.classifiers.recorded import Recorded

Names = tuple[list[str] | None, list[Notice]]


def folder_class_names(
    folder: ModelFolder, classifier: Classifier, options: ModelOptions, *, is_new_head: bool
) -> Names:
    """Return the names and any warnings. `is_new_head` means that an adapter has replaced the base model's head."""
    own = _in_config(folder.config) or classifier.class_names
    files = {} if options.class_names else folder.class_name_files()
    if not (files or is_new_head):
        return own, []
    classifier.try_out()
    logits = len(classifier.network.head_weight)
    listed = {name: Recorded({"names": names}).class_names(logits, options)[0] for name, names in files.items()}
    # transformers names the classes like this when nobody has named them.
    is_placeholder = own == [f"LABEL_{index}" for index in range(logits)]
    names: list[str] | None
    warnings: list[Notice] = []
    if any(listed.values()) and (not own or is_placeholder or is_new_head):
        names = _agreed(listed)
    elif is_new_head:
        names, warnings = _for_a_new_head(own, logits, folder, options)
    else:
        names = own
    if unused := [file for file, found in listed.items() if not found or found != names]:
        reason = (
            "the model has other names of its own"
            if any(map(listed.get, unused))
            else "they are not a list of that many names"
        )
        detail = f"{quote_some(unused)} were not used to name the model's {logits:,} classes, because {reason}."
        warnings.append(Notice(code="settings_unused", detail=f"{detail} Set `model.class_names` to choose the names."))
    return names, warnings


def _agreed(listed: dict[str, list[str] | None]) -> list[str]:
    usable = {file: names for file, names in listed.items() if names}
    first, *others = usable.values()
    if any(names != first for names in others):
        raise invalid(f"has different class names in {quote_some(list(usable))}. Keep one, or set `model.class_names`.")
    return first


def _for_a_new_head(in_config: list[str] | None, logits: int, folder: ModelFolder, options: ModelOptions) -> Names:
    """A config in the base's own folder names the old head. One beside the adapter may have been saved for either."""
    if not in_config or len(in_config) != logits or not folder.is_adapter_beside_config or options.class_names:
        return None, []
    detail = (
        f"The adapter has a head of its own, which got the names in config.json: {quote_some(in_config)}. They may be "
        "those of the base model's head. Set `model.class_names`."
    )
    return in_config, [Notice(code="class_order_assumed", detail=detail)]


def _in_config(config: dict[str, Any]) -> list[str] | None:
    labels = config.get("label_names") or config.get("id2label")
    if not labels:
        return None
    # Look the labels up by index, because JSON files often sort the keys as "1", "10", "2".
    listed = [labels[str(index)] for index in range(len(labels))] if isinstance(labels, dict) else labels
    names = [tidy(str(label)) for label in listed]
    if not all(map(is_a_name, names)):
        raise ValueError("a label is empty or unprintable")
    return names
