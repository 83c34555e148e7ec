"""Showing one swap: the image with each donor, and the patch of the other class's donor that matters most."""

from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uace.edits.editor import EditableImage, Variants
from uace.edits.examples import MOST_BYTES, QUALITY, SIDE
from uace.networks.images.image_pass import LoadedReader
from uace.networks.images.thumbnails import jpeg
from uace.stats.columns import Floats

# Patches are a third of the view's side, on a 4 × 4 grid, so they overlap and a small mark lies whole in one of them.
_STARTS = np.linspace(0, 2 / 3, 4)
BOXES = [(left, top, left + 1 / 3, top + 1 / 3) for top, left in product(_STARTS.tolist(), repeat=2)]


def show_swap(
    image: EditableImage, variants: Variants, network: LoadedReader, score: Callable[[Floats], Floats] | None
) -> dict[str, NDArray[np.generic]]:
    """Return `jpegs` of the two versions and of the patch, and the `patch`'s place in `BOXES`, as one cached row.

    Each patch in turn is copied from the version with the other class's donor into that with the own class's. The one
    that lowers `score`, a function of logits, the most is chosen. With no `score`, no patch is.
    """
    from uace.networks.devices import Batches

    assert variants.before is not None
    own, other = (image.converter.view(given) for given in (variants.before, variants.after))
    pictures = [own, other]
    patch = -1
    if score:
        boxes = [tuple(round(at * side) for at, side in zip(box, 2 * own.size, strict=True)) for box in BOXES]
        inputs = [image.with_view(_pasted(own, other, box)) for box in boxes]
        patch = int(score(Batches(network.run, len(inputs))(inputs)["logits"]).argmin())
        pictures.append(other.crop(boxes[patch]).resize(other.size, Image.Resampling.BICUBIC))
    files = [*(jpeg(picture, SIDE, QUALITY) for picture in pictures), b""][:3]
    return {"jpegs": np.array([files], f"S{MOST_BYTES}"), "patch": np.array([patch])}


def _pasted(base: Image.Image, source: Image.Image, box: tuple[int, ...]) -> Image.Image:
    left, top, right, bottom = box
    pasted = base.copy()
    pasted.paste(source.crop((left, top, right, bottom)), (left, top))
    return pasted
