"""From embeddings to S, for concepts given in words and concepts given by example images."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import BinaryIO

import numpy as np

from service.formats.archive import open_archive
from service.formats.examples import examples_by_concept
from service.settings import Settings
from uace.contract.options import Options
from uace.errors import UaceError
from workers.activations.clip import Encoder
from workers.activations.image_pass import Reader, read_images
from workers.methods.ridge import Floats


def image_reader(encoder: Encoder) -> Reader:
    return Reader(encoder.prepare, lambda batch: {"embeddings": encoder.embed_images(batch)})


def embed_examples(file: BinaryIO, concepts: Sequence[str], encoder: Encoder, settings: Settings) -> dict[int, Floats]:
    """The mean embedding of each concept's examples. They are few and chosen, so none may be unreadable."""
    lenient = settings.model_copy(update={"max_unreadable_share": 1})
    means = {}
    with open_archive(file, settings, "examples") as archive:
        for position, members in examples_by_concept(archive, concepts).items():
            outputs = read_images(members, [image_reader(encoder)], lenient, lambda *_: None)
            for image in outputs.unreadable:
                detail = f"The example {image.name!r} is unreadable: {image.reason}. Repair or remove it."
                raise UaceError("invalid_examples", detail, "examples")
            means[position] = outputs.arrays["embeddings"].mean(axis=0, dtype=np.float64)
    return means


def embed_concepts(
    examples: BinaryIO | None,
    concepts: Sequence[str],
    encoder: Encoder,
    options: Options,
    settings: Settings,
    on_progress: Callable[[int, int], None],
) -> Callable[[Floats], Floats]:
    """A function from the probe images' (N, E) embeddings to their (N, K) similarities."""
    texts = encoder.embed_concepts(concepts, options.prompts, on_progress).double().numpy()
    shown = embed_examples(examples, concepts, encoder, settings) if examples else {}
    return partial(similarities, texts=texts, examples=shown)


def similarities(images: Floats, texts: Floats, examples: Mapping[int, Floats]) -> Floats:
    values = images @ texts.T
    worded = np.delete(values, list(examples), axis=1)
    for position, mean in examples.items():
        # All images resemble each other, so the concept is what sets its examples apart from the probe set.
        direction = mean - images.mean(axis=0)
        column = images @ direction / max(np.linalg.norm(direction), 1e-9)
        # Image-to-image cosines spread wider than image-to-text ones, and the prior would favour that.
        if worded.size and column.std() > 0:
            column *= min(1, np.median(worded.std(axis=0)) / column.std())
        values[:, position] = column
    return values.clip(-1, 1)
