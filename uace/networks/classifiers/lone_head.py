"""Running a classification head, uploaded without its backbone, on the features of an `activations` file."""

from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import torch

from uace.contract.model import ModelOptions
from uace.contract.report import Notice
from uace.errors import UaceError
from uace.inputs.checkpoint import checkpoint_kind, invalid
from uace.limits import Limits
from uace.networks.classifiers.heads import read_head
from uace.networks.classifiers.tensor_files import read_tensors
from uace.networks.classifiers.weights import model_tensors, unused_weights
from uace.stats.columns import Floats
from uace.stats.same_outputs import TOLERANCE


@dataclass(frozen=True)
class HeadOutputs:
    features: Floats
    """The input of its last layer."""
    logits: Floats
    weight: Floats
    class_names: list[str] | None
    warnings: list[Notice]

    def check_against(self, logits: Floats) -> None:
        if logits.shape != self.logits.shape or np.abs(logits - self.logits).max() > TOLERANCE * np.ptp(logits):
            detail = "The head in `model` does not give the `logits` of the activations file. Leave one of them out."
            raise UaceError("conflicting_parts", detail, "activations")


def run_head(file: BinaryIO, features: Floats, options: ModelOptions, limits: Limits) -> HeadOutputs:
    saved, recorded = read_tensors(file, checkpoint_kind(file, limits))
    tensors = model_tensors(saved)
    prefix = f"{options.weights_key}." if options.weights_key else ""
    head = read_head({name: t for name, t in tensors.items() if name.startswith(prefix)}, options.head_activation)
    if head is None:
        detail = (
            "Send `model` or `activations`. You can send both only if `model` is a head with no other tensors, or "
            "`model.weights_key` names the head in it."
        )
        raise UaceError("conflicting_parts", detail, "activations")
    if head.inputs != features.shape[1]:
        raise invalid(f"is a head for {head.inputs:,} features, and the activations file has {features.shape[1]:,}.")
    head.module.load_state_dict(head.tensors, strict=False)  # BatchNorm's `num_batches_tracked` may be missing.
    layers = head.module.double().eval().requires_grad_(False)
    hidden = layers[:-1](torch.from_numpy(features))
    if not (logits := layers[-1](hidden)).isfinite().all():
        raise invalid("gives NaN or infinity in its logits. Training may have diverged.")
    names, warnings = recorded.class_names(head.classes, options)
    if not head.is_plain or head.name.rpartition(".")[2].strip("0").isdecimal():
        warnings.append(head.notice("`features`"))
    warnings += head.assumptions(is_in_place=True)
    warnings += unused_weights([name for name in tensors if not name.startswith(prefix)])
    weight = layers.state_dict()[f"{len(layers) - 1}.weight"]
    return HeadOutputs(hidden.numpy(), logits.numpy(), weight.numpy(), names, warnings)
