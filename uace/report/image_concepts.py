"""One probe image's Shapley values for concepts, under one of a job's surrogates, and local tests of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from uace.contract.attributions import ClassConcepts, ConceptValue, ImageConcepts, LocalTest
from uace.contract.methods import NonlinearMethod
from uace.contract.report import Z95
from uace.errors import UaceError
from uace.inputs.image_names import find_images
from uace.names import find_concepts
from uace.results.classes import find_classes
from uace.results.finished import NUMBERS_A_READ, FinishedJob
from uace.results.records import ClassColumns, or_none
from uace.shapley.fitted import Fitted
from uace.shapley.gaussian import conditional_values
from uace.stats import betting
from uace.stats.columns import Floats, blocks, centre, standardise
from uace.stats.separation import present_by_annotation

LEADING = 10
LEVEL = 0.05
_MOST_NAMED = 12


@dataclass(frozen=True)
class Question:
    classes: Sequence[str]
    class_indices: Sequence[int]
    concepts: Sequence[str]
    game: Literal["marginal", "conditional"]
    top: int | None
    test: bool
    given: Sequence[str]
    surrogate: Literal["uace", NonlinearMethod] = "uace"


@dataclass(frozen=True)
class _Decomposition:
    """A surrogate's prediction for one image and class, as the sum of a base and each concept's value."""

    base_value: float
    values: Floats
    """In the marginal game, (K,)."""
    margins: Floats
    """Half of each value's credible interval, or NaN."""
    each_image: Floats | None = None
    """A linear surrogate's centred prediction for every image, (N,)."""


