"""The nonlinear surrogates beside U-ACE on photographs, and DASP beside `kernel`."""

import time
from dataclasses import replace
from typing import get_args

import numpy as np

from benchmarks.data.coco import coco_probe
from benchmarks.shared import Setup, table
from uace.contract.methods import MethodOptions, NonlinearMethod
from uace.methods.base import Estimate, Probe
from uace.methods.registry import run_method
from uace.shapley.exact import exact
from uace.shapley.game import Game
from uace.shapley.kernel import kernel
from uace.shapley.networks import Mlp
from uace.stats.columns import Floats

CLASSES = (340, 386, 404, 963, 861, 820, 281, 795, 937, 779, 620, 752)
IMAGES_A_CLASS = 20
# On ten concepts DASP makes 200 passes. Each carries a mean and a variance, and so costs about two calls.
CALLS = (200, 400)


def _game(network: Mlp, row: Floats) -> Game:
    return Game(len(row), lambda kept: network.predict(np.where(kept, row, network.centre))[:, None])


def _errors(probe: Probe, estimate: Estimate) -> list[str]:
    """Return DASP's and `kernel`'s root mean square error, relative to that of the exact values."""
    rng, found = np.random.default_rng(0), []
    for fitted in estimate.surrogates.values():
        assert isinstance(fitted.model, Mlp)
        for row in rng.permutation(probe.similarities[:, fitted.concepts])[:IMAGES_A_CLASS]:
            game = _game(fitted.model, row)
            values = [exact(game), *(kernel(game, budget=calls, tolerance=0, rng=rng) for calls in CALLS)]
            found.append([*(entry.values[:, 0] for entry in values), fitted.model.values(row[None])[0]])
    truth, *sampled, dasp = np.concatenate(found, axis=1)
    return [f"{np.linalg.norm(values - truth) / np.linalg.norm(truth):.1%}" for values in (dasp, *sampled)]


def run(setup: Setup) -> str:
    seen = replace(coco_probe(setup), reported=CLASSES)
    assert seen.annotations is not None
    probes = {"Similarities": seen, "Annotations": replace(seen, similarities=seen.annotations, annotated=True)}
    methods, fits, errors = ("uace", *get_args(NonlinearMethod)), [], []
    for source, probe in probes.items():
        cells = []
        for method in methods:
            started = time.perf_counter()
            found = run_method(method, probe, MethodOptions())
            assert found.fidelity
            cells.append(f"{found.fidelity.r2[list(CLASSES)].mean():.2f} in {time.perf_counter() - started:.0f} s")
            errors += [[source, *_errors(probe, found)]] if method == "mlp" else []
        fits.append([source, *cells])
    return f"{setup.credit}\n\n{table(['Held-out R²', *(f'`{method}`' for method in methods)], fits)}\n" + table(
        ["Error on `mlp`'s networks", "DASP", *(f"`kernel`, {calls} calls" for calls in CALLS)], errors
    )
