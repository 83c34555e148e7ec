"""ONNX files and zipped model folders, against the model that they were saved from."""

import json

import onnx
import pytest
import timm
import torch
import transformers
from onnx import TensorProto, helper

from tests.support.classifiers import BATCH, PICTURE, assert_same_logits, exported, load
from tests.support.samples import TINY_MODEL, lines, means, refusal, run, warning_codes, zipped

pytestmark = pytest.mark.filterwarnings("ignore")

SELF_DESCRIBED = {"architecture": None, "preprocess": {}}


def files_of(folder):
    return {f"my model/{path.name}": path.read_bytes() for path in folder.iterdir()}


def with_config(files, **changes):
    key = "my model/config.json"
    return zipped(files | {key: json.dumps(json.loads(files[key]) | changes)})


class ChannelsLast(torch.nn.Module):
    def forward(self, pixels):
        return pixels.permute(0, 3, 1, 2)


@pytest.mark.parametrize("batch", [None, 1, 3])
def test_onnx_gives_the_models_features_and_logits(tiny_model, tiny_checkpoint, batch):
    pixels = torch.cat([BATCH, 2 * BATCH])
    classifier = load(exported(tiny_model, batch), **SELF_DESCRIBED)
    features = assert_same_logits(classifier, tiny_model, pixels)
    torch.testing.assert_close(features, load(tiny_checkpoint).network(pixels)[0], atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(classifier.network.head_weight, tiny_model.fc.weight)
    assert classifier.used.preprocess.size == (32, 32)
    assert classifier.used.preprocess_source is None


def test_onnx_with_a_softmax_and_channels_last(tiny_model):
    wrapped = torch.nn.Sequential(ChannelsLast(), tiny_model, torch.nn.Softmax(1)).eval()
    assert_same_logits(load(exported(wrapped, example=BATCH.permute(0, 2, 3, 1))), tiny_model)


def test_an_onnx_job_equals_the_checkpoints(tiny_model, tiny_checkpoint, scene_files):
    options = {"model": TINY_MODEL, "encoder": "demo", "methods": ["bayes"]}
    given = {"dataset": zipped(scene_files), "concepts": lines(["red", "blue", "dots"])}
    from_onnx, reference = (run(options, model=model, **given) for model in (exported(tiny_model), tiny_checkpoint))
    assert means(from_onnx) == pytest.approx(means(reference), rel=1e-3)
    assert warning_codes(from_onnx) == warning_codes(reference)


@pytest.mark.parametrize("place", ["initializer", "sparse", "attribute"])
def test_onnx_external_data_is_refused_wherever_it_is(tiny_model, place):
    model = onnx.load_model_from_string(exported(tiny_model))
    outside = TensorProto(name="outside", data_type=TensorProto.FLOAT, dims=[1], data_location=TensorProto.EXTERNAL)
    outside.external_data.add(key="location", value="weights.data")
    if place == "initializer":
        model.graph.initializer.append(outside)
    elif place == "sparse":
        model.graph.sparse_initializer.add().values.CopyFrom(outside)
    else:
        model.graph.node.append(helper.make_node("Constant", [], ["unused"], value=outside))
    error = refusal(load, model.SerializeToString())
    assert error.code == "unsafe_model"
    assert "external_data=False" in error.detail


def test_onnx_that_cannot_serve(tiny_model):
    assert "damaged" in refusal(load, exported(tiny_model)[:-50]).detail
    assert "linear layer" in refusal(load, exported(torch.nn.Sequential(tiny_model, torch.nn.ReLU()).eval())).detail


def test_a_timm_folder(tmp_path):
    model = timm.create_model("test_vit", num_classes=3, img_size=48, global_pool="avg")
    model.pretrained_cfg |= {"input_size": (3, 48, 48), "mean": (0.1, 0.2, 0.3), "crop_pct": 0.8}
    timm.models.save_for_hf(model, tmp_path, {"label_names": ["b", "a", "c"]}, safe_serialization=True)
    classifier = load(zipped(files_of(tmp_path)), **SELF_DESCRIBED)
    expected = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(PICTURE)
    torch.testing.assert_close(classifier.prepare(PICTURE), expected)
    assert_same_logits(classifier, model, expected[None])
    assert (classifier.class_names, classifier.used.preprocess_source) == (["b", "a", "c"], "file")
    for name, code in (("checkpoint-5/model.safetensors", "weights_unused"), ("head.pt", "weights_assumed")):
        beside = load(zipped(files_of(tmp_path) | {f"my model/{name}": b""}), **SELF_DESCRIBED)
        assert [warning.code for warning in beside.warnings] == [code]
    reaching_out = with_config(files_of(tmp_path), model_args={"checkpoint_path": str(tmp_path / "x")})
    assert "may not be set" in refusal(load, reaching_out).detail


LABELS = {"id2label": {index: f"kind {index}" for index in range(12)}}

TRANSFORMERS = {
    "vit": lambda: (
        transformers.ViTForImageClassification(
            transformers.ViTConfig(
                hidden_size=16,
                num_hidden_layers=1,
                num_attention_heads=2,
                intermediate_size=16,
                image_size=32,
                **LABELS,
            )
        ),
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}),
    ),
    "resnet": lambda: (
        transformers.ResNetForImageClassification(
            transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], **LABELS)
        ),
        transformers.ConvNextImageProcessor(size={"shortest_edge": 64}, crop_pct=0.875),
    ),
}


