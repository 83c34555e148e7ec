"""Classifiers from model folders, whose config gives the architecture, the labels and the preprocessing."""

import re
import shutil
from tempfile import TemporaryFile
from typing import Any

import torch

from uace.contract.options import ModelOptions
from uace.names import is_a_name, tidy
from uace_service.formats.checkpoint import checkpoint_kind, invalid, split_architecture
from uace_service.formats.model_folder import ModelFolder
from uace_service.formats.zips import DAMAGE
from uace_service.settings import Settings
from uace_workers.classifiers.architectures import Timm, timm_preprocessing
from uace_workers.classifiers.classifier import Classifier
from uace_workers.classifiers.state_dicts import from_tensors
from uace_workers.classifiers.tensor_files import Tensors, read_tensors

# Arguments with which `timm.create_model` would open a file or fetch weights.
_REACHES_OUT = re.compile(r"(?<!drop_)path|pretrained|cache|dir|file|hub|url|^model_name$")


def from_folder(folder: ModelFolder, options: ModelOptions, device: torch.device, settings: Settings) -> Classifier:
    tensors: Tensors = {}
    for name in folder.weight_files:
        with TemporaryFile() as copy:
            try:
                shutil.copyfileobj(folder.open(name), copy)
            except DAMAGE as error:
                raise invalid(f"has a damaged {name} ({error}). Zip it and send it again.") from error
            shard = read_tensors(copy, checkpoint_kind(copy, settings)).get("", {})
        if shard.keys() & tensors.keys():
            raise invalid(f"has weights from more than one save, such as {name}. Save it into an empty folder.")
        tensors |= shard
    config = folder.config
    try:
        names = _labels(config)
        if "architecture" in config:
            return from_tensors({"": tensors}, _timm_architecture(config), options, device, names)
        from uace_workers.classifiers.hugging_face import from_transformers  # Its import takes seconds.

        return from_transformers(folder, tensors, options, device, names)
    except (ValueError, TypeError, KeyError, AttributeError, ImportError, AssertionError) as error:
        raise invalid(f"has a config that cannot be used ({error!r:.300}). Send `activations`.") from error


def _timm_architecture(config: dict[str, Any]) -> Timm:
    arguments = dict(config.get("model_args") or {})
    if refused := [key for key in arguments if _REACHES_OUT.search(key)]:
        raise ValueError(f"model_args may not set {refused}")
    if "global_pool" in config:
        arguments.setdefault("global_pool", config["global_pool"])
    architecture = Timm(split_architecture(f"timm:{config['architecture']}")[1], arguments)
    recipe = config.get("pretrained_cfg", config)
    architecture.preprocessing = timm_preprocessing(recipe)
    architecture.name = f"timm:{config['architecture']}" + (f".{recipe['tag']}" if recipe.get("tag") else "")
    return architecture


def _labels(config: dict[str, Any]) -> list[str] | None:
    labels = config.get("label_names") or config.get("id2label")
    if not labels:
        return None
    # By index: JSON sorts the keys as "1", "10", "2".
    listed = [labels[str(index)] for index in range(len(labels))] if isinstance(labels, dict) else labels
    names = [tidy(str(label)) for label in listed]
    if not all(map(is_a_name, names)):
        raise ValueError("a label is empty or unprintable")
    return names
