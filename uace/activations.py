"""Writing an `activations` file from a PyTorch model in memory. torch is imported only when that is asked for."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uace.contract.parts import File
from uace.errors import UaceError

if TYPE_CHECKING:
    from torch import Tensor, nn


def write_activations(
    path: File,
    model: "nn.Module",
    loader: Iterable[Any],
    *,
    images: Sequence[File] | None = None,
    class_names: Sequence[str] | None = None,
    head: "nn.Module | None" = None,
    labels: Sequence[int] | None = None,
) -> None:
    """Run a PyTorch model on your images, and save its features and logits for a job's `activations`.

    Args:
        path: Where to write the file, such as "activations.npz".
        model: The module. It runs in evaluation mode, on its own device.
        loader: Batches of images. A batch is a tensor, a sequence that starts with one, or a mapping with
            `pixel_values` or `image`.
        images: The file names, in the loader's order. An `ImageFolder` supplies them itself.
        class_names: The class names, in the model's order.
        head: The module that turns features into logits. By default, the last `Linear` to run.
        labels: The true classes as indices, in the loader's order.
    """
    import numpy as np
    import torch

    names = _image_names(loader, images)
    if labels is not None:
        _check_order(loader)
    features, logits, last = _run(model, loader, head)
    arrays: dict[str, Any] = {"features": features.numpy(), "logits": logits.numpy()}
    count, classes = logits.shape
    if isinstance(last, torch.nn.Linear) and last.weight.shape == (classes, features.shape[1]):
        arrays["head_weight"] = last.weight.detach().float().cpu().numpy()
    for key, listed, expected in (("images", names, count), ("class_names", class_names, classes)):
        if listed is not None:
            if len(listed) != expected:
                raise _unusable(f"There are {len(listed)} `{key}` where the model gave {expected}. Give one for each.")
            arrays[key] = np.array([str(name) for name in listed])
    if labels is not None:
        arrays["labels"] = np.asarray(labels)
        if arrays["labels"].shape != (count,) or arrays["labels"].dtype.kind not in "biu":
            raise _unusable(f"The model gave {count} rows. Give as many `labels`, each a class's index.")
    with Path(path).open("wb") as file:
        np.savez(file, **arrays)


def _run(model: "nn.Module", loader: Iterable[Any], head: "nn.Module | None") -> tuple["Tensor", "Tensor", "nn.Module"]:
    """Return the features and the logits of all batches, and the module that turned the one into the other."""
    import torch

    calls: list[tuple[nn.Module, Tensor, Tensor]] = []

    def record(module: "nn.Module", inputs: tuple["Tensor", ...], output: "Tensor") -> None:
        calls[:] = [(module, inputs[0].clone(), output.clone())]  # Later layers may work in place.

    watched = [head] if head is not None else [m for m in model.modules() if isinstance(m, torch.nn.Linear)]
    hooks = [module.register_forward_hook(record) for module in watched]
    modes = {module: module.training for module in model.modules()}
    weight = next(model.parameters())
    features, logits = [], []
    try:
        model.eval()
        with torch.no_grad():
            for batch in loader:
                calls.clear()
                pixels = _pixels(batch).to(weight.device)
                output = model(pixels.to(weight.dtype) if pixels.is_floating_point() else pixels)
                output = calls[0][2] if calls and head is not None else getattr(output, "logits", output)
                if not isinstance(output, torch.Tensor):
                    raise _unusable(f"The model returns a {type(output).__name__}. Wrap it to return only the logits.")
                if not calls or (head is None and not torch.equal(calls[0][2].flatten(), output.flatten())):
                    raise _unusable(
                        "The model's output is not that of its last Linear layer. Take off any softmax or sigmoid, "
                        "or pass as `head` the module that turns the features into logits."
                    )
                features.append(calls[0][1].reshape(len(pixels), -1).float().cpu())
                logits.append(output.reshape(len(pixels), -1).float().cpu())
    finally:
        for hook in hooks:
            hook.remove()
        for module, training in modes.items():
            module.training = training
    if not logits:
        raise _unusable("The loader gave no batch.")
    return torch.cat(features), torch.cat(logits), calls[0][0]


def _image_names(loader: Any, images: Sequence[File] | None) -> Sequence[File] | None:
    from torch.utils.data import DataLoader

    folder: Any = loader.dataset if isinstance(loader, DataLoader) else None
    if images is None and hasattr(folder, "samples") and hasattr(folder, "root"):
        images = [Path(name).relative_to(folder.root).as_posix() for name, _ in folder.samples]
    if images is not None:
        _check_order(loader)
    return images


def _check_order(loader: Any) -> None:
    from torch.utils.data import DataLoader, IterableDataset, SequentialSampler

    if not isinstance(loader, DataLoader):
        return
    sampler = getattr(loader.batch_sampler, "sampler", loader.batch_sampler or loader.sampler)
    is_stream = isinstance(loader.dataset, IterableDataset)
    if not (loader.num_workers <= 1 if is_stream else isinstance(sampler, SequentialSampler)):
        raise _unusable(
            "The loader changes the order, so rows would get the wrong names or labels. Use `shuffle=False`."
        )


def _pixels(batch: Any) -> "Tensor":
    if isinstance(batch, Mapping):
        if key := next((key for key in ("pixel_values", "image") if key in batch), None):
            return batch[key]
        raise _unusable(f"A batch has the keys {list(batch)}. Have the loader give tensors, or `pixel_values`.")
    return batch[0] if isinstance(batch, list | tuple) else batch


def _unusable(detail: str) -> UaceError:
    return UaceError("invalid_activations", detail, "activations")
