"""Models as peft, Lightning and MLflow save them."""

import argparse
import json
from pathlib import Path

import lightning
import mlflow
import onnx
import peft
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save

import uace
from tests.support.classifiers import BATCH, assert_same_logits, exported, load
from tests.support.samples import refusal, zipped
from uace.client.uploads import open_parts
from uace.contract.parts import ExplanationParts

pytestmark = pytest.mark.filterwarnings("ignore")

VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VIT |= {"image_size": 32, "patch_size": 8}


def packed(folder):
    return zipped({str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()})


def adapted(model, config):
    model = peft.get_peft_model(model, config)
    for tensor in model.parameters():
        if tensor.requires_grad:
            tensor.data += 0.3 * torch.randn_like(tensor)
    return model.eval()


@pytest.mark.parametrize("base_class", [transformers.ViTModel, transformers.ViTForImageClassification])
@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(r=2, target_modules="all-linear", use_dora=True, bias="all", modules_to_save=["classifier"]),
        peft.LoHaConfig(r=2, target_modules=["projection"], modules_to_save=["classifier"]),
    ],
    ids=["dora", "loha"],
)
def test_an_adapter_with_its_own_head_is_merged_into_the_base_beside_it(base_class, config, tmp_path):
    torch.manual_seed(0)
    base_class(transformers.ViTConfig(**VIT, num_labels=7)).save_pretrained(tmp_path / "base")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path / "base")
    base = transformers.ViTForImageClassification.from_pretrained(
        tmp_path / "base", num_labels=3, ignore_mismatched_sizes=True
    )
    model = adapted(base, config)
    model.save_pretrained(tmp_path / "tuned")
    classifier = load(packed(tmp_path), preprocess={})
    torch.testing.assert_close(classifier.network(BATCH)[1], model(BATCH).logits.detach(), atol=1e-4, rtol=0)
    assert classifier.class_names is None

    assert str(tmp_path / "base") in refusal(load, packed(tmp_path / "tuned")).detail
    (tmp_path / "tuned").rename(tmp_path / "base" / "checkpoint-5")
    assert "may be merged" in refusal(load, packed(tmp_path)).detail


def test_an_adapter_from_before_transformers_renamed_its_layers_is_merged(tmp_path):
    base = transformers.ViTForImageClassification(transformers.ViTConfig(**VIT))
    base.save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    model = adapted(base, peft.LoraConfig(r=2, target_modules=["v_proj"], modules_to_save=["classifier"]))
    model.save_pretrained(tmp_path)
    config, weights = tmp_path / "adapter_config.json", tmp_path / "adapter_model.safetensors"
    config.write_text(config.read_text().replace("v_proj", "value"))
    names = "layers.0.attention.v_proj", "encoder.layer.0.attention.attention.value"
    weights.write_bytes(save({name.replace(*names): tensor for name, tensor in load_file(weights).items()}))
    logits = load(packed(tmp_path), preprocess={}).network(BATCH)[1]
    torch.testing.assert_close(logits, model(BATCH).logits.detach(), atol=1e-4, rtol=0)


def test_an_adapter_on_a_timm_model_is_merged_and_one_that_does_not_fit_is_refused(tmp_path):
    base = timm.create_model("test_resnet", num_classes=3, zero_init_last=False)
    timm.models._hub.save_for_hf(base, tmp_path, safe_serialization=True)
    model = adapted(base, peft.LoraConfig(r=2, target_modules=r"layer\d\.0\.conv1", modules_to_save=["fc"]))
    model.save_pretrained(tmp_path)
    assert_same_logits(load(packed(tmp_path)), model)
    assert "without its base" in refusal(load, (tmp_path / "adapter_model.safetensors").read_bytes()).detail
    config = json.loads((path := tmp_path / "adapter_config.json").read_text())
    for change, cause in (
        ({"target_modules": ["conv2"]}, "does not fit"),
        ({"megatron_config": {"a": 1}}, "cannot be"),
    ):
        path.write_text(json.dumps(config | change))
        assert cause in refusal(load, packed(tmp_path)).detail


def test_an_adapter_beside_a_base_that_is_already_merged_is_a_doubt(tmp_path):
    base = timm.create_model("test_resnet", num_classes=3, zero_init_last=False)
    timm.models._hub.save_for_hf(base, tmp_path, safe_serialization=True)
    model = adapted(base, peft.LoraConfig(r=2, target_modules=r"layer\d\.0\.conv1", modules_to_save=["fc"]))
    model.save_pretrained(tmp_path)
    assert [warning.code for warning in load(packed(tmp_path)).warnings] == ["adapter_merged"]
    timm.models._hub.save_for_hf(model.merge_and_unload(), tmp_path, safe_serialization=True)
    assert [warning.code for warning in load(packed(tmp_path)).warnings] == ["weights_assumed", "adapter_merged"]


class Module(lightning.LightningModule):
    def __init__(self, image_size, mean, std, class_names):
        super().__init__()
        self.save_hyperparameters()
        self.net = timm.create_model("test_resnet", num_classes=2, zero_init_last=False)


def test_lightnings_hyperparameters_are_used(tmp_path):
    module = Module(48, (0.1, 0.2, 0.3), torch.tensor([0.5, 0.25, 0.5]), ["ant", "bee"])
    trainer = lightning.Trainer(logger=False, accelerator="cpu", default_root_dir=tmp_path)
    trainer.strategy.connect(module)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    classifier = load((tmp_path / "last.ckpt").read_bytes(), preprocess={})
    assert_same_logits(classifier, module.net)
    used = classifier.used.preprocess
    assert (used.size, used.mean, used.std) == ((48, 48), [0.1, 0.2, 0.3], [0.5, 0.25, 0.5])
    assert classifier.class_names == ["ant", "bee"]


