"""DeepLIFT's rules, against the definition of Shapley values, a calculation by hand and Captum."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from captum.attr import DeepLift
from torch import nn

from tests.support.attributing import hiding, run
from tests.support.classifiers import exported
from tests.support.samples import refusal, zipped
from uace.pipelines.attribution.deep_lift import deep_lift
from uace.shapley.exact import exact

X, *FILLS = torch.randn(6, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def ending(*layers, width=4):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 3))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("options", [{"baseline": "blur"}, {"value": "marginal", "target": "centred_logit"}])
def test_a_linear_model_gets_its_exact_shapley_values(options):
    model = nn.Sequential(nn.Conv2d(3, 4, 5), nn.BatchNorm2d(4), nn.AvgPool2d(4), nn.Flatten(), nn.Linear(196, 3))
    image = hiding(model, X, FILLS if "value" in options else [], grid=[2, 3], **options)
    (found, base, output), game = deep_lift(image, [2, 0]), image.game([2, 0])
    np.testing.assert_allclose(found.values, exact(game).values, atol=1e-6)
    np.testing.assert_allclose([base, output], [game.base_value, game.output], atol=1e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda: timm.create_model("resnet18", zero_init_last=False),
        lambda: timm.create_model("seresnet18", zero_init_last=False),
        lambda: timm.create_model("test_efficientnet"),
        torchvision.models.resnet18,
        lambda: torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, [1, 1, 1, 1]),
        torchvision.models.mobilenet_v3_small,
    ],
)
def test_values_add_up_on_real_architectures(build):
    model = build()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    model(torch.stack([X, *FILLS]))  # Without statistics, random weights would let the signal die.
    found, base, output = deep_lift(hiding(model, X, FILLS, grid=[4, 4], value="marginal"), [0, 7])
    with torch.no_grad():
        logits = model(torch.stack([X, *FILLS]))[:, [0, 7]].numpy()
    change = logits[0] - logits[1:].mean(axis=0)
    np.testing.assert_allclose([output - base, found.values.sum(axis=0)], [change] * 2, atol=1e-3 * max(abs(change)))


def test_it_equals_captum_where_that_is_right_and_survives_a_shared_relu_in_place():
    first, second, shared = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3), nn.ReLU(inplace=True)
    plain = ending(first, nn.ReLU(), nn.AvgPool2d(2), second, nn.ReLU()).eval()
    with pytest.warns(UserWarning, match="hooks"):
        by_pixel = DeepLift(plain).attribute(X[None].clone().requires_grad_(), FILLS[0][None], target=1).detach()
    expected = by_pixel.reshape(3, 4, 8, 4, 8).sum(dim=(0, 2, 4)).ravel()
    for model in (plain, nn.Sequential(first, shared, plain[2], second, shared, *plain[5:])):
        found, *_ = deep_lift(hiding(model, X, FILLS[:1], grid=[4, 4], baseline="reference"), [1])
        np.testing.assert_allclose(found.values[:, 0], expected, atol=1e-4 * expected.abs().max().item())


class Does(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def forward(self, x):
        return self.step(x)


@pytest.mark.parametrize(("now", "then", "shares"), [([5, 1], [0, 3], [2, 0]), ([2, 1], [0, 3], [0, -1])])
def test_a_maximums_change_goes_to_the_place_of_the_larger_one(now, then, shares):
    model = ending(nn.MaxPool2d((1, 2)), width=1)
    now, then = torch.tensor([now, then]).float().reshape(2, 1, 1, 2)
    found, *_ = deep_lift(hiding(model, now, [then], grid=[1, 2], baseline="reference"), [0])
    np.testing.assert_allclose(found.values[:, 0], model[-1].weight[0].numpy() * shares, atol=1e-6)


def test_a_product_of_two_regions_is_shared_as_shapley_shares_it():
    model = ending(nn.AdaptiveAvgPool2d((1, 2)), Does(lambda x: x[..., :1] * x[..., 1:]), width=3)
    image = hiding(model, X + 1, [FILLS[0] - 2], grid=[1, 2], baseline="reference")
    np.testing.assert_allclose(deep_lift(image, [0])[0].values, exact(image.game([0])).values, rtol=1e-5)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: timm.create_model("test_vit", img_size=32), "`layer_norm` in the layer `blocks.0.norm1`"),
        (lambda: ending(nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4)), "`group_norm` in the layer `1` (GroupNorm)"),
        (lambda: ending(Does(lambda x: 1 / (x + 9)), width=3), "in the layer `0` (Does)"),
        (lambda: ending(Does(lambda x: x * (x > 0)), width=3), "do not add up"),
        (lambda: ending(Does(lambda x: x + 9 * x.detach()), width=3), "do not add up"),
    ],
)
def test_a_model_with_no_rule_is_refused(build, words):
    assert words in refusal(deep_lift, hiding(build(), X, [FILLS[0] + 1], baseline="reference"), [0]).detail


def test_a_job_takes_each_methods_own_value_function(tiny_model, tiny_checkpoint, some_scenes):
    given = {"model": tiny_checkpoint, "dataset": zipped(some_scenes(0, 1)), "background": zipped(some_scenes(1, 40))}
    for method, kind, calls in (("deep_lift", "baseline", 2), ("deep_shap", "marginal", 16)):
        report = run({"method": method}, **given)
        (image,), by_masking = report.images, run({"value": kind, "tested_regions": 0}, **given).images[0].classes[0]
        assert (report.value_function.kind, image.model_calls, image.test_calls) == (kind, calls, 0)
        assert np.sum(image.classes[0].values) == pytest.approx(by_masking.output - by_masking.base_value, abs=1e-5)
    assert len(run({"method": "deep_lift", "tested_regions": 1}, **given).images[0].classes[0].tests) == 1
    assert "ONNX" in refusal(run, {"method": "deep_lift"}, **given | {"model": exported(tiny_model)}).detail


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "deep_lift", "value": "marginal"}, "leave `value` out"),
        ({"method": "deep_shap", "baseline": "blur"}, "not `marginal`"),
        ({"method": "fast_shap", "target": "probability"}, "`centred_logit`"),
        ({"value": "surrogate", "target": "kl"}, "`centred_logit`"),
        ({"method": "fast_shap", "baseline": "reference"}, "cannot be the one `reference`"),
        ({"method": "deep_shap"}, "stand in for absent regions"),
        ({"method": "fast_shap"}, "to train on"),
    ],
)
def test_options_that_cannot_go_together_are_refused(tiny_checkpoint, some_scenes, options, words):
    assert words in refusal(run, options, model=tiny_checkpoint, dataset=zipped(some_scenes(0, 1))).detail
