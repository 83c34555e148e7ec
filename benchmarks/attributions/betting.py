"""How often each test rejects: under its null, with selection included, and on planted effects."""

from collections.abc import Callable

import numpy as np

from benchmarks.shared import Setup, claims, table
from uace.contract.methods import ConditionalSkitOptions, SkitOptions
from uace.methods import c_skit, skit
from uace.methods.base import Probe
from uace.shapley import xrt
from uace.shapley.exact import exact
from uace.shapley.game import Game
from uace.stats import betting
from uace.stats.columns import Flags, Floats, standardise

RUNS = 500
LEVEL = 0.05
# From the standardised values of the concepts that matter, (N, runs), and noise, to the target.
Link = Callable[[Floats, Floats], Floats]
LINKS: dict[str, Link] = {
    "linear": lambda x, noise: 2 * x + noise,
    "curved": lambda x, noise: 2 * x + x**2 + noise,
    "noisier where it is high": lambda x, noise: 2 * x + noise * np.exp(x / 2),
}


def _tested(values: Floats, targets: Floats, *, conditional: bool, named: int = 0) -> tuple[Flags, Flags, Flags]:
    """Each (runs, K): tested, rejected at the level, and a discovery. Every column of `targets` is one run."""
    names = [str(at) for at in range(values.shape[1])]
    probe, concepts = Probe(values[:, :1], targets, values, concepts=names), names[:named] or None
    if conditional:
        found = c_skit.estimate(probe, ConditionalSkitOptions(concepts=concepts))
    else:
        found = skit.estimate(probe, SkitOptions(concepts=concepts))
    assert found.p_value is not None
    return found.selected, found.p_value <= LEVEL, claims(found)


def skit_null(values: Floats, rng: np.random.Generator) -> tuple[float, float]:
    """The share of tests that reject, and of runs with a discovery."""
    tested, rejected, found = _tested(values, rng.standard_t(4, (len(values), RUNS)), conditional=False)
    return rejected[tested].mean(), found.any(axis=1).mean()


