"""A job runs only with a preprocessing that is known. The reference is torchvision's or timm's own transform."""

import argparse
import io
import json
from dataclasses import replace
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pandas
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from PIL import Image
from torchvision import transforms

from tests.support.classifiers import PICTURE, exported, load, saved
from tests.support.samples import encoded, refusal, run, warning_codes, work_of, zipped
from uace.cli.requests import _attribution_options, _explanation_options
from uace.contract.attributions import AttributionOptions
from uace.contract.model import Preprocess
from uace.contract.options import Options
from uace.inputs.admission.attribution import admit_attribution
from uace.inputs.unknown_preprocessing import listed_preprocessing
from uace.networks.classifiers.architectures import named_architecture
from uace.pipelines.attribution import pipeline as attribution
from uace.pipelines.caller import Caller
from uace.running.splitting import Split
from uace.settings import Settings
from uace.storage.blobs import key_of, open_blobs
from uace_workers import job_process

pytestmark = pytest.mark.filterwarnings("ignore")

ARCHITECTURE = "timm:test_resnet"
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
RECORD = {"img_size": 32, "crop_pct": 1, "mean": [0.5], "std": [0.5]}
NO_CROP = [transforms.Resize((32, 32)), transforms.ToTensor(), transforms.Normalize(**IMAGENET)]


def picture(seed, size):
    blotches = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    return Image.fromarray(blotches).resize(size, Image.Resampling.NEAREST)


SQUARE = {f"square{seed}.png": picture(seed, (72, 72)) for seed in range(6)}
WIDE = {f"wide{seed}.png": picture(10 + seed, (120, 70)) for seed in range(6)}
PICTURES = SQUARE | WIDE


@pytest.fixture(scope="module")
def model():
    """A network whose logits depend on the picture far more than on its biases, as a trained one's do."""
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=3, zero_init_last=False)
    with torch.no_grad():
        batch = torch.stack([transforms.Compose(NO_CROP)(image) for image in PICTURES.values()])
        for _ in range(40):  # This sets the statistics of its batch normalisation.
            network(batch)
    return network.eval()


def logits_of(model, steps, images):
    with torch.no_grad():
        return model(torch.stack([transforms.Compose(steps)(image) for image in images])).numpy()


def parts(model, pictures=PICTURES, steps=None, listed=None, beside=None):
    given = {
        "model": saved({"model": model.state_dict(), **(beside or {})}),
        "dataset": zipped({name: encoded(image) for name, image in pictures.items()}),
    }
    if steps:
        listed = listed or pictures
        table = pandas.DataFrame(logits_of(model, steps, listed.values()), pandas.Index(listed, name="image"))
        given["expected"] = table.to_csv().encode()
    return given


def options(**model):
    return {"model": {"architecture": ARCHITECTURE} | model, "edits": [{"name": "flip", "kind": "flip"}]}


def assert_ran_with(results, model, steps):
    """Compare the logits of the images, and their changes under the edit, whatever the order of the rows."""
    plain = logits_of(model, steps, PICTURES.values())[:, 0]
    flipped = logits_of(model, [*steps, lambda pixels: pixels.flip(2)], PICTURES.values())[:, 0]
    for column, truth in ((("logit", 0), plain), (("edit_change", 0), flipped - plain)):
        assert np.sort(results.measurements[column]) == pytest.approx(np.sort(truth), abs=1e-3)


def codes(classifier):
    return [warning.code for warning in classifier.warnings]


@pytest.mark.parametrize("save", [saved, safetensors.torch.save])
def test_a_bare_state_dict_is_refused_at_admission_with_the_architectures_values(model, save):
    given = parts(model) | {"model": save(model.state_dict())}
    error = refusal(work_of, options(architecture="torchvision:resnet18"), **given)
    assert error.code == "preprocessing_unknown"
    assert all(text in error.detail for text in ('"crop_pct": 0.87', "[224, 224]", "`--preprocess architecture`"))
    uploads = {part: io.BytesIO(content) for part, content in given.items()}
    asked = AttributionOptions(model={"architecture": ARCHITECTURE})
    assert refusal(admit_attribution, uploads, asked, Settings()).code == "preprocessing_unknown"


