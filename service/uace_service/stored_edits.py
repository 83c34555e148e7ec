"""How the results of edits lie among a job's columns and thumbnails.

For edit e of a model with L logits, `edit_change` has each image's change of logit j at position e(L + 1) + j, and
that of its mean logit at j = L, with NaN where the image was not edited. `control_change` is the same for the
control. At position e, `edit_predictions` has the predicted class before and after, (N, 2), with −1 for such an image,
and `edit_effects` a table with one row for each reported class.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from uace.contract.reliance import ClassEffect, EditResult
from uace.stats.columns import Floats, Indices
from uace_service.finished import FinishedJob
from uace_service.results import or_none

Side = Literal["before", "after", "control"]
SIDES: tuple[Side, ...] = ("before", "after", "control")


def change_position(edit: int, logit: int, logits: int) -> int:
    return edit * (logits + 1) + logit


def picture_name(edit: int, example: int, side: Side) -> str:
    """Name an example's thumbnail. No image's own name starts with a slash."""
    return f"/edits/{edit}/{example}/{side}"


@dataclass(frozen=True)
class StoredEdit:
    job: FinishedJob
    number: int

    @property
    def outline(self) -> EditResult:
        return self.job.summary.edits[self.number]

    @property
    def definition(self) -> dict[str, object]:
        """The edit's options, with the content of its materials in place of its name."""
        return self.job.summary.provenance.options["edits"][self.number] | {"name": self.outline.materials_sha256}

    def changes(self, classes: Sequence[int], target: str) -> Floats:
        """Read each image's change of these classes' targets, (N, classes)."""
        found = self._read("edit_change", classes, target)
        assert found is not None
        return found

    def control_changes(self, classes: Sequence[int], target: str) -> Floats | None:
        return self._read("control_change", classes, target)

    def _read(
        self, kind: Literal["edit_change", "control_change"], classes: Sequence[int], target: str
    ) -> Floats | None:
        logits = self.job.summary.logits or 0
        positions = [change_position(self.number, logit, logits) for logit in (*classes, logits)]
        if not (found := self.job.stored_columns(kind, positions)):
            return None
        *own, mean = (found[position].astype(np.float64) for position in positions)
        return np.column_stack(own) - (mean[:, None] if target == "centred_logit" else 0)

    def predictions(self) -> Indices:
        return self.job.columns("edit_predictions", [self.number])[0].astype(np.intp)

    def result(self, classes: Sequence[int], top: int | None) -> EditResult:
        """Return the edit's result for the `top` of these classes that have the largest effects."""
        (table,) = self.job.columns("edit_effects", [self.number])
        table = table[np.isin(table["index"], classes)]
        # Two classes' centred logits mirror each other, and rounding must not decide which comes first.
        effects = np.nan_to_num(table["effect"]).round(9)
        listed = [
            ClassEffect(
                index=index,
                name=self.job.summary.classes[index],
                effect=or_none(effect),
                effect_interval=None if or_none(margin) is None else (effect - margin, effect + margin),
                control_effect=or_none(control),
            )
            for index, effect, margin, control in table[np.lexsort((-effects, -np.abs(effects)))[:top]].tolist()
        ]
        return self.outline.model_copy(update={"classes": listed, "total": len(table)})
