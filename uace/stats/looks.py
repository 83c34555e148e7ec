"""The interim analyses (looks) of a job that may stop early, and how its error rate is divided among them."""

from typing import NamedTuple

FIRST_LOOK = 200


class Look(NamedTuple):
    images: int
    error_share: float


def looks(images: int) -> list[Look]:
    """Plan the interim analyses: at 200 images, 400, 800 and so on, and at all. The last gets half the error rate.

    The shares add up to one, so by the union bound the intervals are valid whichever look the job stops at.
    """
    early = [size for step in range(images.bit_length()) if (size := FIRST_LOOK << step) <= images * 2 / 3]
    return [*(Look(size, 0.5 / len(early)) for size in early), Look(images, 0.5 if early else 1)]
