"""Training a surrogate or an explainer on the `background` images, and evaluating it on held-out ones."""

from collections.abc import Callable, Iterator

import numpy as np

from uace.contract.attributions import ExplainerFit, SurrogateFit
from uace.pipelines.attribution.explainer import Explainer, TrainingExample, train
from uace.pipelines.attribution.gradient_maps import gradient_maps
from uace.pipelines.attribution.masking import MaskedImage
from uace.results.records import or_none
from uace.shapley import amortised, surrogate
from uace.shapley.kernel import kernel
from uace.shapley.surrogate import MaskedExamples, Surrogate

# A function that returns the image at an index of the shuffled `background`.
Images = Callable[[int], MaskedImage]
_LIKELIEST_CLASSES = 3
# The limit on masked examples. The fit holds about 14 copies of their features in memory.
_MOST_EXAMPLES = 8192


def fit_surrogate(images: Images, count: int, budget: int, rng: np.random.Generator) -> tuple[Surrogate, SurrogateFit]:
    """Fit the surrogate. An eighth of the images tune the ridge strength, and another eighth measure the error.

    The error is over all logits. On the unmasked image's top logit alone, a prediction that is biased upwards would
    score better than the true expectation.
    """
    features, shown, lacking = [], [], []
    budget = min(budget, _MOST_EXAMPLES)
    for image in map(images, range(count)):
        coalitions = surrogate.coalitions(image.players, budget // count, rng)
        features.append(image.masked(coalitions, image.fills)[0][:, 0])
        shown.append(coalitions.mean(axis=1))
        lacking.append(image.whole[0] - features[-1])
    examples = MaskedExamples(*map(np.concatenate, (features, shown, lacking)))
    spared = count // 8
    owner = np.arange(count).repeat(budget // count)
    head = image.setup.network.head_weight.double().numpy()
    is_held_out, is_learnt = owner < spared, owner >= 2 * spared
    found = Surrogate.fit(examples.take(is_learnt), examples.take(~is_held_out & ~is_learnt), head)

    held_out = examples.take(is_held_out)
    missed = held_out.lacking - found.correction(held_out.features, held_out.shown)
    error, plain = (np.sqrt(np.mean((part @ head.T) ** 2)) for part in (missed, held_out.lacking))
    return found, SurrogateFit(images=count - spared, held_out_images=spared, error=error, masking_error=plain)


def training_examples(
    images: Iterator[MaskedImage], groups: int, rng: np.random.Generator
) -> Iterator[tuple[TrainingExample, int]]:
    """Yield each image's training example, for its top classes and one random other, with the model calls it took."""
    for image in images:
        order = np.argsort(-image.whole[1], kind="stable").tolist()
        classes = order[:_LIKELIEST_CLASSES] + rng.permutation(order[_LIKELIEST_CLASSES:])[:1].tolist()
        example = TrainingExample(gradient_maps(image, classes), *amortised.equations(image.game(classes), groups, rng))
        yield example, image.calls


def fit_explainer(images: Images, count: int, budget: int, rng: np.random.Generator) -> tuple[Explainer, ExplainerFit]:
    """Train the explainer, and compare it with KernelSHAP on the last few images. The first may also be mask fills."""
    checked, group = amortised.CHECKED_IMAGES, 2 * amortised.PAIRS_A_GROUP
    learnt = min(count - checked, budget // group)
    examples = list(training_examples(map(images, range(learnt)), budget // group // learnt, rng))
    explainer = train([example for example, _ in examples], rng)
    calls = sum(calls for _, calls in examples)
    maps, references = [], []
    for image in map(images, range(count - checked, count)):
        classes = [int(image.whole[1].argmax())]
        maps.append(explainer.values(gradient_maps(image, classes))[:, 0])
        references.append(
            kernel(image.game(classes), budget=amortised.check_budget(image.players), tolerance=0, rng=rng)
        )
        calls += image.calls
    correlation, error, kernel_error = map(or_none, amortised.agreement(np.array(maps), references))
    return explainer, ExplainerFit(
        images=learnt,
        held_out_images=checked,
        model_calls=calls,
        correlation=correlation,
        error=error,
        kernel_error=kernel_error,
    )
