"""Decoys: words that have nothing to do with the images, and so show how much a meaningless word can seem to matter.

Every word's similarity varies with the image, so nonsense correlates with a logit too. On chest X-rays, "volcano" can
correlate with the class as strongly as a radiologist's term does.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from uace.stats.columns import Centred, Flags, Floats, gram

# Concrete things of many kinds, since an abstract word's similarity varies less. Few of them are in a photograph.
WORDS = (  # noqa: SIM905
    "abacus accordion anchor anvil armadillo artichoke asteroid bagpipes bamboo barnacle beehive blimp bonfire "
    "boomerang bulldozer cactus canyon carousel catapult cauldron chandelier chariot chessboard cobweb comet compass "
    "confetti coral croissant crown cymbal dandelion dinosaur dominoes dragon dumpling easel eclipse fossil fountain "
    "gargoyle geyser gondola gramophone hammock harp haystack hedgehog hourglass igloo jellyfish jigsaw kaleidoscope "
    "kimono labyrinth lantern lasso lighthouse lobster magnet mermaid mosaic mummy narwhal nutmeg octopus origami "
    "pagoda parachute peacock pinecone platypus popcorn pretzel puppet pyramid quilt robot saddle sandcastle "
    "saxophone scarecrow scorpion seahorse snowman sombrero submarine sundial telescope thimble tornado totem trophy "
    "tulip typewriter unicorn waffle walrus windmill wizard"
).split()
# The share of meaningless words that beat the decoys by chance.
CHANCE = 0.03


def decoy_words(names: Iterable[str]) -> list[str]:
    """Return the decoys, less those that occur in one of the job's concepts or class names."""
    used = {word.removesuffix("s") for name in names for word in re.findall(r"[^\W\d_]+", name.casefold())}
    return [word for word in WORDS if word.removesuffix("s") not in used]


@dataclass(frozen=True)
class DecoyTest:
    beats: Flags
    """Whether each concept's effect or reliance is above the decoys' level, (L, K)."""
    effect_level: Floats
    """The size of effect that a concept must exceed, (L,)."""
    reliance_level: Floats
    """The same for reliance, (L,). NaN without labels."""
    best_p_value: Floats
    """For each class, (L,), the chance that the best of K meaningless words does as well as the best concept."""

    def finds_a_clear_concept(self, reported: Sequence[int]) -> bool:
        """Return whether a concept stands out among the reported classes, or among all, allowing for their number."""
        return any(found.min() < CHANCE / len(found) for found in (self.best_p_value[reported], self.best_p_value))


def against_decoys(
    values: Floats, decoys: Floats, targets: Floats, reliance: tuple[Floats, Floats] | None = None
) -> DecoyTest:
    """Compare the (N, K) concepts with the (N, D) decoys for each of the (N, L) targets.

    `reliance` has the slopes within class of the concepts, (L, K), and of the decoys, (L, D). Then each of the two
    comparisons gets half of `CHANCE`.
    """
    y = Centred.standard(targets)
    effects = [np.abs(gram(y, Centred.standard(columns))) / len(targets) for columns in (values, decoys)]
    quantile = 1 - CHANCE / (2 if reliance else 1)
    effect_level = np.quantile(effects[1], quantile, axis=1)
    reliance_level = np.full(len(effect_level), np.nan)
    beats = effects[0] > effect_level[:, None]
    # Fisher's transformation makes correlations about normal.
    tails = [_tail_of_the_best(*(np.arctanh(np.minimum(sizes, 1 - 1e-9)) for sizes in effects))]
    if reliance:
        slopes = [np.abs(np.nan_to_num(found)) for found in reliance]
        reliance_level = np.quantile(slopes[1], quantile, axis=1)
        beats |= slopes[0] > reliance_level[:, None]
        tails.append(_tail_of_the_best(*slopes))
    best_p_value = np.min(tails, axis=0) * len(tails) * values.shape[1]
    return DecoyTest(beats, effect_level, reliance_level, np.minimum(best_p_value, 1))


def _tail_of_the_best(of_concepts: Floats, of_decoys: Floats) -> Floats:
    """Return the chance, (L,), that a word is as large as the largest concept, if words are normal like the decoys."""
    spread = np.maximum(np.sqrt(np.mean(of_decoys**2, axis=1)), 1e-12)
    return 2 * ndtr(-of_concepts.max(axis=1) / spread)
