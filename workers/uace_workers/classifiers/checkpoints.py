"""Loading an uploaded model file, of any accepted kind, as a classifier that is ready to run."""

from typing import BinaryIO

import torch

from uace.contract.options import ModelOptions
from uace.contract.report import ModelUsed, Notice
from uace_service.formats.checkpoint import checkpoint_kind, split_architecture
from uace_service.formats.model_folder import ModelFolder
from uace_service.formats.zips import open_zip
from uace_service.settings import Settings
from uace_workers.classifiers.architectures import Architecture, Timm, Torchvision, timm_preprocessing
from uace_workers.classifiers.classifier import Classifier
from uace_workers.classifiers.folders import from_folder
from uace_workers.classifiers.state_dicts import from_tensors, resolve_preprocessing
from uace_workers.classifiers.tensor_files import read_tensors


def load_classifier(file: BinaryIO, options: ModelOptions, device: torch.device, settings: Settings) -> Classifier:
    match kind := checkpoint_kind(file, settings):
        case "folder":
            return from_folder(ModelFolder(open_zip(file, "model", settings)), options, device, settings)
        case "onnx":
            return _from_onnx(file, options, device)
        case _:
            architecture = _architecture(options)
            return from_tensors(read_tensors(file, kind), architecture, options, device)


def _architecture(options: ModelOptions) -> Architecture:
    library, name = split_architecture(options.architecture)
    return Timm(name) if library == "timm" else Torchvision(name)


def _from_onnx(file: BinaryIO, options: ModelOptions, device: torch.device) -> Classifier:
    """Load an ONNX classifier. A graph records its input's size at most, so the options give other preprocessing."""
    from uace_workers.classifiers.onnx_models import OnnxNetwork  # Other jobs do not pay for ONNX Runtime.

    file.seek(0)
    network = OnnxNetwork(file.read(), device)
    own = (
        _architecture(options).preprocessing
        if options.architecture
        else timm_preprocessing({"input_size": (3, 224, 224)})
    )
    own = own.model_copy(update={"size": network.size or own.size})
    preprocessing = resolve_preprocessing(own, options.preprocess, network.channels)
    warnings = []
    open_questions = ["mean", "std", "crop_pct", *([] if network.size else ["size"])]
    assumed = {key: getattr(preprocessing, key) for key in open_questions if not getattr(options.preprocess, key)}
    if assumed and not options.architecture:
        detail = (
            f"ONNX records no preprocessing, so ImageNet's was assumed: {assumed}. If training used another, "
            "these numbers are wrong: set `model.preprocess`, or `model.architecture` to borrow its own."
        )
        warnings.append(Notice(code="preprocessing_assumed", detail=detail))
    return Classifier(
        network, ModelUsed(architecture="onnx", weights_key=None, preprocess=preprocessing), None, warnings
    )
