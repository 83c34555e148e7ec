"""Classifiers from model folders, whose config gives the architecture, the labels and the preprocessing."""

import json
import posixpath
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from tempfile import TemporaryFile
from typing import Any

import torch

from uace.contract.model import ModelOptions
from uace.contract.report import Notice
from uace.errors import quote_some
from uace.inputs.checkpoint import EXPORT, checkpoint_kind, invalid, split_architecture
from uace.inputs.model_folder import ModelFolder
from uace.inputs.zips import DAMAGE
from uace.limits import Limits
from uace.networks.classifiers.architectures import Timm, timm_preprocessing
from uace.networks.classifiers.classifier import Classifier
from uace.networks.classifiers.folder_names import folder_class_names
from uace.networks.classifiers.recorded import Recorded
from uace.networks.classifiers.state_dicts import from_state_dict, from_tensors
from uace.networks.classifiers.tensor_files import Saved, Tensors, read_tensors
from uace.networks.classifiers.weights import left_out_weights, unused_weights

# A trainer's earlier checkpoints, and the same model in another format.
_SPARE_FILE = re.compile(r"(^|/)(checkpoint-\d+/|pytorch_model(-\d+-of-\d+)?\.bin$)|\.onnx$")


def from_folder(folder: ModelFolder, options: ModelOptions, device: torch.device, limits: Limits) -> Classifier:
    try:
        classifier, is_new_head = _load(folder, options, device, limits)
        names, about_names = folder_class_names(folder, classifier, options, is_new_head=is_new_head)
    except (ValueError, TypeError, KeyError, AttributeError, ImportError, AssertionError) as error:
        raise invalid(f"has a config that cannot be used ({error!r:.300}). {EXPORT}") from error
    spare = [name for name in folder.unused if _SPARE_FILE.search(name)]
    unexplained = [name for name in folder.unused if name not in spare]
    warnings = [*classifier.warnings, *unused_weights(spare), *left_out_weights(unexplained, "remove those files")]
    warnings += about_names
    if folder.is_multi_label:
        judged = "each logit is treated as a separate yes-or-no prediction, with no softmax or centring"
        judged = judged if options.task == "multi_label" else "`model.task` overrides that"
        warnings.append(
            Notice(code="multi_label", detail=f"The config says that the model is multi-label, and {judged}.")
        )
    if folder.adapter_file:
        detail = f"The adapter {folder.adapter_file!r} was merged into the model."
        warnings.append(Notice(code="adapter_merged", detail=detail))
    return replace(classifier, class_names=names, warnings=warnings)


def _load(folder: ModelFolder, options: ModelOptions, device: torch.device, limits: Limits) -> tuple[Classifier, bool]:
    """Return the classifier, and whether an adapter has replaced its head."""
    if folder.graph:
        from uace.networks.classifiers.onnx_files import from_onnx, read_whole

        return from_onnx(read_whole(folder, folder.graph), folder, options, device), False
    files = {name: _read(folder, name, limits) for name in folder.weight_files}
    if not folder.config:
        return _from_state_dicts(files, Recorded.of(folder.settings), options, device), False

    tensors: Tensors = {}
    for name, (saved, _) in files.items():
        if (shard := saved.get("", {})).keys() & tensors.keys():
            raise invalid(f"has weights from more than one save, such as {name}. Save it into an empty folder.")
        tensors |= shard
    adapter = None
    warnings = []
    if folder.adapter_file:
        from uace.networks.classifiers.adapters import Adapter

        adapter = Adapter(folder.adapter_config, _read(folder, folder.adapter_file, limits)[0].get("", {}))
        warnings += adapter.assumptions(tensors)
        tensors |= adapter.whole_layers
    if "architecture" in folder.config:
        classifier = from_tensors({"": tensors}, Recorded(), _timm_architecture(folder.config), options, device)
        classifier.warnings.extend(_test_size(folder.config, classifier, options))
    else:
        from uace.networks.classifiers.hugging_face import from_transformers

        classifier = from_transformers(folder, tensors, options, device)
    classifier.warnings.extend(warnings)
    if not adapter:
        return classifier, False
    classifier = replace(classifier, network=adapter.merged_into(classifier.network))
    classifier.try_out()
    classes = len(classifier.network.head_weight)
    if not any(tensor.ndim > 1 and len(tensor) == classes for tensor in adapter.whole_layers.values()):
        return classifier, False
    return replace(classifier, has_published_head=False), True


def _read(folder: ModelFolder, name: str, limits: Limits) -> tuple[Saved, Recorded]:
    with TemporaryFile() as copy:
        try:
            shutil.copyfileobj(folder.open(name), copy)
        except DAMAGE as error:
            raise invalid(f"has a damaged {name} ({error}). Zip it and send it again.") from error
        copy.seek(4)
        return read_tensors(copy, "safetensors" if copy.read(5) == b"\0\0\0\0{" else checkpoint_kind(copy, limits))


def _from_state_dicts(
    files: dict[str, tuple[Saved, Recorded]], recorded: Recorded, options: ModelOptions, device: torch.device
) -> Classifier:
    """Load several files, such as a backbone and a head, as one checkpoint. File names become key prefixes."""
    stems = {name: posixpath.basename(name).partition(".")[0] + "." if len(files) > 1 else "" for name in files}
    if len(set(stems.values())) < len(files):
        raise invalid(f"holds several models: {quote_some(list(files))}. Zip one.")
    saved = {stems[name] + path: tensors for name, (own, _) in files.items() for path, tensors in own.items()}
    recorded = Recorded(
        recorded.values | {key: value for _, own in files.values() for key, value in own.values.items()}
    )
    return from_state_dict(saved, recorded, options, device)


def _timm_architecture(config: dict[str, Any]) -> Timm:
    arguments = dict(config.get("model_args") or {})
    if "global_pool" in config:
        arguments.setdefault("global_pool", config["global_pool"])
    # timm loads every such folder with `pretrained=True`.
    architecture = Timm(split_architecture(f"timm:{config['architecture']}")[1], arguments, pretrained=True)
    recipe = config.get("pretrained_cfg", config)
    if recipe.keys() >= {"input_size", "mean", "std"}:
        architecture.preprocessing = timm_preprocessing(recipe)
        architecture.is_preprocessing_recorded = True
    if recipe.get("tag"):
        architecture.published_classes = recipe.get("num_classes")
    architecture.name = f"timm:{config['architecture']}" + (f".{recipe['tag']}" if recipe.get("tag") else "")
    return architecture


def _test_size(config: dict[str, Any], classifier: Classifier, options: ModelOptions) -> Iterator[Notice]:
    """Warn if the config's test size differs from the one used: timm validates with it, but its transforms do not."""
    recipe = config.get("pretrained_cfg", config)
    used = classifier.used.preprocess
    assert used
    size = list((recipe.get("test_input_size") or [3, *used.size])[1:])
    other = {"size": size, "crop_pct": recipe.get("test_crop_pct") or used.crop_pct}
    if other != {"size": list(used.size), "crop_pct": used.crop_pct} and not options.stated_preprocess.size:
        detail = (
            f"The model ran at its training size, {list(used.size)}. If you serve it at the config's test size, set "
            f"`model.preprocess` to {json.dumps(other)}."
        )
        yield Notice(code="settings_unused", detail=detail)
