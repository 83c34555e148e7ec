"""Converting a user's module and transform into one ONNX file, and checking the file against them."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from PIL import Image
from torch import Tensor, nn

from uace.contract.model import ModelUsed, Preprocess
from uace.errors import UaceError
from uace.networks.classifiers.classifier import Classifier
from uace.networks.classifiers.export_record import KEY, ExportRecord, gap_to, patterns
from uace.networks.classifiers.head_keys import HeadKeys
from uace.networks.classifiers.in_memory import Preparation, Transform, own_class_names, unwrapped_module
from uace.networks.classifiers.onnx_models import OnnxNetwork
from uace.networks.classifiers.transform_reading import read_transform
from uace.networks.device_errors import machines_fault
from uace.networks.devices import callers_state_kept
from uace.stats.same_outputs import TOLERANCE

_IN_PROCESS = "Run `uace.explain` in this process, or send what `uace.write_activations` writes."


class _Outputs(nn.Module):
    """Makes a module return a plain tensor with a row for each image."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.model(pixels)
        output = output.get("logits", output) if isinstance(output, Mapping) else getattr(output, "logits", output)
        if not isinstance(output, Tensor):
            raise _invalid(f"The model returns a {type(output).__name__}. Wrap it to return only its logits.")
        return output if output.ndim == 2 else output.reshape(pixels.shape[0], -1)


def _invalid(detail: str) -> UaceError:
    return UaceError("invalid_model", detail, "model")


def exported_file(
    module: Any,
    transform: Transform,
    pictures: Sequence[Image.Image],
    *,
    class_names: list[str] | None,
    is_multi_label: bool,
) -> bytes:
    """Return the file's content. It gives the module's own outputs for `pictures`, or this raises."""
    module = unwrapped_module(module)
    with callers_state_kept(), torch.no_grad():
        model = _Outputs(copy.deepcopy(module).cpu().float()).eval()
        mode = _image_mode(model, transform, pictures[0])
        preprocessing = read_transform(transform, mode, pictures)
        prepare = Preparation(transform, mode)
        inputs = torch.stack([prepare(picture) for picture in pictures])
        outputs = model(inputs).double().numpy()
        graph = _to_onnx(model, inputs[[0, -1]])

        network = _network(graph)
        used = ModelUsed(architecture="onnx", weights_key=None, preprocess=preprocessing)
        copied = Classifier(network, used, None, [])
        if (gap := gap_to(outputs, copied, list(pictures)).largest) > TOLERANCE:
            raise _invalid(
                f"The exported model's outputs differ from the module's by up to {min(gap, 9.99):.0%} of their spread, "
                f"and {TOLERANCE:.0%} is allowed. Check that the module gives finite outputs and is not random in "
                f"evaluation mode. {_IN_PROCESS}"
            )
        logits = outputs.shape[1]
        if class_names is not None and len(class_names) != logits:
            detail = (
                f"`class_names` has {len(class_names):,} names, and the model {logits:,} logits. Give one for each."
            )
            raise UaceError("invalid_options", detail, "options")
        pattern_inputs = torch.stack([copied.prepare(picture) for picture in patterns()])
        record = ExportRecord(
            preprocess=Preprocess.model_validate(preprocessing.model_dump()),
            class_names=class_names or own_class_names(module, logits),
            head_keys=_head_keys(model.model, network.head_weight),
            is_multi_label=is_multi_label,
            expected=model(pattern_inputs.to(inputs.dtype)).tolist(),
        )
    onnx.helper.set_model_props(graph, {KEY: record.model_dump_json()})
    return graph.SerializeToString()


def _image_mode(model: nn.Module, transform: Transform, picture: Image.Image) -> str:
    """Return the mode of the images on which the model runs. As for a checkpoint, one of one channel gets grey ones."""
    failures = []
    for mode in ("RGB", "L"):
        try:
            pixels = Preparation(transform, mode)(picture)
            model(torch.stack([pixels, pixels]))
            return mode
        except Exception as error:
            if machines_fault(error):
                raise
            failures.append(error)
    if isinstance(failures[0], UaceError):
        raise failures[0]
    raise _invalid(f"A copy of the model does not run on what `transform` gives: {failures[0]}") from failures[0]


def _to_onnx(model: nn.Module, example: Tensor) -> onnx.ModelProto:
    names: dict[str, Any] = {"input_names": ["pixels"], "output_names": ["outputs"]}
    try:
        with _quietly():
            if any(isinstance(layer, torch.jit.ScriptModule) for layer in model.modules()):
                # Only PyTorch's older exporter reads TorchScript.
                file: Any = io.BytesIO()
                traced = torch.jit.trace(model, example)
                torch.onnx.export(
                    traced, (example,), file, dynamo=False, dynamic_axes={"pixels": {0: "batch"}}, **names
                )
                graph = onnx.load_model_from_string(file.getvalue())
            else:
                # Unlike tracing, this refuses a model whose code branches on the image, and never keeps one branch.
                any_batch = ({0: torch.export.Dim.AUTO},)
                program = torch.onnx.export(model, (example,), dynamic_shapes=any_batch, verbose=False, **names)
                assert program
                graph = program.model_proto
    except Exception as error:
        if machines_fault(error):
            raise
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise _invalid(f"PyTorch cannot convert the model to ONNX ({cause}). {_IN_PROCESS}") from error
    _drop_source_code(graph.graph)
    return graph


def _drop_source_code(graph: onnx.GraphProto) -> None:
    """Remove the exporter's notes, which quote the user's code and the paths of its files."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _drop_source_code(attribute.g)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the exporter's warnings, which are about its own workings. The result is checked afterwards."""
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        log.setLevel(level)


def _network(graph: onnx.ModelProto) -> OnnxNetwork:
    if sum(len(tensor.raw_data) for tensor in graph.graph.initializer) > onnx.checker.MAXIMUM_PROTOBUF:
        raise _invalid(f"The model has over 2 GB of weights, which one ONNX file cannot hold. {_IN_PROCESS}")
    # `OnnxNetwork` adds outputs to the graph that it is given.
    return OnnxNetwork(copy.deepcopy(graph), torch.device("cpu"))


def _head_keys(module: nn.Module, head_weight: Tensor) -> HeadKeys:
    """Find the last layer in the module's state dict by its values, so that a repair has the module's own names."""
    state = module.state_dict()
    for name, tensor in state.items():
        is_matrix = name.rpartition(".")[2] == "weight" and tensor.ndim > 1
        if is_matrix and torch.equal(tensor.flatten(1), head_weight):
            bias = name.removesuffix("weight") + "bias"
            return HeadKeys(weight=name, bias=bias if bias in state else None, shape=list(tensor.shape))
    return HeadKeys()
