"""How the results of edits lie among a job's columns and thumbnails.

At position e, `edit_predictions` has the predicted class before and after edit e, (N, 2), with −1 where the image was
not edited, and `edit_effects` a table with one row for each reported class. For a model with L logits, `edit_change`
has each edited image's change of logit j at position e(L + 1) + j, and that of its mean logit at j = L.
`control_change` is the same for the control.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from uace.contract.reliance import ClassEffect, EditResult
from uace.stats.columns import Floats, Indices
from uace_service.finished import FinishedJob
from uace_service.results import StandardEdit, or_none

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
        asked = self.job.summary.provenance.options["edits"]
        options = self.standard.edit.model_dump(mode="json") if self.standard else asked[self.number]
        return dict(sorted(options.items())) | {"name": self.outline.materials_sha256}

    @property
    def standard(self) -> StandardEdit | None:
        searched = self.job.summary.searched
        return searched.edits[self.outline.name] if searched and self.outline.standard else None

    @property
    def takes_away(self) -> bool:
        """Whether it removes whatever is there. That moves classes opposite ways, so each is judged on its own."""
        return bool(self.standard) and self.outline.kind in ("cover", "background")

    def changes(self, classes: Sequence[int], target: str) -> Floats:
        """Read each image's change of these classes' targets, (N, classes), with NaN where it was not edited."""
        return self._read("edit_change", classes, target)

    @cached_property
    def has_control(self) -> bool:
        logits = self.job.summary.logits or 0
        return bool(self.job.stored_columns("control_change", [change_position(self.number, logits, logits)]))

    def control_changes(self, classes: Sequence[int], target: str) -> Floats:
        return self._read("control_change", classes, target)

    def _read(self, kind: Literal["edit_change", "control_change"], classes: Sequence[int], target: str) -> Floats:
        logits = self.job.summary.logits or 0
        positions = [change_position(self.number, logit, logits) for logit in (*classes, logits)]
        *own, mean = (column.astype(np.float64) for column in self.job.columns(kind, positions))
        changes = np.full((len(self.predictions), len(classes)), np.nan)
        changes[self.predictions[:, 0] >= 0] = np.column_stack(own) - mean[:, None] * (target == "centred_logit")
        return changes

    @cached_property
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
