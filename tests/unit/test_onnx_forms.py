"""Quantised, self-describing and split ONNX, against ONNX Runtime run plainly."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import quantization
from torch import nn
from torchvision import transforms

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


def with_zip_map(content, **labels):
    """Add the two outputs that skl2onnx and Core ML's converters write: the top label, and a dict of the scores."""
    model = onnx.load_model_from_string(content)
    helper, scores = onnx.helper, model.graph.output.pop().name
    keys = onnx.TensorProto.STRING if "classlabels_strings" in labels else onnx.TensorProto.INT64
    model.graph.node.append(helper.make_node("ArgMax", [scores], ["top"], axis=1, keepdims=0))
    model.graph.node.append(helper.make_node("ZipMap", [scores], ["by_class"], domain="ai.onnx.ml", **labels))
    by_class = helper.make_map_type_proto(keys, helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []))
    model.graph.output.append(helper.make_value_info("by_class", helper.make_sequence_type_proto(by_class)))
    model.graph.output.append(helper.make_tensor_value_info("top", onnx.TensorProto.INT64, [None]))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ({"classlabels_strings": ["zèbre", "ant", "moth"]}, ["zèbre", "ant", "moth"]),
        ({"classlabels_int64s": [30, 10, 20]}, ["30", "10", "20"]),
        ({"classlabels_int64s": [0, 1, 2]}, None),
    ],
)
def test_a_zip_map_gives_the_scores_and_the_class_names(labels, names):
    file = with_zip_map(exported(network(last=[nn.Softmax(1)])), **labels)
    rows = onnxruntime.InferenceSession(file).run(["by_class"], {"x": PIXELS.numpy()})[0]
    by_name = [{str(key): value for key, value in row.items()} for row in rows]
    classifier = read(file)
    assert classifier.class_names == names
    theirs = np.array([[row[name] for name in names or "012"] for row in by_name])
    assert classifier.network(PIXELS)[1].softmax(1).numpy() == pytest.approx(theirs, abs=1e-6)


@pytest.mark.parametrize(("scale", "factor"), [(lambda x: x / 0.25, 4), (lambda x: torch.tensor(7.0) * x, 7)])
def test_a_temperature_after_the_last_layer_is_part_of_it(scale, factor):
    model = network(last=[Step(scale)])
    found = read(exported(model)).network
    torch.testing.assert_close(found(PIXELS)[1], model(PIXELS).detach(), atol=1e-4, rtol=0)
    torch.testing.assert_close(found.head_weight, factor * model[-2].weight.detach())


@pytest.mark.parametrize("step", [lambda x: x * x.sigmoid(), lambda x: x / x.norm(dim=1, keepdim=True)])
def test_a_scale_that_depends_on_the_image_is_refused(step):
    assert refusal(lambda: read(exported(network(last=[Step(step)]))).network(PIXELS)).code == "invalid_model"


def test_a_size_that_is_not_square_is_squashed_for_ultralytics():
    """Its `classify_transforms` passes such a size whole to `Resize`, and a square one as the shorter side."""
    for size, resize in (((24, 40), (24, 40)), ((32, 32), 32)):
        graph = exported(network(), example=torch.zeros(1, 3, *size))
        classifier = read(with_metadata(graph, author="Ultralytics", imgsz=str(list(size))))
        theirs = transforms.Compose([transforms.Resize(resize), transforms.CenterCrop(size), transforms.ToTensor()])
        torch.testing.assert_close(classifier.prepare(PICTURE), theirs(PICTURE))


@pytest.mark.parametrize(
    ("files", "metadata", "names", "codes"),
    [
        ({"assets/classes.txt": "b\r\nc\r\na\r\n".encode("utf-16")}, {}, "bca", []),
        ({"class_indices.json": '{"a": 2, "b": 0, "c": 1}', "obj.names": "b\nc\na", "README.txt": "x"}, {}, "bca", []),
        ({"labels.txt": "b\nc\na\nd", "class_weights.txt": "9.5\n8.5\n7.5"}, {}, "", ["settings_unused"]),
        ({"labels.txt": "b\nc\na"}, {"names": '["x", "y", "z"]'}, "xyz", ["settings_unused"]),
    ],
)
def test_class_names_are_read_from_a_file_beside_the_model(files, metadata, names, codes):
    classifier = read(zipped({"net/model.onnx": with_metadata(exported(network()), **metadata)} | files))
    assert (classifier.class_names or [], [warning.code for warning in classifier.warnings]) == (list(names), codes)


def test_two_files_of_class_names_must_agree():
    content = zipped({"model.onnx": exported(network()), "labels.txt": "a\nb\nc", "classes.txt": "b\nc\na"})
    assert refusal(read, content).code == "invalid_model"
    assert read(content, class_names=["x", "y", "z"]).warnings == []