def explain_image(job: FinishedJob, name: str, question: Question) -> ImageConcepts:
    (row,) = find_images([name], job.images, "name", code="not_found")
    target = job.summary.provenance.options["target"]
    step = max(1, NUMBERS_A_READ // len(job.images))
    named = find_concepts(question.concepts, job.concepts, "concept")
    if len(named) > _MOST_NAMED and (question.test or question.game == "conditional"):
        raise UaceError(
            "invalid_parameter", f"This request takes at most {_MOST_NAMED} concepts. Name fewer.", "concept"
        )
    indices = find_classes(question.classes, question.class_indices, job.summary.classes)
    if not indices:
        reported = list(job.summary.classes)
        logits = np.concatenate([job.targets(reported[some], "logit")[row] for some in blocks(len(reported), step)])
        indices = [reported[logits.argmax()]]

    entries = job.classes(job.method(question.surrogate), indices)
    method = question.surrogate
    if method != "uace" and question.game == "conditional":
        raise UaceError("invalid_parameter", "The conditional game needs the linear `surrogate`, `uace`.", "game")
    splits = _linear(job, entries, row, step) if method == "uace" else _nonlinear(job, method, indices, row)

    classes = []
    for entry, split in zip(entries, splits, strict=True):
        y = job.targets([entry.class_index], target)
        values = _values(job, split, row, named, question) if split else []
        base_value, total = (split.base_value, split.values.sum()) if split else (y.mean(), 0)
        classes.append(
            ClassConcepts(
                index=entry.class_index,
                name=job.summary.classes[entry.class_index],
                explained=entry.explained,
                base_value=base_value,
                output=y[row, 0],
                values=values,
                other_concepts=total - sum(value.value for value in values),
                unexplained=y[row, 0] - base_value - total,
                tests=_tests(job, y, row, named, question.given, step) if question.test else None,
            )
        )
    return ImageConcepts(
        id=job.id, name=job.images[row], surrogate=method, game=question.game, target=target, classes=classes
    )


def _linear(job: FinishedJob, entries: list[ClassColumns], row: int, step: int) -> Iterator[_Decomposition | None]:
    """Yield each class's Shapley values under U-ACE's linear model: weight × (the image's activation − the mean).

    This is the marginal game. The margins come from the uncertainty of the weights.
    """
    alignment = job.alignments()
    weights = np.array([e.mean for e in entries]).T
    shift = np.empty(len(alignment))
    predicted = np.zeros((len(job.images), len(entries)))
    for some in blocks(len(shift), step):
        activations = centre(job.values(range(len(shift))[some], set())) * alignment[some]
        shift[some] = activations[row]
        predicted += activations @ weights[some]
    for entry, each_image in zip(entries, predicted.T, strict=True):
        if entry.variance is None:
            yield None
            continue
        mean = job.targets([entry.class_index], job.summary.provenance.options["target"]).mean()
        yield _Decomposition(mean, entry.mean * shift, Z95 * np.sqrt(entry.variance) * np.abs(shift), each_image)


def _nonlinear(
    job: FinishedJob, method: NonlinearMethod, indices: list[int], row: int
) -> Iterator[_Decomposition | None]:
    stored = job.stored_columns(method, indices)
    for index in indices:
        if index not in stored:
            yield None
            continue
        fitted = Fitted.from_bytes(method, stored[index].tobytes())
        values = np.zeros(len(job.concepts))
        values[fitted.concepts] = fitted.model.values(job.values(fitted.concepts.tolist(), set())[[row]])[0]
        yield _Decomposition(fitted.model.base_value, values, np.full_like(values, np.nan))


def _values(
    job: FinishedJob, split: _Decomposition, row: int, named: list[int], question: Question
) -> list[ConceptValue]:
    """Return one image's Shapley value of each concept to show, for one class, the largest in size first."""
    values = split.values.copy()
    margins = split.margins.copy()
    shown = named or np.argsort(-np.abs(values), kind="stable").tolist()
    if split.each_image is None:
        shown = named or [at for at in shown if values[at]]  # The model has only the leading concepts.
    elif question.game == "conditional":
        shown = named or shown[:LEADING]
        values[shown] = conditional_values(job.values(shown, set()), split.each_image, row)
        margins[shown] = np.nan
    listed = sorted(shown, key=lambda at: -abs(values[at]))[: question.top]
    own = job.stored_columns(job.source, listed)
    marks = job.stored_columns("annotation", listed)
    return [
        ConceptValue(
            concept=job.concepts[at],
            value=values[at] + 0.0,
            credible_interval=None if np.isnan(margins[at]) else (values[at] - margins[at], values[at] + margins[at]),
            shown="more" if own[at][row] > own[at].mean() else "less",
            present=present_by_annotation(marks[at])[row] if at in marks else None,
        )
        for at in listed
    ]


def _tests(job: FinishedJob, y: Floats, row: int, named: list[int], given: Sequence[str], step: int) -> list[LocalTest]:
    conditions = find_concepts(given, job.concepts, "given")
    rng = np.random.default_rng(job.summary.provenance.options["seed"])
    independent = job.clusters.one_each(job.summary.provenance.options["seed"])
    others = rng.permutation(independent[job.clusters.numbers[independent] != job.clusters.numbers[row]])
    tested = [at for at in named if at not in conditions]
    if not named:
        # The job's weights were fitted on every image, so choose concepts on one half and test them on the other.
        picking, others = np.array_split(others, 2)
        strength = np.empty(len(job.concepts))
        for some in blocks(len(strength), step):
            x = standardise(job.values(range(len(strength))[some], set()))
            strength[some] = betting.local_strength(y, x, row, picking)
        tested = [at for at in np.argsort(-strength, kind="stable").tolist() if at not in conditions][:LEADING]
    if not tested or len(others) < 2 * betting.IMAGES_A_CONDITION * len(conditions):
        detail = (
            "`given` has too many concepts. It must leave one to test, and may have one for every 20 of the "
            f"{len(others)} other images."
        )
        raise UaceError("invalid_parameter", detail, "given")
    rows = np.append(row, others)
    values = job.values([*tested, *conditions], set())[rows]
    wealth = betting.x_skit(y[rows], values[:, : len(tested)], values[:, len(tested) :], rng)
    columns = zip(
        tested, wealth.e_value, wealth.p_value, wealth.rejection_time(LEVEL), wealth.discoveries(LEVEL), strict=True
    )
    return [
        LocalTest.model_validate(
            {
                "concept": job.concepts[at],
                "e_value": e,
                "p_value": p,
                "rejection_time": or_none(time),
                "significant": bool(found),
            }
        )
        for at, e, p, time, found in sorted(columns, key=lambda test: -test[1])
    ]
