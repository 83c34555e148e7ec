"""A concept's effect: the least-squares slope of a standardised target on the standardised concept.

Unlike a method's importance, it is not shrunk, and does not depend on which other concepts are listed.
"""

import numpy as np

from uace.stats.clusters import Clusters
from uace.stats.columns import Centred, Floats, gram, standardise
from uace.stats.estimate import NO_SLACK, EffectEstimate, satterthwaite, weight_sums
from uace.stats.influence import Influence, Term


def effects(
    values: Floats, targets: Floats, clusters: Clusters | None = None, *, keep_influence: bool = False
) -> EffectEstimate:
    """Return the slope, (L, K), of each standardised target (N, L) on each standardised column (N, K) alone.

    The variance is HC3's, Σ (ψ / (1 − h))² / N², in which a cluster's influence ψ and leverage h are the sums of its
    images'. With x the concept, y the target, r the slope and e the residual, a raw slope's ψᵢ would be xᵢeᵢ. Here the
    two standard deviations are estimated too, which gives ψᵢ = xᵢyᵢ − r(xᵢ² + yᵢ²)/2; without that, intervals of strong
    effects are too wide.

    It works on a block of rows at a time, and holds no (N, K) copy. `keep_influence` holds several, for `minus`.
    """
    n = len(values)
    clusters = clusters or Clusters.single(n)
    x = Centred.standard(values)
    y = Centred.standard(targets)
    slope = gram(y, x) / n
    defined = x.live
    variance = np.zeros_like(slope)
    sums = np.zeros((2, values.shape[1]))
    for rows in clusters.blocks():
        influence, slack = _influence(x[rows], y[rows], slope, n, clusters[rows])
        defined = defined & (slack > NO_SLACK)
        variance += influence.variance()
        sums += weight_sums(influence.terms[0].concept, influence.clusters)
    known = np.where(y.live[:, None] & x.live, 1, np.nan)
    return EffectEstimate(
        slope * known,
        freedom=satterthwaite(sums, defined),
        influence=_influence(x[:], y[:], slope * known, n, clusters)[0] if keep_influence else None,
        variance=variance * known,
    )


def _influence(x: Floats, y: Floats, slope: Floats, n: int, clusters: Clusters) -> tuple[Influence, Floats]:
    """Return the influence ψ / (N(1 − h)) of `effects` for some whole clusters, and each column's least 1 − h, (K,)."""
    squares = x**2
    slack = 1 - clusters.totals(1 + squares) / n
    scale = 1 / (n * np.maximum(slack, NO_SLACK))
    terms = [
        Term(1.0, target=y, concept=scale * x),
        Term(-slope / 2, target=np.ones((len(y), 1)), concept=scale * squares),
        Term(-slope / 2, target=y**2, concept=scale),
    ]
    return Influence(terms, clusters), slack.min(axis=0)


def controlled_effects(
    values: Floats, targets: Floats, controls: Floats, clusters: Clusters | None = None
) -> EffectEstimate:
    """Return the effects, (L, 1), of one column (N, 1) on targets (N, L), with `controls` (N, C) held fixed.

    This is `effects` with the controls added to the regression. With b the slope, and x̃ and ỹ the residuals of the
    concept x and the target y on the controls, an image's influence is ψᵢ = x̃ᵢ(ỹᵢ − b x̃ᵢ) / var(x̃) + b(xᵢ² − yᵢ²)/2.
    """
    n = len(values)
    clusters = clusters or Clusters.single(n)
    x = standardise(values)
    y = standardise(targets)
    basis, sizes, _ = np.linalg.svd(standardise(controls), full_matrices=False)
    basis = basis[:, sizes > 1e-6 * np.sqrt(n)]
    x_residual = x - basis @ (basis.T @ x)
    y_residual = y - basis @ (basis.T @ y)
    spread = np.mean(x_residual**2)
    if spread < 1e-10:
        unknown = np.full((y.shape[1], 1), np.nan)
        return EffectEstimate(unknown, freedom=unknown[0], influence=Influence.of_one_column(y * np.nan, clusters))

    slope = np.where(y.any(axis=0), (x_residual.T @ y_residual)[0] / (n * spread), np.nan)
    slack = 1 - clusters.totals((1 + x_residual**2 / spread) / n + np.sum(basis**2, axis=1, keepdims=True))
    inflation = 1 / np.maximum(slack, NO_SLACK)
    influence = inflation * (x_residual * (y_residual - slope * x_residual) / spread + slope * (x**2 - y**2) / 2)
    sums = weight_sums(inflation * x_residual, clusters)
    return EffectEstimate(
        slope[:, None],
        freedom=satterthwaite(sums, defined=slack.min(axis=0) > NO_SLACK, fitted=1 + basis.shape[1]),
        influence=Influence.of_one_column(influence / n, clusters),
        variance=np.sum(clusters.sums(influence) ** 2, axis=0)[:, None] / n**2,
    )
