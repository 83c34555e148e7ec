"""TCAV: how often a step towards a concept raises a class's logit, tested against random concepts."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import stats

from uace.contract.methods import TcavOptions
from uace.methods.base import Estimate, Probe
from uace.methods.ridge import Ridge
from uace.stats.columns import Flags, Floats, Indices, centre, varies
from uace.stats.separation import present_by_annotation

MOST_EXAMPLES = 50
FEWEST_EXAMPLES = 3
LEVEL = 0.05
# Maps (R, P) unit concept vectors to the TCAV scores and the mean cosines with the gradients, both (R, L).
Sensitivity = Callable[[Floats], tuple[Floats, Floats]]


def concept_vectors(outputs: Floats, positives: Indices, negatives: Indices) -> Floats:
    """Fit R ridge classifiers on a layer's (N, P) outputs, and return their unit normals, (R, P).

    `positives` and `negatives` are (R, n): for each classifier, the rows with the concept and those without.
    """
    examples = outputs[np.hstack([positives, negatives])]
    examples -= examples.mean(axis=1, keepdims=True)
    gram = examples @ examples.mT
    size = gram.shape[1]
    strength = np.trace(gram, axis1=1, axis2=2)[:, None, None] / size + np.finfo(float).tiny ** 0.5
    labels = np.repeat([1.0, -1.0], size // 2)
    return _unit((np.linalg.solve(gram + strength * np.eye(size), labels)[:, None] @ examples)[:, 0])


def _unit(rows: Floats) -> Floats:
    length = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(length > 0, length, 1)


def _space(probe: Probe) -> tuple[Floats, Sensitivity, Flags]:
    """Return the layer's outputs, a function for each class's sensitivity there, and which classes have one."""
    if probe.layer is None:
        assert probe.head_weight is not None
        # The gradient is the same for every image, so each vector scores 0 or 1.
        head = probe.head_weight - probe.head_weight.mean(axis=0) if probe.centre_logits else probe.head_weight
        directions = _unit(head).T

        def at_the_head(vectors: Floats) -> tuple[Floats, Floats]:
            cosines = vectors @ directions
            return (cosines > 0).astype(float), cosines

        return probe.features, at_the_head, np.abs(head).max(axis=1) > 0

    outputs, gradients = probe.layer.outputs, _unit(probe.layer.gradients)
    if outputs.shape[1] > len(outputs):
        # Concept vectors lie in the span of the outputs, so projecting onto it is cheaper and changes nothing.
        basis = Ridge(centre(outputs)).v
        outputs, gradients = outputs @ basis, gradients @ basis
    counts = probe.predicted.sum(axis=0)
    average = probe.predicted / np.maximum(counts, 1)

    def at_a_layer(vectors: Floats) -> tuple[Floats, Floats]:
        cosines = vectors @ gradients.T
        return (cosines > 0) @ average, cosines @ average

    return outputs, at_a_layer, counts > 0


def _examples(probe: Probe, concept: int) -> tuple[Indices, Indices]:
    """Return the rows with and without a concept: by annotation, or else the most and the least similar tenth."""
    if probe.annotations is not None:
        present = present_by_annotation(probe.annotations[:, concept])
        return np.flatnonzero(present), np.flatnonzero(~present)
    values = probe.similarities[:, concept]
    order = np.argsort(values, kind="stable")
    count = min(max(len(order) // 10, FEWEST_EXAMPLES), len(order) // 2) if varies(values[:, None])[0] else 0
    return order[len(order) - count :], order[:count]


def estimate(probe: Probe, options: TcavOptions) -> Estimate:
    outputs, sensitivity, explained = _space(probe)

    def repeat(positives: Indices, negatives: Indices) -> tuple[Floats, Floats]:
        # Seeded by the examples, so that a concept's result does not depend on the rest of the list.
        rng = np.random.default_rng([probe.seed, int(positives.sum())])
        shape = (options.repeats, min(len(positives), len(negatives), MOST_EXAMPLES))
        return sensitivity(concept_vectors(outputs, rng.choice(positives, shape), rng.choice(negatives, shape)))

    @cache
    def chance(positives: int, negatives: int) -> tuple[Floats, Floats]:
        """Return the null distribution of the mean cosine, as its mean and predictive standard deviation.

        Repeats of one concept share its examples, so their spread would understate chance. Each random concept
        therefore gets its own random examples, in these numbers, and is then repeated in the same way.
        """
        rng = np.random.default_rng([probe.seed, positives, negatives])
        orders = (rng.permutation(len(outputs)) for _ in range(options.random_concepts))
        draws = np.array([repeat(order[:positives], order[-negatives:])[1].mean(axis=0) for order in orders])
        spread = draws.std(axis=0, ddof=1) * np.sqrt(1 + 1 / len(draws))
        return draws.mean(axis=0), np.where(spread > 0, spread, np.inf)

    shape = (probe.logits.shape[1], probe.similarities.shape[1])
    mean = np.full(shape, 0.5)
    variance = np.full(shape, np.nan)
    score = np.zeros(shape)
    for concept in range(shape[1]):
        positives, negatives = _examples(probe, concept)
        if min(len(positives), len(negatives)) >= FEWEST_EXAMPLES:
            shares, cosines = repeat(positives, negatives)
            expected, spread = chance(_coarse(len(positives)), _coarse(len(negatives)))
            mean[:, concept] = shares.mean(axis=0)
            variance[:, concept] = shares.var(axis=0, ddof=1)
            score[:, concept] = (cosines.mean(axis=0) - expected) / spread

    # Bonferroni correction over the concepts of one class.
    p_value = np.minimum(1, 2 * stats.t.sf(np.abs(score), options.random_concepts - 1) * shape[1])
    p_value[np.isnan(variance) | ~explained[:, None]] = np.nan
    return Estimate(
        mean=mean * explained[:, None],
        score=score,
        explained=explained,
        fidelity=None,
        variance=variance,
        selected=p_value < LEVEL,
        significant=p_value < LEVEL,
        p_value=p_value,
        from_annotations=probe.annotations is not None,
    )


def _coarse(count: int) -> int:
    """Round a count down to its two leading bits, so that concepts of similar size share a null distribution."""
    shift = max(0, count.bit_length() - 2)
    return count >> shift << shift
