"""Loading an uploaded model file, of any accepted kind, as a classifier that is ready to run."""

from typing import BinaryIO

import torch

from uace.contract.options import ModelOptions
from uace_service.formats.checkpoint import checkpoint_kind
from uace_service.formats.model_folder import ModelFolder
from uace_service.formats.zips import open_zip
from uace_service.settings import Settings
from uace_workers.classifiers.classifier import Classifier
from uace_workers.classifiers.folders import from_folder
from uace_workers.classifiers.state_dicts import from_state_dict
from uace_workers.classifiers.tensor_files import read_tensors


def load_classifier(file: BinaryIO, options: ModelOptions, device: torch.device, settings: Settings) -> Classifier:
    match kind := checkpoint_kind(file, settings):
        case "folder":
            return from_folder(ModelFolder(open_zip(file, "model", settings)), options, device, settings)
        case "onnx":
            from uace_workers.classifiers.onnx_files import from_onnx  # Other jobs do not pay for ONNX Runtime.

            file.seek(0)
            return from_onnx(file.read(), None, options, device)
        case _:
            return from_state_dict(*read_tensors(file, kind), options, device)
