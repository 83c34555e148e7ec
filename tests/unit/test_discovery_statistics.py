"""Tags, the false discovery rate, the vocabulary and the measures of pixels."""

import re

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from scipy import stats

from uace import Options
from uace.audit.battery import standard_edits
from uace.audit.vocabulary import PROPERTIES, built_in, facets_for, tag_names, texts_of
from uace.networks.images.properties import measure
from uace.stats.estimate import EffectEstimate
from uace.stats.many_tests import detectable, p_values, threshold
from uace.stats.tagging import tag_by_words

LABELS = np.arange(300) % 3


def facet(rng, concepts=10):
    return 0.05 + 0.01 * rng.normal(size=(300, concepts + 1))


@pytest.mark.parametrize("seed", range(10))
def test_only_a_concept_that_sets_images_apart_is_seen(seed):
    rng = np.random.default_rng(seed)
    values, there = facet(rng), (rng.random(300) < 0.85) == (LABELS == 0)
    values[:, 0] += 0.08 * there
    values[:, 1] += 0.02 * (LABELS == 1)  # It only leaks the class.
    values[:, 2] += 0.08 * (rng.random(300) < 0.5) - 0.2  # It has two groups, but fits no image.
    values[:, 3] += 0.03 * rng.normal(size=300)  # It only varies much.
    scores, seen = tag_by_words([values, facet(rng)], LABELS)
    assert np.flatnonzero(seen).tolist() == [0]
    assert np.mean((scores[:, 0] > 0) == there) > 0.98


def test_a_concept_that_is_the_class_is_seen_and_a_constant_one_is_not():
    values = facet(np.random.default_rng(0))
    values[:, 0] += 0.2 * (LABELS == 0)
    scores, seen = tag_by_words([values, np.full((300, 2), 0.1)], LABELS)
    assert (seen[0], seen[-1], scores[:, -1].any()) == (True, False, False)


@pytest.mark.parametrize("seed", range(20))
def test_with_nothing_merged_the_threshold_is_benjamini_and_hochbergs(seed):
    p = np.random.default_rng(seed).random(60) ** 4
    assert np.array_equal(p <= threshold(p, 60, 0.05), stats.false_discovery_control(p) <= 0.05)


def test_synonyms_of_a_true_finding_let_in_no_more_false_ones():
    """One true concept has 30 synonyms, and 70 others are null. Merging after plain Benjamini-Hochberg fails here."""
    rng, shares = np.random.default_rng(0), []
    for _ in range(2000):
        nulls = rng.random(70)
        ours = np.sum(nulls <= threshold(np.append(nulls, 1e-9), 100, 0.05))
        plain = np.sum(stats.false_discovery_control(np.append(nulls, [1e-9] * 30))[:70] <= 0.05)
        shares.append([ours / (ours + 1), plain / (plain + 1)])
    ours, plain = np.mean(shares, axis=0)
    assert ours <= 0.05 < 0.3 < plain


def test_the_smallest_effect_is_found_four_times_in_five():
    rng, error = np.random.default_rng(0), np.array([40**-0.5])
    samples = rng.normal(detectable(error, np.array([39]), 0.001), size=(40, 4000))
    slopes = EffectEstimate(
        samples.mean(axis=0)[None], variance=samples.var(axis=0, ddof=1)[None] / 40, freedom=np.full(4000, 39)
    )
    assert p_values(slopes)[0] == pytest.approx(stats.ttest_1samp(samples, 0).pvalue)
    assert np.mean(p_values(slopes) < 0.001) == pytest.approx(0.8, abs=0.03)


def test_the_vocabulary_has_its_size_and_no_name_twice():
    options = Options(discover=True)
    names = [*tag_names(options), *standard_edits(options, has_masks=True)]
    assert len(names) == len(set(names))
    assert all(name == name.casefold() for name in names)
    assert 500 <= sum(entry.terms for entry in built_in().values()) <= 1000


def test_a_facet_as_it_is_pasted_replaces_the_built_in_words_of_its_names():
    facets = facets_for(Options.parse({"facets": {"Weather ": [" a\u00a0ruler"], "tools": {"Ruler": ["a  rule"]}}}))
    assert (texts_of(facets["Weather"])[0], texts_of(facets["tools"])[0]) == (
        "a photo with a ruler.",
        "a photo with a rule.",
    )
    assert ("weather" in facets, "ruler" in facets["artefacts"].concepts) == (False, False)


