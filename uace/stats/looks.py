"""When a job that may stop early looks at its rules, and how its error rate is divided among those looks."""

from typing import NamedTuple

FIRST_LOOK = 200


class Look(NamedTuple):
    images: int
    error_share: float


def looks(images: int) -> list[Look]:
    """Look at 200 images, at twice as many each time, and at all. The last look gets half of the error rate.

    The shares add up to one, so by the union bound all looks' intervals hold together, whichever is stopped at.
    """
    early = [size for step in range(images.bit_length()) if (size := FIRST_LOOK << step) <= images * 2 / 3]
    return [*(Look(size, 0.5 / len(early)) for size in early), Look(images, 0.5 if early else 1)]
