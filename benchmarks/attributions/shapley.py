"""The Shapley estimators against exact values, and `kernel` against the shap package's KernelExplainer."""

import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import shap
from scipy.special import comb

from benchmarks.rig import hardware
from benchmarks.shared import Setup, table
from uace.contract.report import Z95
from uace.shapley.exact import subsets
from uace.shapley.game import Game
from uace.shapley.kernel import kernel
from uace.shapley.permutation import permutation
from uace.stats.columns import Flags, Floats

Value = Callable[[Flags], Floats]
SEEDS = 40
# The default budget of an attribution.
CALLS = 2048


def network(players: int, seed: int, *, fan_in: int, gain: float) -> tuple[Value, Floats]:
    """A layer of tanh units that each see `fan_in` players, and its exact values, which add up over the units."""
    rng, units = np.random.default_rng(seed), 30
    seen = np.array([rng.permutation(players)[:fan_in] for _ in range(units)])
    weights, bias, out = gain * rng.normal(size=(units, fan_in)), rng.normal(size=units), rng.normal(size=units)
    dense = np.zeros((players, units))
    dense[seen, np.arange(units)[:, None]] = weights

    present, truth = subsets(fan_in), np.zeros(players)
    share = 1 / (fan_in * comb(fan_in - 1, np.maximum(present.sum(axis=1)[:, None] - present, 0)))
    for unit in range(units):
        truth[seen[unit]] += (
            out[unit] * np.tanh(present @ weights[unit] + bias[unit]) @ np.where(present, share, -share)
        )
    return (lambda coalitions: (np.tanh(coalitions @ dense + bias) @ out)[:, None]), truth


def any_of(players: int, seed: int) -> tuple[Value, Floats]:
    """Several objects, each recognised from any one of its regions."""
    rng = np.random.default_rng(seed)
    regions = np.array([rng.permutation(players) < size for size in (2, 3, 5, 8, 12)])
    worth = rng.uniform(0.5, 2, len(regions))
    return (lambda coalitions: ((coalitions @ regions.T) @ worth)[:, None]), worth / regions.sum(axis=1) @ regions


def by_shap(value: Value, players: int, calls: int) -> Floats:
    """With its feature selection off, which would otherwise zero all but ten players."""
    explainer = shap.KernelExplainer(lambda rows: value(rows > 0.5)[:, 0], np.zeros((1, players)))
    return explainer.shap_values(np.ones(players), nsamples=calls - 2, l1_reg=False, silent=True)


def run(setup: Setup) -> str:
    games: dict[str, tuple[int, Callable[[int], tuple[Value, Floats]]]] = {
        "Smooth network": (49, lambda seed: network(49, seed, fan_in=12, gain=0.3)),
        "Saturating network": (49, lambda seed: network(49, seed, fan_in=8, gain=1.5)),
        "Any of several regions": (49, lambda seed: any_of(49, seed)),
        "Saturating network, 16 players": (16, lambda seed: network(16, seed, fan_in=8, gain=1.5)),
    }
    rows = []
    for label, (players, make) in games.items():
        errors: dict[str, list[Any]] = {"kernel": [], "permutation": [], "shap": []}
        covered: dict[str, list[float]] = {"kernel": [], "permutation": []}
        seconds: dict[str, list[float]] = {"kernel": [], "permutation": [], "shap": []}
        for seed in range(SEEDS):
            value, truth = make(seed)
            for name, estimator in (("kernel", kernel), ("permutation", permutation)):
                started = time.perf_counter()
                found = estimator(Game(players, value), budget=CALLS, tolerance=0, rng=np.random.default_rng(seed))
                seconds[name].append(time.perf_counter() - started)
                assert found.standard_errors is not None
                miss = found.values[:, 0] - truth
                errors[name].append(np.mean(miss**2) / np.mean(truth**2))
                covered[name] += (np.abs(miss) <= Z95 * found.standard_errors[:, 0] + 1e-12)[truth != 0].tolist()
            np.random.seed(seed)  # noqa: NPY002
            started = time.perf_counter()
            with warnings.catch_warnings(action="ignore"):
                errors["shap"].append(np.mean((by_shap(value, players, CALLS) - truth) ** 2) / np.mean(truth**2))
            seconds["shap"].append(time.perf_counter() - started)
        rows.append(
            [
                f"{label}, {CALLS:,} calls",
                *(f"{np.sqrt(np.mean(errors[name])):.1%}" for name in ("kernel", "shap", "permutation")),
                *(f"{np.mean(hits):.1%}" for hits in covered.values()),
                " / ".join(f"{statistics.median(seconds[name]) * 1000:.0f}" for name in ("kernel", "shap")),
            ]
        )
    header = [
        "Game",
        "Error: `kernel`",
        "shap",
        "`permutation`",
        "Coverage: `kernel`",
        "`permutation`",
        "ms: `kernel` / shap",
    ]
    return f"Against shap {shap.__version__}. {hardware(SEEDS)}\n{table(header, rows)}"
