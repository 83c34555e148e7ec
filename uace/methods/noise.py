"""Alternative estimates of each concept activation's noise, (N, K), from the paper's Appendix G.1."""

import numpy as np

from uace.methods.alignment import projection
from uace.methods.base import Probe
from uace.stats.columns import Floats, centre, standardise, varies

SAMPLES = 20


def monte_carlo(probe: Probe) -> Floats:
    """Return each activation's standard deviation, (N, K), over concept vectors fitted on random halves."""
    rng = np.random.default_rng(probe.seed)
    features = centre(probe.features)
    total, squares = np.zeros((2, *probe.similarities.shape))
    for _ in range(SAMPLES):
        half = rng.permutation(len(probe))[: max(2, len(probe) // 2)]
        vectors = projection(features[half], probe.similarities[half], probe.noisy.strengths)
        # Rescale first. Ridge shrinks the vector of a concept that is not encoded, so it would seem to have low noise.
        activations = standardise(features @ vectors) * probe.similarities.std(axis=0)
        total += activations
        squares += activations**2
    return np.sqrt(np.maximum(squares - total**2 / SAMPLES, 0) / (SAMPLES - 1))


def estimate_noise(probe: Probe, kind: str) -> Floats:
    """Return each activation's noise, (N, K), by `monte_carlo` or `distribution_fit`, as `kind` says."""
    if kind == "monte_carlo":
        s = monte_carlo(probe)
    else:
        from uace.methods.noise_pyro import distribution_fit  # Imported late, because it imports torch.

        s = distribution_fit(probe)
    # A constant concept has no measured spread. That means no information, so give it the largest noise.
    return np.where(varies(probe.similarities) & s.any(axis=0), s, s.mean(axis=0).max() or 1.0)
