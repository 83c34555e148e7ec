"""Warnings of the files in an archive that a job could not use, or could use only with an assumption."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from uace.contract.report import Notice, SkippedImage
from uace.errors import quote_some
from uace_workers.images.unreadable import Trait


def assumptions(names: Sequence[str], traits: NDArray[np.uint8]) -> Iterator[Notice]:
    def having(trait: Trait) -> list[str]:
        return [names[row] for row in np.flatnonzero(traits & trait.value).tolist()]

    if (dim := having(Trait.DIM)) and not having(Trait.BRIGHT):
        detail = (
            f"No 16-bit image has a value over 16,383, so they may hold 14 bits: {quote_some(dim, 2)}. They were "
            "scaled from 65,535, which would make them four times too dark. Set `bit_depth` to 14 or 16."
        )
        yield Notice(code="bit_depth_assumed", detail=detail)
    for trait, done in (
        (Trait.BAND_DROPPED, "so it was taken for a measurement, such as infrared, and left out"),
        (Trait.BAND_BLENDED, "yet they were laid on white. If it is a measurement, save the first three bands alone"),
    ):
        if found := having(trait):
            detail = f"The fourth or alpha band of {quote_some(found, 2)} does not look like transparency, {done}."
            yield Notice(code="fourth_band", detail=detail)


def left_out(unreadable: Sequence[SkippedImage], duplicates: Sequence[SkippedImage]) -> Iterator[Notice]:
    for code, images, what in (
        ("images_unreadable", unreadable, "unreadable"),
        ("duplicate_images", duplicates, "duplicate"),
    ):
        if images:
            names = quote_some([image.name for image in images])
            detail = f"Left out {len(images):,} {what} image(s): {names}. `provenance.images` gives the reasons."
            yield Notice(code=code, detail=detail)
