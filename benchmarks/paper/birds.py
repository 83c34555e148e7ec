"""Appendix I: the attributes of bird species, against `simple` and against the attributes that each species has."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import starmap, zip_longest

import numpy as np
import pandas
from sklearn.linear_model import LogisticRegression

from benchmarks.data import networks
from benchmarks.paper.rankings import distance, with_error
from benchmarks.shared import MAIN, Setup, fit, ranks, table
from uace.methods.base import Probe
from uace.stats.columns import Floats, Indices
from uace.stats.separation import POOR_AUC, auc

SPLITS = 5
# `simple` gives about 13 attributes a weight. Beyond those, only the alphabet orders its ties.
TOPS = (3, 5, 10)
FEWEST_SPECIES = 2
CHANCE = "A random order"
# The paper's figures, for each of `TOPS`.
TABLE_8 = {
    "uace": (0.43, 0.44, 0.42),
    "ycbm": (0.46, 0.46, 0.45),
    "ocbm": (0.43, 0.45, 0.43),
    "tcav": (0.38, 0.39, 0.37),
}


def _halves(species: Indices, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """Half of each species' images, and the other half."""
    parts = [np.array_split(rng.permutation(np.flatnonzero(species == one)), 2) for one in np.unique(species)]
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


def _table(title: str, found: dict[str, list[Floats]], paper: Mapping[str, Sequence[float]]) -> str:
    """`found` has (columns, species) for each split."""
    rows = []
    for variant, splits in found.items():
        theirs = [f"{figure:.2f}" for figure in paper.get(variant.partition(",")[0], ())]
        rows.append([variant, *starmap(with_error, zip_longest(np.mean(splits, axis=0), theirs))])
    return table([title, *(f"Top {top}" for top in TOPS)], rows)


def run(setup: Setup) -> str:
    files = setup.files("cub/images.zip")
    has = pandas.read_csv(setup.data / "cub/attributes.csv", index_col="species") >= 50
    has = has.loc[:, has.sum() >= FEWEST_SPECIES]
    species = np.array([has.index.get_loc(name.partition("/")[0]) for name in files])
    concepts, truth = list(has.columns), has.to_numpy()
    features, similarities = networks.resnet_outputs(files)[0], networks.similarities(setup.encoder, files, concepts)

    distances = defaultdict[str, list[Floats]](list)
    precisions = defaultdict[str, list[Floats]](list)
    accuracy, positive = [], []
    for split in range(SPLITS):
        rng = np.random.default_rng(split)
        training, rows = _halves(species, rng)
        head = LogisticRegression(max_iter=2000).fit(features[training], species[training])
        accuracy.append(head.score(features[rows], species[rows]))
        logits, annotations = head.decision_function(features[rows]), truth[species[rows]].astype(float)
        probe = Probe(features[rows], logits, similarities[rows], annotations=annotations, head_weight=head.coef_)
        simple = fit("simple", probe)
        positive.append(np.sum(simple.score > 0, axis=1).mean())
        places = {"simple": ranks(simple, concepts)} | {
            variant: ranks(fit(variant, probe), concepts) for variant in MAIN
        }
        places[CHANCE] = rng.random(truth.shape).argsort(axis=1)
        for variant, own in places.items():
            precisions[variant].append(np.array([((own < top) & truth).sum(axis=1) / top for top in TOPS]))
            if variant != "simple":
                distances[variant].append(np.array([distance(places["simple"], own, top) for top in TOPS]))

    aucs = auc(similarities, truth[species])
    facts = (
        f"{setup.credit} The classifier is right on {np.mean(accuracy):.0%} of the images. The {len(concepts)} "
        f"attributes have a median `auc` of {np.nanmedian(aucs):.2f}, "
        f"and {np.sum(aucs < POOR_AUC)} are under {POOR_AUC}. "
        f"`simple` gives {np.mean(positive):.0f} of them a positive weight, on average."
    )
    return "\n".join(
        [
            f"{facts}\n",
            _table("Distance to `simple`", distances, TABLE_8),
            _table("Precision: the species has the attribute", precisions, {}),
        ]
    )
