"""The estimator alone, against baseline B."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from benchmarks.rig import apart, hardware, listing, medians
from benchmarks.shared import Setup, table
from benchmarks.speed.baselines import ALIGNMENT_STEPS, PYRO_STEPS, papers_recipe
from uace.contract.methods import MethodName, MethodOptions, UaceOptions
from uace.methods.base import Probe
from uace.methods.registry import run_method
from uace.methods.uace import Posterior

BASELINES: tuple[MethodName, ...] = ("ycbm", "ocbm", "bayes", "bayes_mc")


def _posterior(probe: Probe) -> None:
    Posterior(probe, UaceOptions(tuning="paper")).variance()


def _methods(names: Sequence[MethodName], probe: Probe) -> None:
    for name in names:
        run_method(name, probe, MethodOptions())


def _product(setup: Setup) -> dict[str, float]:
    steps: dict[str, Callable[[Probe], None]] = {
        "B's own outputs: alignment, the `paper` tuning, means and variances": _posterior,
        "The whole of `uace`: also five refits for fidelity, sparsifying, effects and drivers": partial(
            _methods, ["uace"]
        ),
        ", ".join(f"`{name}`" for name in BASELINES): partial(_methods, BASELINES),
    }
    seconds = {}
    for label, step in [*steps.items(), *steps.items()]:  # The first round pays for imports.
        probe = setup.cifar()[0]
        started = time.perf_counter()
        step(probe)
        seconds[label] = time.perf_counter() - started
    return seconds


def run(setup: Setup) -> str:
    probe = setup.cifar()[0]
    baselines, products = [], []
    for _ in range(setup.runs):
        baselines.append(apart(papers_recipe, probe.features, probe.logits, probe.similarities))
        products.append(apart(_product, setup, tuned=True))
    baseline = medians(baselines)
    total = sum(baseline.values())
    rows = [[label, took, f"{total / took:.0f}×"] for label, took in medians(products).items()]
    rows[-1][-1] = ""
    return (
        f"{hardware(setup.runs)}Baseline B, with {ALIGNMENT_STEPS:,} Adam steps and {PYRO_STEPS} Pyro steps a class, "
        f"in seconds: {listing(baseline)}.\n\n" + table(["Work", "Seconds", "Against B"], rows)
    )
