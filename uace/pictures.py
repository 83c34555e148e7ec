"""Images in memory, as the files of a dataset. Nothing here imports torch or Pillow before the caller has."""

import copy
import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from uace.errors import UaceError

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_FORMS = "Give a folder, an archive, a list of PIL images or paths, a dict of them by name, or a torch Dataset"


def _unwrap(dataset: Any) -> tuple[Any, list[int] | None]:
    """Return the dataset inside any `DataLoader` and `Subset`, and which of its items are meant (None for all)."""
    if hasattr(dataset, "batch_sampler"):
        return _unwrap(dataset.dataset)
    if hasattr(dataset, "dataset") and hasattr(dataset, "indices"):
        inner, rows = _unwrap(dataset.dataset)
        return inner, [int(row) if rows is None else rows[row] for row in dataset.indices]
    return dataset, None


def own_transform(dataset: Any) -> Any:
    """Return the transform that a torchvision dataset applies to its images, if it has one."""
    inner, _ = _unwrap(dataset)
    return vars(inner).get("transform") if hasattr(inner, "__dict__") else None


def named_files(dataset: Any, part: str) -> Iterator[tuple[str, Path | bytes]]:
    """Yield each image's name and file, in the dataset's order. An image with no name is called by its position."""
    inner, rows = _unwrap(dataset)
    if isinstance(inner, Mapping):
        yield from ((_with_suffix(str(name)), _file(item, part)) for name, item in inner.items())
    elif hasattr(inner, "samples") and hasattr(inner, "root"):  # An ImageFolder, whose files are what it holds.
        paths = [Path(inner.samples[row][0]) for row in (range(len(inner.samples)) if rows is None else rows)]
        yield from ((path.relative_to(inner.root).as_posix(), path) for path in paths)
    elif isinstance(inner, list | tuple) and inner and all(isinstance(item, str | os.PathLike) for item in inner):
        paths = [Path(inner[row]).absolute() for row in (range(len(inner)) if rows is None else rows)]
        root = os.path.commonpath([path.parent for path in paths])
        yield from ((path.relative_to(root).as_posix(), path) for path in paths)
    else:
        yield from ((f"{at}.png", _file(item, part)) for at, item in enumerate(_items(inner, rows, part)))


def _items(dataset: Any, rows: list[int] | None, part: str) -> Iterator[Any]:
    if own_transform(dataset) is not None:
        dataset = copy.copy(dataset)  # The encoder needs the pictures as they were before it.
        dataset.transform = dataset.transforms = None
    if hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__"):
        rows = list(range(len(dataset))) if rows is None else rows
    if rows is not None:
        return (dataset[row] for row in rows)
    if not hasattr(dataset, "__iter__") or hasattr(dataset, "to_csv"):
        raise UaceError(f"invalid_{part}", f"`{part}` is a {type(dataset).__name__}. {_FORMS}.", part)
    return iter(dataset)


def _with_suffix(name: str) -> str:
    """Add `.png` to a name with no image suffix, by which an archive's images are known. Annotations may omit it."""
    from PIL import Image

    return name if Path(name).suffix.lower() in Image.registered_extensions() else f"{name}.png"


def _file(item: Any, part: str) -> Path | bytes:
    """Encode a dataset's item, without loss: an image, or a tuple that starts with one, or a dict with `image`."""
    if isinstance(item, Mapping):
        item = item.get("image", item.get("img", item))
    elif isinstance(item, tuple | list) and item:
        item = item[0]
    if isinstance(item, str | os.PathLike):
        return Path(item)
    if not hasattr(item, "getbands"):
        raise UaceError(
            f"invalid_{part}",
            f"`{part}` yields a {type(item).__name__}, not a PIL image. {_FORMS} that yields them. If it prepares "
            "its images for the model, take that step out and pass it to `uace.explain` as `transform`.",
            part,
        )
    file = io.BytesIO()
    if item.mode in _PNG_MODES:
        item.save(file, "PNG", compress_level=1)
    else:
        item.save(file, "TIFF", compression="raw")
    return file.getvalue()
