"""Corollary 1 and Proposition 3, numerically. No encoder: the activations are the paper's linear ones."""

import numpy as np
from scipy import stats

from benchmarks.shared import Setup, fit, table
from uace.methods.base import Probe
from uace.stats.columns import Floats, centre

TRIALS = 100
DIMENSIONS, IMAGES, SIGMA = 400, 300, 0.5


def _product(variant: str, x: Floats, y: Floats, activations: Floats) -> Floats:
    """The weights on `activations` that the service gives. They are scaled into a cosine's range."""
    scale = 0.1 / activations.std(axis=0)
    probe = Probe(x, y[:, None], activations * scale)
    return fit(variant, probe).mean[0] * probe.noisy.alignment * scale


def corollary_1(concepts: int) -> list[object]:
    """y = wᵀx. Concept 1 is w itself; the others have means orthogonal to w, and noise σ in their vectors."""
    wins = np.zeros(4)
    for seed in range(TRIALS):
        rng = np.random.default_rng(seed)
        x, means = rng.normal(size=(IMAGES, DIMENSIONS)), np.eye(DIMENSIONS, concepts)
        sigma = np.r_[0, np.full(concepts - 1, SIGMA)]
        vectors, y = means + sigma * rng.normal(size=means.shape), x[:, 0]
        weights = [
            vectors[0] / (means**2).sum(axis=0),
            np.linalg.lstsq(x @ vectors, y)[0],
            np.linalg.solve(means.T @ x.T @ x @ means + IMAGES * np.diag(sigma**2), means.T @ x.T @ y),
            _product("uace", x, y, x @ vectors),
        ]
        wins += [values.argmax() == 0 for values in weights]
    return [concepts, float(stats.norm.cdf(1 / SIGMA) ** (concepts - 1)), *(wins / TRIALS)]


def proposition_3(n: int) -> list[object]:
    """y = uᵀx, and two concepts that are almost all v: β₁ = 0.02 and β₂ = 0.01."""
    x = np.random.default_rng(0).normal(size=(n, 2))
    y, c = x[:, 0], centre(x @ np.array([[0.02, 0.01], [0.98, 0.99]]))
    weights = [
        np.linalg.lstsq(c, y)[0],
        np.linalg.solve(c.T @ c + n * np.eye(2), c.T @ y),
        *(_product(variant, x, y, c) for variant in ("uace, paper", "uace")),
    ]
    return [f"{n:,}", 1 / n, *(float(np.abs(values).max()) for values in weights)]


def run(setup: Setup) -> str:
    first = ["K", "Corollary's formula", "Proposition 2's estimator", "Least squares", "Equation 1, σ known", "uace"]
    second = ["N", "Bound, 1/(Nλ)", "Least squares", "Equation 1, λ = 1 an image", "uace, paper", "uace"]
    return "\n".join(
        [
            f"Corollary 1: how often the one relevant concept comes first, over {TRIALS} trials with σ = {SIGMA}.\n",
            table(first, [corollary_1(concepts) for concepts in (2, 10, 50, 200)]),
            "Proposition 3: the larger weight of two nearly irrelevant concepts, which should be near zero.\n",
            table(second, [proposition_3(n) for n in (100, 1000, 10_000)], 4),
        ]
    )
