"""How the results of edits are stored in a job's columns and thumbnails, and how to read them.

At position e, `edit_predictions` has the predicted class before and after edit e, (N, 2), with −1 where the image was
not edited, and `edit_effects` a table with one row for each reported class. For a model with L logits, `edit_change`
has each edited image's change of logit j at position e(L + 1) + j, and that of its mean logit at j = L.
`control_change` is the same for the control. For a swap, `edit_donors` has the rows of each image's two donors, (N, 2).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from uace.contract.edits import Edit
from uace.contract.reliance import ClassEffect, EditResult
from uace.results.finished import FinishedJob
from uace.results.records import StandardEdit, or_none
from uace.stats.columns import Floats, Indices

Side = Literal["before", "after", "control"]
SIDES: tuple[Side, ...] = ("before", "after", "control")
SWAP_PICTURES = ("own", "other", "patch")


def change_position(edit: int, logit: int, logits: int) -> int:
    return edit * (logits + 1) + logit


def picture_name(edit: int, example: int, side: Side) -> str:
    """Return the name under which an edit's example thumbnail is stored. Its leading slash avoids image names."""
    return f"/edits/{edit}/{example}/{side}"


def swap_picture_name(edit: int, example: int, what: str) -> str:
    """Return the name of one of the `SWAP_PICTURES` of a finding's example. A swap has one finding at most."""
    return f"/swaps/{edit}/{example}/{what}"


def mask_picture_name(example: int) -> str:
    return f"/masks/{example}"


def is_by_class(edit: Edit, standard: StandardEdit | None, *, has_labels: bool) -> bool:
    """Return whether the edit's effect is a `class_contrasts`, as that of a swap and of a hidden subject is."""
    return edit.kind == "swap" or (edit.part == "subject" and has_labels) or bool(standard and standard.hides_subject)


@dataclass(frozen=True)
class StoredEdit:
    job: FinishedJob
    number: int

    @property
    def outline(self) -> EditResult:
        return self.job.summary.edits[self.number]

    @cached_property
    def edit(self) -> Edit:
        if self.standard:
            return self.standard.edit
        return Edit.model_validate(self.job.summary.provenance.options["edits"][self.number])

    @property
    def definition(self) -> dict[str, object]:
        """The edit's options, with a digest of its files in place of its name. Equal definitions are the same edit."""
        return self.edit.model_dump(mode="json") | {"name": self.outline.materials_sha256, "by": self.is_by_class}

    @property
    def standard(self) -> StandardEdit | None:
        searched = self.job.summary.searched
        return searched.edits[self.outline.name] if searched and self.outline.standard else None

    @property
    def cell(self) -> tuple[int, int] | None:
        """The row and column of the region that it covers, if it is one of an audit's regions."""
        return self.standard.cell if self.standard else None

    @property
    def takes_away(self) -> bool:
        """Whether this is a standard edit that covers a region or removes the background.

        What it removes differs by class, and the effects would cancel, so each class is judged on its own images.
        """
        return bool(self.standard) and self.outline.kind in ("cover", "background") and not self.is_by_class

    @property
    def is_by_class(self) -> bool:
        return is_by_class(self.edit, self.standard, has_labels=self.job.summary.performance is not None)

    @cached_property
    def donors(self) -> Indices | None:
        """For a swap, the rows of each image's donors, (N, 2): of its own class, and of another. −1 if not edited."""
        return (
            self.job.columns("edit_donors", [self.number])[0].astype(np.intp) if self.outline.kind == "swap" else None
        )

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
        centre = mean[:, None] if target == "centred_logit" else 0
        changes[self.predictions[:, 0] >= 0] = np.column_stack(own) - centre
        return changes

    @cached_property
    def predictions(self) -> Indices:
        return self.job.columns("edit_predictions", [self.number])[0].astype(np.intp)

    @property
    def independent_images(self) -> int:
        """How many clusters have an image that the edit changed."""
        return int(self.job.clusters.count_among(self.predictions[:, 0] >= 0))

    def result(self, classes: Sequence[int], top: int | None) -> EditResult:
        """Return the edit's result, listing only the `top` classes, of those given, with the largest effects."""
        (table,) = self.job.columns("edit_effects", [self.number])
        table = table[np.isin(table["index"], classes)]
        # With two classes the effects are equal and opposite, and rounding errors must not decide their order.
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
