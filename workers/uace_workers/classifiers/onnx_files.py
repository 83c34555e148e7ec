"""Loading an ONNX classifier: its external data, and what its metadata and its first steps say of its input."""

import posixpath
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import torch

from uace.contract.options import ModelOptions, Preprocess
from uace.contract.report import ModelUsed, Notice
from uace.errors import UaceError
from uace_service.formats.checkpoint import invalid
from uace_service.formats.model_folder import ModelFolder
from uace_service.formats.zips import DAMAGE
from uace_workers.classifiers.architectures import named_architecture, timm_preprocessing
from uace_workers.classifiers.classifier import Classifier
from uace_workers.classifiers.onnx_graphs import input_steps
from uace_workers.classifiers.onnx_models import OnnxNetwork
from uace_workers.classifiers.preprocessing import resolve_preprocessing
from uace_workers.classifiers.recorded import COLOUR_KEYS, Recorded

# Protobuf holds no more.
_MOST_BYTES = 2**31 - 1
_AS_THEY_ARE: dict[str, Any] = {"pixel_range": 1, "mean": [0], "std": [1]}
_RANGES: dict[str, dict[str, Any]] = {
    "nominalrange_0_255": {"pixel_range": 255},
    "normalized_0_1": _AS_THEY_ARE,
    "normalized_1_1": {"mean": [0.5], "std": [0.5]},
}


def from_onnx(content: bytes, folder: ModelFolder | None, options: ModelOptions, device: torch.device) -> Classifier:
    try:
        model = onnx.load_model_from_string(content)
    except Exception as error:
        raise _damaged(error) from error
    try:
        return _classifier(model, folder, options, device)
    except (IndexError, TypeError, ValueError) as error:  # A node lacks an input, say, or a name is not text.
        raise _damaged(error) from error


def _damaged(error: Exception) -> UaceError:
    return invalid(f"starts like ONNX but is damaged ({str(error)[:200]}). Export and send it again.")


def _classifier(
    model: onnx.ModelProto, folder: ModelFolder | None, options: ModelOptions, device: torch.device
) -> Classifier:
    _take_in_data(model, folder)
    network = OnnxNetwork(model, device)
    if folder and folder.preprocessor:
        from uace_workers.classifiers.hugging_face import with_processor

        return with_processor(network, "onnx", network.channels, folder, options)

    recorded = Recorded.of((folder.settings if folder else {}) | {e.key: e.value for e in model.metadata_props})
    own = timm_preprocessing({"input_size": (3, 224, 224)})
    own = named_architecture(options.architecture, {}).preprocessing if options.architecture else own
    stated, warnings = _stated(model, network, recorded, options.preprocess)
    if stated.keys() & {"mean", "pixel_range"} and recorded.first(*COLOUR_KEYS):
        detail = (
            "The recorded `mean` and `std` were taken to describe what the graph does itself, and not applied again."
        )
        recorded = recorded.without(*COLOUR_KEYS)
        warnings.append(Notice(code="settings_unused", detail=detail))
    preprocessing, notices = recorded.apply(
        resolve_preprocessing(own, Preprocess(**stated), 3), options, network.channels
    )
    if network.size and not options.preprocess.size:
        preprocessing = preprocessing.model_copy(update={"size": network.size})
    known = {*stated, *recorded.preprocess().model_fields_set, *options.preprocess.model_dump(exclude_none=True)}
    known |= {"mean", "std"} if "pixel_range" in known else set()
    assumed = {key: getattr(preprocessing, key) for key in ("mean", "std", "crop_pct", "size") if key not in known}
    if assumed and not options.architecture:
        keras = " A Keras model may take `pixel_range` 255." if network.channels_last and "mean" in assumed else ""
        detail = (
            f"The ONNX file does not record all of its preprocessing, so ImageNet's was assumed: {assumed}. If "
            "training used another, these numbers are wrong: set `model.preprocess`, or `model.architecture` to "
            f"borrow its own.{keras}"
        )
        warnings.append(Notice(code="preprocessing_assumed", detail=detail))

    classifier = Classifier(
        network, ModelUsed(architecture="onnx", weights_key=None, preprocess=preprocessing), None, []
    )
    classifier.try_out()
    names, doubts = recorded.class_names(classes := len(network.head_weight), options)
    if network.ends_in_a_sigmoid and classes > 1 and not options.task:
        detail = "The graph ends in a sigmoid, like a multi-label one, but was judged by top class. Set `model.task`."
        doubts.append(Notice(code="multi_label", detail=detail))
    return Classifier(network, classifier.used, names, [*warnings, *notices, *doubts])


