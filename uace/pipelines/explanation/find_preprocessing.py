"""Finding the one preprocessing that reproduces `expected`. torch is imported only if the cache lacks the answer."""

import json
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from uace.contract.model import ModelOptions, Preprocess, Preprocessing
from uace.errors import UaceError
from uace.inputs.archive import Member
from uace.inputs.table import invalid_table
from uace.limits import Limits
from uace.networks.cache import Cache, digest
from uace.networks.classifiers.predictions import Predictions
from uace.networks.images.variety import varied_pictures
from uace.running.stages import Stages
from uace.running.work import Work
from uace.stats.columns import Floats
from uace.stats.same_outputs import TOLERANCE, Gap

GapOn = Callable[[Sequence[int], Floats], Gap]
"""A function that compares logits with the given rows of `expected`."""
# With fewer images, one of the many preprocessings that are tried could fit by chance.
_IMAGES_SEARCHED = 4
_IMAGES_COMPARED = 12
# Two preprocessings that both match may differ by twice the tolerance.
_ALIKE = 2 * TOLERANCE


class NoFit(Exception):
    """No preprocessing that agrees with the options reproduces `expected`."""

    def __init__(self, contradicting: Preprocessing | None) -> None:
        self.contradicting = contradicting
        """A preprocessing that matches but contradicts `model.preprocess`, if there is one."""


def find_preprocessing(
    model: Predictions, listed: Sequence[Member], gap_on: GapOn, probe: Sequence[Member], work: Work, stages: Stages
) -> Preprocessing:
    """Return the preprocessing with which the `listed` images give `expected`, and cache it for a resumed job."""
    options = work.options
    question = [work.inputs["expected"], work.inputs["dataset"], options.bit_depth, options.model.class_names]
    cached = Cache.of(work).lookup("classifiers", [model.reader.identity, question], [digest(b"")])
    if not cached.known.all():
        found = _search(model, listed, gap_on, probe, work, stages)
        cached.add([0], {"preprocess": np.array([found.model_dump_json().encode()])})
        cached.save()
    return Preprocessing.model_validate_json(bytes(cached.arrays["preprocess"][0]))


def _search(
    model: Predictions, listed: Sequence[Member], gap_on: GapOn, probe: Sequence[Member], work: Work, stages: Stages
) -> Preprocessing:
    from uace.networks.classifiers.preprocessing_search import PreprocessingSearch, as_good_as_the_best, logits_with

    by_row = varied_pictures(listed, _IMAGES_COMPARED, work.settings)
    rows = list(by_row)
    pictures = list(by_row.values())
    gap_on_few = partial(gap_on, rows[:_IMAGES_SEARCHED])
    search = PreprocessingSearch(model.classifier, pictures[:_IMAGES_SEARCHED], gap_on_few, partial(stages, "model"))

    def fitting(fixed: set[str]) -> list[Preprocessing]:
        candidates = search.candidates(fixed)
        outputs = [logits_with(model.classifier, candidate, pictures) for candidate in candidates]
        gaps = [None if logits is None else gap_on(rows, logits) for logits in outputs]
        return [candidates[at] for at in as_good_as_the_best(gaps)]

    fixed = _stated_keys(work.options.model)
    found = fitting(fixed)
    if not found:
        contradicting = fitting(set()) if fixed else []
        raise NoFit(contradicting[0] if contradicting else None)
    if len(pictures) < _IMAGES_SEARCHED:
        problem = f"have {len(pictures)} usable image(s), and finding the preprocessing needs {_IMAGES_SEARCHED}."
        raise invalid_table("expected", f"{problem} List about ten.")
    best = found[0]
    # Another rounding moves some pictures by one pixel. That is too little to ask the user for more outputs.
    if rivals := [other for other in found[1:] if other.rounding == best.rounding]:
        _check_alike(model, best, rivals, probe, work.settings)
    return best


def _stated_keys(options: ModelOptions) -> set[str]:
    """Return the preprocessing keys that the user has set, which the search must not change."""
    if options.preprocess == "architecture":
        return set(Preprocess.model_fields)
    keys = set(options.stated_preprocess.model_dump(exclude_none=True))
    if keys & {"pixel_range", "mean", "std"}:
        keys |= {"pixel_range", "mean", "std"}  # These three are only meaningful together.
    return keys


def _check_alike(
    model: Predictions, best: Preprocessing, rivals: list[Preprocessing], probe: Sequence[Member], limits: Limits
) -> None:
    """Raise if the preprocessings that match `expected` disagree on other images, as crops may on non-square ones."""
    from uace.networks.classifiers.preprocessing_search import logits_with

    by_position = varied_pictures(probe, _IMAGES_COMPARED, limits)
    pictures = list(by_position.values())
    reference = logits_with(model.classifier, best, pictures)
    for rival in rivals:
        logits = logits_with(model.classifier, rival, pictures)
        if reference is None or logits is None:
            continue
        distances = np.abs(logits - reference).max(axis=1)
        if distances.max() <= _ALIKE * np.ptp(reference):
            continue
        keys = [key for key in Preprocessing.model_fields if getattr(best, key) != getattr(rival, key)]
        first, second = (json.dumps({key: getattr(one, key) for key in keys}) for one in (best, rival))
        image = probe[list(by_position)[distances.argmax()]].name
        detail = (
            f"Two preprocessing settings reproduce `expected`, one with {first} and one with {second}, but they give "
            f"different outputs for other images. Add {image!r} to `expected`, or state which is yours in "
            "`model.preprocess`."
        )
        raise UaceError("preprocessing_ambiguous", detail, "expected")
