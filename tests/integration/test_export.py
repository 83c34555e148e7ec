"""Models that only their own code can build, through `uace.export` and a service. The reference is the module."""

import io

import numpy as np
import onnx
import pandas
import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from PIL import Image
from torch import nn
from torch.nn import functional
from torchvision import transforms
from torchvision.models.resnet import BasicBlock

import uace
from tests.support.classifiers import load
from tests.support.samples import refusal
from tests.support.transforms import albumentations, blotches, with_albumentations

pytestmark = pytest.mark.filterwarnings("ignore")

NAMES = ["circle", "square", "triangle"]
END = [transforms.ToTensor(), transforms.Normalize([0.4, 0.5, 0.45], [0.2, 0.25, 0.3])]
SQUASH = transforms.Compose([transforms.Resize((32, 32)), *END])
CROP = transforms.Compose(
    [transforms.Resize(37, transforms.InterpolationMode.BICUBIC), transforms.CenterCrop(32), *END]
)
EDITS = [
    {"name": "mirror", "kind": "flip"},
    {"name": "blurred", "kind": "blur"},
    {"name": "corner", "kind": "cover", "box": [0, 0, 0.4, 0.4]},
]
FEW = [blotches((50 + 9 * seed, 70), seed) for seed in range(5)]


def convolutions(channels=3):
    return nn.Sequential(nn.Conv2d(channels, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 12, 3, 2), nn.GELU())


class Custom(nn.Module):
    """It takes one channel, and its head gets average and maximum pooling side by side."""

    def __init__(self):
        super().__init__()
        self.body = convolutions(1)
        self.dropout = nn.Dropout()
        self.out = nn.Linear(24, 3)

    def forward(self, pixels):
        maps = self.body(pixels)
        return self.out(self.dropout(torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], dim=1)))


