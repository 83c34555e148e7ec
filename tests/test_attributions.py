"""Attribution jobs, against the model run by hand."""

import io

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from tests.samples import TINY_MODEL, parts, problem, refusal, tarred, zipped
from uace import AttributionOptions, Client
from uace.shapley.exact import exact
from uace.shapley.game import Game
from uace_service.admission.attribution import admit_attribution
from uace_service.blobs import identify
from uace_service.settings import Settings
from uace_workers.attribution import pipeline
from uace_workers.caller import Caller
from uace_workers.work import Work

SMALL = {"model": TINY_MODEL, "grid": [2, 3], "method": "exact"}


def run(options, settings=None, **given):
    settings, files = (
        Settings(**settings or {"cache_bytes": 0}),
        {part: io.BytesIO(content) for part, content in given.items()},
    )
    admitted = admit_attribution(files, AttributionOptions.parse(SMALL | options), settings)
    work = Work("local", {part: identify(file)[0] for part, file in files.items()}, admitted, settings)
    return pipeline.run(files, work, Caller()).report


@pytest.fixture
def some(scene_files):
    return lambda start, end: dict(list(scene_files.items())[start:end])


@pytest.mark.parametrize(
    ("options", "backgrounds"),
    [
        ({}, 0),
        ({"target": "centred_logit", "baseline": "reference", "classes": [2, 0]}, 1),
        ({"target": "probability", "background_samples": 3}, 5),
        ({"target": "kl"}, 2),
    ],
)
def test_values_are_those_of_masking_by_hand(tiny_model, tiny_checkpoint, scene_files, some, options, backgrounds):
    given = {"background": zipped(some(1, 1 + backgrounds))} if backgrounds else {}
    report = run(options, model=tiny_checkpoint, dataset=zipped(some(0, 1)), **given)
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


def test_an_images_result_is_its_own_and_is_cached(tiny_checkpoint, some, tmp_path):
    options = {"method": "kernel", "grid": [4, 4], "budget": 200, "tolerance": 1e-9, "baseline": "blur"}
    first = run(options, {"data_dir": tmp_path}, model=tiny_checkpoint, dataset=zipped(some(0, 1)))
    renamed = tarred({f"z/{name}": content for name, content in some(0, 2).items()}, "gz")
    for settings, hits in (({"data_dir": tmp_path}, 1), (None, 0)):
        both = run(options, settings, model=tiny_checkpoint, dataset=renamed)
        (again,) = (image for image in both.images if image.name == f"z/{first.images[0].name}")
        np.testing.assert_allclose(again.classes[0].values, first.images[0].classes[0].values, atol=1e-6)
        assert (both.provenance.cache["attributions"].hits, again.stopped, again.model_calls) == (hits, "budget", 200)
    assert [warning.code for warning in first.warnings] == ["tolerance_not_met"]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"budget": 63}, "budget_too_small"),
        ({"method": "permutation", "grid": [7, 7], "budget": 1000}, "budget_too_small"),
        ({"method": "kernel", "budget": 3 * 10**6}, "limit_exceeded"),
        ({"grid": [5, 4]}, "invalid_options"),
        ({"grid": [1, 1]}, "invalid_options"),
        ({"value": "marginal"}, "missing_part"),
        ({"target": "kl", "classes": [0]}, "invalid_options"),
        ({"inputs": {"concepts": "sha256:0"}}, "unknown_part"),
        ({"model": TINY_MODEL | {"class_names": ["a", "b", "c"]}, "classes": ["d"]}, "unknown_class"),
    ],
)
def test_what_can_be_refused_at_submission_is(production, tiny_checkpoint, some, options, code):
    response = production.post(SMALL | options, url="/attributions", model=tiny_checkpoint, dataset=zipped(some(0, 1)))
    assert problem(response, 422)["code"] == code


def test_a_reference_is_one_image(tiny_checkpoint, some):
    given = {"model": tiny_checkpoint, "dataset": zipped(some(0, 1)), "background": tarred(some(1, 3), "gz")}
    assert refusal(run, {"baseline": "reference"}, **given).code == "invalid_background"


def test_an_attribution_is_a_job_like_any_other(production, tiny_checkpoint, some, tmp_path):
    given = {"model": tiny_checkpoint, "dataset": zipped(some(0, 2)), "background": zipped(some(2, 40))}
    for part, content in given.items():
        (tmp_path / part).write_bytes(content)
    with Client(production.url) as client:
        job = client.attribute(**{part: tmp_path / part for part in given}, options=SMALL | {"tags": {"why": "yes"}})
        slow = production.post(SMALL | {"grid": [4, 4]}, url="/attributions", **given).json()
        assert client.cancel(slow["id"]).status == "cancelled"
        assert client.wait(job.id).links.report == f"/attributions/{job.id}/report"
        report = client.attribution(job.id)
        assert [len(image.classes[0].tests) for image in report.images] == [3, 3]
        assert (report.value_function.kind, report.images[0].test_calls) == ("marginal", 3 * 61)
        assert [listed.id for listed in client.jobs(tags="why", kind="attribution")] == [job.id]
        assert list(client.jobs(tags="why")) == []
        assert f'href="./attributions/{job.id}/report.html"' in production.http.get("/").text
        for path in (
            f"/explanations/{job.id}",
            f"/explanations/{job.id}/report",
            f"/attributions/{production.submit(**parts())}",
        ):
            problem(production.http.get(path), 404)
        client.delete(job.id)
        assert refusal(client.get, job.id).code == "not_found"
