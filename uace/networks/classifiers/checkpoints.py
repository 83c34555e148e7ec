"""Loading an uploaded model file, of any accepted kind, as a classifier that is ready to run."""

from typing import BinaryIO

import torch

from uace.contract.model import ModelOptions
from uace.inputs.checkpoint import checkpoint_kind
from uace.inputs.model_folder import ModelFolder
from uace.inputs.zips import open_zip
from uace.limits import Limits
from uace.networks.classifiers.classifier import Classifier
from uace.networks.classifiers.folders import from_folder
from uace.networks.classifiers.state_dicts import from_state_dict
from uace.networks.classifiers.tensor_files import read_tensors


def load_classifier(file: BinaryIO, options: ModelOptions, device: torch.device, limits: Limits) -> Classifier:
    match kind := checkpoint_kind(file, limits):
        case "folder":
            return from_folder(ModelFolder(open_zip(file, "model", limits)), options, device, limits)
        case "onnx":
            from uace.networks.classifiers.onnx_files import from_onnx

            file.seek(0)
            return from_onnx(file.read(), None, options, device)
        case _:
            return from_state_dict(*read_tensors(file, kind), options, device)
