"""Section 4.1 and Appendix H: a classifier of four colours, with a shifted probe set or a wrong list."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageColor

from benchmarks.shared import MAIN, Setup, fit, plot, ranks, scratch, table
from benchmarks.small_models import train_classifier
from service.numerics.columns import Floats
from workers.demo.make_encoder import make_encoder

SEEDS = 5
COLOURS = {"red": "#f00", "green": "#0f0", "blue": "#00f", "white": "#fff"}
EITHER = ("red or blue", "blue or red", "green or blue", "blue or green")
# The paper's fruits, with model-labelled colours, so that the stand-in relates them to colours as CLIP does.
_FRUITS_BY_COLOUR = {
    "#c12": "apple, cherry, cranberry, currant, pomegranate, raspberry, rhubarb, strawberry, tomato",
    "#f92": "apricot, cantaloupe, loquat, mandarin orange, mango, nectarine, orange, papaya, peach, persimmon, "
    "tangerine",
    "#5b3": "avocado, cucumber, guava, honeydew, kiwi, lime, melon, pear, pomelo, watermelon",
    "#ee4": "banana, durian, lemon, pineapple, quince, star fruit",
    "#338": "blackberry, blueberry, elderberry, fig, grape, passion fruit, plum, prune",
    "#edd": "coconut, date, dragonfruit, grapefruit, lychee",
}
FRUITS = dict(sorted((name, colour) for colour, names in _FRUITS_BY_COLOUR.items() for name in names.split(", ")))
CONCEPTS = [*COLOURS, *FRUITS, *EITHER]


def _rgb(colours: Sequence[str]) -> Floats:
    return np.array([ImageColor.getrgb(colour) for colour in colours], dtype=float)


def _paint(colours: Floats, rng: np.random.Generator) -> list[Image.Image]:
    pixels = colours[:, None, None] + rng.normal(0, 25, (len(colours), 32, 32, 3))
    return [Image.fromarray(picture) for picture in pixels.clip(0, 255).astype(np.uint8)]


def _train_stand_in(folder: Path) -> None:
    rng = np.random.default_rng(0)
    shown = rng.uniform(-40, 295, (6000, 3)).clip(0, 255)
    named = np.vstack([_rgb(list(COLOURS.values())), _rgb(list(FRUITS.values())) + rng.normal(0, 20, (len(FRUITS), 3))])
    match = np.exp(-((shown[:, None] - named) ** 2).sum(axis=2) / (2 * 90**2))
    either = [match[:, [CONCEPTS.index(word) for word in text.split(" or ")]].max(axis=1) for text in EITHER]
    labels = torch.tensor(np.column_stack([match, *either])).float()
    # Fitting the cosines themselves keeps all mismatches at one level, as CLIP's are. A classification loss
    # leaves them anywhere below its threshold, and with only four colours that accident decides the study.
    make_encoder(
        folder, _paint(shown, rng), CONCEPTS, labels, 600, lambda cos, y: (100 * cos - 15 - 15 * y).square().mean()
    )


def run(setup: Setup) -> str:
    palette, kinds = _rgb(list(COLOURS.values())), np.repeat(range(4), 200)
    reds, fruit_counts = (0, 25, 50, 75, 100), (5, 10, 20, 35, len(FRUITS))
    rank_gap, intruder = np.zeros((2, len(MAIN), 5))
    red_claimed, nuisance = np.zeros((len(MAIN), 5)), np.zeros((len(MAIN), 2))
    with scratch() as folder:
        if not setup.encoder:
            _train_stand_in(Path(folder))
        for seed in range(SEEDS):
            rng = np.random.default_rng(seed)
            probe_of = train_classifier(_paint(palette[kinds], rng), (kinds // 2).tolist(), seed)
            images = _paint(palette[kinds], rng)
            whole = probe_of(images, setup.similarities(images, CONCEPTS, Path(folder)))
            for row, variant in enumerate(MAIN):
                for column, (red, fruits) in enumerate(zip(reds, fruit_counts, strict=True)):
                    # Class 0 keeps 200 images, of which this share is red and the rest green.
                    part = whole.take(np.r_[: 2 * red, 200 : 400 - 2 * red, 400:500, 600:700])
                    estimate = fit(variant, replace(part, similarities=part.similarities[:, :4]))
                    place = ranks(estimate, CONCEPTS[:4])[0]
                    rank_gap[row, column] += (place[1] - place[0]) / 4 / SEEDS
                    red_claimed[row, column] += estimate.columns.get("significant", estimate.columns["selected"])[0, 0]

                    estimate = fit(variant, replace(whole, similarities=whole.similarities[:, : 4 + fruits]))
                    place = ranks(estimate, CONCEPTS[: 4 + fruits])[0]
                    intruder[row, column] += (place[4:] < place[:2].max()).sum() / SEEDS
                estimate = fit(variant, replace(whole, similarities=whole.similarities[:, -4:]))
                claimed = estimate.columns.get("significant", estimate.columns["selected"])[0].sum()
                nuisance[row] += np.array([np.abs(estimate.mean[0]).max(), claimed]) / SEEDS

    panels = [
        (
            "Red share of class 0 in the probe set (%)",
            "Rank score of red minus green",
            reds,
            dict(zip(MAIN, rank_gap, strict=True)),
        ),
        (
            "Fruits in the list",
            "Fruits that outrank red or green",
            fruit_counts,
            dict(zip(MAIN, intruder, strict=True)),
        ),
    ]
    header = [
        "Method",
        "Seeds that claim red with no red image",
        "Fruits above red or green, of 49",
        "Under-complete: largest weight",
        "Under-complete: concepts claimed, of 4",
    ]
    rows = [
        [variant, f"{red_claimed[at, 0]:.0f} of {SEEDS}", intruder[at, -1], *nuisance[at]]
        for at, variant in enumerate(MAIN)
    ]
    credit = setup.credit(
        "a small open_clip model trained for the study on plain colours, with model-labelled fruit colours"
    )
    return "\n".join([credit + "\n", plot("colours", panels), table(header, rows)])
