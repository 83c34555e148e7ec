"""Appendix B as the paper ran it: sampled noise, Pyro and Adam."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch

from uace.methods.ridge import Ridge
from uace.stats.columns import Floats

STEPS = 200
# A small problem draws Z several times a step, so that its gradient is no noisier than a large one's.
NUMBERS_A_STEP = 100_000


def sampled(ridge: Ridge, y: Floats, whitened_s: Floats, *, seed: int) -> tuple[Floats, Floats]:
    """Return the ρ and β, both (L,), that maximise E_Z log N(y; (C + Z)ᵀμ(ρ), 1/β) with Z uniform on ±s.

    C is the concept activations, Z their noise and μ(ρ) the ridge weights at strength ρ. `y` is (N, L), and
    `whitened_s` is s/ε, (N, K).
    """
    n, classes = y.shape
    deviation = y.std(axis=0)
    # Unit-variance targets let one learning rate serve logits of any scale.
    target, u, v = (torch.tensor(array) for array in (y / deviation, ridge.u(), ridge.v))
    s = torch.tensor(whitened_s, dtype=torch.float32)  # Drawing Z is most of a step's cost.
    draws = max(1, NUMBERS_A_STEP // (n * max(s.shape[1], classes)))
    d = torch.tensor(np.sqrt(ridge.d2))[:, None]
    projected = u.T @ target

    def model() -> None:
        log_rho = pyro.param("log_rho", lambda: torch.full((classes,), np.log(n), dtype=torch.float64))
        log_beta = pyro.param("log_beta", lambda: torch.zeros(classes, dtype=torch.float64))
        rotated = d / (d**2 + log_rho.exp()) * projected
        z = torch.empty(draws, *s.shape).uniform_(-1, 1).mul_(s)
        fitted, disturbance = u @ (d * rotated), z @ (v @ rotated).float()
        # Z and −Z are equally likely, and the pair cancels most of the gradient's noise.
        predicted = torch.stack([fitted + disturbance, fitted - disturbance])
        pyro.sample("y", dist.Normal(predicted, (-log_beta / 2).exp()).to_event(4), obs=target)

    # The tiny `eps` keeps steps at full size where the fit, and so the gradient, is slight.
    optimiser = pyro.optim.ClippedAdam(
        {"lr": 0.2, "lrd": 0.01 ** (1 / STEPS), "betas": (0.9, 0.95), "clip_norm": np.inf, "eps": 1e-16}
    )
    with torch.random.fork_rng(devices=[]), pyro.get_param_store().scope(), pyro.validation_enabled(False):
        torch.manual_seed(seed)
        svi = pyro.infer.SVI(model, lambda: None, optimiser, pyro.infer.Trace_ELBO())
        for _ in range(STEPS):
            svi.step()
        rho, beta = (pyro.param(name).detach().exp().numpy() for name in ("log_rho", "log_beta"))
    return rho, beta / deviation**2
