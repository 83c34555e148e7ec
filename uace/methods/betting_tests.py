"""Shared by `skit` and `c_skit`: select concepts on half of the images, and test independence on the rest."""

import numpy as np

from uace.contract.methods import SkitOptions
from uace.methods.base import Estimate, Probe
from uace.names import find_concepts
from uace.stats import betting
from uace.stats.columns import Floats, Indices, standardise, varies

_MOST_IMAGES = 2 * betting.MOST_ROUNDS


def _leading(x: Floats, y: Floats, count: int, *, conditional: bool) -> Indices:
    """Pick the `count` standardised columns of `x` that correlate most with `y`.

    If `conditional`, each column is picked for its correlation with the residual of `y` after the earlier ones.
    """
    if not conditional:
        return np.argsort(-np.abs(y[:, 0] @ x), kind="stable")[:count]
    chosen: list[int] = []
    for _ in range(count):
        strength = np.abs(betting.residuals(y, x[:, chosen])[:, 0] @ x)
        strength[chosen] = -1
        chosen.append(int(strength.argmax()))
    return np.array(chosen)


def bet_on_concepts(probe: Probe, options: SkitOptions, *, conditional: bool) -> Estimate:
    """Test each class's dependence on the named concepts, or else the most correlated ones. The arrays are (L, K)."""
    rows = np.random.default_rng(probe.seed).permutation(len(probe))
    named = np.sort(find_concepts(options.concepts, probe.concepts, "options")) if options.concepts else None
    # Concepts that were selected on the data must be tested on held-out images, or the test would be biased.
    picking, testing = np.split(rows, [0 if options.concepts else len(rows) // 2])
    picking, testing = picking[:_MOST_IMAGES], testing[:_MOST_IMAGES]
    count = min(options.leading, probe.similarities.shape[1]) if named is None else len(named)
    if conditional and count > (most := 1 + len(testing) // betting.IMAGES_A_CONDITION):
        if named is not None:
            raise ValueError(f"{len(testing)} images are too few to test more than {most} concepts given each other")
        count = most
    candidates = standardise(probe.similarities[picking]) if named is None else None

    shape = probe.logits.shape[1], probe.similarities.shape[1]
    mean = np.zeros(shape)
    e_value, p_value, time = np.full((3, *shape), np.nan)
    significant = np.zeros(shape, dtype=bool)
    explained = varies(probe.targets)
    for index in np.flatnonzero(explained):
        tested = named
        if candidates is not None:
            tested = _leading(
                candidates, standardise(probe.targets[picking, index, None]), count, conditional=conditional
            )
        assert tested is not None
        y = probe.targets[testing, index, None]
        x = probe.similarities[np.ix_(testing, tested)]
        marks = x if conditional and np.isin(x, (0, 1)).all() else None
        if conditional:
            y, x = betting.given_the_others(y, x)
        played = (y, x) if marks is None else betting.matched_pairs(y, marks)
        wealth, possible = betting.skit(*played), np.where(varies(x), 1, np.nan)
        mean[index, tested] = np.mean(standardise(y) * standardise(x), axis=0)
        e_value[index, tested] = wealth.e_value * possible
        p_value[index, tested] = wealth.p_value * possible
        time[index, tested] = wealth.rejection_time(options.level)
        significant[index, tested] = wealth.discoveries(options.level)
    score = np.sign(mean) * np.log10(np.fmax(e_value, 1)) + 0.0
    return Estimate(
        mean=mean,
        score=score,
        explained=explained,
        fidelity=None,
        selected=~np.isnan(e_value),
        significant=significant,
        p_value=p_value,
        e_value=e_value,
        rejection_time=time,
    )
