"""Refusing a dataset that has segmentation masks among its images, as many are published."""

import re
from collections.abc import Sequence

import numpy as np

from uace.errors import UaceError, quote_some
from uace.inputs.archive import Member
from uace.inputs.counterparts import without_suffix
from uace.inputs.image_names import stem
from uace.limits import Limits
from uace.networks.images.decoding import picture_of
from uace.networks.images.unreadable import Unreadable

_MASK_WORD = re.compile(r"mask|segmentation|trimap|ground.?truth|annotation|(?<![a-z])(gt|seg|labels?)(?![a-z])")
_SAMPLED = 5


def refuse_stray_masks(images: Sequence[Member], limits: Limits) -> None:
    """Raise if some files are named as the masks of others, and look like masks.

    The name alone is not enough, since `mask/1.jpg` may be a photograph of the class "mask".
    """
    mask_words = {image.name: len(_MASK_WORD.findall(image.name.casefold())) for image in images}
    fewest: dict[str, int] = {}
    for name, count in mask_words.items():
        fewest[stem(name)] = min(count, fewest.get(stem(name), count))

    def is_named_as_a_mask(name: str) -> bool:
        once = without_suffix(stem(name))
        return any(fewest.get(own, np.inf) < mask_words[name] for own in (stem(name), once, without_suffix(once)))

    suspects = [image for image in images if is_named_as_a_mask(image.name)]
    sample = suspects[:: len(suspects) // _SAMPLED + 1]
    if 2 * sum(_is_flat(image, limits) for image in sample) > len(sample):
        detail = (
            f"{len(suspects):,} of the dataset's {len(images):,} files look like masks of the others: "
            f"{quote_some([image.name for image in suspects], 3)}. They would be classified as images. Take them out "
            "of `dataset`, and send them as `masks` if an edit or an audit should use them."
        )
        raise UaceError("invalid_dataset", detail, "dataset")


def _is_flat(image: Member, limits: Limits) -> bool:
    """Return whether nearly every pixel has one of a few grey levels, give or take JPEG's noise."""
    try:
        counts = np.reshape(picture_of(image, limits).convert("L").histogram(), (32, 8)).sum(axis=1)
    except Unreadable:
        return False
    return bool(np.sort(counts)[-4:].sum() > 0.95 * counts.sum())
