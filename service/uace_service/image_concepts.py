"""One probe image's Shapley values for concepts, under a job's U-ACE surrogate, and local tests of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from uace.contract.attributions import ClassConcepts, ConceptValue, ImageConcepts, LocalTest
from uace.contract.report import Z95
from uace.errors import UaceError
from uace.names import find_concepts
from uace.shapley.gaussian import conditional_values
from uace.stats import betting
from uace.stats.columns import Floats, blocks, centre, standardise
from uace_service.classes import find_classes
from uace_service.finished import FinishedJob
from uace_service.formats.image_names import find_images
from uace_service.results import ClassColumns, or_none

LEADING = 10
LEVEL = 0.05
_MOST_NAMED = 12
_NUMBERS_A_READ = 2_000_000


@dataclass(frozen=True)
class Question:
    classes: Sequence[str]
    class_indices: Sequence[int]
    concepts: Sequence[str]
    game: Literal["marginal", "conditional"]
    top: int | None
    test: bool
    given: Sequence[str]


def explain_image(job: FinishedJob, name: str, question: Question) -> ImageConcepts:
    (row,) = find_images([name], job.images, "name", code="not_found")
    target, step = job.summary.provenance.options["target"], max(1, _NUMBERS_A_READ // len(job.images))
    named = find_concepts(question.concepts, job.concepts, "concept")
    if len(named) > _MOST_NAMED and (question.test or question.game == "conditional"):
        raise UaceError("invalid_parameter", f"Name {_MOST_NAMED} concepts at most for this.", "concept")
    indices = find_classes(question.classes, question.class_indices, job.summary.classes)
    if not indices:
        reported = list(job.summary.classes)
        logits = np.concatenate([job.targets(reported[some], "logit")[row] for some in blocks(len(reported), step)])
        indices = [reported[logits.argmax()]]

    entries = job.classes(job.method("uace"), indices)
    alignment, weights = job.alignments(), np.array([e.mean for e in entries]).T
    shift, predicted = np.empty(len(alignment)), np.zeros((len(job.images), len(entries)))
    for some in blocks(len(shift), step):
        activations = centre(job.values(range(len(shift))[some], set())) * alignment[some]
        shift[some] = activations[row]
        predicted += activations @ weights[some]

    classes = []
    for entry, surrogate in zip(entries, predicted.T, strict=True):
        y = job.targets([entry.class_index], target)
        values = _values(job, entry, shift, surrogate, row, named, question) if entry.explained else []
        classes.append(
            ClassConcepts(
                index=entry.class_index,
                name=job.summary.classes[entry.class_index],
                explained=entry.explained,
                base_value=y.mean(),
                output=y[row, 0],
                values=values,
                other_concepts=surrogate[row] - sum(value.value for value in values),
                unexplained=y[row, 0] - y.mean() - surrogate[row],
                tests=_tests(job, y, row, named, question.given, step) if question.test else None,
            )
        )
    return ImageConcepts(id=job.id, name=job.images[row], game=question.game, target=target, classes=classes)


def _values(
    job: FinishedJob,
    entry: ClassColumns,
    shift: Floats,
    surrogate: Floats,
    row: int,
    named: list[int],
    question: Question,
) -> list[ConceptValue]:
    """Return one image's Shapley value of each concept to show, for one class, the largest in size first.

    The surrogate is linear, so in the marginal game φₖ = μₖ(mₖ − m̄ₖ), with the weight's own uncertainty.
    """
    assert entry.variance is not None
    values, margins = entry.mean * shift, Z95 * np.sqrt(entry.variance) * np.abs(shift)
    shown = named or np.argsort(-np.abs(values), kind="stable").tolist()
    if question.game == "conditional":
        shown = named or shown[:LEADING]
        values[shown], margins[shown] = conditional_values(job.values(shown, set()), surrogate, row), np.nan
    listed = sorted(shown, key=lambda at: -abs(values[at]))[: question.top]
    own, marks = job.stored_columns(job.source, listed), job.stored_columns("annotation", listed)
    return [
        ConceptValue(
            concept=job.concepts[at],
            value=values[at] + 0.0,
            credible_interval=None if np.isnan(margins[at]) else (values[at] - margins[at], values[at] + margins[at]),
            shown="more" if own[at][row] > own[at].mean() else "less",
            present=marks[at][row] >= 0.5 if at in marks else None,
        )
        for at in listed
    ]


def _tests(job: FinishedJob, y: Floats, row: int, named: list[int], given: Sequence[str], step: int) -> list[LocalTest]:
    conditions = find_concepts(given, job.concepts, "given")
    rng = np.random.default_rng(job.summary.provenance.options["seed"])
    others, tested = rng.permutation(np.delete(np.arange(len(y)), row)), [at for at in named if at not in conditions]
    if not named:
        # The job's weights have seen every image, so the choice is made afresh on one half.
        picking, others = np.array_split(others, 2)
        strength = np.empty(len(job.concepts))
        for some in blocks(len(strength), step):
            x = standardise(job.values(range(len(strength))[some], set()))
            strength[some] = betting.local_strength(y, x, row, picking)
        tested = [at for at in np.argsort(-strength, kind="stable").tolist() if at not in conditions][:LEADING]
    if not tested or len(others) < 2 * betting.IMAGES_A_CONDITION * len(conditions):
        detail = f"`given` must leave a concept to test, and {len(others)} images allow one in it for each twenty."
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
