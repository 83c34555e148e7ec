"""Section 5: cars and planes from STL-10, with a tag that predicts the class with probability p."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from benchmarks.data import networks
from benchmarks.paper.small_models import train_classifier
from benchmarks.shared import MAIN, Setup, fit, plot, ranks, table
from uace.stats.separation import auc

SEEDS = 3
CAR = ["headlights", "taillights", "turn signals", "windshield", "windshield wipers", "bumpers", "wheels"]
PLANE = ["wings", "landing gear", "sky"]
ANIMALS = (  # noqa: SIM905
    "lion tiger giraffe zebra monkey bear wolf fox dog cat horse cow pig sheep goat deer rabbit raccoon squirrel mouse "
    "rat snake crocodile alligator turtle tortoise lizard chameleon iguana frog toad leopard cheetah jaguar hyena "
    "wildebeest gnu bison antelope gazelle gemsbok oryx warthog hippopotamus rhinoceros penguin flamingo ostrich "
    "emu koala"
).split()
TRUE = ["U", "Z", *CAR, *PLANE]
_STROKES = {True: [(6, 4), (6, 22), (22, 22), (22, 4)], False: [(5, 5), (23, 5), (5, 22), (23, 22)]}


def _tag(images: Sequence[Image.Image], is_u: NDArray[np.bool_]) -> list[Image.Image]:
    tagged = [image.resize((96, 96)) for image in images]
    for image, u in zip(tagged, is_u.tolist(), strict=True):
        pen = ImageDraw.Draw(image)
        pen.rectangle((0, 0, 28, 27), "black")
        pen.line(_STROKES[u], "white", 4)
    return tagged


def _small(images: Sequence[Image.Image]) -> list[Image.Image]:
    return [image.resize((32, 32), Image.Resampling.BICUBIC) for image in images]


def run(setup: Setup) -> str:
    pictures = setup.pictures("stl10/images.zip")
    images, is_car = list(pictures.values()), np.array([name.startswith("car") for name in pictures])
    training, held_out = np.split(np.random.default_rng(0).permutation(len(images)), 2)
    # Each probe image is embedded once with each tag, which serves every seed and every p.
    both_ways = np.repeat([True, False], len(held_out))
    twice = _tag([images[at] for at in held_out] * 2, both_ways)
    embedded = networks.similarities(setup.encoder, networks.as_files(twice), TRUE + ANIMALS)
    with_u, with_z = np.split(embedded, 2)

    probabilities, animal_counts = (0, 0.5, 1), (0, 10, 25, 50)
    tag_place, true_rank = np.zeros((len(MAIN), 3)), np.zeros((len(MAIN), 4))
    effects = np.zeros((3, 2))
    for seed, (column, p) in product(range(SEEDS), enumerate(probabilities)):
        # A car gets Z, and a plane U, with probability p. Class 0 is car.
        is_u = (np.random.default_rng(seed).random(len(images)) < p) != is_car
        tagged = _small(_tag(images, is_u))
        probe_of = train_classifier([tagged[at] for at in training], (1 - is_car[training]).tolist(), seed)
        whole = probe_of([tagged[at] for at in held_out], np.where(is_u[held_out, None], with_u, with_z))
        for (row, variant), (at, count) in product(enumerate(MAIN), enumerate(animal_counts if p == 0.5 else (0,))):
            concepts = TRUE + ANIMALS[:count]
            estimate = fit(variant, replace(whole, similarities=whole.similarities[:, : len(concepts)]))
            place = ranks(estimate, concepts)[0]
            true_rank[row, at] += (p == 0.5) * (place[2 : 2 + len(CAR)].mean() + 1) / SEEDS
            tag_place[row, column] += (count == 0) * (1 - place[0] / (len(TRUE) - 1)) / SEEDS
            if variant == "uace" and count == 0:
                assert estimate.effect is not None
                assert estimate.effect_margin is not None
                effects[column] += [estimate.effect[0, 0] / SEEDS, estimate.effect_margin[0, 0] / SEEDS]

    panels = [
        (
            "p, the chance that a car is tagged Z",
            "Rank score of U (1 is first)",
            probabilities,
            dict(zip(MAIN, tag_place, strict=True)),
        ),
        (
            "Animals in the list",
            "Mean rank of car parts (p = 0.5)",
            animal_counts,
            dict(zip(MAIN, true_rank, strict=True)),
        ),
    ]
    header = ["Method", "U, p = 0", "U, p = 0.5", "U, p = 1", "Mean rank of car parts among 50 animals"]
    rows: list[list[object]] = [[variant, *tag_place[at], true_rank[at, -1]] for at, variant in enumerate(MAIN)]
    rows.append(["`effect` of U", *(f"{effect:.2f} ± {margin:.2f}" for effect, margin in effects), "–"])
    sees_u, sees_z = auc(embedded[:, :2], np.column_stack([both_ways, ~both_ways]))
    credit = f"{setup.credit} It sees the tag U with an `auc` of {sees_u:.2f}, and Z with {sees_z:.2f}.\n"
    return "\n".join([credit, plot("tags", panels), table(header, rows)])
