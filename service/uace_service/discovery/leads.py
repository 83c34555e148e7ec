"""What the tests hand on: the results that are large enough to report, and a tally of all that were tried."""

from dataclasses import dataclass, field

import numpy as np

from uace.contract.discovery import FindingKind
from uace.contract.jobs import Interval
from uace.contract.rules import TOLERANCE
from uace.stats.columns import Flags, Indices
from uace.stats.effect import Slopes
from uace_service.results import ImageTag
from uace_service.stored_edits import StoredEdit

# The least effect to report, and that for what has the shape of a shortcut: it is in the images, and goes with a class.
LEAST_EFFECT, LEAST_FOR_A_SHORTCUT = TOLERANCE, TOLERANCE / 2
EVIDENCE_IMAGES = 6


@dataclass(frozen=True)
class Lead:
    kind: FindingKind
    source: ImageTag | StoredEdit
    class_index: int
    effect: float
    interval: Interval
    p_value: float
    cost: float | None
    now: float
    """In a comparison, this model's own effect. Otherwise it equals `effect`."""
    rows: Indices
    other_rows: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    present: Flags | None = None
    """The images that have the tag."""
    mistakes: frozenset[int] = frozenset()
    """The rows of a weak group's mistakes."""

    @property
    def name(self) -> str:
        return self.source.name if isinstance(self.source, ImageTag) else self.source.outline.name

    @property
    def is_a_property(self) -> bool:
        return isinstance(self.source, ImageTag) and self.source.sides is not None

    @property
    def is_clear_cut(self) -> bool:
        return not isinstance(self.source, ImageTag) or self.source.is_seen

    @property
    def raises(self) -> bool:
        """Whether the concept, or one side of the property, speaks for the class."""
        return self.effect > 0 or self.is_a_property


@dataclass
class Tally:
    leads: list[Lead] = field(default_factory=list)
    tests: float = 0
    names: list[str] = field(default_factory=list)
    echoes: list[str] = field(default_factory=list)
    """The tags whose effect on some class faded among look-alikes."""
    errors: list[float] = field(default_factory=list)
    freedoms: list[float] = field(default_factory=list)

    def count(self, slopes: Slopes, *, mirrored: bool) -> None:
        """Count the slopes that are defined. Of `mirrored` ones, two are one test."""
        defined = np.isfinite(slopes.value + slopes.variance + slopes.freedom)
        self.tests += defined.sum() / (2 if mirrored else 1)
        self.errors += np.sqrt(np.maximum(slopes.variance[defined], 0)).tolist()
        self.freedoms += np.broadcast_to(slopes.freedom, defined.shape)[defined].tolist()
