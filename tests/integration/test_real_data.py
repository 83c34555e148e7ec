"""Real activations, photographs and weights, over HTTP."""

import hashlib
import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas
import pytest
import sqlalchemy as sa
import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from PIL import Image

from tests.support.attributing import run as attribute
from tests.support.formulas import equation_1
from tests.support.samples import cifar, lines, shared, work_of, zipped
from tests.support.servers import unavailable
from tests.support.tiny_encoders import embed, embeddings, plain_similarities
from uace.contract.built_in_encoders import BUILT_IN, CLIP, SIGLIP
from uace.networks.encoders.sources import Source
from uace.pipelines.explanation.measure import measure
from uace.pipelines.explanation.read import read
from uace.running.stages import Stages
from uace_service.settings import ServiceSettings

RESNET = {"architecture": "timm:resnet18.a1_in1k"}

LABELS = {
    340: "zebra",
    386: "elephant",
    404: "airplane",
    963: "pizza",
    861: "toilet",
    820: "train",
    281: "cat",
    795: "skis",
    937: "broccoli",
    779: "bus",
    620: "laptop",
    752: "tennis racket",
}


@pytest.fixture(scope="module")
def cifar_report(stack):
    files = {"activations": shared("cifar10-clip/activations.npz"), "concepts": shared("cifar10-clip/concepts.txt")}
    return stack.report(stack.submit(**files))


@pytest.fixture(scope="module")
def resnet():
    try:
        return Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")).read_bytes()
    except OSError as error:
        unavailable(f"ResNet-18 could not be downloaded: {error}")