class Averaged(Module):
    def training_step(self, batch):
        return self.net(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def test_lightnings_averaged_weights_are_used_as_lightning_does(tmp_path):
    averaging = lightning.pytorch.callbacks.WeightAveraging()
    trainer = lightning.Trainer(
        logger=False, accelerator="cpu", default_root_dir=tmp_path, max_epochs=1, callbacks=[averaging]
    )
    trainer.fit(Averaged(32, [0.5], [0.5], ["ant", "bee"]), torch.utils.data.DataLoader([*BATCH] * 3, 2))
    path = Path(trainer.checkpoint_callback.best_model_path)
    classifier = load(path.read_bytes())
    assert_same_logits(classifier, Averaged.load_from_checkpoint(path).net)
    assert [warning.code for warning in classifier.warnings] == ["several_weights"]
    plain = load(path.read_bytes(), weights_key="current_model_state")
    assert not torch.allclose(plain.network(BATCH)[1], classifier.network(BATCH)[1], atol=1e-3)


def test_mlflows_uris_are_resolved_and_only_flavours_without_code_load(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    graph = onnx.load_model_from_string(exported(tiny_model))
    with mlflow.start_run() as started:
        mlflow.onnx.log_model(graph, name="net", registered_model_name="shapes", pip_requirements=[])
    for uri in ("models:/shapes/1", f"runs:/{started.info.run_id}/net"):
        with open_parts({"model": uri}, ExplanationParts) as files:
            files["model"].seek(0)
            assert_same_logits(load(files["model"].read(), architecture=None), tiny_model)
    assert "MLflow could not fetch" in refusal(uace.explain, model="models:/none/1", dataset=tmp_path).detail

    pickled = {"MLmodel": "flavors: {pytorch: {model_data: data}}", "data/model.pth": b""}
    assert refusal(load, zipped(pickled)).code == "unsafe_model"
    assert {refusal(load, zipped({"MLmodel": text})).part for text in ("", "flavors: {onn", "flavors: {onnx: 1}")} == {
        "model"
    }


def test_mlflows_transformers_flavour_loads(tmp_path):
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**VIT, id2label={0: "ant", 1: "bee"})).eval()
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32}, image_mean=[0.1] * 3)
    pipeline = transformers.pipeline("image-classification", model, image_processor=processor)
    mlflow.transformers.save_model(pipeline, tmp_path / "saved", pip_requirements=[])
    classifier = load(packed(tmp_path), preprocess={})
    torch.testing.assert_close(classifier.network(BATCH)[1], model(BATCH).logits.detach(), atol=1e-5, rtol=0)
    assert (classifier.class_names, classifier.used.preprocess.mean) == (["ant", "bee"], [0.1] * 3)


@pytest.mark.parametrize(
    ("folder", "trained", "names", "doubts"),
    [
        ("tuned", ["classifier"], None, []),
        ("tuned", None, ["cat", "dog"], []),
        ("base", ["classifier"], ["cat", "dog"], ["class_order_assumed"]),
    ],
)
def test_an_adapters_new_head_does_not_take_the_bases_names_unasked(folder, trained, names, doubts, tmp_path):
    base = transformers.ViTForImageClassification(transformers.ViTConfig(**VIT, id2label={0: "cat", 1: "dog"}))
    base.save_pretrained(tmp_path / "base")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path / "base")
    config = peft.LoraConfig(r=2, target_modules=["v_proj"], modules_to_save=trained)
    adapted(base, config).save_pretrained(tmp_path / folder)
    classifier = load(packed(tmp_path), preprocess={})
    assert classifier.class_names == names
    assert [warning.code for warning in classifier.warnings] == [*doubts, "adapter_merged"]
    if trained:
        (tmp_path / folder / "labels.txt").write_text("ant\nbee")
        assert load(packed(tmp_path), preprocess={}).class_names == ["ant", "bee"]


def test_lightnings_yaml_is_read_with_its_tuples_and_runs_nothing(tiny_checkpoint, tmp_path):
    settings = {"image_size": (48, 40), "mean": (0.1, 0.2, 0.3), "args": argparse.Namespace(std=(0.5, 0.25, 0.5))}
    settings |= {"class_names": ("ant", "bee", "moth"), "optimizer": torch.optim.SGD, "classes": Path("a/b/c")}
    lightning.pytorch.core.saving.save_hparams_to_yaml(tmp_path / "hparams.yaml", settings, use_omegaconf=False)
    text = (tmp_path / "hparams.yaml").read_text() + f"more: !!python/object/apply:os.mkdir [{tmp_path / 'ran'}]\n"
    classifier = load(zipped({"last.safetensors": tiny_checkpoint, "hparams.yaml": text}), preprocess={})
    used = classifier.used.preprocess
    assert (used.size, used.mean, used.std) == ((48, 40), [0.1, 0.2, 0.3], [0.5, 0.25, 0.5])
    assert classifier.class_names == ["ant", "bee", "moth"]
    assert not (tmp_path / "ran").exists()


def test_mlflow_gets_a_uri_with_a_profile_as_it_was_typed(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(mlflow.artifacts, "download_artifacts", lambda uri, dst_path: asked.append(uri) or dst_path)
    with open_parts({"model": "models://prod@databricks/shapes/3"}, ExplanationParts):
        assert asked == ["models://prod@databricks/shapes/3"]