def test_the_values_that_admission_quotes_are_the_libraries_own():
    """If this fails, run `python -m uace.networks.classifiers.architecture_table`."""
    for name in [f"timm:{name}" for name in timm.list_models()[::10]] + ["torchvision:resnet50"]:
        assert listed_preprocessing(name) == named_architecture(name, {}).preprocessing


def test_what_admission_cannot_tell_is_refused_by_the_worker(model):
    given = parts(model, beside={"mean": [0.5], "std": [0.5]})
    uploads, work = work_of(options(), **given)
    error = refusal(run, options(), **given)
    assert error.code == "preprocessing_unknown"
    assert "[160, 160]" in error.detail
    asked = admit_attribution(uploads, AttributionOptions(model={"architecture": ARCHITECTURE}), work.settings)
    assert refusal(attribution.run, uploads, replace(work, options=asked), Caller()).code == "preprocessing_unknown"


TIMM_DEFAULTS = dict.fromkeys(("input_size", "img_size", "crop_pct", "mean", "std"))
TIMM_DEFAULTS |= {"model": "test_resnet", "interpolation": ""}


@pytest.mark.parametrize(
    ("beside", "preprocess", "source", "side", "warned"),
    [
        ({}, {}, None, 160, []),
        ({"input_size": 512}, {}, None, 160, []),
        ({"input_size": 512, "output_size": 3, **IMAGENET}, {}, None, 160, []),
        ({"input_size": 512}, "architecture", "options", 160, []),
        ({"input_size": 512}, {"crop_pct": 1}, "options", 160, ["preprocessing_assumed"]),
        ({"input_size": 512}, {"size": 32, "crop_pct": 1}, "options", 32, []),
        ({}, {"size": 32}, "options", 32, ["preprocessing_assumed"]),
        ({}, {"size": 32, "crop_mode": "squash"}, "options", 32, ["preprocessing_assumed"]),
        (RECORD, {}, "file", 32, ["settings_recorded"]),
        (RECORD, "architecture", "options", 160, ["preprocessing_assumed"]),
        (RECORD | {"crop_pct": None}, {}, "file", 32, ["settings_recorded", "preprocessing_assumed"]),
        (RECORD | {"crop_pct": None}, {"crop_pct": 1}, "options", 32, ["settings_recorded"]),
        ({"args": argparse.Namespace(**TIMM_DEFAULTS)}, {}, "file", 160, []),
        ({"args": argparse.Namespace(**TIMM_DEFAULTS | {"img_size": 64})}, {}, "file", 64, ["settings_recorded"]),
        ({"args": argparse.Namespace(**TIMM_DEFAULTS | {"model": "hf-hub:me/mine"})}, {}, None, 160, []),
    ],
)
def test_how_a_checkpoints_preprocessing_is_known(model, beside, preprocess, source, side, warned):
    classifier = load(saved({"state_dict": model.state_dict(), **beside}), preprocess=preprocess)
    used = classifier.used
    assert (used.preprocess_source, used.preprocess.size, codes(classifier)) == (source, (side, side), warned)


@pytest.mark.parametrize(
    ("suffix", "classes", "beside", "source"),
    [
        (".r160_in1k", 1000, {}, "published_weights"),
        (".r160_in1k", 1000, {"img_size": 160}, "published_weights"),
        (".r160_in1k", 1000, {"img_size": 96}, None),
        (".r160_in1k", 3, {}, None),
        ("", 1000, {}, None),
    ],
)
def test_published_weights_are_named_and_keep_their_head(suffix, classes, beside, source):
    network = timm.create_model("test_resnet", num_classes=classes)
    classifier = load(
        saved({"model": network.state_dict(), **beside}), architecture=ARCHITECTURE + suffix, preprocess={}
    )
    assert classifier.used.preprocess_source == source
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    torch.testing.assert_close(classifier.prepare(PICTURE), theirs(PICTURE))


