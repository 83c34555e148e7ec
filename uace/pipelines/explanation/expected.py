"""The check that the job reproduces `expected`, the user's own outputs. If not, it would explain a different model.

If the preprocessing is unknown, is partly guessed or does not reproduce them, the job searches for one that does.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, softmax

from uace.contract.model import ModelUsed, Preprocessing
from uace.contract.options import Options
from uace.contract.report import ExpectedCheck, Notice
from uace.errors import UaceError, quote_some
from uace.inputs.archive import Member
from uace.inputs.checkpoint import EXPORT
from uace.inputs.expected import Expected
from uace.inputs.image_names import match_names
from uace.inputs.label_matching import by_name
from uace.inputs.table import invalid_table
from uace.networks.cache import Cache
from uace.networks.classifiers.predictions import Predictions
from uace.networks.images.image_pass import read_images
from uace.pipelines.explanation.find_preprocessing import NoFit, find_preprocessing
from uace.pipelines.explanation.networks import finite
from uace.running.stages import Stages
from uace.running.work import Work
from uace.stats.columns import Floats
from uace.stats.same_outputs import TOLERANCE, Gap, gap

# The warnings about guesses that are dropped once the model's outputs match `expected`.
_CONFIRMED = {"preprocessing_assumed", "architecture_assumed", "weights_assumed", "head_assumed"}
_CHECK_THE_MODEL = (
    "Check that the outputs come from this checkpoint, in evaluation mode and float32, and check `model.weights_key`, "
    f"`model.head_activation` and `bit_depth`. {EXPORT}"
)


@dataclass(frozen=True)
class _UserOutputs:
    """The user's outputs, with a column for each logit."""

    values: Floats
    rounding: Floats
    independent: bool

    def rows(self, rows: Sequence[int]) -> "_UserOutputs":
        return replace(self, values=self.values[rows], rounding=self.rounding[rows])

    def gap(self, logits: Floats) -> Gap:
        return gap(logits, self.values, self.rounding, independent=self.independent)

    def gap_on(self, rows: Sequence[int], logits: Floats) -> Gap:
        return self.rows(rows).gap(logits)


def check_logits(
    expected: Expected, logits: Floats, images: Sequence[str], class_names: list[str], options: Options
) -> ExpectedCheck:
    ours = logits[match_names(expected.images, images, "activations")]
    return _check(_in_order(expected, class_names, options), ours, class_names, _CHECK_THE_MODEL)


def check_model(
    expected: Expected,
    model: Predictions,
    members: Sequence[Member],
    class_names: list[str],
    work: Work,
    stages: Stages,
) -> ExpectedCheck:
    """Check the model's outputs against `expected`. Any preprocessing found on the way is kept for the whole job."""
    listed = _listed(expected, members)
    outputs = read_images(listed, [model.reader], Cache.of(work), work.settings)
    if not outputs.names:
        raise invalid_table("expected", "list only unreadable images. List other images.")
    rows = [row for row, member in enumerate(listed) if member.name in outputs.names]
    listed = [listed[row] for row in rows]
    theirs = _in_order(expected, class_names, work.options).rows(rows)
    ours = finite(outputs, "logits")

    card = model.card
    first = theirs.gap(ours)
    if first.largest > TOLERANCE:
        needs_search = not _other_reading(theirs, ours, class_names)
    else:
        # A guess can match on these images and be wrong on others, so search to rule out the alternatives.
        is_partly_guessed = any(warning.code == "preprocessing_assumed" for warning in card.warnings)
        needs_search = first.can_tell and (is_partly_guessed or not card.is_preprocessing_known)
    if card.used.preprocess is None or not needs_search:
        return _check(theirs, ours, class_names, _CHECK_THE_MODEL)

    try:
        found = find_preprocessing(model, listed, theirs.gap_on, members, work, stages)
    except NoFit as failure:
        raise _outputs_differ(first, _remedy(failure.contradicting)) from None
    model.use_found_preprocessing(found)
    stages.share_preprocessing(found)
    ours = finite(read_images(listed, [model.reader], Cache.of(work), work.settings), "logits")
    return _check(theirs, ours, class_names, f"No common preprocessing reproduces all of them. {_CHECK_THE_MODEL}")


def _listed(expected: Expected, members: Sequence[Member]) -> list[Member]:
    return [members[at] for at in match_names(expected.images, [member.name for member in members], "dataset")]


