"""The explainer, the surrogate and dropped patches, on models whose true values are known."""

from math import comb

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from torch import nn

from tests.support.attributing import hiding, run
from tests.support.samples import refusal, zipped
from uace.pipelines.attribution.fitting import fit_explainer, fit_surrogate
from uace.pipelines.attribution.gradient_maps import gradient_maps
from uace.shapley import amortised
from uace.shapley.exact import exact, subsets
from uace.shapley.game import Game

IMAGES = torch.randn(48, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_many_equations_give_the_shapley_values():
    table = np.random.default_rng(0).normal(size=(64, 1)) + subsets(6).sum(axis=1, keepdims=True) ** 3
    game = Game(6, lambda coalitions: table[coalitions @ (1 << np.arange(6))])
    x, y = amortised.equations(game, 40_000, np.random.default_rng(0))
    truth = exact(game).values
    assert truth.std() > 0.2
    np.testing.assert_allclose(np.linalg.lstsq(x, y, rcond=1e-8)[0], truth - truth.mean(), atol=0.015)


def test_the_explainer_comes_near_exact_values_and_reports_how_near():
    layers = nn.AvgPool2d(8), nn.Conv2d(3, 8, 1), nn.Tanh(), nn.Conv2d(8, 8, 3, padding=1), nn.ReLU()
    model = nn.Sequential(nn.Sequential(*layers), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))

    def image(at):
        return hiding(model, 8 * IMAGES[at], grid=[2, 4], baseline="mean")

    explainer, fit = fit_explainer(image, 48, 2048, np.random.default_rng(0))
    maps, truths = [], []
    for held_out in map(image, range(44, 48)):
        classes = [held_out.whole[1].argmax()]
        maps.append(explainer.values(gradient_maps(held_out, classes))[:, 0])
        truths.append(exact(held_out.game(classes)).values[:, 0])
    np.testing.assert_allclose(np.sum(maps, axis=1), np.sum(truths, axis=1), atol=1e-6)
    correlation = np.mean([np.corrcoef(pair)[0, 1] for pair in zip(maps, truths, strict=True)])
    assert correlation > 0.85
    assert fit.correlation == pytest.approx(correlation, abs=0.02)
    assert fit.error == pytest.approx(np.linalg.norm(np.subtract(maps, truths)) / np.linalg.norm(truths), abs=0.03)
    assert (fit.images, fit.held_out_images) == (44, 4)


def test_the_surrogate_knows_that_one_region_reveals_the_others():
    """Each image is one colour, so its conditional expectation given any region is the whole image's output."""
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    plain = torch.randn(201, 3, 1, 1).expand(-1, -1, 4, 4) + 1

    def image(at, surrogate=None):
        return hiding(model, plain[at], surrogate=surrogate, grid=[2, 2], value="surrogate")

    surrogate, fit = fit_surrogate(image, 200, 2400, np.random.default_rng(0))
    logits = model(plain).numpy()
    found = image(200, surrogate).game([0, 1])(subsets(4))
    assert (
        np.abs(found[1:] - logits[200]).max() < 0.35 * np.abs(image(200).game([0, 1])(subsets(4)) - logits[200]).max()
    )
    np.testing.assert_allclose(found[-1], logits[200], atol=1e-6)
    np.testing.assert_allclose(found[0], logits.mean(axis=0), atol=0.15 * logits.std(axis=0).max())
    # A quarter of the examples show nothing, and there the spread of the images is all error.
    assert fit.error == pytest.approx(logits.std(axis=0).mean() / 2, rel=0.35)
    assert (fit.error < fit.masking_error, fit.held_out_images) == (True, 25)


def test_a_surrogates_error_is_the_spread_that_the_hidden_regions_add_to_any_logit():
    """The regions are independent, and 5 in 8 are hidden on average. The highest of many logits strays further."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 100))
    noise = torch.randn(400, 3, 4, 4)

    def image(at):
        return hiding(model, noise[at], grid=[2, 2], value="surrogate")

    _, fit = fit_surrogate(image, 400, 3200, np.random.default_rng(0))
    assert fit.error == pytest.approx(np.sqrt(5 / 8 * model(noise).numpy().var(axis=0).mean()), rel=0.1)


def test_dropping_patches_is_masking_the_attention():
    model = timm.create_model("test_vit", img_size=32, patch_size=8, num_classes=3)
    image, coalitions = hiding(model, IMAGES[0], grid=[2, 2], value="dropped"), subsets(4)
    for coalition, found in zip(coalitions, image.game([0, 1, 2])(coalitions), strict=True):
        kept = torch.tensor(np.append(True, np.kron(coalition.reshape(2, 2), np.ones((2, 2), bool))))
        np.testing.assert_allclose(found, model(IMAGES[:1], attn_mask=kept[None, None, None])[0], atol=1e-5)
    assert image.calls == sum(comb(4, size) for size in range(5))


def test_a_dropped_region_of_a_transformers_vit_has_no_say():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, patch_size=8, **sizes))
    changed = torch.cat([IMAGES[0, :, :16], IMAGES[1, :, 16:]], dim=1)
    one, other = (hiding(model, x, grid=[2, 1], value="dropped").game([0])(subsets(2)) for x in (IMAGES[0], changed))
    assert np.isclose(one, other, atol=1e-7).ravel().tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("name", "given", "words"),
    [
        ("test_resnet", {}, "this is a ResNet"),
        ("test_vit", {"img_size": 32, "global_pool": "avg"}, "with a class token"),
        ("test_vit", {"img_size": 32, "patch_size": 8}, "divides the model's 4 × 4"),
        ("test_vit", {"img_size": 32, "patch_size": 7, "dynamic_img_size": True, "dynamic_img_pad": True}, "pads"),
    ],
)
def test_patches_are_dropped_only_where_that_is_right(name, given, words):
    assert words in refusal(hiding(timm.create_model(name, **given), IMAGES[0], value="dropped").game, [0]).detail


def test_the_explainer_sees_blocks_that_return_tuples():
    config = transformers.SwinConfig(image_size=32, embed_dim=8, depths=[1, 1], num_heads=[1, 1], window_size=2)
    shares = gradient_maps(hiding(transformers.SwinForImageClassification(config), IMAGES[0], grid=[2, 2]), [0]).shares
    assert (shares.shape, bool(shares.all())) == ((1, 3, 2, 2), True)


def test_training_is_done_once_for_a_checkpoint(tmp_path, some_scenes):
    state = safetensors.torch.save(timm.create_model("test_vit", num_classes=3).state_dict())
    options = {
        "method": "vit_shapley",
        "grid": [2, 2],
        "training_budget": 512,
        "model": {"architecture": "timm:test_vit", "preprocess": "architecture"},
    }
    given, settings = {"model": state, "background": zipped(some_scenes(2, 34))}, {"data_dir": tmp_path}
    first = run(options, settings, dataset=zipped(some_scenes(0, 1)), **given)
    second = run(options | {"classes": [1, 2]}, settings, dataset=zipped(some_scenes(1, 2)), **given)
    assert [report.provenance.cache["training"].hits for report in (first, second)] == [0, 1]
    assert (first.value_function.kind, second.explainer, second.images[0].model_calls) == (
        "dropped",
        first.explainer,
        3,
    )
    assert "training" not in second.provenance.seconds
    assert [abs(result.unattributed) < 1e-9 for result in second.images[0].classes] == [True, True]
    few = given | {"background": zipped(some_scenes(2, 31)), "dataset": zipped(some_scenes(0, 1))}
    assert "30 images in `background`, and it has 29" in refusal(run, options, **few).detail