def test_imagenets_names_are_a_guess_unless_the_head_is_the_published_one():
    given = parts(torchvision.models.shufflenet_v2_x0_5(), SQUARE)
    name = "torchvision:shufflenet_v2_x0_5"
    for model, expected in (
        ({"architecture": f"{name}.IMAGENET1K_V1"}, {"class_names_assumed"}),
        ({"architecture": name}, {"class_order_assumed"}),
        ({"architecture": name, "class_names": [f"c{index}" for index in range(1000)]}, set()),
    ):
        results = run(options(preprocess={"size": 32}, **model) | {"classes": [0]}, **given)
        assert warning_codes(results) & {"class_names_assumed", "class_order_assumed"} == expected


def test_an_onnx_file_is_refused_or_doubted_until_it_is_stated(model):
    given = parts(model) | {"model": exported(model)}
    assert refusal(run, options(architecture=None), **given).code == "preprocessing_unknown"
    assert refusal(run, options(), **given).code == "preprocessing_unknown"
    assert refusal(work_of, options(architecture=None, preprocess="architecture"), **given).code == "invalid_options"
    assert codes(load(given["model"], architecture=None, preprocess={"size": 32})) == ["preprocessing_assumed"]
    assert codes(load(given["model"], architecture=None, preprocess={"crop_pct": 1} | IMAGENET)) == []
    borrowed = load(given["model"], preprocess="architecture").used
    assert (borrowed.preprocess_source, borrowed.preprocess.size) == ("options", (32, 32))


def test_the_demos_model_records_its_size():
    used = load((files("uace_service.web") / "demo/model.safetensors").read_bytes(), preprocess={}).used
    assert (used.preprocess_source, used.preprocess.size, used.preprocess.mean) == ("file", (32, 32), [0.5] * 3)


@pytest.mark.parametrize(
    "steps",
    [
        NO_CROP,
        [transforms.Resize(73), transforms.CenterCrop(64), transforms.ToTensor()],
        [transforms.Resize((32, 32)), transforms.ToTensor(), lambda pixels: pixels.flip(0) * 2 - 1],
    ],
    ids=["no crop", "cropped and not normalised", "bgr"],
)
def test_the_whole_job_runs_with_the_preprocessing_that_expected_shows(model, steps):
    listed = dict(list(PICTURES.items())[3:9])
    results = run(options(), **parts(model, steps=steps, listed=listed))
    assert results.provenance.model.preprocess_source == "expected"
    assert_ran_with(results, model, steps)


def test_expected_settles_an_onnx_files_preprocessing(model):
    results = run(
        options(architecture=None, preprocess={"size": 32}), **parts(model, steps=NO_CROP) | {"model": exported(model)}
    )
    assert "preprocessing_assumed" not in warning_codes(results)
    assert_ran_with(results, model, NO_CROP)


def test_expected_outranks_the_files_record_and_says_so(model):
    results = run(options(), **parts(model, steps=NO_CROP, beside=RECORD))
    assert warning_codes(results) & {"preprocessing_found", "settings_recorded"} == {"preprocessing_found"}
    assert_ran_with(results, model, NO_CROP)


@pytest.mark.parametrize("stated", ["architecture", {"size": 64}, {"mean": [0.5], "std": [0.5]}])
def test_what_the_user_stated_is_never_overridden(model, stated):
    given = parts(model, steps=NO_CROP)
    error = refusal(run, options(preprocess=stated), **given)
    assert error.code == "outputs_differ"
    results = run(options(preprocess=json.loads(error.detail.partition("set to ")[2].removesuffix("."))), **given)
    assert results.provenance.model.preprocess_source == "options"
    assert_ran_with(results, model, NO_CROP)


