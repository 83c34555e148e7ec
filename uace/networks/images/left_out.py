"""Warnings about images that a job skipped, or could decode only by making an assumption."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from uace.contract.report import Notice, SkippedImage
from uace.errors import quote_some
from uace.networks.images.unreadable import DecodingFlag


def assumptions(names: Sequence[str], traits: NDArray[np.uint8]) -> Iterator[Notice]:
    def having(trait: DecodingFlag) -> list[str]:
        return [names[row] for row in np.flatnonzero(traits & trait.value).tolist()]

    if (dim := having(DecodingFlag.DIM)) and not having(DecodingFlag.BRIGHT):
        detail = (
            f"No 16-bit image has a value over 16,383, so they may hold 14 bits: {quote_some(dim, 2)}. They were "
            "scaled from 65,535, which would make them four times too dark. Set `bit_depth` to 14 or 16."
        )
        yield Notice(code="bit_depth_assumed", detail=detail)
    if found := having(DecodingFlag.BAND_DROPPED):
        detail = (
            f"The fourth or alpha band of {quote_some(found, 2)} looks like a measurement, such as infrared, and not "
            "like transparency. It was left out, and the model saw the other bands as they are."
        )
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