def test_no_term_guesses_at_what_a_person_is():
    text = " ".join(term for entry in built_in().values() for terms in entry.concepts.values() for term in terms)
    banned = "skin|ethnic|asian|african|race\\b(?! track)|church|mosque|temple|veil|pray|hospital|sick|wheelchair|wom.n"
    assert not re.findall(banned, text)


@pytest.fixture(scope="module")
def photograph():
    rng = np.random.default_rng(0)
    layers = [Image.fromarray(rng.integers(256, size=(side, side, 3), dtype=np.uint8)) for side in (6, 30, 150)]
    return Image.fromarray(np.mean([layer.resize((300, 240)) for layer in layers], axis=0).astype(np.uint8))


def through_a_round_lens(image):
    outside = Image.radial_gradient("L").resize(image.size).point(lambda level: 255 * (level > 200))
    return Image.composite(Image.new("RGB", image.size), image, outside)


def noisy(image, deviation):
    noise = np.random.default_rng(1).normal(0, deviation, (image.height, image.width, 1))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize(
    ("name", "raise_it"),
    [
        ("brightness", lambda image: ImageEnhance.Brightness(image).enhance(1.3)),
        ("contrast", lambda image: ImageEnhance.Contrast(image).enhance(1.5)),
        ("sharpness", lambda image: image.filter(ImageFilter.SHARPEN)),
        ("saturation", lambda image: ImageEnhance.Color(image).enhance(1.5)),
        ("warmth", lambda image: image.convert("RGB", (1.2, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0.8, 0))),
        ("greenness", lambda image: image.convert("RGB", (1, 0, 0, 0, 0, 1.2, 0, 0, 0, 0, 1, 0))),
        ("image size", lambda image: image.resize((600, 480))),
        ("aspect ratio", lambda image: image.resize((400, 180))),
        ("plain margins", lambda image: ImageOps.expand(image, (0, 20), "black")),
        ("plain margins", lambda image: ImageOps.expand(image, 8, "white")),
        ("plain frame", lambda image: ImageOps.expand(image, 8, "white")),
        ("dark corners", through_a_round_lens),
        ("pixel noise", lambda image: noisy(image, 20)),
    ],
)
def test_each_property_follows_its_name(photograph, name, raise_it):
    assert list(measure(photograph)) == [tag.name for tag in PROPERTIES]
    assert measure(raise_it(photograph))[name] > measure(photograph)[name] + 0.1


def test_black_bars_are_no_frame(photograph):
    assert measure(ImageOps.expand(photograph, (0, 20), "black"))["plain frame"] == 0


@pytest.mark.parametrize(("deviation", "is_noisy"), [(2.5, 0), (5.5, 1)])
def test_noise_counts_from_four_levels_and_a_rough_subject_does_not(deviation, is_noisy):
    image = noisy(Image.new("RGB", (224, 224), "grey"), deviation)
    image.paste(noisy(Image.new("RGB", (140, 140), "grey"), 40), (42, 42))
    assert measure(image)["pixel noise"] == is_noisy


def test_blur_shows_on_a_plain_backdrop(photograph):
    small = ImageOps.expand(photograph.resize((90, 90)), (0, 0, 150, 150), "white")
    assert measure(small)["sharpness"] > measure(small.filter(ImageFilter.GaussianBlur(2)))["sharpness"] + 0.3


def test_neither_a_stamp_nor_low_contrast_passes_for_sharpness(photograph):
    blurred = photograph.filter(ImageFilter.GaussianBlur(2))
    stamped, pale = blurred.copy(), ImageEnhance.Contrast(photograph).enhance(0.5)
    ImageDraw.Draw(stamped).text((240, 200), "ACME\nACME", "white")
    sharp, soft, with_stamp, faint = (measure(image)["sharpness"] for image in (photograph, blurred, stamped, pale))
    assert max(abs(with_stamp - soft), abs(faint - sharp)) < 0.15 * (sharp - soft)
