"""Checkpoints as training leaves them. The reference is always the model's own forward pass."""

import argparse
import collections
import io
import os
import pathlib
import types

import numpy as np
import pytest
import timm
import torch
import torchvision

from tests.support.classifiers import BATCH, PICTURE, assert_same_logits, load
from tests.support.samples import TINY_MODEL, lines, refusal, run, zipped


def saved(value, **options):
    buffer = io.BytesIO()
    torch.save(value, buffer, **options)
    return buffer.getvalue()


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def doubled(state):
    return {name: 2 * tensor for name, tensor in state.items()}


@pytest.mark.parametrize(
    ("wrap", "key"),
    [
        (lambda state: state, None),
        (lambda state: (state, {"epoch": 3}), "0"),
        (lambda state: prefixed("module._orig_mod.", state), None),
        (lambda state: {"model_state_dict": prefixed("_orig_mod.module.", state), "epoch": 3}, "model_state_dict"),
        (
            lambda state: {"state_dict": prefixed("model._orig_mod.", state) | {"criterion.weight": torch.ones(3)}},
            "state_dict.model",
        ),
        (lambda state: {"state_dict": prefixed("module.model.", state)}, "state_dict.model"),
        (lambda state: {"model_ema": prefixed("module.", state) | {"n_averaged": torch.tensor(5)}}, "model_ema"),
        (lambda state: {name: tensor for name, tensor in state.items() if "num_batches" not in name}, None),
        (
            lambda state: {
                "model": state,
                "optimizer": {"state": {0: {"exp_avg": torch.ones(3)}}, "param_groups": [{"lr": 0.1}]},
                "args": argparse.Namespace(out=pathlib.Path("runs"), rate=np.float32(0.1)),
                "more": [
                    torch.__version__,
                    types.SimpleNamespace(a=b""),
                    range(3),
                    collections.defaultdict(list, a=[1]),
                ],
                "loss": torch.tensor(0.1),
                "best": np.float64(0.9),
                "history": np.arange(3),
            },
            "model",
        ),
    ],
)
def test_wrapped_weights_are_found(tiny_model, wrap, key):
    classifier = load(saved(wrap(tiny_model.state_dict())))
    features = assert_same_logits(classifier, tiny_model)
    torch.testing.assert_close(features, tiny_model.forward_head(tiny_model.forward_features(BATCH), pre_logits=True))
    assert (classifier.used.weights_key, classifier.warnings) == (key, [])


def test_the_format_before_zip(tiny_model):
    assert_same_logits(load(saved(tiny_model.state_dict(), _use_new_zipfile_serialization=False)), tiny_model)


def test_several_sets_of_weights(tiny_model):
    state = tiny_model.state_dict()
    both = saved({"state_dict": state, "state_dict_ema": doubled(state)})
    classifier = load(both, weights_key="state_dict")
    assert_same_logits(classifier, tiny_model)
    assert [warning.code for warning in classifier.warnings] == ["several_weights"]
    assert "'state_dict_ema'" in refusal(load, both, weights_key="ema").detail
    assert "two different" in refusal(load, saved(state | prefixed("module.", doubled(state)))).detail
    assert "weights_key" in refusal(load, saved({"teacher": state, "student": doubled(state)})).detail


@pytest.mark.parametrize(
    ("plain", "averaged", "code"),
    [
        ("state_dict", "state_dict_ema", "several_weights"),
        ("model", "model_ema", "weights_assumed"),
        ("model", "swa", "weights_assumed"),
    ],
)
def test_the_weights_are_those_that_timm_loads(tiny_model, plain, averaged, code, tmp_path):
    state = tiny_model.state_dict()
    content = saved({plain: state, averaged: state | {"fc.bias": state["fc.bias"] + 1}})
    (tmp_path / "last.pth").write_bytes(content)
    theirs = timm.create_model("test_resnet", num_classes=3, checkpoint_path=tmp_path / "last.pth")
    classifier = load(content)
    assert_same_logits(classifier, theirs)
    assert [warning.code for warning in classifier.warnings] == [code]
    assert [warning.code for warning in load(content, weights_key=plain).warnings] == ["several_weights"]


