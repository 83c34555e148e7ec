"""How often the 95% intervals of reliance, of edits and of their changes cover a truth that is known exactly."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.shared import Setup, table
from uace.stats.columns import Floats, Indices
from uace.stats.edit_effect import edit_effects
from uace.stats.estimate import EffectEstimate
from uace.stats.within_class import within_class_slopes

RUNS = 500


@dataclass(frozen=True)
class World:
    """Images of several classes, whose target is the class's own level, plus `slope` with the concept, plus noise."""

    images: int
    shares: tuple[float, ...]
    prevalence: tuple[float, ...]
    """The share of each class's images that have the concept."""
    slope: float = 1
    rare_noise: float = 1
    """How many times as noisy the images are that go against their class."""
    heavy_tails: bool = False
    edited: float = 1

    def noise(self, rng: np.random.Generator) -> Floats:
        return rng.standard_t(5, self.images) * np.sqrt(3 / 5) if self.heavy_tails else rng.normal(size=self.images)

    def _groups(self) -> tuple[Floats, Floats, Floats]:
        """Return the share, the mean target and the noise of each class without and with the concept, each (C, 2)."""
        within = np.column_stack([np.subtract(1, self.prevalence), self.prevalence])
        means = 3.0 * (np.arange(len(within)) == 0)[:, None] + [0, self.slope]
        return np.array(self.shares)[:, None] * within, means, np.where(within < 0.5, self.rare_noise, 1)

    def deviations(self) -> tuple[float, float]:
        """Return the concept's and the target's true standard deviation."""
        shares, means, noise = self._groups()
        has = shares[:, 1].sum()
        return np.sqrt(has * (1 - has)), np.sqrt(np.sum(shares * (means**2 + noise**2)) - np.sum(shares * means) ** 2)

    def draw(self, rng: np.random.Generator) -> tuple[Floats, Floats, Indices]:
        shares, means, noise = self._groups()
        labels, has = np.divmod(rng.choice(shares.size, self.images, p=shares.ravel()), 2)
        targets = means[labels, has] + noise[labels, has] * self.noise(rng)
        return has[:, None].astype(float), targets[:, None], labels


WORLDS = {
    "200 images, two equal classes, 85% confounded": World(200, (0.5, 0.5), (0.85, 0.15)),
    "The same, with no reliance": World(200, (0.5, 0.5), (0.85, 0.15), slope=0),
    "The same, with strong reliance": World(200, (0.5, 0.5), (0.85, 0.15), slope=4),
    "Unequal classes, 9 to 1": World(200, (0.1, 0.9), (0.85, 0.15)),
    "Rare groups: 95% confounded, and twice as noisy": World(300, (0.5, 0.5), (0.95, 0.05), rare_noise=2),
    "Ten classes, with the concept in one alone": World(400, (0.1,) * 10, (0.5, *[0] * 9), edited=0.1),
    "Five unequal classes, with heavy tails": World(
        200, (0.05, 0.1, 0.15, 0.2, 0.5), (0.9, 0.5, 0.1, 0.1, 0.05), 1, 1, True
    ),
    "60 images": World(60, (0.5, 0.5), (0.7, 0.3)),
}
Trial = Callable[[World, np.random.Generator], tuple[EffectEstimate, float]]


def within_class(world: World, rng: np.random.Generator) -> tuple[EffectEstimate, float]:
    of_concept, of_target = world.deviations()
    return within_class_slopes(*world.draw(rng)), world.slope * of_concept / of_target


def by_edit(world: World, rng: np.random.Generator) -> tuple[EffectEstimate, float]:
    """The edit moves the first class's images twice as far as the others', and each image by its own amount."""
    _, targets, labels = world.draw(rng)
    changes = world.slope * (1 + (labels == 0)) + 0.5 * world.noise(rng)
    changes[rng.random(world.images) > world.edited] = np.nan
    truth = world.slope * (1 + world.shares[0]) / (2 * world.deviations()[1])
    return edit_effects(changes[:, None], targets), truth


def change_within_class(world: World, rng: np.random.Generator) -> tuple[EffectEstimate, float]:
    """A second model on the same images, whose targets have noise of their own on top."""
    (values, targets, labels), rows = world.draw(rng), np.arange(world.images)
    other = within_class_slopes(values, targets + 0.5 * world.noise(rng)[:, None], labels)
    of_concept, of_target = world.deviations()
    truth = world.slope * of_concept * (1 / of_target - 1 / np.hypot(of_target, 0.5))
    return within_class_slopes(values, targets, labels).minus(other, rows, rows), truth


TRIALS: dict[str, Trial] = {"Within class": within_class, "Edit": by_edit, "Change within class": change_within_class}


def coverage(trial: Trial, world: World, runs: int = RUNS) -> float:
    """Return the share of runs whose interval holds the truth. One with no interval counts as a miss."""
    rng = np.random.default_rng(0)
    found = (trial(world, rng) for _ in range(runs))
    return float(np.mean([abs(slopes.value - truth) <= slopes.margin(0.05) for slopes, truth in found]))


def run(setup: Setup) -> str:
    rows = [[name, *(f"{coverage(trial, world):.1%}" for trial in TRIALS.values())] for name, world in WORLDS.items()]
    return table([f"Covered, of {RUNS} runs", *TRIALS], rows)