@pytest.fixture(scope="module")
def some_photographs():
    """Sixty photographs as a zip, and timm's own logits for them."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    packed, logits = io.BytesIO(), {}
    with zipfile.ZipFile(shared("coco/images.zip")) as source, zipfile.ZipFile(packed, "w") as target, torch.no_grad():
        for name in source.namelist()[:60]:
            target.writestr(name, source.read(name))
            logits[name] = model(transform(Image.open(source.open(name)).convert("RGB"))[None])[0].numpy()
    return packed.getvalue(), logits


def test_each_cifar_class_ranks_its_own_name_in_the_top_five(cifar_report):
    result = cifar_report["methods"]["uace"]
    assert result["fidelity"]["r2"] >= 0.6
    assert [entry["total"] for entry in result["classes"]] == [730] * 10
    for entry in result["classes"]:
        own = {"automobile": "car", "ship": "boat"}.get(entry["name"], entry["name"])
        assert own in [importance["concept"] for importance in entry["importances"][:5]]


def test_the_report_rebuilds_from_its_own_hyperparameters(cifar_report):
    probe = cifar()
    names, alignment, noise = (
        [concept[key] for concept in cifar_report["concepts"]] for key in ("name", "alignment", "noise")
    )
    for entry in cifar_report["methods"]["uace"]["classes"]:
        tuned = entry["hyperparameters"]
        y = probe.logits[:, entry["index"]]
        mean, variance = equation_1(probe.similarities * alignment, y, np.array(noise), tuned["lambda"], tuned["beta"])
        by_name = {importance["concept"]: importance for importance in entry["importances"]}
        np.testing.assert_allclose([by_name[name]["mean"] for name in names], mean, rtol=1e-6)
        np.testing.assert_allclose([by_name[name]["variance"] for name in names], variance, rtol=1e-6)


def test_the_importances_view_holds_the_reports_numbers(stack, cifar_report):
    query = sa.text("SELECT * FROM importances WHERE explanation_id = :id")
    with stack.backend.db.connect() as connection:
        rows = connection.execute(query, {"id": cifar_report["id"]}).all()
    assert rows[0]._fields == ("explanation_id", "method", "class_index", "class_name", "concept", "mean", "variance")
    expected = {
        ("uace", entry["index"], entry["name"], importance["concept"]): (importance["mean"], importance["variance"])
        for entry in cifar_report["methods"]["uace"]["classes"]
        for importance in entry["importances"]
    }
    assert len(rows) == len(expected) == 7300
    np.testing.assert_allclose([row[5:] for row in rows], [expected[row[1:5]] for row in rows], rtol=1e-14)


def test_logits_equal_timms_own(resnet, some_photographs):
    dataset, expected = some_photographs
    files, work = work_of({"model": RESNET, "encoder": "demo"}, model=resnet, dataset=dataset, concepts=b"red")
    with read(files, work) as inputs:
        seen = measure(inputs, work, Stages(lambda _: None))
    np.testing.assert_allclose(seen.rows.logits, [expected[name] for name in seen.images], atol=1e-4)


def test_coco_labels_rank_in_the_top_five(production, resnet):
    files = {"dataset": shared("coco/images.zip"), "concepts": shared("coco/concepts.txt")}
    options = {"model": RESNET, "concept_source": "annotations"}
    job_id = production.submit(options, model=resnet, annotations=shared("coco/annotations.csv"), **files)
    report = production.report(job_id, class_index=list(LABELS))
    classes = report["methods"]["uace"]["classes"]
    assert len(classes) == 12
    for entry in classes:
        assert LABELS[entry["index"]] in [importance["concept"] for importance in entry["importances"][:5]]
    assert {"common_logit", "class_names_assumed"} <= {warning["code"] for warning in report["warnings"]}
    assert report["provenance"]["inputs"]["model"] == f"sha256:{hashlib.sha256(resnet).hexdigest()}"
    assert report["provenance"]["images"] == {"used": 538, "independent": 538, "skipped": []}


def test_photographs_go_through_both_networks(production, resnet, some_photographs):
    options = {"model": RESNET, "encoder": "demo", "classes": ["zebra"]}
    concepts = lines(["red", "green", "blue", "stripes"])
    report = production.report(production.submit(options, model=resnet, dataset=some_photographs[0], concepts=concepts))
    assert [entry["index"] for entry in report["methods"]["uace"]["classes"]] == [340]
    assert report["provenance"]["encoder"]["name"] == "demo"
    assert report["provenance"]["model"]["preprocess"]["crop_pct"] == 0.95
    assert "demo_encoder" in {warning["code"] for warning in report["warnings"]}


def test_a_photographs_regions_add_up_to_resnets_logit(resnet, some_photographs):
    dataset, expected = some_photographs
    name = next(iter(expected))
    one = zipped({name: zipfile.ZipFile(io.BytesIO(dataset)).read(name)})
    report = attribute({"model": RESNET, "method": "kernel", "grid": [3, 3], "budget": 92}, model=resnet, dataset=one)
    (result,) = report.images[0].classes
    assert result.output == pytest.approx(max(expected[name]), abs=1e-4)
    assert np.sum(result.values) == pytest.approx(result.output - result.base_value, abs=1e-9)


def test_siglips_similarities_are_those_of_plain_transformers(production, resnet):
    siglip = BUILT_IN[SIGLIP]
    try:
        Source.of(SIGLIP, ServiceSettings()).fetch(lambda *_: None)
    except OSError as error:
        unavailable(f"SigLIP could not be downloaded: {error}")
    labels = pandas.read_csv(shared("coco/annotations.csv"), index_col="image")[["zebra", "pizza", "train"]]
    labels = pandas.concat(labels[labels[name] == 1].head(12) for name in labels).head(24)
    with zipfile.ZipFile(shared("coco/images.zip")) as archive:
        files = {name: archive.read(name) for name in labels.index}
    long = "A photograph, taken from far away on a cloudy afternoon, of " + "striped animals and " * 14 + "trees."
    texts = ["zebra", long, "pizza", "a café's naïve sign", "train", "U", "Two people who share a meal at a table"]
    given = {"dataset": zipped(files), "concepts": json.dumps(texts).encode(), "annotations": labels.to_csv().encode()}
    job_id = production.submit({"model": RESNET, "classes": [340]}, model=resnet, **given)
    report = production.report(job_id)

    found = np.load(io.BytesIO(production.http.get(f"/explanations/{job_id}/measurements.npz").content))
    pictures = [Image.open(io.BytesIO(files[name])).convert("RGB") for name in found["images"]]
    assert found["similarities"].shape == (24, 7)
    expected = plain_similarities(siglip.repository, pictures, texts, revision=siglip.revision)
    precision = "bfloat16" if re.search("(avx512|amx)_bf16", Path("/proc/cpuinfo").read_text()) else "float32"
    np.testing.assert_allclose(found["similarities"], expected, atol=2e-3 if precision == "bfloat16" else 1e-4, rtol=0)
    weights = "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8"
    assert report["provenance"]["encoder"] == {"name": SIGLIP, "weights_sha256": weights, "precision": precision}
    assert min(concept["auc"] for concept in report["concepts"] if concept["name"] in labels) > 0.95


def test_the_clip_encoder_reproduces_the_reference_embeddings():
    repository = BUILT_IN[CLIP].repository
    if not isinstance(try_to_load_from_cache(repository, "open_clip_model.safetensors"), str):
        pytest.skip(f"pretrained CLIP is not here: `uace encoders fetch {CLIP}`")
    reference = np.load(shared("cifar10-clip/clip_embeddings.npz"))
    with zipfile.ZipFile(shared("cifar10-clip/images.zip")) as archive:
        pictures = [Image.open(archive.open(name)).convert("RGB") for name in reference["images"][:64]]
    images, texts = embed(embeddings(CLIP), pictures, reference["concepts"][:200].tolist(), "a {}")
    assert np.sum(images * reference["image_embeddings"][:64], axis=1).min() >= 0.99
    assert np.median(np.sum(texts * reference["text_embeddings"][:200], axis=1)) >= 0.99