@pytest.mark.parametrize(
    ("suffix", "option", "transform_input", "codes"),
    [
        ("", None, False, ["architecture_assumed"]),
        ("", False, False, []),
        ("", True, True, []),
        (".IMAGENET1K_V1", None, True, []),
        (".IMAGENET1K_V1", False, False, []),
    ],
)
def test_transform_input_comes_with_the_published_weights(suffix, option, transform_input, codes):
    model = torchvision.models.googlenet(num_classes=3, init_weights=False, transform_input=transform_input)
    for layer in model.modules():  # Else the signal dies out, and every input gives the same logits.
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    classifier = load(saved(model.state_dict()), architecture=f"torchvision:googlenet{suffix}", transform_input=option)
    assert_same_logits(classifier, model)
    assert [warning.code for warning in classifier.warnings] == codes


def test_transform_input_is_refused_where_it_means_nothing(tiny_checkpoint):
    assert refusal(load, tiny_checkpoint, transform_input=True).code == "invalid_options"


@pytest.mark.parametrize(
    "own", [{"head.weight": torch.ones(2, 3)}, {"head_weight": torch.ones(2, 3)}, {"temperature": torch.tensor(2.0)}]
)
def test_a_wrapper_with_tensors_of_its_own_is_refused(tiny_model, own):
    wrapper = saved({"state_dict": prefixed("encoder.model.", tiny_model.state_dict()) | own})
    for weights_key in (None, "state_dict"):
        assert f"'state_dict.{next(iter(own))}'" in refusal(load, wrapper, weights_key=weights_key).detail
    assert_same_logits(load(wrapper, weights_key="state_dict.encoder.model"), tiny_model)


