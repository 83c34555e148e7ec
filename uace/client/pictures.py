"""Converting in-memory images to dataset files.

It uses torch or Pillow only if the caller has imported them already, so the light client needs neither.
"""

import copy
import io
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from uace.errors import UaceError

_FORMS = "Give a folder, an archive, a list of PIL images or paths, a dict of them by name, or a torch Dataset"
_EXIF_ORIENTATION = 0x0112


def _invalid(part: str, problem: str) -> UaceError:
    return UaceError(f"invalid_{part}", f"`{part}` {problem}", part)


def _reads_like(value: Any, module: str, name: str, method: str = "__getitem__") -> bool:
    """Return whether `value` inherits `method` unchanged from `module.name`. An override could yield anything."""
    known = getattr(sys.modules.get(module), name, None)
    return known is not None and getattr(type(value), method, None) is getattr(known, method)


def _unwrap(dataset: Any, part: str) -> tuple[Any, Sequence[int] | None]:
    """Return the dataset inside any `DataLoader` and `Subset`, and the selected indices (None for all)."""
    if _reads_like(dataset, "torch.utils.data", "DataLoader", "__iter__"):
        chosen = _sampled(dataset, part)
    elif _reads_like(dataset, "torch.utils.data", "Subset"):
        chosen = dataset.indices
    else:
        return dataset, None
    inner, rows = _unwrap(dataset.dataset, part)
    return inner, rows if chosen is None else [int(at) if rows is None else rows[at] for at in chosen]


def _sampled(loader: Any, part: str) -> Sequence[int] | None:
    """Return the indices that a `DataLoader` samples, or None if it yields every item once."""
    from torch.utils import data

    sampler = getattr(loader.batch_sampler, "sampler", loader.batch_sampler or loader.sampler)
    if type(sampler) is data.SubsetRandomSampler:
        return sampler.indices
    shuffles = type(sampler) is data.RandomSampler and not sampler.replacement and len(sampler) == len(loader.dataset)
    if shuffles or type(sampler) is data.SequentialSampler or isinstance(loader.dataset, data.IterableDataset):
        return None
    raise _invalid(part, f"is a DataLoader with a {type(sampler).__name__}. Give the dataset, or a Subset of it.")


def own_transform(dataset: Any, part: str = "dataset") -> Any:
    """Return the transform that a torchvision-style dataset applies to its images, if it has one."""
    return getattr(_unwrap(dataset, part)[0], "__dict__", {}).get("transform")


def named_files(dataset: Any, part: str) -> Iterator[tuple[str, Path | bytes]]:
    """Yield each image's name and file, in the dataset's order. An image with no name is called by its position."""
    inner, rows = _unwrap(dataset, part)
    if isinstance(inner, Mapping) and rows is None:
        yield from ((_with_suffix(str(name)), _file(item, part)) for name, item in inner.items())
    elif _reads_like(inner, "torchvision.datasets", "DatasetFolder"):
        for row in range(len(inner)) if rows is None else rows:
            path = Path(inner.samples[row][0])
            yield path.relative_to(inner.root).as_posix(), _as_loaded(path, inner.loader, part)
    elif isinstance(inner, list | tuple) and inner and all(isinstance(item, str | os.PathLike) for item in inner):
        paths = [Path(inner[row]).absolute() for row in (range(len(inner)) if rows is None else rows)]
        root = os.path.commonpath([path.parent for path in paths])
        yield from ((path.relative_to(root).as_posix(), path) for path in paths)
    else:
        for at, item in enumerate(_items(inner, rows, part)):
            # For a subset, a bare number in the annotations could be either index, so use a name that matches neither.
            yield f"{at}.png" if rows is None else f"{at} (item {rows[at]}).png", _file(item, part)


def _as_loaded(path: Path, loader: Any, part: str) -> Path | bytes:
    """Return the path if uace would decode the file as the `ImageFolder` does, or else the loader's image as PNG."""
    from PIL import Image
    from torchvision.datasets import folder

    if loader in (folder.default_loader, folder.pil_loader):
        try:
            with Image.open(path) as image:
                is_upright = image.getexif().get(_EXIF_ORIENTATION, 1) == 1
                if is_upright and image.mode in ("RGB", "L") and not image.has_transparency_data:
                    return path
        except OSError:
            return path  # The job will report this file as unreadable.
    return _file(loader(str(path)), part)


def _items(dataset: Any, rows: Sequence[int] | None, part: str) -> Iterator[Any]:
    """Yield a dataset's items without applying its `transform`, since the encoder needs the original images."""
    if hasattr(dataset, "to_csv") or not (hasattr(dataset, "__iter__") or hasattr(dataset, "__len__")):
        raise _invalid(part, f"is a {type(dataset).__name__}. {_FORMS}.")
    has_transform = own_transform(dataset, part) is not None
    if has_transform:
        dataset = copy.copy(dataset)
        dataset.transform, dataset.transforms = lambda image: image, None
    if rows is None and not hasattr(dataset, "__iter__"):
        rows = range(len(dataset))
    try:
        yield from dataset if rows is None else (dataset[row] for row in rows)
    except Exception as error:
        if not has_transform:
            raise
        advice = "Put all of its preparation into `transform`, or give PIL images"
        raise _invalid(part, f"fails when its `transform` leaves images as they are ({error!r}). {advice}.") from error


def _with_suffix(name: str) -> str:
    """Append `.png` to a name with no image extension, because images in an archive are found by extension."""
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
        raise _invalid(
            part,
            f"yields a {type(item).__name__}, not a PIL image. {_FORMS} that yields them. If it prepares its images "
            "for the model, take that step out and pass it to `uace.explain` as `transform`.",
        )
    # The networks get 8-bit RGB. The caller's code might convert these modes differently from uace, so refuse them.
    is_see_through = item.has_transparency_data and item.convert("RGBA").getextrema()[3][0] < 255
    if is_see_through or item.mode == "F" or item.mode.startswith("I"):
        what = "transparent pixels" if is_see_through else "more than 8 bits a channel"
        raise _invalid(part, f"yields an image with {what}. Convert it to 8-bit RGB first, as you do for the model.")
    file = io.BytesIO()
    item.convert("RGB").save(file, "PNG", compress_level=1, icc_profile=None)
    return file.getvalue()
