"""Quantised, self-describing and split ONNX, against ONNX Runtime run plainly."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import quantization
from torch import nn

from tests.support.classifiers import PICTURE, exported, load
from tests.support.samples import refusal, zipped

pytestmark = pytest.mark.filterwarnings("ignore")

PIXELS = torch.randn(6, 3, 32, 32, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 7).view(6, 1, 1, 1)
SMALL = PICTURE.resize((32, 32))
BYTES = torch.tensor(np.asarray(SMALL)).permute(2, 0, 1).float()


def read(content, **options):
    return load(content, architecture=None, **{"preprocess": {}} | options)


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, batch):
        return self.function(batch)


def network(*first, last=(), head="linear"):
    torch.manual_seed(0)
    end = [nn.Flatten(), nn.Linear(8, 3)] if head == "linear" else [nn.Conv2d(8, 3, 1), nn.Flatten()]
    return nn.Sequential(*first, nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), *end, *last).eval()


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": PIXELS.numpy()}])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("head", ["linear", "convolution"])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_a_quantised_graph_gives_the_runtimes_logits(form, per_channel, head, tmp_path):
    model, (source, target) = network(head=head), (tmp_path / "float.onnx", tmp_path / "int8.onnx")
    source.write_bytes(exported(model))
    if form == "dynamic":
        quantization.quantize_dynamic(
            source, target, per_channel=per_channel, weight_type=quantization.QuantType.QUInt8
        )
    else:
        layout = quantization.QuantFormat[form]
        quantization.quantize_static(
            source,
            target,
            Calibration(),
            layout,
            per_channel=per_channel,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    session = onnxruntime.InferenceSession(target)
    expected = np.vstack([session.run(None, {"x": image[None].numpy()})[0] for image in PIXELS])
    found = read(target.read_bytes()).network
    features, logits = found(PIXELS)
    assert logits.numpy() == pytest.approx(expected, abs=1e-5)
    weight = model[-1 if head == "linear" else -2].weight.detach().flatten(1)
    torch.testing.assert_close(found.head_weight, weight, atol=0.01, rtol=0)
    bias = model[-1 if head == "linear" else -2].bias.detach()
    torch.testing.assert_close(features @ found.head_weight.T + bias, logits, atol=0.02, rtol=0)


def with_metadata(content, **entries):
    model = onnx.load_model_from_string(content)
    onnx.helper.set_model_props(model, entries)
    return model.SerializeToString()


MEAN, STD = torch.tensor([0.4, 0.5, 0.45]).view(3, 1, 1), torch.tensor([0.2, 0.25, 0.3]).view(3, 1, 1)


@pytest.mark.parametrize(
    ("first", "metadata", "expected"),
    [
        ([Step(lambda x: x / 127.5 - 1)], {}, BYTES),
        ([Step(lambda x: (x - 255 * MEAN) / (255 * STD))], {}, BYTES),
        ([Step(lambda x: (x - MEAN) / STD)], {}, BYTES / 255),
        (
            [],
            {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "Normalized_1_1"},
            BYTES.flip(0) / 127.5 - 1,
        ),
        ([], {"author": "Ultralytics", "imgsz": "[32, 32]"}, BYTES / 255),
    ],
    ids=["keras", "bytes normalised", "floats normalised", "bgr", "ultralytics"],
)
def test_the_graph_gets_the_pixels_that_it_asks_for(first, metadata, expected):
    file = with_metadata(exported(network(*first)), **metadata, names="{0: 'a', 1: \"b's\", 2: 'c'}")
    classifier = read(file, preprocess={"crop_pct": 1})
    torch.testing.assert_close(classifier.prepare(SMALL), expected, atol=1e-4, rtol=0)
    assert classifier.class_names == ["a", "b's", "c"]
    assert {warning.code for warning in classifier.warnings} == {"settings_recorded"}
    outranked = read(file, preprocess={"crop_pct": 1, "mean": [0], "std": [1 / 255], "channel_order": "rgb"})
    torch.testing.assert_close(outranked.prepare(SMALL), BYTES, atol=1e-3, rtol=0)
    assert "preprocessing_assumed" in {warning.code for warning in outranked.warnings}


def test_a_graph_that_normalises_is_not_normalised_again_by_its_metadata():
    file = with_metadata(exported(network(Step(lambda x: (x - MEAN) / STD))), mean="[0.4, 0.5, 0.45]", std="[0.2]")
    torch.testing.assert_close(read(file, preprocess={"crop_pct": 1}).prepare(SMALL), BYTES / 255)


def test_a_final_sigmoid_raises_the_question_of_the_task():
    file = exported(network(last=[nn.Sigmoid()]))
    assert "task_assumed" in {warning.code for warning in read(file).warnings}
    assert "task_assumed" not in {warning.code for warning in read(file, task="multi_label").warnings}


@pytest.mark.parametrize("in_one_file", [True, False])
def test_external_data_is_read_from_the_zip_and_from_nowhere_else(in_one_file, tmp_path):
    model = network()
    graph, path = onnx.load_model_from_string(exported(model)), tmp_path / "net.onnx"
    onnx.save(graph, path, save_as_external_data=True, all_tensors_to_one_file=in_one_file, size_threshold=0)
    files = {f"export/{file.name}": file.read_bytes() for file in tmp_path.iterdir()}
    torch.testing.assert_close(read(zipped(files)).network(PIXELS)[1], model(PIXELS).detach(), atol=1e-5, rtol=0)
    assert refusal(read, zipped({"net.onnx": path.read_bytes()})).code == "unsafe_model"
    cut = {name: content if name.endswith(".onnx") else content[:-4] for name, content in files.items()}
    assert (refusal(read, zipped(cut)).part, refusal(read, zipped({"net.onnx": b""})).part) == ("model", "model")
