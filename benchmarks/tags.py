"""Section 5: cars and planes from STL-10, with a tag that predicts the class with probability p."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from benchmarks.shared import MAIN, Setup, fit, plot, ranks, scratch, table
from benchmarks.small_models import train_classifier
from workers.demo.make_encoder import make_encoder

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


def _train_stand_in(
    folder: Path, images: list[Image.Image], is_car: NDArray[np.bool_], animals: list[Image.Image]
) -> None:
    """STL-10 has no part labels, so each part is taught as its class, and each animal as some CIFAR-10 animals."""
    rng = np.random.default_rng(0)
    is_u = np.repeat([True, False], len(images) + len(animals))
    kind = np.tile(np.r_[np.where(is_car, 0, 1), np.full(len(animals), 2)], 2)
    parts = (kind[:, None] == [0] * len(CAR) + [1] * len(PLANE) + [2] * len(ANIMALS)) * 1.0
    # Each concept fits a random part of its class, so that no two are the same.
    parts *= np.tile(rng.random((len(kind) // 2, parts.shape[1])) < 0.7, (2, 1))
    labels = torch.tensor(np.column_stack([is_u, ~is_u, parts])).float()
    make_encoder(folder, _small(_tag((images + animals) * 2, is_u)), TRUE + ANIMALS, labels, steps=400)


def run(setup: Setup) -> str:
    pictures = setup.pictures("stl10/images.zip")
    images, is_car = list(pictures.values()), np.array([name.startswith("car") for name in pictures])
    training, held_out = np.split(np.random.default_rng(0).permutation(len(images)), 2)
    probabilities, animal_counts = (0, 0.5, 1), (0, 10, 25, 50)
    tag_place, true_rank = np.zeros((len(MAIN), 3)), np.zeros((len(MAIN), 4))
    effects = np.zeros((3, 2))
    with scratch() as folder:
        if not setup.encoder:
            cifar = setup.pictures("cifar10-clip/images.zip").items()
            animals = [
                image for name, image in cifar if name.startswith(("bird", "cat", "deer", "dog", "frog", "horse"))
            ]
            _train_stand_in(Path(folder), [images[at] for at in training], is_car[training], animals)
        for seed in range(SEEDS):
            for column, p in enumerate(probabilities):
                # A car gets Z, and a plane U, with probability p. Class 0 is car.
                tagged = _tag(images, (np.random.default_rng(seed).random(len(images)) < p) != is_car)
                probe_of = train_classifier(
                    _small([tagged[at] for at in training]), (1 - is_car[training]).tolist(), seed
                )
                shown = [tagged[at] for at in held_out]
                whole = probe_of(_small(shown), setup.similarities(shown, TRUE + ANIMALS, Path(folder)))
                for row, variant in enumerate(MAIN):
                    for at, count in enumerate(animal_counts if p == 0.5 else (0,)):
                        concepts = TRUE + ANIMALS[:count]
                        estimate = fit(variant, replace(whole, similarities=whole.similarities[:, : len(concepts)]))
                        place = ranks(estimate, concepts)[0]
                        true_rank[row, at] += (p == 0.5) * (place[2 : 2 + len(CAR)].mean() + 1) / SEEDS
                        tag_place[row, column] += (count == 0) * (1 - place[0] / (len(TRUE) - 1)) / SEEDS
                        if variant == "uace" and count == 0:
                            effects[column] += [
                                estimate.columns[key][0, 0] / SEEDS for key in ("effect", "effect_margin")
                            ]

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
    credit = setup.credit(
        "a small open_clip model trained for the study on the tags and on class labels in place of parts"
    )
    return "\n".join([credit + "\n", plot("tags", panels), table(header, rows)])
