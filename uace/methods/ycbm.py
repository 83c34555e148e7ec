"""Y-CBM: a lasso from concept values to the logits."""

from functools import partial

from sklearn.linear_model import Lasso

from uace.contract.methods import LassoOptions
from uace.methods.base import Estimate, Probe, point
from uace.methods.fidelity import linear_fidelity
from uace.stats.columns import Floats, centre, varies


def weights(probe: Probe, alpha: float) -> Floats:
    """Return the lasso's weights w, (L, K), which minimise ‖target − similarities·w‖²/2N + α‖w‖₁ with an intercept."""
    design, y = centre(probe.similarities), centre(probe.targets)
    lasso = Lasso(alpha, fit_intercept=False, precompute=len(design) > design.shape[1], max_iter=20_000)
    return lasso.fit(design, y).coef_.reshape(y.shape[1], -1) + 0.0  # Adding zero turns −0.0 into 0.0.


def estimate(probe: Probe, options: LassoOptions) -> Estimate:
    fit = partial(weights, alpha=options.alpha)
    return point(probe, fit, varies(probe.targets), linear_fidelity(probe, fit), bootstrap=options.bootstrap)
