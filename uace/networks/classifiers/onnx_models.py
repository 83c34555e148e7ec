"""ONNX classifiers. The graph gains outputs for its last linear layer's input, weight and result."""

import os
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime
import torch
from torch import Tensor

from uace.inputs.checkpoint import invalid
from uace.networks.classifiers.classifier import check_head
from uace.networks.classifiers.onnx_graphs import TensorNames, last_layer

_TYPES: dict[int, torch.dtype] = {
    onnx.TensorProto.FLOAT: torch.float32,
    onnx.TensorProto.FLOAT16: torch.float16,
    onnx.TensorProto.DOUBLE: torch.float64,
    onnx.TensorProto.UINT8: torch.uint8,
}


class OnnxNetwork:
    head_weight: Tensor

    def __init__(self, model: onnx.ModelProto, device: torch.device) -> None:
        self._read_input(model.graph)
        self._layer = last_layer(model.graph)
        self.ends_in_a_sigmoid = self._layer.ends_in_a_sigmoid
        # Dynamic quantisation computes scales over the batch, so such a graph must run one image at a time.
        self._is_dynamic = any(node.op_type.startswith("DynamicQuantize") for node in model.graph.node)
        self._tap(model.graph)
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
        if kind is None or len(kind.shape.dim) != 4 or kind.elem_type not in _TYPES:
            raise invalid(
                "must take one input, a batch of images as floats or bytes. Export it that way, or send `activations`."
            )
        self.input, self._dtype = inputs[0].name, _TYPES[kind.elem_type]
        self.takes_bytes = self._dtype == torch.uint8
        self._batch, *shape = (max(dimension.dim_value, 0) for dimension in kind.shape.dim)  # 0 is "any".
        self.channels_last = shape[0] not in (1, 3) and shape[2] in (1, 3)
        channels, height, width = (shape[2], *shape[:2]) if self.channels_last else shape
        self.channels = channels or 3
        self.size = (height, width) if height and width else None

    def _tap(self, graph: onnx.GraphProto) -> None:
        layer = self._layer
        factor = layer.scaling[1] if layer.scaling else ""
        sources = dict.fromkeys(filter(None, (*layer.features, *layer.weight, *layer.logits, factor)))
        self._taps = {source: f"uace:{at}" for at, source in enumerate(sources)}
        for source, tap in self._taps.items():
            graph.node.append(onnx.helper.make_node("Cast", [source], [tap], to=onnx.TensorProto.FLOAT))
            graph.output.append(onnx.helper.make_tensor_value_info(tap, onnx.TensorProto.FLOAT, None))

    def _run(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        arrays = self._session.run(list(self._taps.values()), {self.input: pixels.numpy()})
        found = dict(zip(self._taps, map(torch.tensor, arrays), strict=True))

        def real(values: Tensor, source: TensorNames) -> Tensor:
            """Dequantise a matrix, which has one scale for all values or one for each row."""
            _, scale, zero = (found.get(name) for name in (*source, "", "")[:3])
            shifted = values if zero is None else values - zero.reshape(-1, 1)
            return shifted if scale is None else shifted * scale.reshape(-1, 1)

        layer, weight = self._layer, found[self._layer.weight[0]]
        self.head_weight = real(
            weight.flatten(1) if layer.is_transposed else weight.reshape(len(weight), -1).T, layer.weight
        )
        if layer.scaling:
            operation, name = layer.scaling
            # The first value stands for all. If they differ, the check of the head fails.
            factor = found[name].flatten()[0]
            self.head_weight = self.head_weight * (factor if operation == "Mul" else 1 / factor)
        features, logits = (real(found[at[0]].reshape(len(pixels), -1), at) for at in (layer.features, layer.logits))
        return features, logits

    def __call__(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        pixels = (batch.permute(0, 2, 3, 1) if self.channels_last else batch).cpu()
        pixels = (pixels.round().clamp(0, 255) if self.takes_bytes else pixels).to(self._dtype)
        runs = []
        for part in pixels.split(1 if self._is_dynamic else self._batch or len(pixels)):
            # A graph with a fixed batch size gets a full batch, by repeating images.
            features, logits = self._run(part[torch.arange(self._batch or len(part)) % len(part)].contiguous())
            runs.append((features[: len(part)], logits[: len(part)]))
        features, logits = (torch.cat(column) for column in zip(*runs, strict=True))

        if self.head_weight.shape == (logits.shape[1], features.shape[1]):
            if self._bias is None:
                self._bias = logits[0] - self.head_weight @ features[0]
            tolerance = 2e-2 if self._dtype == torch.float16 else 1e-3
            if self._layer.is_rounded or check_head(features, logits, self.head_weight, self._bias, tolerance):
                return features, logits
        raise invalid("has a last layer whose input does not give its logits. Send `activations`.")