def test_a_head_behind_dropout():
    model = timm.create_model("test_resnet")
    model.fc = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(model.num_features, 5))
    classifier = load(saved(model.state_dict()))
    assert_same_logits(classifier, model)
    assert [warning.code for warning in classifier.warnings] == ["head_renamed", "head_assumed"]
    stated = load(saved(model.state_dict()), head_activation="none")
    assert_same_logits(stated, model)
    assert [warning.code for warning in stated.warnings] == ["head_renamed"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights_run_in_float32(dtype):
    model = timm.create_model("test_resnet", num_classes=3).to(dtype)
    assert_same_logits(load(saved(model.state_dict())), model.float())


@pytest.mark.parametrize(
    ("name", "size", "classes", "channels"),
    [
        ("test_resnet", 32, 1, 1),
        ("test_vit", 64, 5, 3),
        ("test_convnext", 64, 7, 3),
        ("deit_tiny_distilled_patch16_224", 32, 4, 3),
        ("repvit_m0_9", 64, 4, 3),
        ("dla46_c", 64, 4, 3),
        ("ssl_resnet18", 32, 4, 3),  # A deprecated name.
    ],
)
def test_timm_heads_and_stems(name, size, classes, channels):
    sized = {"img_size": size} if name.startswith(("test_vit", "deit")) else {}
    model = timm.create_model(name, num_classes=classes, in_chans=channels, **sized)
    classifier = load(saved(model.state_dict()), architecture=f"timm:{name}", preprocess={"size": size})
    batch = classifier.prepare(PICTURE)[None]
    assert batch.shape == (1, channels, size, size)
    assert_same_logits(classifier, model, batch)


@pytest.mark.parametrize(
    ("name", "weights"), [("resnet18", "DEFAULT"), ("mobilenet_v2", "IMAGENET1K_V1"), ("mobilenet_v2", "IMAGENET1K_V2")]
)
def test_torchvision_models_get_their_own_preprocessing(name, weights):
    model = torchvision.models.get_model(name, num_classes=4)
    suffix = "" if weights == "DEFAULT" else f".{weights}"
    classifier = load(saved(model.state_dict()), architecture=f"torchvision:{name}{suffix}", preprocess="architecture")
    expected = torchvision.models.get_model_weights(name)[weights].transforms()(PICTURE)
    torch.testing.assert_close(classifier.prepare(PICTURE), expected)
    assert_same_logits(classifier, model, expected[None])


def test_one_channel_torchvision_model():
    model = torchvision.models.resnet18(num_classes=1)
    model.conv1 = torch.nn.Conv2d(1, 64, 7, 2, 3, bias=False)
    assert_same_logits(load(saved(model.state_dict()), architecture="torchvision:resnet18"), model, BATCH[:, :1])


def test_a_model_whose_logits_are_not_linear_in_its_features_is_refused():
    state = torchvision.models.squeezenet1_1(num_classes=50).state_dict()
    classifier = load(saved(state), architecture="torchvision:squeezenet1_1", preprocess={"size": 64})
    assert "does not end in a linear layer" in refusal(classifier.try_out).detail


def test_mismatched_keys_are_named(tiny_model):
    state = tiny_model.state_dict() | {"neck.weight": torch.ones(3, 3), "bn1.bias": torch.ones(2)}
    del state["layer1.0.conv1.weight"]
    detail = refusal(load, saved(state)).detail
    assert all(text in detail for text in ("lacks 'layer1.0.conv1.weight'", "extra 'neck.weight'", "bn1.bias [2]"))


@pytest.mark.parametrize(
    "architecture",
    [
        None,
        "resnet18",
        "timm:hf-hub:timm/resnet18",
        "timm:local-dir:/tmp",
        "timm:resnet81",
        "timm:resnet18.nope",
        "torchvision:fasterrcnn_resnet50_fpn",
    ],
)
def test_only_registry_names_are_architectures(tiny_checkpoint, architecture):
    assert refusal(load, tiny_checkpoint, architecture=architecture).code == "unknown_architecture"


@pytest.mark.filterwarnings("ignore")
def test_formats_that_can_run_code_are_refused(tiny_model, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    layer = torch.nn.Linear(2, 2)
    torch.jit.save(torch.jit.script(layer), script := io.BytesIO())
    torch.export.save(torch.export.export(layer, (torch.ones(1, 2),)), exported := io.BytesIO())
    for content in (saved(tiny_model), saved({"extra": MakesAFolder()}), script.getvalue(), exported.getvalue()):
        error = refusal(load, content)
        assert error.code == "unsafe_model"
        assert "`activations`" in error.detail
    assert not (tmp_path / "ran").exists()


def test_damaged_files(tiny_model, tiny_checkpoint):
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    for content in (b"", b"hello", pointer, tiny_checkpoint[:-9], saved(tiny_model.state_dict())[:-99], saved([1])):
        assert refusal(load, content).code == "invalid_model"


def test_non_finite_outputs_are_an_error(tiny_model, scene_files):
    model = saved(tiny_model.state_dict() | {"fc.bias": torch.tensor([0, torch.nan, 0])})
    options = {"model": TINY_MODEL, "encoder": "demo"}
    assert "NaN" in refusal(run, options, model=model, dataset=zipped(scene_files), concepts=lines(["red"])).detail


def test_class_names_never_come_from_folders(tiny_checkpoint, scene_files):
    options = {"model": TINY_MODEL, "encoder": "demo"}
    results = run(options, model=tiny_checkpoint, dataset=zipped(scene_files), concepts=lines(["red"]))
    assert results.summary.classes == {0: "0", 1: "1", 2: "2"}


def test_imagenet_has_two_cranes(scene_files):
    model = saved(timm.create_model("test_resnet").state_dict())
    options = {"model": TINY_MODEL, "encoder": "demo", "classes": ["zebra", "crane"]}
    error = refusal(run, options, model=model, dataset=zipped(scene_files), concepts=lines(["red"]))
    assert error.code == "ambiguous_class"
    assert "[134, 517]" in error.detail


def test_every_checkpoint_that_does_not_fit_points_to_export(tiny_model):
    state = tiny_model.state_dict()
    deep_head = torch.nn.Sequential(torch.nn.Linear(96, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3)).state_dict()
    backbone = {name: tensor for name, tensor in state.items() if not name.startswith("fc.")}
    for content, options in [
        (state | {"conv1.0.weight": torch.ones(16, 3, 5, 5)}, {}),
        (torch.nn.Sequential(*tiny_model.children()).state_dict(), {}),
        (state | {"fc.weight": torch.ones(3, 192)}, {}),
        (backbone | prefixed("fc.", deep_head), {}),
        (prefixed("net.", state) | {"temperature": torch.ones(1)}, {}),
        (state, {"architecture": None}),
        (state, {"architecture": "timm:my_net"}),
        (tiny_model, {}),
    ]:
        assert "uace.export" in refusal(load, saved(content), **options).detail


@pytest.mark.parametrize("architecture", ["timm:vit_gigantic_patch14_224", "torchvision:regnet_y_128gf"])
def test_a_giant_architecture_is_refused_before_its_weights_are_allocated(tiny_checkpoint, architecture, monkeypatch):
    initialised = collections.Counter()
    monkeypatch.setattr(
        torch.nn.init, "kaiming_uniform_", lambda tensor, **_: initialised.update({tensor.device.type: tensor.numel()})
    )
    error = refusal(load, tiny_checkpoint, architecture=architecture, preprocess="architecture")
    assert error.code == "invalid_model"
    assert initialised["meta"] > 500_000_000
    assert initialised["cpu"] < len(tiny_checkpoint)


@pytest.mark.parametrize(
    ("suffix", "args", "pretrained", "codes"),
    [
        (".rmsp_in1k", {}, True, []),
        ("", {"pretrained": True}, True, []),
        ("", {"pretrained": False}, False, []),
        ("", {}, False, ["architecture_assumed"]),
    ],
)
def test_fbnet_has_the_bn_eps_that_timm_gave_it(suffix, args, pretrained, codes, monkeypatch):
    monkeypatch.setattr(timm.models._builder, "load_pretrained", lambda *_, **__: None)
    model = timm.create_model("fbnetc_100", pretrained=pretrained, num_classes=3)
    unset = dict.fromkeys(("input_size", "img_size", "crop_pct", "mean", "std", "interpolation"))
    file = saved({"state_dict": model.state_dict(), "args": args and args | unset | {"model": "fbnetc_100"}})
    classifier = load(file, architecture=f"timm:fbnetc_100{suffix}")
    assert classifier.network.model.bn1.eps == model.bn1.eps == (1e-3 if pretrained else 1e-5)
    assert [warning.code for warning in classifier.warnings] == codes


@pytest.mark.parametrize(
    ("content", "command"),
    [
        (b"\x89HDF\r\n\x1a\n" + bytes(80), 'load_model("model.h5")'),
        (zipped({"keras_model.h5": b"", "labels.txt": b""}), 'load_model("model.h5")'),
        (zipped({"config.json": "{}", "metadata.json": "{}", "model.weights.h5": b""}), 'load_model("model.keras")'),
        (zipped({"net/saved_model.pb": b"", "net/variables/variables.index": b""}), "--saved-model"),
        (b"\x08\0\0\0TFL3" + bytes(80), "--tflite"),
    ],
    ids=["hdf5", "teachable machine", "keras", "saved model", "tflite"],
)
def test_keras_and_tflite_are_refused_with_the_command_that_converts_them(content, command):
    error = refusal(load, content)
    assert (error.code, command in error.detail) == ("invalid_model", True)


def test_a_state_dict_takes_the_class_names_that_are_zipped_with_it(tiny_checkpoint):
    content = zipped({"best.safetensors": tiny_checkpoint, "tf_model.h5": b"", "id2label.json": '["x", "z", "y"]'})
    assert load(content).class_names == ["x", "z", "y"]
