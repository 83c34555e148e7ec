"""What a checkpoint says about itself, and heads that training put on it."""

import argparse
import json

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

from tests.support.classifiers import PICTURE, assert_same_logits, load, saved
from tests.support.samples import CONCEPTS, lines, means, npz, planted, refusal, run, warning_codes, zipped


def codes(classifier):
    return [warning.code for warning in classifier.warnings]


def trained(module):
    """Give every tensor a value of its own, so that none can be left out unnoticed."""
    torch.manual_seed(0)
    for name, tensor in module.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*(0.5, 1.5) if "var" in name or "weight" in name else (-0.3, 0.3))
    return module.eval()


def test_timms_arguments_are_used_and_options_outrank_them():
    model = trained(timm.create_model("test_resnet", num_classes=3, global_pool="max", act_layer="silu"))
    args = {"model": "test_resnet.r160_in1k", "gp": "max", "model_kwargs": {"act_layer": "silu"}, "interpolation": ""}
    args |= {"input_size": [3, 40, 56], "img_size": 99, "mean": [0.3], "std": [0.1, 0.2, 0.3], "crop_pct": 0.8}
    file = saved({"state_dict": model.state_dict(), "args": argparse.Namespace(**args), "metric": 71.2})
    classifier = load(file, preprocess={})
    assert_same_logits(classifier, model)
    theirs = timm.data.create_transform(**timm.data.resolve_data_config(args, model=model))
    torch.testing.assert_close(classifier.prepare(PICTURE), theirs(PICTURE))
    assert codes(classifier) == ["settings_recorded"]
    outranked = load(file, preprocess={"size": 32}).used.preprocess
    assert (outranked.size, outranked.mean) == ((32, 32), [0.3] * 3)


@pytest.mark.parametrize(
    ("beside", "names"),
    [
        ({"class_to_idx": {"c": 2, "a": 0, "b": 1}}, ["a", "b", "c"]),
        ({"names": {1: "b", 0: "a", 2: "c"}}, ["a", "b", "c"]),
        ({"meta": {"CLASSES": ("a", "b", "c")}}, ["a", "b", "c"]),
        ({"classes": np.array(["a", "b", "c"])}, ["a", "b", "c"]),
        ({"classes": ["a", "b"]}, None),
    ],
)
def test_class_names_are_found_under_the_usual_keys(tiny_model, beside, names):
    classifier = load(saved({"model": tiny_model.state_dict(), "mean": 0.93, **beside}))
    assert (classifier.class_names, codes(classifier)) == (names, [] if names else ["settings_unused"])


def test_the_metadata_of_safetensors_is_read(tiny_model):
    file = safetensors.torch.save(
        tiny_model.state_dict(), {"classes": '["a", "b", "c"]', "mean": "[120, 110, 100]", "std": "[60]"}
    )
    classifier = load(file)
    assert (classifier.class_names, classifier.used.preprocess.pixel_range) == (["a", "b", "c"], 255)


def test_caffes_preprocessing_can_be_asked_for(tiny_checkpoint):
    mean, picture = [103.9, 116.8, 123.7], PICTURE.resize((32, 32))
    options = {"size": 32, "crop_pct": 1, "channel_order": "bgr", "pixel_range": 255, "mean": mean}
    expected = torch.tensor(np.asarray(picture)[..., ::-1] - mean).permute(2, 0, 1).float()
    torch.testing.assert_close(load(tiny_checkpoint, preprocess=options).prepare(picture), expected, atol=1e-3, rtol=0)


