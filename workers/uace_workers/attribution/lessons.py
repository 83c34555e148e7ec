"""Teaching a surrogate or an explainer on the `background` images, and checking it on some that it did not see."""

from collections.abc import Callable, Iterator

import numpy as np

from uace.contract.attributions import ExplainerFit, SurrogateFit
from uace.shapley import amortised, surrogate
from uace.shapley.kernel import kernel
from uace.shapley.surrogate import Examples, Surrogate
from uace_service.results import or_none
from uace_workers.attribution.clues import clues
from uace_workers.attribution.explainer import Explainer, Lesson, train
from uace_workers.attribution.hiding import Hiding

# The image at a place in the shuffled `background`.
Images = Callable[[int], Hiding]
_LIKELIEST_CLASSES = 3
# The fit holds about 14 copies of their features.
_MOST_EXAMPLES = 8192


def teach_surrogate(
    images: Images, count: int, budget: int, rng: np.random.Generator
) -> tuple[Surrogate, SurrogateFit]:
    """An eighth of the images choose the ridge's strength, and another eighth measure the error.

    That is taken over all logits. On the whole image's highest alone, any guess that runs high would beat the truth.
    """
    features, shown, lacking = [], [], []
    budget = min(budget, _MOST_EXAMPLES)
    for image in map(images, range(count)):
        coalitions = surrogate.coalitions(image.players, budget // count, rng)
        features.append(image.masked(coalitions, image.fills)[0][:, 0])
        shown.append(coalitions.mean(axis=1))
        lacking.append(image.whole[0] - features[-1])
    examples, spared = Examples(*map(np.concatenate, (features, shown, lacking))), count // 8
    owner, head = np.arange(count).repeat(budget // count), image.rules.network.head_weight.double().numpy()
    is_held_out, is_learnt = owner < spared, owner >= 2 * spared
    found = Surrogate.fit(examples.take(is_learnt), examples.take(~is_held_out & ~is_learnt), head)

    held_out = examples.take(is_held_out)
    missed = held_out.lacking - found.correction(held_out.features, held_out.shown)
    error, plain = (np.sqrt(np.mean((part @ head.T) ** 2)) for part in (missed, held_out.lacking))
    return found, SurrogateFit(images=count - spared, held_out_images=spared, error=error, masking_error=plain)


def lessons(images: Iterator[Hiding], groups: int, rng: np.random.Generator) -> Iterator[tuple[Lesson, int]]:
    """Yield each image's lesson, for its likeliest classes and one other, with the model calls that it took."""
    for image in images:
        order = np.argsort(-image.whole[1], kind="stable").tolist()
        classes = order[:_LIKELIEST_CLASSES] + rng.permutation(order[_LIKELIEST_CLASSES:])[:1].tolist()
        yield Lesson(clues(image, classes), *amortised.equations(image.game(classes), groups, rng)), image.calls


def teach_explainer(
    images: Images, count: int, budget: int, rng: np.random.Generator
) -> tuple[Explainer, ExplainerFit]:
    """The last few images are kept for the check against `kernel`, since the first may be the game's fills."""
    checked, group = amortised.CHECKED_IMAGES, 2 * amortised.PAIRS_A_GROUP
    learnt = min(count - checked, budget // group)
    taught = list(lessons(map(images, range(learnt)), budget // group // learnt, rng))
    explainer, calls = train([lesson for lesson, _ in taught], rng), sum(calls for _, calls in taught)
    maps, references = [], []
    for image in map(images, range(count - checked, count)):
        classes = [int(image.whole[1].argmax())]
        maps.append(explainer.values(clues(image, classes))[:, 0])
        references.append(
            kernel(image.game(classes), budget=amortised.check_budget(image.players), tolerance=0, rng=rng)
        )
        calls += image.calls
    correlation, error, kernel_error = map(or_none, amortised.nearness(np.array(maps), references))
    return explainer, ExplainerFit(
        images=learnt,
        held_out_images=checked,
        model_calls=calls,
        correlation=correlation,
        error=error,
        kernel_error=kernel_error,
    )
