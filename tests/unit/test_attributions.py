"""Attribution jobs, against the model run by hand."""

import io

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from tests.support.attributing import run
from tests.support.samples import refusal, tarred, zipped
from uace.shapley.exact import exact
from uace.shapley.game import Game


@pytest.mark.parametrize(
    ("options", "backgrounds"),
    [
        ({}, 0),
        ({"target": "centred_logit", "baseline": "reference", "classes": [2, 0]}, 1),
        ({"target": "probability", "background_samples": 3}, 5),
        ({"target": "kl"}, 2),
    ],
)
def test_values_are_those_of_masking_by_hand(
    tiny_model, tiny_checkpoint, scene_files, some_scenes, options, backgrounds
):
    given = {"background": zipped(some_scenes(1, 1 + backgrounds))} if backgrounds else {}
    report = run(options, model=tiny_checkpoint, dataset=zipped(some_scenes(0, 1)), **given)
    (image,), recipe = report.images, report.provenance.model.preprocess
    transform = timm.data.create_transform(input_size=32, **recipe.model_dump(exclude={"size"}))
    x, *fills = (
        transform(Image.open(io.BytesIO(scene_files[n]))) for n in (image.name, *report.value_function.background)
    )
    assert len(fills) == min(backgrounds, 3)

    @torch.no_grad()
    def by_hand(coalition):
        batch = torch.stack(fills or [x.mean(dim=(1, 2), keepdim=True).expand_as(x)]).clone()
        for region in np.flatnonzero(coalition):
            cell = np.s_[..., 16 * (region // 3) : 16 * (region // 3 + 1), slice(*[0, 11, 22, 32][region % 3 :][:2])]
            batch[cell] = x[cell]
        logits, whole = tiny_model(batch).double(), tiny_model(x[None])[0].double().softmax(0)
        return {
            "logit": logits.mean(0),
            "centred_logit": logits.mean(0) - logits.mean(),
            "probability": logits.softmax(1).mean(0),
            "kl": -(whole * (whole / logits.softmax(1).mean(0)).log()).sum().expand(3),
        }[options.get("target", "logit")].numpy()

    game = Game(6, lambda coalitions: np.array([by_hand(coalition) for coalition in coalitions]))
    assert [result.index for result in image.classes] == options.get("classes", [tiny_model(x[None]).argmax().item()])
    assert image.model_calls == 1 + 63 * max(1, len(fills))
    for result in image.classes:
        expected = exact(game).values[:, result.index]
        np.testing.assert_allclose(np.ravel(result.values), expected, atol=1e-3 * np.abs(expected).max())
        assert (result.base_value, result.output) == pytest.approx(
            (game.base_value[result.index], game.output[result.index]), abs=1e-5
        )


def test_an_images_result_is_its_own_and_is_cached(tiny_checkpoint, some_scenes, tmp_path):
    options = {"method": "kernel", "grid": [4, 4], "budget": 200, "tolerance": 1e-9, "baseline": "blur"}
    first = run(options, {"data_dir": tmp_path}, model=tiny_checkpoint, dataset=zipped(some_scenes(0, 1)))
    renamed = tarred({f"z/{name}": content for name, content in some_scenes(0, 2).items()}, "gz")
    for settings, hits in (({"data_dir": tmp_path}, 1), (None, 0)):
        both = run(options, settings, model=tiny_checkpoint, dataset=renamed)
        (again,) = (image for image in both.images if image.name == f"z/{first.images[0].name}")
        np.testing.assert_allclose(again.classes[0].values, first.images[0].classes[0].values, atol=1e-6)
        assert (both.provenance.cache["attributions"].hits, again.stopped, again.model_calls) == (hits, "budget", 200)
    assert [warning.code for warning in first.warnings] == ["classes_unnamed", "tolerance_not_met"]


@pytest.mark.parametrize(("given", "tested"), [({}, 0), ({"tested_regions": 3}, 3)])
def test_a_one_pass_method_tests_regions_only_if_asked(tiny_checkpoint, some_scenes, given, tested):
    parts = {"model": tiny_checkpoint, "dataset": zipped(some_scenes(0, 1)), "background": zipped(some_scenes(1, 23))}
    report = run({"method": "deep_lift"} | given, **parts)
    assert len(report.images[0].classes[0].tests) == tested


def test_a_reference_is_one_image(tiny_checkpoint, some_scenes):
    given = {
        "model": tiny_checkpoint,
        "dataset": zipped(some_scenes(0, 1)),
        "background": tarred(some_scenes(1, 3), "gz"),
    }
    assert refusal(run, {"baseline": "reference"}, **given).code == "invalid_background"
