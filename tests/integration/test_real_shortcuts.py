"""DINOv2's masks on real photographs, and the audit of a real shortcut in X-rays through a service."""

import io
import zipfile

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

import uace
from tests.support.browser import launched
from tests.support.samples import shared, zipped
from tests.support.servers import Stack
from uace.contract.built_in_encoders import MASK_MODEL
from uace.inputs.archive import open_archive
from uace.networks import patch_features
from uace.networks.cache import Cache
from uace.networks.images.image_pass import read_images
from uace.networks.subject_masks import LEAST_IN_ONE_PIECE, SubjectFinder
from uace.settings import Settings

RESNET = "resnet18.a1_in1k"


def files(path):
    with zipfile.ZipFile(shared(path)) as packed:
        return {name: packed.read(name) for name in sorted(packed.namelist())}


def test_the_masks_of_cats_are_trusted_and_close_to_the_true_ones():
    settings = Settings(mask_model=MASK_MODEL, cache_bytes=0)
    cats, truths = dict(list(files("pets/images.zip").items())[::16]), files("pets/masks.zip")
    with open_archive(io.BytesIO(zipped(cats)), settings) as archive:
        reader = patch_features.reader(settings, lambda *_: None)
        found = read_images(archive.images, [reader], Cache("local", settings), settings)
    finder = SubjectFinder(found.arrays["patches"], found.arrays["attention"])
    overlaps = []
    for name, patches in zip(found.names, found.arrays["patches"], strict=True):
        truth = Image.open(io.BytesIO(truths[f"{name.rpartition('.')[0]}.png"])).convert("L")
        made, true = np.asarray(finder.mask(name, patches).picture(truth.size)) > 0, np.asarray(truth) > 127
        overlaps.append((made & true).sum() / (made | true).sum())
    print(np.mean(overlaps))
    assert finder.in_one_piece > LEAST_IN_ONE_PIECE
    assert np.mean(overlaps) > 0.75


@pytest.fixture(scope="module")
def xray_job(tmp_path_factory):
    """A head that tells covid from normal, audited on 48 other X-rays by a service that makes masks."""
    every = files("xrays/images.zip")
    covid, normal = ([name for name in every if name.startswith(label)] for label in ("covid", "normal"))
    training, probe = ([*covid[half:120:5], *normal[half:120:5]] for half in (0, 2))
    model = timm.create_model(RESNET, pretrained=True, num_classes=2).eval()
    prepare = timm.data.create_transform(input_size=224, crop_pct=1, crop_mode="squash")
    with torch.no_grad():
        batch = torch.stack([prepare(Image.open(io.BytesIO(every[name])).convert("RGB")) for name in training])
        features = model.forward_head(model.forward_features(batch), pre_logits=True)
        fit = LogisticRegression().fit(features, np.repeat([0, 1], 24))
        model.fc.weight.copy_(torch.tensor(np.vstack([-fit.coef_, fit.coef_])))
        model.fc.bias.copy_(torch.tensor(np.hstack([-fit.intercept_, fit.intercept_])))
    preprocess = {"size": 224, "crop_pct": 1, "crop_mode": "squash", "interpolation": "bilinear"}
    options = {
        "model": {"architecture": f"timm:{RESNET}", "preprocess": preprocess, "class_names": ["covid", "normal"]}
    }
    parts = {"model": safetensors.torch.save(model.state_dict()), "dataset": zipped({n: every[n] for n in probe})}
    with Stack(tmp_path_factory.mktemp("xrays")) as stack:
        stack.start()
        job_id = stack.submit(options, **parts)
        stack.wait(job_id, seconds=900)
        yield stack, job_id


def test_an_audit_of_x_rays_from_two_sources_finds_the_framing_and_the_leak(xray_job):
    stack, job_id = xray_job
    with uace.Client(stack.url) as client:
        report = client.report(job_id)
        assert report.findings[0].concept in ("edges swapped", "zoomed in")
        assert [entry.concept for entry in report.findings if entry.kind == "leak"] == ["file shape"]
        assert client.gate(job_id, [entry.rule for entry in report.findings]).verdict == "fail"
    assert not report.subject_masks.trusted
    assert "do not suit these images" in report.discovery.summary
    assert "would usually detect" not in report.discovery.summary


def test_its_page_shows_the_swaps_and_the_masks_that_were_not_used(xray_job, tmp_path):
    stack, job_id = xray_job
    (tmp_path / "page.html").write_bytes(stack.http.get(f"/explanations/{job_id}/report.html").content)
    with launched() as browser:
        page = browser.new_page()
        page.goto((tmp_path / "page.html").as_uri())
        for part, count in ((".swaps", 12), ("#masks", 8)):
            widths = page.locator(f"{part} img").evaluate_all("all => all.map(image => image.naturalWidth)")
            assert (len(widths), min(widths) > 100) == (count, True)
        assert "not used" in page.locator("#masks h2").inner_text()
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
