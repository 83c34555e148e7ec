"""The effect: an unshrunk slope with a real confidence interval, whatever else is on the list."""

import numpy as np
from scipy import stats

from workers.methods.ridge import Floats, standardise, varies


def effect_columns(values: Floats, targets: Floats) -> dict[str, Floats]:
    """The slope of each standardised target (N, L) on each standardised column (N, K) alone, (L, K).

    `effect_margin` is half its 95% interval, from the HC3 variance Σᵢ (xᵢ eᵢ / (1 − hᵢ))² / N². A rare
    concept's variance rests on its few images, so the t quantile takes Satterthwaite's degrees of
    freedom. Either is NaN where it is undefined.
    """
    n = len(values)
    x, y = standardise(values), standardise(targets)
    slope = y.T @ x / n
    slack = 1 - (1 + x**2) / n
    defined = varies(values) & (slack.min(axis=0) > 1e-9)
    w2 = (x / np.maximum(slack, 1e-9)) ** 2
    # The residual is y − slope·x; its square is expanded so that all pairs take two matrix products.
    variance = ((y**2).T @ w2 - 2 * slope * (y.T @ (w2 * x)) + slope**2 * (w2 * x**2).sum(axis=0)) / n**2
    freedom = w2.sum(axis=0) ** 2 / np.where(defined, (w2**2).sum(axis=0), 1) - 1
    quantile = np.where(defined, stats.t.ppf(0.975, np.maximum(freedom, 1)), np.nan)
    known = np.where(varies(targets)[:, None] & varies(values), 1, np.nan)
    return {"effect": slope * known, "effect_margin": quantile * np.sqrt(np.maximum(variance, 0)) * known}