def test_weights_that_play_no_part_are_named(tiny_model):
    others = {"projector": nn.Linear(4, 4).state_dict(), "optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}}}
    (warning,) = load(saved({"model": tiny_model.state_dict(), **others}), weights_key="model").warnings
    assert (warning.code, warning.detail[-13:]) == ("weights_unused", " 'projector'.")


def test_weights_that_may_belong_to_the_model_are_a_guess_until_the_key_is_named(tiny_model):
    file = saved({"model": tiny_model.state_dict(), "calibration": nn.LayerNorm(3).state_dict()})
    assert codes(load(file)) == ["weights_assumed"]
    assert codes(load(file, weights_key="model")) == ["weights_unused"]


HEADS = {
    "gelu": lambda d: nn.Sequential(nn.Dropout(), nn.Linear(d, 9), nn.GELU(), nn.Linear(9, 3)),
    "silu": lambda d: nn.Sequential(nn.Linear(d, 9), nn.BatchNorm1d(9), nn.SiLU(), nn.Dropout(), nn.Linear(9, 3)),
    "relu": lambda d: nn.Sequential(nn.BatchNorm1d(d), nn.Linear(d, 9), nn.ReLU(), nn.LayerNorm(9), nn.Linear(9, 3)),
}


@pytest.mark.parametrize("activation", HEADS)
@pytest.mark.parametrize("layout", ["replaced", "wrapper", "two dicts", "two files"])
def test_a_head_of_several_layers_is_rebuilt_with_the_activation_that_is_given(activation, layout):
    backbone = timm.create_model("test_resnet", num_classes=0)
    model = trained(nn.ModuleDict({"encoder": backbone, "head": HEADS[activation](backbone.num_features)}))
    states = {name: module.state_dict() for name, module in model.items()}
    file = {
        "replaced": saved(states["encoder"] | {f"fc.{name}": tensor for name, tensor in states["head"].items()}),
        "wrapper": saved(model.state_dict()),
        "two dicts": saved(states),
        "two files": zipped({f"run/{name}.pt": saved(state) for name, state in states.items()}),
    }[layout]
    assert "activation function" in refusal(load, file).detail
    classifier = load(file, head_activation=activation)
    assert_same_logits(classifier, nn.Sequential(*model.values()))
    is_certain = (activation, layout) == ("gelu", "replaced")  # It has no normalisation, and its input is known.
    assert codes(classifier) == (["head_rebuilt"] if is_certain else ["head_rebuilt", "head_assumed"])


def test_a_linear_head_beside_its_backbone_needs_no_option_but_a_temperature_is_refused():
    backbone = timm.create_model("test_resnet", num_classes=0)
    model = trained(nn.ModuleDict({"backbone": backbone, "classifier": nn.Linear(backbone.num_features, 3)}))
    classifier = load(saved(model.state_dict()))
    assert_same_logits(classifier, nn.Sequential(*model.values()))
    assert classifier.head_keys().weight == "classifier.weight"
    assert "temperature" in refusal(load, saved(model.state_dict() | {"temperature": torch.ones(1)})).detail


def test_torchvisions_classifier_may_be_replaced_whole():
    model = torchvision.models.mobilenet_v3_small()
    model.classifier = HEADS["gelu"](576)
    file = saved(trained(model).state_dict())
    assert_same_logits(load(file, architecture="torchvision:mobilenet_v3_small", head_activation="gelu"), model)


def test_a_head_alone_turns_features_into_logits():
    probe, head = planted(), trained(HEADS["silu"](16)).double()
    with torch.no_grad():
        hidden, logits = (layers(torch.tensor(probe.features)).numpy() for layers in (head[:-1], head))
    options, shared = {"model": {"head_activation": "silu"}}, {"similarities": probe.similarities}
    given = {"model": saved(head.state_dict()), "concepts": lines(CONCEPTS)}
    found = run(options, activations=npz(features=probe.features, **shared), **given)
    reference = run(activations=npz(features=hidden, logits=logits, **shared), concepts=lines(CONCEPTS))
    assert means(found) == pytest.approx(means(reference), rel=1e-4)
    assert {"classes_unnamed", "head_rebuilt"} <= warning_codes(found)
    other = npz(features=probe.features, logits=probe.logits, **shared)
    assert "does not give the `logits`" in refusal(run, options, activations=other, **given).detail


def test_a_heads_other_tensors_are_never_dropped():
    backbone = timm.create_model("test_resnet", num_classes=0)
    head = {"fc.weight": torch.ones(3, backbone.num_features), "temperature": torch.tensor(2.0)}
    assert "head.fc.weight" in refusal(load, saved({"backbone": backbone.state_dict(), "head": head})).detail
    given = {"activations": npz(features=np.ones((9, backbone.num_features)), similarities=np.zeros((9, 6)))}
    assert "no other tensors" in refusal(run, model=saved(head), concepts=lines(CONCEPTS), **given).detail


def test_an_activation_that_is_given_is_used_or_refused(tiny_checkpoint):
    model = torchvision.models.mobilenet_v3_small(num_classes=3)
    model.classifier[1] = nn.Tanh()
    file = saved(trained(model).state_dict())
    assert_same_logits(load(file, architecture="torchvision:mobilenet_v3_small", head_activation="tanh"), model)
    assert "no place for one" in refusal(load, tiny_checkpoint, head_activation="relu").detail


COLOURS = {"mean": [0.25] * 3, "std": [0.5] * 3}


@pytest.mark.parametrize(
    ("beside", "files"),
    [
        ({key: torch.tensor(values).view(3, 1, 1) for key, values in COLOURS.items()}, {}),
        ({"hyper_parameters": {"cfg": {"data": {"normalize": COLOURS}}}}, {}),
        ({}, {"args.yaml": json.dumps(COLOURS)}),
        ({}, {"config.json": json.dumps(COLOURS)}),
        ({}, {"preprocessor_config.json": json.dumps({f"image_{key}": values for key, values in COLOURS.items()})}),
    ],
)
def test_the_mean_is_found_wherever_training_leaves_it(tiny_model, beside, files):
    file = saved({"model": tiny_model.state_dict(), **beside})
    used = load(zipped(files | {"model.pt": file}) if files else file).used.preprocess
    assert {"mean": used.mean, "std": used.std} == COLOURS


@pytest.mark.parametrize(
    ("args", "code"),
    [
        ({"std": 0.05}, "preprocessing_assumed"),
        ({"model_kwargs": {"pretrained": True, "dropout": 0.1}}, "architecture_assumed"),
        ({"gp": 10.0}, "architecture_assumed"),
    ],
)
def test_what_only_looks_like_a_setting_is_named_and_changes_nothing(tiny_model, tiny_checkpoint, args, code):
    classifier = load(saved({"model": tiny_model.state_dict(), "args": args}))
    assert (classifier.used.preprocess, codes(classifier)) == (
        load(tiny_checkpoint).used.preprocess,
        [code],
    )
