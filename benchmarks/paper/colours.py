"""Section 4.1 and Appendix H: a classifier of four colours, with a shifted probe set or a wrong list."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageColor

from benchmarks.data import networks
from benchmarks.paper.small_models import train_classifier
from benchmarks.shared import MAIN, Setup, claims, fit, plot, ranks, table
from uace.methods.base import Probe
from uace.stats.columns import Floats

SEEDS = 5
COLOURS = {"red": "#f00", "green": "#0f0", "blue": "#00f", "white": "#fff"}
EITHER = ("red or blue", "blue or red", "green or blue", "blue or green")
FRUITS = (  # noqa: SIM905
    "apple, apricot, avocado, banana, blackberry, blueberry, cantaloupe, cherry, coconut, cranberry, cucumber, "
    "currant, date, dragonfruit, durian, elderberry, fig, grape, grapefruit, guava, honeydew, kiwi, lemon, lime, "
    "loquat, lychee, mandarin orange, mango, melon, nectarine, orange, papaya, passion fruit, peach, pear, persimmon, "
    "pineapple, plum, pomegranate, pomelo, prune, quince, raspberry, rhubarb, star fruit, strawberry, tangerine, "
    "tomato, watermelon"
).split(", ")
# The largest weight in the paper's Table 7.
TABLE_7 = {"uace": 0.1, "uace, paper": 0.1, "ycbm": 75.4, "ocbm": 1.9}
CONCEPTS = [*COLOURS, *FRUITS, *EITHER]


def _rgb(colours: Sequence[str]) -> Floats:
    return np.array([ImageColor.getrgb(colour) for colour in colours], dtype=float)


def _paint(colours: Floats, rng: np.random.Generator) -> list[Image.Image]:
    pixels = colours[:, None, None] + rng.normal(0, 25, (len(colours), 32, 32, 3))
    return [Image.fromarray(picture) for picture in pixels.clip(0, 255).astype(np.uint8)]


def _by_default(probe: Probe) -> list[float]:
    """Return class 0's largest standardised weight, significant concepts, drivers and held-out R² under `uace`."""
    estimate = fit("uace", probe)
    assert estimate.fidelity
    assert estimate.drivers
    weights = estimate.mean[0] * probe.noisy.m.std(axis=0) / probe.targets[:, 0].std()
    return [np.abs(weights).max(), claims(estimate)[0].sum(), len(estimate.drivers[0]), estimate.fidelity.r2[0]]


def run(setup: Setup) -> str:
    palette, kinds = _rgb(list(COLOURS.values())), np.repeat(range(4), 200)
    reds, fruit_counts = (0, 25, 50, 75, 100), (5, 10, 20, 35, len(FRUITS))
    rank_gap, intruder = np.zeros((2, len(MAIN), 5))
    red_claimed, nuisance = np.zeros((len(MAIN), 5)), np.zeros((len(MAIN), 2))
    images = _paint(palette[kinds], np.random.default_rng(SEEDS))
    files = networks.as_files(images)
    similarities = networks.similarities(setup.encoder, files, CONCEPTS)
    by_default = []
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        probe_of = train_classifier(_paint(palette[kinds], rng), (kinds // 2).tolist(), seed)
        in_order = probe_of(images, similarities)
        lists = [replace(in_order, similarities=similarities[:, some]) for some in (slice(4), slice(-4, None))]
        by_default.append([_by_default(networks.with_decoys(probe, setup.encoder, files)) for probe in lists])
        whole = in_order.take(np.lexsort((rng.random(len(kinds)), kinds)))
        for row, variant in enumerate(MAIN):
            for column, (red, fruits) in enumerate(zip(reds, fruit_counts, strict=True)):
                # Class 0 keeps 200 images, of which this share is red and the rest green.
                part = whole.take(np.r_[: 2 * red, 200 : 400 - 2 * red, 400:500, 600:700])
                estimate = fit(variant, replace(part, similarities=part.similarities[:, :4]))
                place = ranks(estimate, CONCEPTS[:4])[0]
                rank_gap[row, column] += (place[1] - place[0]) / 4 / SEEDS
                red_claimed[row, column] += claims(estimate)[0, 0]

                estimate = fit(variant, replace(whole, similarities=whole.similarities[:, : 4 + fruits]))
                place = ranks(estimate, CONCEPTS[: 4 + fruits])[0]
                intruder[row, column] += (place[4:] < place[:2].max()).sum() / SEEDS
            estimate = fit(variant, replace(whole, similarities=whole.similarities[:, -4:]))
            claimed = claims(estimate)[0].sum()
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
    rows = []
    for at, variant in enumerate(MAIN):
        weight = f"{nuisance[at, 0]:.1f}" + (f" [{TABLE_7[variant]}]" if variant in TABLE_7 else "")
        claims_red = f"{red_claimed[at, 0]:.0f} of {SEEDS}"
        rows.append([variant, claims_red, intruder[at, -1], weight, nuisance[at, 1]])
    ranges = [
        [name, *(f"{values.min():.2g} to {values.max():.2g}" for values in of_list)]
        for name, of_list in zip(
            ("The four colours", "Under-complete"), np.array(by_default).transpose(1, 2, 0), strict=True
        )
    ]
    headings = ["`uace` with decoys, over the seeds", "Largest standardised weight", "Significant", "Drivers", "R²"]
    return "\n".join([f"{setup.credit}\n", plot("colours", panels), table(header, rows, 1), table(headings, ranges)])
