"""Whether the probe set is known to show a concept at all. Similarities cannot show that it occurs there."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uace.contract.decisions import Presence
from uace.contract.rules import Rule
from uace.errors import UaceError, quote_some
from uace.stats.columns import Floats
from uace.stats.separation import auc
from uace_service.finished import FinishedJob
from uace_service.formats.image_names import find_images

LEAST_OF_EACH = 20
LEAST_AUC = 0.9


@dataclass(frozen=True)
class Labels:
    presence: Presence
    shown: Floats | None = None
    """Each image's label, (N,): 1 where the concept is, 0 where it is not and NaN where that is unknown."""

    @property
    def are_complete(self) -> bool:
        return self.shown is not None and not np.isnan(self.shown).any()

    def obstacle(self, values: Floats, *, claims_absence: bool) -> str | None:
        """Return the reason why a check on these (N,) concept values must not pass, or None if there is none."""
        present, absent = self.presence.present, self.presence.absent
        if present is not None and absent is not None and min(present, absent) < LEAST_OF_EACH:
            return f"{present} images have the concept and {absent} lack it, and a pass needs {LEAST_OF_EACH} of each"
        if claims_absence and self.presence.source == "unknown":
            return (
                "nothing shows that the concept occurs in the probe set. Send annotations, name `present` and "
                "`absent` images, or set `assume_present`"
            )
        if self.shown is None or self.shown[~np.isnan(self.shown)].all():
            return None
        known = ~np.isnan(self.shown)
        if (seen := auc(values[known, None], self.shown[known, None] == 1)[0]) < LEAST_AUC:
            return f"the encoder barely sees the concept (AUC {seen:.2f} on the labelled images). Judge on annotations"
        return None


def find_labels(job: FinishedJob, rule: Rule, positions: Sequence[int]) -> Labels:
    """Find which images show the rule's concepts, from the images that it names or else from annotations.

    What is known outranks what is assumed. For a group, the counts are those of its scarcest member.
    """
    if rule.present and rule.absent:
        shown = np.full(len(job.images), np.nan)
        present, absent = (find_images(names, job.images, "rules") for names in (rule.present, rule.absent))
        if both := [job.images[row] for row in sorted(set(present) & set(absent))]:
            raise UaceError("invalid_rules", f"{quote_some(both)} cannot be both `present` and `absent`.", "rules")
        shown[present], shown[absent] = 1, 0
        return Labels(Presence(source="named_images", present=len(set(present)), absent=len(set(absent))), shown)
    presence = Presence(source="assumed" if rule.assume_present else "unknown")
    if annotated := [position for position in positions if position in job.annotated]:
        marks = job.values(annotated, job.annotated) >= 0.5
        counted = Presence(source="annotations", present=marks.sum(axis=0).min(), absent=(~marks).sum(axis=0).min())
        if len(annotated) == len(positions):
            return Labels(counted, marks.any(axis=1).astype(float))
        if min(counted.present or 0, counted.absent or 0) < LEAST_OF_EACH:
            return Labels(counted)
    return Labels(presence)
