"""The effect: an unshrunk slope with a real confidence interval, whatever else is on the list."""

import numpy as np
from scipy import stats

from workers.methods.ridge import Floats, standardise, varies


def effect_columns(values: Floats, targets: Floats) -> dict[str, Floats]:
    """The slope of each standardised target (N, L) on each standardised column (N, K) alone, (L, K).

    `effect_margin` is half its 95% interval, from the HC3 variance Σᵢ (ψᵢ / (1 − hᵢ))² / N². For a raw
    slope ψᵢ would be xᵢeᵢ. Here the two standard deviations are estimated too, which gives
    ψᵢ = xᵢyᵢ − r(xᵢ² + yᵢ²)/2; without that, intervals of strong effects are too wide. A rare concept's
    variance rests on its few images, so the t quantile takes Satterthwaite's degrees of freedom.
    Either is NaN where it is undefined.
    """
    n = len(values)
    x, y = standardise(values), standardise(targets)
    slope = y.T @ x / n
    slack = 1 - (1 + x**2) / n
    defined = varies(values) & (slack.min(axis=0) > 1e-9)
    a = np.maximum(slack, 1e-9) ** -2
    w2, y2 = a * x**2, y**2
    # ψ² is expanded, so that all pairs of a target and a column take four matrix products.
    variance = (
        (1 + slope**2 / 2) * (y2.T @ w2)
        - slope * (y.T @ (w2 * x) + (y2 * y).T @ (a * x))
        + slope**2 / 4 * ((w2 * x**2).sum(axis=0) + (y2**2).T @ a)
    ) / n**2
    freedom = w2.sum(axis=0) ** 2 / np.where(defined, (w2**2).sum(axis=0), 1) - 1
    quantile = np.where(defined, stats.t.ppf(0.975, np.maximum(freedom, 1)), np.nan)
    known = np.where(varies(targets)[:, None] & varies(values), 1, np.nan)
    return {"effect": slope * known, "effect_margin": quantile * np.sqrt(np.maximum(variance, 0)) * known}
