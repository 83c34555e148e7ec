"""Loading an ONNX classifier with its external data, and inferring its preprocessing from its metadata and graph."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import torch

from uace.contract.model import ModelOptions, Preprocess
from uace.contract.report import Notice
from uace.errors import UaceError
from uace.inputs.checkpoint import invalid
from uace.inputs.model_folder import ModelFolder
from uace.inputs.zips import DAMAGE
from uace.networks.classifiers.architectures import named_architecture, timm_preprocessing
from uace.networks.classifiers.classifier import Classifier
from uace.networks.classifiers.export_record import KEY, from_export
from uace.networks.classifiers.onnx_graphs import input_steps, zip_map_names
from uace.networks.classifiers.onnx_models import OnnxNetwork
from uace.networks.classifiers.preprocessing import (
    PreprocessingEvidence,
    choose_preprocessing,
    resolve_preprocessing,
    settled_keys,
)
from uace.networks.classifiers.recorded import COLOUR_KEYS, Recorded

# The size limit of a protobuf message.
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
    return invalid(f"starts like ONNX but is damaged ({str(error)[:200]}). Export it and send it again.")


def _classifier(
    model: onnx.ModelProto, folder: ModelFolder | None, options: ModelOptions, device: torch.device
) -> Classifier:
    _take_in_data(model, folder)
    network = OnnxNetwork(model, device)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if KEY in metadata:
        classifier = from_export(network, metadata[KEY], options)
        return replace(classifier, warnings=classifier.warnings or _task_assumed(network, options))
    if folder and folder.preprocessor:
        from uace.networks.classifiers.hugging_face import with_processor

        classifier = with_processor(network, "onnx", network.channels, folder, options)
        classifier.try_out()
        return replace(classifier, warnings=[*classifier.warnings, *_task_assumed(network, options)])

    recorded = Recorded.of((folder.settings if folder else {}) | metadata)
    architecture = named_architecture(options.architecture, {}) if options.architecture else None
    own = architecture.preprocessing if architecture else timm_preprocessing({"input_size": (3, 224, 224)})
    stated, warnings = _stated(model, network, recorded, options.stated_preprocess)
    if stated.keys() & {"mean", "pixel_range"} and recorded.first(*COLOUR_KEYS):
        detail = (
            "The recorded `mean` and `std` were assumed to be applied inside the graph, so they were not applied "
            "again. Give the `pixel_range`, `mean` and `std` of the graph's input in `model.preprocess`."
        )
        recorded = recorded.without(*COLOUR_KEYS)
        warnings.append(Notice(code="preprocessing_assumed", detail=detail))
    recorded_values, unreadable = recorded.preprocess()
    if network.size:  # The graph takes no other size, whatever the metadata says.
        recorded_values = recorded_values.model_copy(update={"size": None})
        unreadable = [key for key in unreadable if key != "size"]
    evidence = PreprocessingEvidence(
        defaults=resolve_preprocessing(own, Preprocess(**stated), 3),
        has_architecture=architecture is not None,
        confirmed=settled_keys(Preprocess(**stated)),
        recorded=recorded_values,
        unreadable=unreadable,
    )

    # The number of classes is known only once the graph has run.
    trial = choose_preprocessing(evidence, options, network.channels)
    Classifier(network, trial.model_used("onnx"), None, []).try_out()
    classes = len(network.head_weight)
    has_published_head = architecture is not None and classes == architecture.published_classes
    choice = choose_preprocessing(replace(evidence, has_published_head=has_published_head), options, network.channels)

    if in_graph := zip_map_names(model.graph):
        recorded = Recorded({"names": in_graph})
    names, about_names = recorded.class_names(classes, options)
    return Classifier(
        network,
        choice.model_used("onnx"),
        names,
        [*warnings, *choice.warnings, *about_names, *_task_assumed(network, options)],
        architecture_preprocessing=evidence.defaults if architecture else None,
        has_published_head=has_published_head,
    )


def _task_assumed(network: OnnxNetwork, options: ModelOptions) -> list[Notice]:
    if not network.ends_in_a_sigmoid or len(network.head_weight) == 1 or options.task:
        return []
    detail = "The graph ends in a sigmoid, like a multi-label model, but was treated as single-label. Set `model.task`."
    return [Notice(code="task_assumed", detail=detail)]


def _stated(
    model: onnx.ModelProto, network: OnnxNetwork, recorded: Recorded, asked: Preprocess
) -> tuple[dict[str, Any], list[Notice]]:
    """Return the preprocessing that the ONNX metadata or graph implies, and warnings on whether it was used."""
    stated: dict[str, Any] = {"size": network.size} if network.size else {}
    warnings, colours, why = [], None, ""
    if str(recorded.first("image.bitmappixelformat")).casefold().startswith("bgr"):
        stated["channel_order"] = "bgr"
    if nominal := recorded.first("image.nominalpixelrange"):
        colours = _RANGES.get(str(nominal).casefold())
        why = f"The ONNX metadata gives the range {str(nominal)[:40]}"
    elif str(recorded.first("author")).casefold() == "ultralytics":
        size = network.size or recorded.preprocess()[0].size
        is_square = not isinstance(size, tuple) or size[0] == size[1]
        stated |= {"crop_pct": 1, "crop_mode": "center" if is_square else "squash", "interpolation": "bilinear"}
        colours, why = _AS_THEY_ARE, "An Ultralytics model takes pixels from 0 to 1"
    elif network.takes_bytes:
        colours, why = {"pixel_range": 255}, "The graph takes bytes, from 0 to 255"
    elif top := _own_range(model.graph, network.input):
        colours = {"pixel_range": 255} if top == 255 else _AS_THEY_ARE
        why = f"The graph rescales its input itself, from pixels of 0 to {top}"
    is_outranked = bool(asked.mean or asked.std or asked.pixel_range)
    if colours and not is_outranked:
        stated |= colours
        warnings.append(
            Notice(
                code="settings_recorded", detail=f"{why}, so it was given pixels in that range, with no other scaling."
            )
        )
    elif why and not asked.pixel_range:
        detail = f"{why}, which was not used. Check `mean` and `std`, and set `pixel_range`, in `model.preprocess`."
        warnings.append(Notice(code="preprocessing_assumed", detail=detail))
    return stated, warnings


def _own_range(graph: onnx.GraphProto, source: str) -> int | None:
    """Return the largest pixel value that the graph expects, 1 or 255, if it normalises its own input, else None."""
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
    """Copy external data from the zip into the graph. Otherwise ONNX Runtime would look for it on the worker's disk."""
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
