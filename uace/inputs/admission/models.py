"""The checks of a model file that need no torch."""

from typing import BinaryIO

from uace.contract.model import ModelOptions, Preprocess
from uace.errors import UaceError
from uace.inputs.checkpoint import checkpoint_kind, may_record_preprocessing, split_architecture
from uace.inputs.model_folder import ModelFolder
from uace.inputs.unknown_preprocessing import listed_preprocessing, preprocessing_unknown
from uace.inputs.zips import open_zip
from uace.limits import Limits


def check_checkpoint(file: BinaryIO, options: ModelOptions, limits: Limits) -> tuple[ModelOptions, bool]:
    """Return the options with the task that the model's config states, and whether the model is ONNX."""
    kind = checkpoint_kind(file, limits)
    folder = ModelFolder(open_zip(file, "model", limits)) if kind == "folder" else None
    is_onnx = kind == "onnx" or bool(folder and folder.graph)
    if options.architecture if is_onnx else not (folder and folder.config):
        split_architecture(options.architecture)
    has_processor = bool(folder and folder.preprocessor)
    if is_onnx and options.preprocess == "architecture" and not (options.architecture or has_processor):
        detail = "An ONNX file has no architecture. Set `model.architecture`, or give values in `model.preprocess`."
        raise UaceError("invalid_options", detail, "options")
    if folder and folder.is_multi_label and not options.task:
        options = options.model_copy(update={"task": "multi_label"})
    return options, is_onnx


def check_preprocessing(file: BinaryIO, options: ModelOptions, limits: Limits) -> None:
    """Refuse a bare state dict whose preprocessing is not stated, in a job that has no `expected`.

    The worker decides the other cases, which need the file's settings or the shape of its head.
    """
    if options.preprocess != Preprocess() or not options.architecture:
        return
    own = listed_preprocessing(options.architecture)
    if own and not may_record_preprocessing(file, checkpoint_kind(file, limits), limits):
        raise preprocessing_unknown(own)
