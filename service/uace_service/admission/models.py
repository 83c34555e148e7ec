"""The checks of a model file that need no torch."""

from typing import BinaryIO

from uace.contract.options import ModelOptions
from uace_service.formats.checkpoint import checkpoint_kind, split_architecture
from uace_service.formats.model_folder import ModelFolder
from uace_service.formats.zips import open_zip
from uace_service.settings import Settings


def check_checkpoint(file: BinaryIO, options: ModelOptions, settings: Settings) -> tuple[ModelOptions, bool]:
    """Return the options with the task that the model's config states, and whether the model is ONNX."""
    kind = checkpoint_kind(file, settings)
    folder = ModelFolder(open_zip(file, "model", settings)) if kind == "folder" else None
    is_onnx = kind == "onnx" or bool(folder and folder.graph)
    if options.architecture if is_onnx else not (folder and folder.config):
        split_architecture(options.architecture)
    if folder and folder.is_multi_label and not options.task:
        options = options.model_copy(update={"task": "multi_label"})
    return options, is_onnx