def saved_transformers(kind, folder):
    model, processor = TRANSFORMERS[kind]()
    model.eval().save_pretrained(folder, max_shard_size="20KB")
    processor.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("kind", TRANSFORMERS)
def test_a_transformers_folder(tmp_path, kind):
    model, processor = saved_transformers(kind, tmp_path)
    classifier = load(zipped(files_of(tmp_path)), **SELF_DESCRIBED)
    pixels = processor(PICTURE, return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(classifier.prepare(PICTURE), pixels[0])
    torch.testing.assert_close(classifier.network(pixels)[1], model(pixels).logits)
    assert classifier.used.preprocess_source == "file"
    assert classifier.class_names == [f"kind {index}" for index in range(12)]
    restated = load(zipped(files_of(tmp_path)), preprocess=classifier.used.preprocess.model_dump())
    smooth = PICTURE.resize((4, 3)).resize((400, 400))
    torch.testing.assert_close(restated.prepare(smooth), classifier.prepare(smooth), atol=0.02, rtol=0)


def test_transformers_folders_that_cannot_serve(tmp_path):
    saved_transformers("vit", tmp_path)
    files = files_of(tmp_path)
    shard = next(data for name, data in files.items() if name.endswith(".safetensors"))
    unscaled = json.dumps(json.loads(files["my model/preprocessor_config.json"]) | {"do_rescale": False})
    assert "would drop" in refusal(load, zipped(files | {"my model/preprocessor_config.json": unscaled})).detail
    assert refusal(load, with_config(files, auto_map={"AutoModel": "mine.Model"})).code == "unsafe_model"
    for content, says in [
        (
            zipped(files | {"my model/model.safetensors": shard, "my model/model-00008-of-00009.safetensors": shard}),
            "more than one save",
        ),
        (with_config(files, model_type="bert"), "not an image classifier"),
        (with_config(files, num_hidden_layers=2), "missing_keys"),
        (zipped({name: data for name, data in files.items() if name.endswith(".json")}), "Add the weights"),
    ]:
        assert says in refusal(load, content, **SELF_DESCRIBED).detail
    no_processor = zipped({name: data for name, data in files.items() if "preprocessor" not in name})
    assert load(no_processor, preprocess={"size": 32}).used.preprocess_source is None
    assert load(no_processor, preprocess={"size": 32, "mean": [0], "std": [1]}).used.preprocess_source == "options"
    kernel = with_config(files, _attn_implementation="example/kernel", attn_implementation="example/kernel")
    assert load(kernel, **SELF_DESCRIBED).network.model.config._attn_implementation in ("sdpa", "eager")


def test_a_whole_processors_config_gives_the_image_processor(tmp_path):
    saved_transformers("vit", tmp_path)
    plain = tmp_path / "preprocessor_config.json"
    nested = {"image_processor": json.loads(plain.read_text()) | {"image_mean": [0.1, 0.2, 0.3]}}
    (tmp_path / "processor_config.json").write_text(json.dumps(nested))
    for _ in ("beside the plain config", "alone"):
        theirs = transformers.AutoImageProcessor.from_pretrained(tmp_path)(PICTURE, return_tensors="pt")
        classifier = load(zipped(files_of(tmp_path)), **SELF_DESCRIBED)
        torch.testing.assert_close(classifier.prepare(PICTURE), theirs["pixel_values"][0])
        assert (classifier.used.preprocess_source, classifier.used.preprocess.mean[0]) == ("file", 0.1)
        plain.unlink(missing_ok=True)


def test_a_config_for_a_giant_model_is_refused_before_it_is_built(tmp_path, monkeypatch):
    saved_transformers("vit", tmp_path)
    monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", lambda *_, **__: pytest.fail("It was built."))
    giant = with_config(files_of(tmp_path), hidden_size=16384, intermediate_size=65536, num_hidden_layers=8)
    assert "uace.export" in refusal(load, giant, **SELF_DESCRIBED).detail