def test_the_search_fills_in_what_the_user_left_out(model):
    unusual = {"size": 40, "mean": [0.2, 0.3, 0.4], "std": [0.3, 0.2, 0.1]}
    steps = [transforms.Resize((40, 40)), transforms.ToTensor(), transforms.Normalize(unusual["mean"], unusual["std"])]
    given = parts(model, steps=steps)
    assert refusal(run, options(), **given).code == "outputs_differ"
    assert_ran_with(run(options(preprocess=unusual), **given), model, steps)


def test_square_images_cannot_show_how_wide_ones_are_resized(model):
    error = refusal(run, options(), **parts(model, steps=NO_CROP, listed=SQUARE))
    assert error.code == "preprocessing_ambiguous"
    named = error.detail.partition("Add '")[2].partition("'")[0]
    assert_ran_with(run(options(), **parts(model, steps=NO_CROP, listed=SQUARE | {named: WIDE[named]})), model, NO_CROP)
    assert run(options(), **parts(model, SQUARE, NO_CROP)).provenance.model.preprocess.size == (32, 32)


def test_too_few_outputs_settle_nothing(model):
    listed = dict(list(WIDE.items())[:2])
    assert refusal(run, options(), **parts(model, steps=NO_CROP, listed=listed)).code == "invalid_expected"


def test_jobs_that_find_different_preprocessings_share_no_outputs(model, tmp_path):
    given = parts(model, steps=NO_CROP)
    assert_ran_with(run(options(), {"data_dir": tmp_path}, **given), model, NO_CROP)
    other = given | {"expected": parts(model, steps=NO_CROP[:2])["expected"]}
    assert_ran_with(run(options(), {"data_dir": tmp_path}, **other), model, NO_CROP[:2])
    again = run(options(), {"data_dir": tmp_path}, **given)
    assert_ran_with(again, model, NO_CROP)
    assert "model" not in again.provenance.seconds  # Neither the search nor a pass loaded it.


def test_shards_run_with_the_preprocessing_that_was_found(model, tmp_path, caplog):
    given = parts(model, steps=NO_CROP, listed=WIDE)
    uploads, work = work_of(options(), {"data_dir": tmp_path, "worker_role": "estimates"}, **given)
    work = replace(work, id="job")
    for part, file in uploads.items():
        open_blobs(work.settings).put(key_of(work.owner, work.inputs[part]), file)
    pipe = SimpleNamespace(send=lambda _: None)
    stages = []
    while isinstance(outcome := job_process._run_job(work, pipe), Split):
        stages.append(outcome.progress.stage)
        for task in outcome.tasks:
            with job_process._ShardRunner() as worker:
                worker.run(replace(work, task=task), pipe)
        work = replace(work, spent=work.spent.plus(outcome.spent))
    assert stages == ["images", "edits"]
    assert "The cache lacks what shards computed" not in caplog.text
    assert_ran_with(outcome, model, NO_CROP)


@pytest.mark.parametrize("read", [_explanation_options, _attribution_options])
def test_the_flag_takes_the_word_json_or_a_file(read, tmp_path):
    (tmp_path / "steps.json").write_text('{"size": 64}')
    in_options = '{"model": {"preprocess": {"mean": [0.5]}}}'
    assert read(preprocess="architecture", options=in_options).model.preprocess == "architecture"
    for argument in ('{"size": 64}', str(tmp_path / "steps.json")):
        assert read(preprocess=argument, options=in_options).model.preprocess == Preprocess(size=64)
    for argument in ("architectur", "{}", "[224]", "{size: 64}", '{"side": 64}'):
        assert refusal(read, preprocess=argument).code == "invalid_options"


def test_stored_options_with_nulls_parse_and_an_error_names_its_key():
    nulls = dict.fromkeys(("size", "crop_pct", "crop_mode", "interpolation", "mean", "std"))
    assert Options.parse(json.dumps({"model": {"preprocess": nulls}})).model.preprocess == Preprocess()
    detail = refusal(Options.parse, {"model": {"preprocess": {"crop_pct": 9}}}).detail
    assert detail.count("model.preprocess") == detail.count("`model.preprocess.crop_pct`") == 1
