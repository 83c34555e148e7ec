"""What `uace.export` records in an ONNX file's metadata, and the classifier that such a file gives."""

import hashlib
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from uace.contract.methods import Name
from uace.contract.model import ModelOptions, ModelUsed, Preprocess, Preprocessing
from uace.contract.report import ExpectedCheck, Notice
from uace.errors import UaceError, describe_errors
from uace.inputs.checkpoint import invalid
from uace.networks.classifiers.classifier import Classifier
from uace.networks.classifiers.head_keys import HeadKeys
from uace.networks.classifiers.onnx_models import OnnxNetwork
from uace.networks.classifiers.preprocessing import resolve_preprocessing
from uace.stats.columns import Floats
from uace.stats.same_outputs import TOLERANCE, Gap, gap

KEY = "uace"
_PATTERN_SIZES = ((331, 227), (227, 331), (256, 256), (61, 47))


class ExportRecord(BaseModel):
    version: Literal[1] = 1
    preprocess: Preprocess
    class_names: Annotated[list[Name], Field(min_length=1)] | None
    head_keys: HeadKeys
    is_multi_label: bool
    expected: list[list[FiniteFloat]]
    """The original module's outputs for `patterns()`."""


def patterns() -> list[Image.Image]:
    """Return the pictures that `expected` is about. They are generated, so that the file holds no image of the user's.

    Files that were exported earlier depend on every pixel, so these must never change.
    """
    pictures = []
    for at, (width, height) in enumerate(_PATTERN_SIZES):
        colours = np.frombuffer(hashlib.shake_128(bytes([at])).digest(7 * 7 * 3), np.uint8).reshape(7, 7, 3)
        rows = np.arange(height) * 7 // height
        columns = np.arange(width) * 7 // width
        pictures.append(Image.fromarray(colours[rows][:, columns]))
    return pictures


def gap_to(outputs: Floats, classifier: Classifier, pictures: list[Image.Image]) -> Gap:
    """Measure how far the classifier is from a module's `outputs`, which may have passed a softmax or a sigmoid."""
    assert isinstance(classifier.network, OnnxNetwork)
    batch = torch.stack([classifier.prepare(picture) for picture in pictures])
    logits = classifier.network(batch)[1].double().numpy()
    if logits.shape != outputs.shape or not np.isfinite(logits).all():
        return Gap("logits", largest=np.inf, mean=np.inf, can_tell=True)
    independent = classifier.network.ends_in_a_sigmoid or logits.shape[1] == 1
    return gap(logits, outputs, np.zeros_like(outputs), independent=independent)


def from_export(network: OnnxNetwork, text: str, options: ModelOptions) -> Classifier:
    """Return the classifier that the record describes, once it has reproduced the original module's outputs."""
    try:
        record = ExportRecord.model_validate_json(text)
        recorded = Preprocessing.model_validate(record.preprocess.model_dump(exclude_none=True))
    except ValidationError as error:
        problem = f"has a record of `uace.export` that this version cannot read. {describe_errors(error.errors())}"
        raise invalid(f"{problem} Export it again with the service's version.") from error
    recorded = resolve_preprocessing(recorded, Preprocess(), network.channels)
    preprocessing = resolve_preprocessing(recorded, options.stated_preprocess, network.channels)
    is_as_recorded = preprocessing == recorded
    source: Literal["file", "options"] = "file" if is_as_recorded else "options"
    used = ModelUsed(architecture="onnx", weights_key=None, preprocess=preprocessing, preprocess_source=source)
    classifier = Classifier(network, used, record.class_names, [], recorded_head_keys=record.head_keys)
    classifier.try_out()

    found = gap_to(np.array(record.expected), classifier, patterns())
    if found.largest > TOLERANCE:
        remedy = "Leave out `model.preprocess`, since the file has its own."
        if is_as_recorded:
            remedy = f"If you have changed the graph on purpose, as by quantising it, remove its metadata `{KEY}`."
        detail = f"The model does not give the outputs that `uace.export` recorded in its file. {remedy}"
        raise UaceError("outputs_differ", detail, "model")
    warnings = []
    if record.is_multi_label and not options.task:
        detail = "The exported model's config says multi-label, but it was treated as single-label. Set `model.task`."
        warnings.append(Notice(code="task_assumed", detail=detail))
    check = ExpectedCheck(images=len(record.expected), read_as=found.form, gap=found.largest)
    return replace(classifier, warnings=warnings, expected=check)