def _stated(
    model: onnx.ModelProto, network: OnnxNetwork, recorded: Recorded, asked: Preprocess
) -> tuple[dict[str, Any], list[Notice]]:
    """Return the preprocessing that the file calls for, and warnings that say what became of it."""
    stated: dict[str, Any] = {"size": network.size} if network.size else {}
    warnings, colours, why = [], None, ""
    if str(recorded.first("image.bitmappixelformat")).casefold().startswith("bgr"):
        stated["channel_order"] = "bgr"
    if nominal := recorded.first("image.nominalpixelrange"):
        colours, why = _RANGES.get(str(nominal).casefold()), f"The ONNX metadata gives the range {str(nominal)[:40]}"
    elif str(recorded.first("author")).casefold() == "ultralytics":
        stated |= {"crop_pct": 1, "interpolation": "bilinear"}
        colours, why = _AS_THEY_ARE, "An Ultralytics model takes pixels from 0 to 1"
    elif network.takes_bytes:
        colours, why = {"pixel_range": 255}, "The graph takes bytes, from 0 to 255"
    elif top := _own_range(model.graph, network.input):
        colours = {"pixel_range": 255} if top == 255 else _AS_THEY_ARE
        why = f"The graph rescales its input itself, from pixels of 0 to {top}"
    is_outranked = bool(asked.mean or asked.std or asked.pixel_range)
    if colours and not is_outranked:
        stated |= colours
        warnings.append(Notice(code="settings_recorded", detail=f"{why}, so it got those, with no other scaling."))
    elif why and not asked.pixel_range:
        detail = f"{why}, which was not used. Check `mean` and `std`, and set `pixel_range`, in `model.preprocess`."
        warnings.append(Notice(code="settings_unused", detail=detail))
    return stated, warnings


def _own_range(graph: onnx.GraphProto, source: str) -> int | None:
    """Return white's value, 1 or 255, if the graph's first arithmetic is a usual scaling of such pixels."""
    scale, shift = np.ones(1), np.zeros(1)
    for operation, constant in input_steps(graph, source):
        if operation in ("Mul", "Div"):
            factor = constant if operation == "Mul" else 1 / np.where(constant == 0, np.nan, constant)
            scale, shift = scale * factor, shift * factor
        else:
            shift = shift + (constant if operation == "Add" else -constant)
    if not (scale > 0).all():
        return None
    mean = -shift / scale
    if scale.max() < 1 / 30 or mean.min() > 30:
        return 255
    return 1 if scale.min() > 200 or (scale.min() >= 2 and mean.min() > 0.1 and mean.max() < 0.9) else None


def read_whole(folder: ModelFolder, name: str) -> bytes:
    _check_size(folder.size(name) or 0)
    try:
        return folder.open(name).read()
    except DAMAGE as error:
        raise invalid(f"has a damaged {name} ({error}). Zip it and send it again.") from error


def _check_size(size: int) -> None:
    if size > _MOST_BYTES:
        raise invalid("is ONNX of over 2 GB. Send its state dict, or `activations`.")


def _messages(message: Any) -> Iterator[Any]:
    """Yield a protobuf message and all inside it, including subgraphs, functions, attributes and sparse tensors."""
    yield message
    if not isinstance(message, onnx.TensorProto):
        for field, value in message.ListFields():
            if field.message_type:
                for inner in [value] if hasattr(value, "ListFields") else value:
                    yield from _messages(inner)


def _take_in_data(model: onnx.ModelProto, folder: ModelFolder | None) -> None:
    """Copy external data from the zip into the graph. ONNX Runtime would look for it on the worker's disk."""
    files, total = dict[str, bytes](), 0
    for message in _messages(model):
        if isinstance(message, onnx.NodeProto) and message.op_type == "EPContext":
            raise _outside("a compiled graph")
        if isinstance(message, onnx.TensorProto) and (message.data_location or message.external_data):
            place = {entry.key: str(entry.value) for entry in message.external_data}
            name = posixpath.normpath(
                posixpath.join(posixpath.dirname(folder.graph if folder else ""), place.get("location", ""))
            )
            if not folder or folder.size(name) is None:
                raise _outside(repr(place.get("location", "")[:120]))
            if name not in files:
                _check_size(sum(map(len, files.values())) + (folder.size(name) or 0))
                files[name] = read_whole(folder, name)
            start = int(place.get("offset") or 0)
            end = start + int(place["length"]) if place.get("length") else len(files[name])
            if not 0 <= start <= end <= len(files[name]):
                raise invalid(f"has a {name} that is shorter than the graph says. Zip it and send it again.")
            _check_size(total := total + end - start)
            message.raw_data = files[name][start:end]
            message.ClearField("external_data")
            message.ClearField("data_location")


def _outside(what: str) -> UaceError:
    detail = (
        f"The ONNX model refers to external data that was not sent: {what}. Send a zip of both, export one file "
        "(`external_data=False` in torch.onnx.export), or send `activations`."
    )
    return UaceError("unsafe_model", detail, "model")
