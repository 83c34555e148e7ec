"""Computing image-concept similarities from embeddings, for concepts given in words or by example images."""

from collections.abc import Mapping, Sequence

import numpy as np

from uace.errors import UaceError
from uace.inputs.archive import Member
from uace.networks.cache import Cache
from uace.networks.images.image_pass import Reader, read_images
from uace.settings import Settings
from uace.stats.columns import Centred, Floats, root_mean_square


def embed_examples(
    examples: Mapping[int, Sequence[Member]], encoder: Reader, cache: Cache, settings: Settings
) -> dict[int, Floats]:
    """Return the mean embedding of each concept's example images. They are few, so an unreadable one is an error."""
    lenient = settings.model_copy(update={"max_unreadable_share": 1})
    means = {}
    for position, members in examples.items():
        outputs = read_images(members, [encoder], cache, lenient)
        for image in outputs.unreadable:
            detail = f"The example {image.name!r} is unreadable: {image.reason}. Repair or remove it."
            raise UaceError("invalid_examples", detail, "examples")
        means[position] = outputs.arrays["embeddings"].mean(axis=0, dtype=np.float64)
    return means


def similarities(images: Floats, texts: Floats, examples: Mapping[int, Floats]) -> Floats:
    """Return each image's similarity to each concept, (N, K).

    `texts` has a row for each concept that has no `examples`, in order.
    """
    if not examples:
        values = images @ texts.T
        return values.clip(-1, 1, out=values)
    values = np.empty((len(images), len(texts) + len(examples)))
    spreads = np.empty(0)
    if len(texts):
        values[:, np.delete(np.arange(values.shape[1]), list(examples))] = worded = images @ texts.T
        spreads = root_mean_square(Centred(worded))
    for position, mean in examples.items():
        # All image embeddings are similar, so use the direction from the probe set's mean to the examples' mean.
        direction = mean - images.mean(axis=0)
        column = images @ direction / max(np.linalg.norm(direction), 1e-9)
        # Image-image cosines vary more than image-text ones, and the prior would favour them. Scale them down.
        if spreads.size and column.std() > 0:
            column *= min(1, np.median(spreads) / column.std())
        values[:, position] = column
    return values.clip(-1, 1, out=values)
