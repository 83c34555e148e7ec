"""What an audit's tests return: leads (possible findings, large enough to report), and a count of all tests.

To add a kind of finding, write a test that returns a `SearchLog`, call it in `search.py`, and word it in `wording.py`.
"""

from dataclasses import dataclass, field

import numpy as np

from uace.contract.discovery import FindingKind
from uace.contract.jobs import Interval
from uace.contract.rules import TOLERANCE
from uace.results.records import ImageTag
from uace.results.stored_edits import StoredEdit
from uace.stats.columns import Flags, Indices
from uace.stats.estimate import EffectEstimate

# The smallest effect to report.
LEAST_EFFECT = TOLERANCE
# The same for a likely shortcut: something that occurs in the images and is correlated with a class.
LEAST_FOR_A_SHORTCUT = TOLERANCE / 2
EVIDENCE_IMAGES = 6


@dataclass(frozen=True, kw_only=True)
class Lead:
    """A possible finding, before the correction for the number of tests."""

    kind: FindingKind
    source: ImageTag | StoredEdit
    class_index: int
    effect: float
    interval: Interval
    p_value: float
    cost: float | None
    """The loss of accuracy, or None without labels."""
    now: float
    """In a comparison, this model's own effect. Otherwise it equals `effect`."""
    rows: Indices
    other_rows: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    """These two are the example images: with the tag or most changed by the edit, and without the tag."""
    present: Flags | None = None
    """The images that have the tag."""
    known: Flags | None = None
    """The images for which that is known. A blank cell of metadata leaves it unknown."""
    mistakes: frozenset[int] = frozenset()
    """The rows of a weak group's mistakes."""
    tolerance: float | None = None
    """The tolerance for its rule, if that does not follow from `now`."""
    aucs: tuple[float, float] | None = None
    """For `subject hidden`: how well the model tells the class from the rest, before the edit and after it."""

    @property
    def name(self) -> str:
        return self.source.name if isinstance(self.source, ImageTag) else self.source.outline.name

    @property
    def column(self) -> str | None:
        """The metadata column, if the lead is about one of its values."""
        return self.source.column if isinstance(self.source, ImageTag) else None

    @property
    def is_a_property(self) -> bool:
        return isinstance(self.source, ImageTag) and self.source.sides is not None

    @property
    def is_clear_cut(self) -> bool:
        """Whether it is a tag that images clearly have or lack, or an edit that changes only context."""
        if isinstance(self.source, ImageTag):
            return self.source.is_seen
        return not self.source.standard or self.source.standard.context

    @property
    def raises(self) -> bool:
        """Whether the concept or edit raises the class's logit. For a pixel property, high or low always does."""
        return self.effect > 0 or self.is_a_property


@dataclass
class SearchLog:
    """The possible findings (`leads`) from one kind of test, and a record of all tests that were made."""

    leads: list[Lead] = field(default_factory=list)
    tests: float = 0
    names: list[str] = field(default_factory=list)
    """The tags or edits that were tested."""
    faded: list[str] = field(default_factory=list)
    """The tags whose effect on some class faded among look-alikes."""
    errors: list[float] = field(default_factory=list)
    freedoms: list[float] = field(default_factory=list)
    """These two are each test's standard error and degrees of freedom."""

    def count(self, slopes: EffectEstimate, *, mirrored: bool) -> None:
        """Record a test for each defined slope. With `mirrored`, a binary model's two classes count as one test."""
        defined = np.isfinite(slopes.value + slopes.variance + slopes.freedom)
        self.tests += defined.sum() / (2 if mirrored else 1)
        self.errors += np.sqrt(np.maximum(slopes.variance[defined], 0)).tolist()
        self.freedoms += np.broadcast_to(slopes.freedom, defined.shape)[defined].tolist()
