"""Reading an ONNX graph's two ends: the arithmetic on its input, and its last linear layer."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx

from uace.errors import quote_some
from uace.inputs.checkpoint import invalid
from uace.stats.columns import Floats

_RESHAPING = {"Identity", "Cast", "Squeeze", "Flatten", "Reshape"}
_ROUNDING = {"QuantizeLinear", "DequantizeLinear"}
_SQUASHING = {"Softmax", "LogSoftmax", "Sigmoid", "QLinearSoftmax", "QLinearSigmoid"}
_ARITHMETIC = {"Mul", "Div", "Add", "Sub"}
_LABELS = {onnx.TensorProto.STRING, onnx.TensorProto.INT64, onnx.TensorProto.INT32}
# A tensor's name, followed by the names of its scale and zero point if it is quantised.
TensorNames = tuple[str, ...]


@dataclass(frozen=True)
class LastLayer:
    features: TensorNames
    weight: TensorNames
    logits: TensorNames
    is_transposed: bool
    """Whether the weight has a row for each class."""
    is_rounded: bool
    """Whether the logits are quantised, so that they match features @ weight only approximately."""
    ends_in_a_sigmoid: bool
    """Whether a sigmoid follows the layer."""
    scaling: tuple[str, str] | None
    """`Mul` or `Div` and the name of its other operand, if the layer's result is scaled, as by a temperature."""


def input_steps(graph: onnx.GraphProto, source: str) -> Iterator[tuple[str, Floats]]:
    """Yield the graph's leading arithmetic on its input as (operation, constant), for constants of 1 or 3 numbers."""
    producers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}

    def constant(name: str) -> Floats | None:
        for _ in range(4):
            if name in producers and producers[name].op_type in _RESHAPING | {"Unsqueeze"}:
                name = producers[name].input[0]
        tensor = constants.get(name)
        if name in producers and producers[name].op_type == "Constant":
            tensor = next((entry.t for entry in producers[name].attribute if entry.name == "value"), None)
        with suppress(ValueError, TypeError, KeyError):
            if tensor and np.prod(tensor.dims) in (1, 3):
                return onnx.numpy_helper.to_array(tensor).astype(float).ravel()
        return None

    for _ in range(20):
        users = [node for node in graph.node if source in node.input and node.op_type != "Shape"]
        if len(users) != 1:
            return
        (node,) = users
        if node.op_type in _ARITHMETIC and (node.input[0] == source or node.op_type in ("Mul", "Add")):
            if (value := constant(node.input[1] if node.input[0] == source else node.input[0])) is None:
                return
            yield node.op_type, value
        elif node.op_type not in {"Identity", "Cast", "Transpose", "Resize", *_ROUNDING}:
            return
        source = node.output[0]


def zip_map_names(graph: onnx.GraphProto) -> list[str]:
    """Return the class names of a final ZipMap, which turns the scores into a dict. Return [] if there is none."""
    for node in graph.node:
        if node.op_type == "ZipMap" and node.attribute:
            labels = node.attribute[0]
            if list(labels.ints) != list(range(len(labels.ints))):
                return [str(number) for number in labels.ints]
            return [name.decode() for name in labels.strings]
    return []


def _scores(graph: onnx.GraphProto) -> str:
    """Return the name of the tensor with a score for each class. An output of the top label beside it is ignored."""
    outputs = [value.name for value in graph.output]
    if "logits" in outputs:
        name = "logits"
    elif len(scores := [value.name for value in graph.output if value.type.tensor_type.elem_type not in _LABELS]) == 1:
        name = scores[0]
    else:
        raise invalid(f"has the outputs {quote_some(outputs)}. Export one, or name one `logits`.")
    return next((node.input[0] for node in graph.node if node.op_type == "ZipMap" and name in node.output), name)


def last_layer(graph: onnx.GraphProto) -> LastLayer:
    producers = {name: node for node in graph.node for name in node.output}

    def before(name: str, passed: set[str]) -> list[onnx.NodeProto]:
        """List the nodes that lead to a tensor, walking back until one has an operator type not in `passed`."""
        nodes: list[onnx.NodeProto] = []
        while name in producers and len(nodes) <= len(graph.node):
            nodes.append(producers[name])
            if nodes[-1].op_type not in passed:
                break
            name = nodes[-1].input[0]
        return nodes or [onnx.NodeProto()]

    def maker(node: onnx.NodeProto, *kinds: str) -> onnx.NodeProto:
        """Return the node of one of these types that produces an input of `node`, or else `node` itself."""
        found = (before(name, _RESHAPING | _ROUNDING)[-1] for name in node.input)
        return next((other for other in found if other.op_type in kinds), node)

    logits: TensorNames = (_scores(graph),)
    *tail, head = before(logits[0], _RESHAPING | _ROUNDING | _SQUASHING)
    for node in tail:
        if node.op_type in _SQUASHING:
            logits = tuple(node.input[:3])
    scaling = None
    if head.op_type in ("Mul", "Div") and (layer := maker(head, "Gemm", "MatMul", "Add")) is not head:
        is_first = before(head.input[0], _RESHAPING | _ROUNDING)[-1] is layer
        scaling = (head.op_type, head.input[1 if is_first else 0])
        head = layer
    if head.op_type in ("Add", "QLinearAdd"):  # The bias.
        head = maker(head, "MatMul", "QLinearMatMul", "Mul")
    dequantising = head
    head = maker(head, "MatMulInteger", "ConvInteger") if head.op_type == "Mul" else head

    given = (*head.input, "", "")
    if head.op_type in ("Gemm", "MatMul", "Conv"):
        features, weight = given[:1], given[1:2]
    elif head.op_type in ("QGemm", "QLinearMatMul", "QLinearConv"):
        features, weight = given[:3], given[3:6]
    elif head.op_type.endswith("Integer") and (rounding := producers.get(given[0])) and len(rounding.output) == 3:
        # Dynamic quantisation multiplies the integer product by the scales of the features and of the weight.
        scales = [name for name in maker(dequantising, "Mul").input if name not in rounding.output]
        features = tuple(rounding.output)
        weight = (given[1], scales[0], given[3])
    else:
        raise invalid("does not end in a linear layer, so it has no features to read. Send `activations`.")
    return LastLayer(
        features,
        weight,
        logits,
        is_transposed="Conv" in head.op_type or any(a.name == "transB" and a.i for a in head.attribute),
        is_rounded=any(node.op_type in _ROUNDING for node in tail),
        ends_in_a_sigmoid=any(node.op_type.endswith("Sigmoid") for node in tail),
        scaling=scaling,
    )
