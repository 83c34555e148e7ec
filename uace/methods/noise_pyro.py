"""Appendix G.1's distribution fit: a normal whose mean and deviation are linear in the features."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch

from uace.methods.base import Probe
from uace.methods.ridge import Ridge
from uace.stats.columns import Floats, centre, standardise

STEPS = 150
KL_WEIGHT = 0.1
MOST_COMPONENTS = 64


def distribution_fit(probe: Probe) -> Floats:
    """Fit each activation's standard deviation σₖ(x), (N, K), by maximum likelihood with a KL penalty towards N(0, 1).

    The fit uses the features' leading principal components, at most one for every ten images. With all of them the mean
    would interpolate a small probe set, and every standard deviation would go to zero.
    """
    n, concepts = probe.similarities.shape
    leading = Ridge(centre(probe.features)).u()[:, -max(1, min(MOST_COMPONENTS, n // 10)) :]
    x = torch.tensor(np.column_stack([leading * np.sqrt(n), np.ones(n)]), dtype=torch.float32)
    observed = torch.tensor(standardise(probe.similarities), dtype=torch.float32)

    def normal() -> dist.Normal:
        p = pyro.param("p", lambda: x.T @ observed / n)
        q = pyro.param("q", lambda: torch.zeros(x.shape[1], concepts))
        return dist.Normal(x @ p, torch.nn.functional.softplus(x @ q) + 1e-3)

    def model() -> None:
        fitted = normal()
        pyro.sample("similarities", fitted.to_event(2), obs=observed)
        pyro.factor("kl", -KL_WEIGHT * torch.distributions.kl_divergence(dist.Normal(0.0, 1.0), fitted).sum())

    with pyro.get_param_store().scope(), pyro.validation_enabled(False):
        optimiser = pyro.optim.ClippedAdam({"lr": 0.03, "lrd": 0.03 ** (1 / STEPS), "clip_norm": np.inf})
        svi = pyro.infer.SVI(model, lambda: None, optimiser, pyro.infer.Trace_ELBO())
        for _ in range(STEPS):
            svi.step()
        return normal().scale.detach().double().numpy() * probe.similarities.std(axis=0)
