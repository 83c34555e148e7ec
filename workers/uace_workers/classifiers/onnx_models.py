"""ONNX classifiers. The graph gains outputs for its last linear layer's input, weight and result."""

import os
from collections.abc import Iterator
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime
import torch
from torch import Tensor

from uace.errors import UaceError, quote_some
from uace_service.formats.checkpoint import invalid
from uace_workers.classifiers.classifier import check_head

_RESHAPING = {"Identity", "Cast", "Squeeze", "Flatten", "Reshape"}
_SQUASHING = {"Softmax", "LogSoftmax", "Sigmoid"}
_TAPS = ("uace:features", "uace:weight", "uace:logits")
_FLOATS: dict[int, torch.dtype] = {
    onnx.TensorProto.FLOAT: torch.float32,
    onnx.TensorProto.FLOAT16: torch.float16,
    onnx.TensorProto.DOUBLE: torch.float64,
}


def _messages(message: Any) -> Iterator[Any]:
    """Yield a protobuf message and all inside it, including subgraphs, functions, attributes and sparse tensors."""
    yield message
    if not isinstance(message, onnx.TensorProto):
        for field, value in message.ListFields():
            if field.message_type:
                for inner in [value] if hasattr(value, "ListFields") else value:
                    yield from _messages(inner)


def _refuse_outside_files(model: onnx.ModelProto) -> None:
    for message in _messages(model):
        external = isinstance(message, onnx.TensorProto) and (message.data_location or message.external_data)
        if external or (isinstance(message, onnx.NodeProto) and message.op_type == "EPContext"):
            raise UaceError(
                "unsafe_model",
                "The ONNX model refers to external data, which would be read from the worker's disk. Export one "
                "file (`external_data=False` in torch.onnx.export), or send `activations`.",
                "model",
            )


class OnnxNetwork:
    head_weight: Tensor

    def __init__(self, content: bytes, device: torch.device) -> None:
        try:
            model = onnx.load_model_from_string(content)
        except Exception as error:
            raise invalid(f"starts like ONNX but is damaged ({error}). Export and send it again.") from error
        _refuse_outside_files(model)
        self._read_input(model.graph)
        self._tap_head(model.graph)
        providers: list[Any] = ["CPUExecutionProvider"]
        if device.type == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0, "use_tf32": 0}))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        try:
            self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
        except Exception as error:
            raise invalid(f"is refused by ONNX Runtime ({str(error)[:300]}). Send `activations`.") from error
        self.device = device if "CUDAExecutionProvider" in self._session.get_providers() else torch.device("cpu")
        self._bias: Tensor | None = None

    def _read_input(self, graph: onnx.GraphProto) -> None:
        constants = {tensor.name for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in constants]
        kind = inputs[0].type.tensor_type if len(inputs) == 1 else None
        if kind is None or len(kind.shape.dim) != 4 or kind.elem_type not in _FLOATS:
            raise invalid("must take one input, a batch of images as floats. Export it so, or send `activations`.")
        self._input, self._dtype = inputs[0].name, _FLOATS[kind.elem_type]
        self._batch, *shape = (max(dimension.dim_value, 0) for dimension in kind.shape.dim)  # 0 is "any".
        self._channels_last = shape[0] not in (1, 3) and shape[2] in (1, 3)
        channels, height, width = (shape[2], *shape[:2]) if self._channels_last else shape
        self.channels = channels or 3
        self.size = (height, width) if height and width else None

    def _tap_head(self, graph: onnx.GraphProto) -> None:
        outputs = [value.name for value in graph.output]
        if len(outputs) != 1 and "logits" not in outputs:
            raise invalid(f"has the outputs {quote_some(outputs)}. Export one, or name one `logits`.")
        producers = {name: node for node in graph.node for name in node.output}
        logits = "logits" if "logits" in outputs else outputs[0]
        for _ in graph.node:
            if logits in producers and producers[logits].op_type in _RESHAPING | _SQUASHING:
                logits = producers[logits].input[0]
        head = producers.get(logits)
        if head and head.op_type == "Add":
            head = next((producers[n] for n in head.input if n in producers and producers[n].op_type == "MatMul"), None)
        if head is None or head.op_type not in ("Gemm", "MatMul", "Conv"):
            raise invalid("does not end in a linear layer, so it has no features to read. Send `activations`.")
        self._transposed = head.op_type == "Conv" or any(a.name == "transB" and a.i for a in head.attribute)
        for source, tap in zip((*head.input[:2], logits), _TAPS, strict=True):
            graph.node.append(onnx.helper.make_node("Cast", [source], [tap], to=onnx.TensorProto.FLOAT))
            graph.output.append(onnx.helper.make_tensor_value_info(tap, onnx.TensorProto.FLOAT, None))

    def __call__(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        pixels = (batch.permute(0, 2, 3, 1) if self._channels_last else batch).to("cpu", self._dtype)
        runs = []
        for part in pixels.split(self._batch or len(pixels)):
            # A graph with a fixed batch size gets a full batch, by repeating images.
            filled = part[torch.arange(self._batch or len(part)) % len(part)].contiguous()
            features, weight, logits = map(torch.tensor, self._session.run(_TAPS, {self._input: filled.numpy()}))
            runs.append((features.flatten(1)[: len(part)], logits.reshape(len(filled), -1)[: len(part)]))
        features, logits = (torch.cat(column) for column in zip(*runs, strict=True))

        self.head_weight = weight.flatten(1) if self._transposed else weight.reshape(len(weight), -1).T
        if self.head_weight.shape == (logits.shape[1], features.shape[1]):
            if self._bias is None:
                self._bias = logits[0] - self.head_weight @ features[0]
            tolerance = 2e-2 if self._dtype == torch.float16 else 1e-3
            if check_head(features, logits, self.head_weight, self._bias, tolerance):
                return features, logits
        raise invalid("has a last layer whose input does not give its logits. Send `activations`.")