def c_skit_null(values: Floats, link: Link, rng: np.random.Generator) -> tuple[float, float]:
    """One concept drives the target. Given it, every other is null."""
    causes = rng.integers(values.shape[1], size=RUNS * 5 // 4)
    targets = link(standardise(values)[:, causes], rng.normal(size=(len(values), len(causes))))
    tested, rejected, found = _tested(values, targets, conditional=True)
    is_cause = np.arange(values.shape[1]) == causes[:, None]
    runs = (tested & is_cause).any(axis=1)
    null = (tested & ~is_cause)[runs]
    return rejected[runs][null].mean(), (found[runs] & null).any(axis=1).mean()


def x_skit_null(values: Floats, link: Link | None, rng: np.random.Generator) -> tuple[float, float]:
    """As the route does it: ten concepts picked on one half. With a link, `given` is the one that matters."""
    x, rejected, found = standardise(values), [], []
    for _ in range(RUNS):
        (row, *others), cause = rng.permutation(len(x)), rng.integers(x.shape[1])
        noise, (picking, testing) = rng.normal(size=(len(x), 1)), np.array_split(others, 2)
        y, given = (link(x[:, [cause]], noise), [cause]) if link else (noise, [])
        leading = [at for at in np.argsort(-betting.local_strength(y, x, row, picking))[:11] if at not in given][:10]
        rows = np.append(row, testing)
        wealth = betting.x_skit(y[rows], x[rows][:, leading], x[rows][:, given], rng)
        rejected.append(np.mean(wealth.p_value <= LEVEL))
        found.append(wealth.discoveries(LEVEL).any())
    return float(np.mean(rejected)), float(np.mean(found))


def xrt_rates(strength: float, rng: np.random.Generator) -> list[float]:
    """Nine regions, each a ±1. Region 0 adds `strength`; the others count only in pairs that leave it a fair coin.

    So with no strength no region alone changes the output's distribution, though sampled values are not zero.
    """
    rates = []
    for _ in range(RUNS):
        backgrounds = rng.choice([-1.0, 1.0], (68, 9))

        def outputs(coalition: Flags, some: slice, backgrounds: Floats = backgrounds) -> Floats:
            regions = np.where(coalition[..., None, :], 1, backgrounds[some])
            return strength * regions[..., 0] + (regions[..., 1::2] * regions[..., 2::2]).sum(axis=-1)

        values = exact(Game(9, lambda coalitions: outputs(coalitions, slice(60, 68)).mean(axis=1)[:, None])).values[
            :, 0
        ]
        region = 0 if strength else int(values.argmax())
        rates.append(xrt.region_p_values(outputs, 9, region, 60, rng)[0] <= LEVEL)
    return [float(np.mean(rates))]


def _power(values: Floats, rng: np.random.Generator) -> str:
    x, rows = standardise(values[:, :5]), []
    own = betting.residuals(x[:, :1], x[:, 1:])
    shapes = {
        "`skit`, linear": x[:, :1],
        "`skit`, a U shape": standardise(np.abs(x[:, :1])),
        "`c_skit`, given four": standardise(own),
    }
    for label, signal in shapes.items():
        cells = []
        for size in (0.1, 0.2, 0.3, 0.5):
            targets = size * signal + np.sqrt(1 - size**2) * rng.normal(size=(len(x), RUNS))
            conditional = label.startswith("`c")
            cells.append(
                _tested(x, targets + conditional * x[:, 1:2], conditional=conditional, named=5)[1][:, 0].mean()
            )
        rows.append([label, *(f"{cell:.0%}" for cell in cells)])
    cells = []
    for size in (0.1, 0.2, 0.3, 0.5):
        rejected = []
        for _ in range(RUNS):
            order = np.argsort(-x[:, 0])[[25, *range(25), *range(26, len(x))]]
            y = size * x[order, :1] + np.sqrt(1 - size**2) * rng.normal(size=(len(x), 1))
            rejected.append(betting.x_skit(y, x[order, :1], x[:, :0], rng).p_value[0] <= LEVEL)
        cells.append(np.mean(rejected))
    rows.append(["`x_skit`, an image at the 95th percentile", *(f"{cell:.0%}" for cell in cells)])
    rows.append(
        [
            "SHAP-XRT alone, 60 backgrounds",
            *(f"{xrt_rates(2 * s / np.sqrt(1 - s**2), rng)[0]:.0%}" for s in (0.1, 0.2, 0.3, 0.5)),
        ]
    )
    return table(["Power for one named concept or region, at a correlation of", "0.1", "0.2", "0.3", "0.5"], rows)


def run(setup: Setup) -> str:
    values, rng = setup.cifar()[0].similarities, np.random.default_rng(0)
    rates = {"`skit`: an unrelated target": skit_null(values, rng)}
    rates |= {
        f"`c_skit`: the target is {name} in one concept": c_skit_null(values, link, rng) for name, link in LINKS.items()
    }
    marks = (values > np.quantile(values, 0.8, axis=0)).astype(float)
    rates["`c_skit`: the same, on 0/1 concepts"] = c_skit_null(marks, LINKS["noisier where it is high"], rng)
    rates["`x_skit`: an unrelated target"] = x_skit_null(values, None, rng)
    rates |= {f"`x_skit`, given that concept: {name}": x_skit_null(values, link, rng) for name, link in LINKS.items()}
    rows = [[label, f"{each:.1%}", f"{any_found:.1%}"] for label, (each, any_found) in rates.items()]
    rows.append(["SHAP-XRT alone, on the top region of a toy model", f"{xrt_rates(0, rng)[0]:.1%}", "–"])
    return f"{table(['Null', 'Tests rejected at 5%', 'Runs with a discovery'], rows)}\n{_power(values, rng)}"
