"""How often the 95% intervals cover a known truth when the images come in clusters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from benchmarks.shared import Setup, table
from uace.stats.clusters import Clusters
from uace.stats.columns import Floats, Indices
from uace.stats.edit_effect import edit_effects
from uace.stats.effect import effects
from uace.stats.estimate import EffectEstimate
from uace.stats.shares import Share
from uace.stats.within_class import within_class_slopes

RUNS = 500
ACCURACY = 0.8
# Two equal classes lie 3 apart, a concept that half of the images have adds 1, and the noise has a variance of 1.
DEVIATION = np.sqrt(1.5**2 + 0.5**2 + 1)


@dataclass(frozen=True)
class World:
    sizes: tuple[int, ...]
    """How many images each cluster has."""
    correlation: float
    """How far two images of one cluster agree in every random part. With 1 they are copies."""

    @property
    def numbers(self) -> Indices:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def normal(self, rng: np.random.Generator) -> Floats:
        """Draw a standard normal number for each image, (N, 1)."""
        shared, own = rng.normal(size=len(self.sizes))[self.numbers], rng.normal(size=sum(self.sizes))
        return (np.sqrt(self.correlation) * shared + np.sqrt(1 - self.correlation) * own)[:, None]

    def draw(self, rng: np.random.Generator) -> tuple[Floats, Floats, Indices]:
        """Draw each image's concept, target and class."""
        labels, concept = self.normal(rng) > 0, (self.normal(rng) > 0).astype(float)
        return concept, 3 * labels + concept + self.normal(rng), labels[:, 0].astype(np.intp)


_UNEQUAL = (1,) * 60 + (2,) * 30 + (3,) * 20 + (5,) * 15 + (10,) * 10 + (20,) * 5
WORLDS = {
    "Five copies each of 100 images": World((5,) * 100, 1),
    "140 images with 1 to 20 copies": World(_UNEQUAL, 1),
    "140 patients with 1 to 20 images, which correlate by 0.5": World(_UNEQUAL, 0.5),
}
Trial = Callable[[World, Clusters, np.random.Generator], bool]


def _covers(slopes: EffectEstimate, truth: float) -> bool:
    return bool(abs(slopes.value - truth) <= slopes.margin(0.05))


def accuracy(world: World, clusters: Clusters, rng: np.random.Generator) -> bool:
    low, high = Share(world.normal(rng)[:, 0] < ndtri(ACCURACY), clusters).interval()
    return low <= ACCURACY <= high


def effect(world: World, clusters: Clusters, rng: np.random.Generator) -> bool:
    concept, targets, _ = world.draw(rng)
    return _covers(effects(concept, targets, clusters), 0.5 / DEVIATION)


def within_class(world: World, clusters: Clusters, rng: np.random.Generator) -> bool:
    return _covers(within_class_slopes(*world.draw(rng), clusters), 0.5 / DEVIATION)


def by_edit(world: World, clusters: Clusters, rng: np.random.Generator) -> bool:
    _, targets, _ = world.draw(rng)
    return _covers(edit_effects(1 + world.normal(rng), targets, clusters), 0.5 / DEVIATION)


def change_within_class(world: World, clusters: Clusters, rng: np.random.Generator) -> bool:
    """A second model on the same images, whose targets have noise of their own on top."""
    (concept, targets, labels), rows = world.draw(rng), np.arange(sum(world.sizes))
    other = within_class_slopes(concept, targets + 0.5 * world.normal(rng), labels, clusters)
    change = within_class_slopes(concept, targets, labels, clusters).minus(other, rows, rows)
    return _covers(change, 0.5 / DEVIATION - 0.5 / np.hypot(DEVIATION, 0.5))


TRIALS: dict[str, Trial] = {
    "Accuracy": accuracy,
    "Effect": effect,
    "Within class": within_class,
    "Edit": by_edit,
    "Change within class": change_within_class,
}


def coverage(trial: Trial, world: World, *, counts_clusters: bool = True) -> float:
    rng = np.random.default_rng(0)
    clusters = Clusters(world.numbers) if counts_clusters else Clusters.single(sum(world.sizes))
    return float(np.mean([trial(world, clusters, rng) for _ in range(RUNS)]))


def run(setup: Setup) -> str:
    def cell(trial: Trial, world: World) -> str:
        return f"{coverage(trial, world):.1%} ({coverage(trial, world, counts_clusters=False):.0%})"

    rows = [[name, *(cell(trial, world) for trial in TRIALS.values())] for name, world in WORLDS.items()]
    return table([f"Covered, of {RUNS} runs", *TRIALS], rows)
