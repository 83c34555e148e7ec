"""The check of `expected`: the job must reproduce the user's own outputs, or it is about another model."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, softmax

from uace.contract.options import Options
from uace.contract.report import ExpectedCheck
from uace.errors import UaceError, quote_some
from uace.stats.columns import Floats
from uace.stats.same_outputs import TOLERANCE, Gap, gap
from uace_service.formats.archive import Member
from uace_service.formats.expected import Expected
from uace_service.formats.image_names import match_names
from uace_service.formats.table import invalid_table
from uace_service.label_matching import by_name
from uace_workers.cache import Cache
from uace_workers.classifiers.predictions import Predictions
from uace_workers.explanation.networks import finite
from uace_workers.images.decoding import picture_of
from uace_workers.images.image_pass import read_images
from uace_workers.work import Work

_IMAGES_SEARCHED = 6


@dataclass(frozen=True)
class _Theirs:
    """The user's outputs, with a column for each logit."""

    values: Floats
    rounding: Floats
    independent: bool

    def rows(self, rows: Sequence[int] | slice) -> "_Theirs":
        return replace(self, values=self.values[rows], rounding=self.rounding[rows])

    def gap(self, logits: Floats) -> Gap:
        return gap(logits, self.values, self.rounding, independent=self.independent)


def check_logits(
    expected: Expected, logits: Floats, images: Sequence[str], class_names: list[str], options: Options
) -> ExpectedCheck:
    ours = logits[match_names(expected.images, images, "activations")]
    return _check(_in_order(expected, class_names, options), ours, class_names, lambda: None)


def check_model(
    expected: Expected, model: Predictions, members: Sequence[Member], class_names: list[str], work: Work
) -> ExpectedCheck:
    theirs, settings = _in_order(expected, class_names, work.options), work.settings
    listed = [members[at] for at in match_names(expected.images, [member.name for member in members], "dataset")]
    outputs = read_images(listed, [model.reader], Cache.of(work), settings)
    if not outputs.names:
        raise invalid_table("expected", "are all of unreadable images. List others.")
    rows = [row for row, member in enumerate(listed) if member.name in outputs.names]
    theirs = theirs.rows(rows)

    def other_preprocessing() -> str | None:
        from uace_workers.classifiers.other_recipes import fitting_change, logits_with

        if model.card.used.preprocess is None:
            return None
        few = [picture_of(listed[row], settings) for row in rows[:_IMAGES_SEARCHED]]
        change = fitting_change(model.classifier, few, theirs.rows(slice(_IMAGES_SEARCHED)).gap)
        logits = logits_with(model.classifier, change, (picture_of(listed[row], settings) for row in rows))
        if logits is None or theirs.gap(logits).largest > TOLERANCE:
            return None
        asked = work.options.model.preprocess.model_dump(exclude_none=True)
        return f"They fit with `model.preprocess` set to {json.dumps(asked | change)}."

    return _check(theirs, finite(outputs, "logits"), class_names, other_preprocessing)


def _in_order(expected: Expected, class_names: list[str], options: Options) -> _Theirs:
    """Find each class's column by its name or, if no column has a class's name, by its place."""
    columns, count = expected.columns, len(class_names)
    found = by_name(columns, class_names)
    places = {indices[0] - (count == 1): at for at, name in enumerate(columns) if len(indices := found[name]) == 1}
    if set(range(count)) <= places.keys():
        order = [places[index] for index in range(count)]
    elif len(columns) == count and all(at == index or count == 1 for index, at in places.items()):
        order = list(range(count))
    else:
        problem = f"have the columns {quote_some(columns)}, and the model has the classes {quote_some(class_names)}."
        raise invalid_table("expected", f"{problem} Give one column a class, {count:,} in all.")
    independent = count == 1 or options.model.task == "multi_label"
    return _Theirs(expected.values[:, order], expected.rounding[:, order], independent)


def _check(
    theirs: _Theirs, ours: Floats, class_names: list[str], other_preprocessing: Callable[[], str | None]
) -> ExpectedCheck:
    found = theirs.gap(ours)
    if found.largest > TOLERANCE:
        remedy = _other_reading(theirs, ours, class_names) or other_preprocessing()
        remedy = remedy or (
            "No usual change of preprocessing fits. Check that they are of this checkpoint, in evaluation mode and "
            "float32, and check `model.weights_key`, `model.head_activation` and `bit_depth`."
        )
        detail = (
            f"The model's outputs differ from `expected` by up to {min(found.largest, 9.99):.0%} of their spread, and "
            f"{TOLERANCE:.0%} is allowed. {remedy}"
        )
        raise UaceError("outputs_differ", detail, "expected")
    if not found.can_tell:
        raise invalid_table("expected", "have too few digits to check anything. Send logits, and do not round them.")
    return ExpectedCheck(images=len(ours), read_as=found.form, gap=found.largest)


def _other_reading(theirs: _Theirs, ours: Floats, class_names: list[str]) -> str | None:
    """Say so if the outputs fit under the other task, or with the classes in another order."""
    if len(class_names) == 1:
        fits = theirs.gap(-ours).largest <= TOLERANCE
        return (
            "They fit as those of the other class. The logit speaks for the class that it is named after."
            if fits
            else None
        )
    if replace(theirs, independent=not theirs.independent).gap(ours).largest <= TOLERANCE:
        return f"They fit with `model.task` set to `{'single_label' if theirs.independent else 'multi_label'}`."
    for form in (ours, expit(ours) if theirs.independent else softmax(ours, axis=1)):
        _, order = linear_sum_assignment(form.T @ theirs.values, maximize=True)
        if theirs.gap(ours[:, np.argsort(order)]).largest <= TOLERANCE:
            names = quote_some([class_names[at] for at in order], 10)
            return (
                f"They fit if the model's classes are in the order {names}. Correct `model.class_names`, or the header."
            )
    return None
