"""The effect: an unshrunk slope with a real confidence interval, whatever else is on the list."""

import numpy as np
from scipy.special import stdtrit

from workers.methods.columns import Centred, Floats, blocks, gram


def effect_columns(values: Floats, targets: Floats) -> dict[str, Floats]:
    """The slope of each standardised target (N, L) on each standardised column (N, K) alone, (L, K).

    `effect_margin` is half its 95% interval, from the HC3 variance Σᵢ (ψᵢ / (1 − hᵢ))² / N². For a raw
    slope ψᵢ would be xᵢeᵢ. Here the two standard deviations are estimated too, which gives
    ψᵢ = xᵢyᵢ − r(xᵢ² + yᵢ²)/2; without that, intervals of strong effects are too wide. A rare concept's
    variance rests on its few images, so the t quantile takes Satterthwaite's degrees of freedom.
    Either is NaN where it is undefined.
    """
    n = len(values)
    standard_x, standard_y = Centred.standard(values), Centred.standard(targets)
    slope = gram(standard_y, standard_x) / n
    defined, variance = standard_x.live, np.zeros_like(slope)
    weight, weight_squared = np.zeros((2, values.shape[1]))
    for rows in blocks(n):
        x, y = standard_x[rows], standard_y[rows]
        x2, y2 = x * x, y * y
        slack = 1 - (1 + x2) / n
        defined = defined & (slack.min(axis=0) > 1e-9)
        a = 1 / np.square(np.maximum(slack, 1e-9))
        w2 = a * x2
        # ψ² is expanded, so that all pairs of a target and a column take four matrix products.
        variance += (
            (1 + slope**2 / 2) * (y2.T @ w2)
            - slope * (y.T @ (w2 * x) + (y2 * y).T @ (a * x))
            + slope**2 / 4 * (np.einsum("ij,ij->j", w2, x2) + (y2 * y2).T @ a)
        ) / n**2
        weight += w2.sum(axis=0)
        weight_squared += np.einsum("ij,ij->j", w2, w2)
    freedom = weight**2 / np.where(defined, weight_squared, 1) - 1
    quantile = np.where(defined, stdtrit(np.maximum(freedom, 1), 0.975), np.nan)
    known = np.where(standard_y.live[:, None] & standard_x.live, 1, np.nan)
    return {"effect": slope * known, "effect_margin": quantile * np.sqrt(np.maximum(variance, 0)) * known}