def once_depth_confirmed(
    warnings: list[Notice], expected: Expected, members: Sequence[Member], work: Work
) -> list[Notice]:
    """Drop the `bit_depth_assumed` warning if `expected` includes, and so confirms, an image that it applies to."""
    kept = [warning for warning in warnings if warning.code != "bit_depth_assumed"]
    if kept == warnings:
        return warnings
    about_listed = read_images(_listed(expected, members), [], Cache.of(work), work.settings).warnings
    return kept if any(warning.code == "bit_depth_assumed" for warning in about_listed) else warnings


def once_confirmed(warnings: list[Notice]) -> list[Notice]:
    """Return the warnings about a model that still hold once its outputs have matched."""
    return [warning for warning in warnings if warning.code not in _CONFIRMED]


def after_replacing(warnings: list[Notice], before: ModelUsed, after: ModelUsed) -> list[Notice]:
    """If the search replaced a known preprocessing, warn of that, and drop the warnings about the old one."""
    if not before.preprocess_source or not after.preprocess or after.preprocess == before.preprocess:
        return warnings
    detail = (
        "The preprocessing that the model's file or architecture gives does not reproduce `expected`. The job ran "
        f"with the one that does: {json.dumps(after.preprocess.model_dump())}."
    )
    kept = [warning for warning in warnings if warning.code not in ("settings_recorded", "settings_unused")]
    return [*kept, Notice(code="preprocessing_found", detail=detail)]


def _in_order(expected: Expected, class_names: list[str], options: Options) -> _UserOutputs:
    """Put the columns in the model's class order: by name or, if no name contradicts it, by position."""
    columns, count = expected.columns, len(class_names)
    found = by_name(columns, class_names)
    places = {indices[0] - (count == 1): at for at, name in enumerate(columns) if len(indices := found[name]) == 1}
    if set(range(count)) <= places.keys():
        order = [places[index] for index in range(count)]
    elif len(columns) == count and all(at == index or count == 1 for index, at in places.items()):
        order = list(range(count))
    else:
        problem = f"have the columns {quote_some(columns)}, and the model has the classes {quote_some(class_names)}."
        raise invalid_table("expected", f"{problem} Give one column per class, {count:,} in all.")
    independent = count == 1 or options.model.task == "multi_label"
    return _UserOutputs(expected.values[:, order], expected.rounding[:, order], independent)


def _remedy(contradicting: Preprocessing | None) -> str:
    if contradicting:
        return (
            "Your `model.preprocess` does not reproduce them, and it is never changed automatically. They match if it "
            f"is set to {json.dumps(contradicting.model_dump())}."
        )
    return (
        "No common preprocessing reproduces them. If yours is unusual (for example, it uses your dataset's own mean), "
        f"give the values that you know in `model.preprocess`. {_CHECK_THE_MODEL}"
    )


def _outputs_differ(found: Gap, remedy: str) -> UaceError:
    detail = (
        f"The model's outputs differ from `expected` by up to {min(found.largest, 9.99):.0%} of their spread, and "
        f"only {TOLERANCE:.0%} is allowed. {remedy}"
    )
    return UaceError("outputs_differ", detail, "expected")


def _check(theirs: _UserOutputs, ours: Floats, class_names: list[str], remedy: str) -> ExpectedCheck:
    found = theirs.gap(ours)
    if found.largest > TOLERANCE:
        raise _outputs_differ(found, _other_reading(theirs, ours, class_names) or remedy)
    if not found.can_tell:
        raise invalid_table("expected", "have too few digits to check anything. Send logits, and do not round them.")
    return ExpectedCheck(images=len(ours), read_as=found.form, gap=found.largest)


def _other_reading(theirs: _UserOutputs, ours: Floats, class_names: list[str]) -> str | None:
    """Return a hint if the outputs would match with the other `model.task`, or with the classes in another order."""
    if len(class_names) == 1:
        if theirs.gap(-ours).largest <= TOLERANCE:
            return (
                "They match if they are read as outputs for the other class. A single logit is the score of the class "
                "that it is named after."
            )
        return None
    if replace(theirs, independent=not theirs.independent).gap(ours).largest <= TOLERANCE:
        return f"They match with `model.task` set to `{'single_label' if theirs.independent else 'multi_label'}`."
    for form in (ours, expit(ours) if theirs.independent else softmax(ours, axis=1)):
        _, order = linear_sum_assignment(form.T @ theirs.values, maximize=True)
        if theirs.gap(ours[:, np.argsort(order)]).largest <= TOLERANCE:
            names = quote_some([class_names[at] for at in order], 10)
            return (
                f"They match if the model's classes are in the order {names}. Correct `model.class_names`, or the "
                "header."
            )
    return None