class UnitFeatures(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = convolutions()
        self.probe = nn.Linear(12, 3, bias=False)

    def forward(self, pixels):
        return self.probe(functional.normalize(self.body(pixels).flatten(2).mean(2)))


def changed_stem():
    model = torchvision.models.ResNet(BasicBlock, [1, 1, 1, 1])
    model.conv1 = nn.Conv2d(3, 64, 3, 1, 1, bias=False)
    model.maxpool = model.layer3 = model.layer4 = nn.Identity()
    model.fc = nn.Linear(128, 3)
    return model


def in_a_sequential():
    backbone = timm.create_model("test_resnet", num_classes=0, zero_init_last=False)
    return nn.Sequential(backbone, nn.Linear(backbone.num_features, 3))


def vit():
    model = torchvision.models.VisionTransformer(32, 8, num_layers=1, num_heads=2, hidden_dim=16, mlp_dim=16)
    model.heads = nn.Sequential(nn.Linear(16, 9), nn.GELU(), nn.Linear(9, 3))
    return model


def plain(*last):
    return nn.Sequential(convolutions(), nn.Flatten(), nn.Linear(12 * 7 * 7, 3), *last)


MODELS = {
    "custom": (Custom, transforms.Compose([transforms.Resize((24, 40)), transforms.ToTensor()])),
    "unit features": (UnitFeatures, with_albumentations(albumentations.Resize(32, 32), albumentations.Normalize())),
    "changed stem": (changed_stem, SQUASH),
    "sequential": (in_a_sequential, CROP),
    "vit": (vit, CROP),
    "torchscript": (plain, SQUASH),
}


def built(make):
    torch.manual_seed(0)
    return make()


def reloaded(module):
    torch.jit.save(torch.jit.script(module), file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.fixture
def scenes(pictures):
    """The demo's scenes in three shapes, so that resizing and cropping matter."""
    for at, path in enumerate(sorted(pictures.rglob("*.png"))):
        Image.open(path).resize([(75, 50), (47, 66), (58, 58)][at % 3]).save(path)
    return pictures


def effects(report):
    return {(edit.name, entry.name): entry.effect for edit in report.edits for entry in edit.classes}


@pytest.mark.parametrize("name", MODELS)
def test_a_service_gives_the_numbers_of_the_module(name, embedded, scenes, tmp_path):
    make, transform = MODELS[name]
    module = built(make)
    uace.export(
        reloaded(module) if name == "torchscript" else module,
        transform,
        tmp_path / "model.onnx",
        images=scenes,
        class_names=NAMES,
    )
    assert module.training
    options = {"edits": EDITS, "gates": [{"concept": "mirror", "class": "circle", "expect": "not_relied_on"}]}
    here = uace.explain(model=module, transform=transform, dataset=scenes, class_names=NAMES, options=options)
    with uace.Client(embedded.url) as client:
        job = client.wait(client.submit(model=tmp_path / "model.onnx", dataset=scenes, options=options).id)
        report = client.report(job.id, top="all")
    # OpenCV rounds some pixels the other way.
    tolerance = 5e-3 if name == "unit features" else 1e-3
    assert effects(report) == pytest.approx(effects(here.report), abs=tolerance)
    assert max(map(abs, effects(report).values())) > 5 * tolerance
    assert report.performance.accuracy == here.report.performance.accuracy
    assert (report.gate.verdict, report.gate.doubts) == (here.report.gate.verdict, here.report.gate.doubts)
    assert (report.provenance.model.preprocess_source, report.provenance.expected.images) == ("file", 4)


def test_a_submitted_module_is_audited_and_its_repair_loads_into_it(embedded, tmp_path):
    """Blue marks one class in training, and the head has learnt only that. Brightness is the true difference."""
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    module[2].load_state_dict({"weight": torch.tensor([[1.0, 0, -1], [-1, 0, 1]]), "bias": torch.zeros(2)})
    rng = np.random.default_rng(0)
    images = {}
    for at in range(80):
        colour = np.array([90, 90, 40]) + 60 * (at % 2) + [0, 0, 90 * (at % 8 in (0, 1, 3, 5))]
        pixels = np.asarray(blotches((40, 30), at)) // 8 + colour + rng.integers(8)
        images[f"{['dark', 'light'][at % 2]}/{at}.png"] = Image.fromarray(pixels.astype(np.uint8))
    blue = pandas.DataFrame({"blue": [int(at % 8 in (0, 1, 3, 5)) for at in range(80)]}, index=list(images))
    given = {"model": module, "transform": SQUASH, "dataset": images, "annotations": blue}
    options = {"model": {"class_names": ["dark", "light"]}, "encoder": "demo"}
    audit = options | {"discover": True}
    repair = options | {"repair": {"concept": "blue"}}
    with uace.Client(embedded.url) as client:
        audited = client.report(client.wait(client.submit(**given, options=audit).id).id)
        repaired = client.report(client.wait(client.submit(**given, options=repair).id).id)
        layer = safetensors.torch.load(client.repair(repaired.id))
    # The same module gives the same file, so it is uploaded once and its outputs are cached.
    assert audited.provenance.inputs["model"] == repaired.provenance.inputs["model"]
    assert audited.findings
    here = uace.explain(**given, options=audit).report
    assert [finding.rule for finding in audited.findings] == [finding.rule for finding in here.findings]
    assert repaired.repair.keys == ["2.weight", "2.bias"]
    batch = torch.stack([SQUASH(image) for image in images.values()])
    truth = torch.arange(80) % 2
    assert (module(batch).argmax(1) == truth).float().mean() <= 0.75
    module.load_state_dict(layer)
    assert (module(batch).argmax(1) == truth).all()


def read(path, **options):
    return load(path.read_bytes(), architecture=None, **{"preprocess": {}} | options)


def test_a_file_holds_no_code_and_is_refused_once_it_differs_from_its_module(tmp_path):
    path = tmp_path / "model.onnx"
    module = built(lambda: plain(nn.LogSoftmax(1)))
    uace.export(module, CROP, path, images=FEW, class_names={"c": 2, "a": 0, "b": 1})
    assert b".py" not in path.read_bytes()
    classifier = read(path, preprocess={"exif_rotation": False})
    batch = torch.stack([CROP(image) for image in FEW])
    torch.testing.assert_close(classifier.network(batch)[1].log_softmax(1), module.eval()(batch), atol=1e-5, rtol=0)
    assert (classifier.class_names, classifier.expected.read_as) == (["a", "b", "c"], "log_probabilities")

    assert refusal(read, path, preprocess={"crop_mode": "squash"}).code == "outputs_differ"
    graph = onnx.load(path)
    bias = next(tensor for tensor in graph.graph.initializer if tensor.dims == [3])
    bias.raw_data = np.float32([0.1, 0, -0.1]).tobytes()
    onnx.save(graph, path)
    assert refusal(read, path).code == "outputs_differ"
    onnx.helper.set_model_props(graph, {"uace": '{"version": 2}'})
    onnx.save(graph, path)
    assert refusal(read, path).code == "invalid_model"


def test_a_transformers_model_keeps_its_labels_and_its_task(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], id2label={0: "x", 1: "y"})
    config.problem_type = "multi_label_classification"
    uace.export(transformers.ResNetForImageClassification(config), SQUASH, tmp_path / "model.onnx", images=FEW)
    classifier = read(tmp_path / "model.onnx")
    assert (classifier.class_names, classifier.head_keys().weight) == (["x", "y"], "classifier.1.weight")
    assert [warning.code for warning in classifier.warnings] == ["task_assumed"]
    assert read(tmp_path / "model.onnx", task="multi_label").warnings == []


class Branches(nn.Module):
    def forward(self, pixels):
        return pixels.flip(3) if pixels.mean() > 1 else pixels


class AlwaysDrops(nn.Module):
    def forward(self, pixels):
        return pixels * (torch.rand_like(pixels) > 0.5)


@pytest.mark.parametrize(
    ("make", "changes", "code"),
    [
        (lambda: nn.Sequential(Branches(), plain()), {}, "invalid_model"),
        (lambda: nn.Sequential(AlwaysDrops(), plain()), {}, "invalid_model"),
        (lambda: plain(nn.ReLU()), {}, "invalid_model"),
        (plain, {"transform": transforms.Compose(END)}, "invalid_model"),
        (plain, {"transform": None}, "invalid_model"),
        (plain, {"class_names": ["one", "two"]}, "invalid_options"),
        (plain, {"images": None}, "missing_part"),
        (lambda: plain().state_dict(), {}, "invalid_model"),
    ],
)
def test_an_export_that_cannot_be_right_leaves_the_old_file(make, changes, code, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("old")
    arguments = {"transform": SQUASH, "images": FEW} | changes
    error = refusal(uace.export, built(make), path=path, **arguments)
    assert error.code == code
    assert path.read_text() == "old"
