"""`uace.export`. It imports torch and the rest of the library when it is called, so that `import uace` stays light."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from uace.client.pictures import own_transform
from uace.client.uploads import open_parts
from uace.contract.options import Options
from uace.contract.parts import ExplanationParts, File, Given
from uace.errors import UaceError, require_full_package
from uace.names import ordered_class_names
from uace.saving import save_file

Transform = Callable[[Any], Any]
_IMAGES_CHECKED = 12


def export(
    model: Any,
    transform: Transform | None,
    path: File,
    *,
    images: Given,
    class_names: Sequence[str] | Mapping[Any, Any] | None = None,
) -> None:
    """Save a PyTorch model as one ONNX file that a service can explain, audit, gate and repair.

    The file also holds the preprocessing, the class names and outputs by which every job checks the copy. It holds no
    image and no code. If the file would not give the model's outputs, this raises `UaceError` and writes nothing.

    Args:
        model: A `torch.nn.Module` or a TorchScript module that ends in a linear layer. It is copied, not changed.
        transform: The function from a PIL image to the model's input, as in evaluation. None for the `Dataset`'s own.
        path: Where to write the file, such as "model.onnx".
        images: Images to check the copy on, in any form that `uace.explain` takes as `dataset`. Twelve are used.
        class_names: A list in the model's order, or a dict with indices.
    """
    names = None if class_names is None else ordered_class_names(class_names, "`class_names`")
    with open_parts({"dataset": images}, ExplanationParts) as files:
        transform = own_transform(images) if transform is None else transform
        content = export_content(model, transform, files.get("dataset"), class_names=names)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    save_file(Path(path), [content])


def module_in(parts: Mapping[str, Any], transform: Transform | None) -> Any:
    """Return the part `model` if it is a module in memory, and otherwise None."""
    if _is_module(parts.get("model")):
        return parts["model"]
    if transform is not None:
        detail = "`transform` is for a model in memory. For a checkpoint, set `model.preprocess` in the options."
        raise UaceError("invalid_options", detail, "options")
    return None


def with_the_modules_task(options: Options, module: Any) -> Options:
    if options.model.task or not _is_multi_label(module):
        return options
    return options.model_copy(update={"model": options.model.model_copy(update={"task": "multi_label"})})


def _is_module(model: Any) -> bool:
    return hasattr(model, "named_modules")


def _is_multi_label(model: Any) -> bool:
    """Return whether this is a transformers model whose config says that it is multi-label."""
    return getattr(getattr(model, "config", None), "problem_type", None) == "multi_label_classification"


def export_content(
    model: Any,
    transform: Transform | None,
    dataset: BinaryIO | None,
    *,
    class_names: list[str] | None = None,
    bit_depth: int | None = None,
) -> bytes:
    """Return what `export` writes, for images that are already packed as a dataset's file."""
    require_full_package("Exporting a model")
    from uace.inputs.dataset import open_dataset
    from uace.networks.classifiers.exporting import exported_file
    from uace.networks.classifiers.in_memory import required_transform
    from uace.networks.images.variety import varied_pictures
    from uace.settings import Settings

    if not _is_module(model):
        raise UaceError("invalid_model", f"`model` is a {type(model).__name__}, not a `torch.nn.Module`.", "model")
    transform = required_transform(transform)
    if dataset is None:
        raise UaceError("missing_part", "Exporting a model needs images to check it on. Pass some.", "dataset")
    settings = Settings.load()
    with open_dataset(dataset, settings, bit_depth=bit_depth) as opened:
        pictures = list(varied_pictures(opened.images, _IMAGES_CHECKED, settings).values())
    if not pictures:
        raise UaceError("too_many_unreadable", "None of the images is readable. Give others.", "dataset")
    return exported_file(model, transform, pictures, class_names=class_names, is_multi_label=_is_multi_label(model))
