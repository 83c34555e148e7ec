import hashlib
import json
import shutil

import numpy as np
import open_clip
import pytest
import safetensors.torch
import torch
from huggingface_hub import constants
from sklearn.metrics import roc_auc_score

from tests.support.samples import refusal
from tests.support.tiny_encoders import clipa, embed, embeddings
from uace.contract.built_in_encoders import CLIP
from uace.demo import scenes
from uace.networks.encoders.sources import DEMO_FOLDER


@pytest.fixture(scope="module")
def demo():
    return embeddings()


def test_the_demo_encoder_knows_its_ten_concepts(demo):
    drawn, pictures = scenes.generate(300, seed=5)
    images, texts = embed(demo, pictures, scenes.CONCEPTS)
    assert roc_auc_score([scene.labels() for scene in drawn], images @ texts.T, average=None).min() > 0.99


@pytest.mark.parametrize("quick_gelu", [False, True])
def test_embeddings_are_open_clips_own(tmp_path, quick_gelu):
    folder = shutil.copytree(DEMO_FOLDER, tmp_path / "encoder")
    config = json.loads((folder / "open_clip_config.json").read_text())
    config["model_cfg"]["quick_gelu"] = quick_gelu
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    model, prepare = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
    encoder = embeddings("mine", encoders={"mine": str(folder)})
    assert ("SiLU" in repr(encoder._encoder._towers.model)) == quick_gelu
    pictures = scenes.generate(3, seed=5)[1]
    images, texts = embed(encoder, pictures, ["red square dots", "{blue}"], "a {} thing")
    with torch.no_grad():
        expected_images = model.eval().encode_image(torch.stack([prepare(picture) for picture in pictures]))
        expected_texts = model.encode_text(open_clip.tokenize(["a red square dots thing", "a {blue} thing"]))
    np.testing.assert_allclose(images, torch.nn.functional.normalize(expected_images), atol=1e-6)
    np.testing.assert_allclose(texts, torch.nn.functional.normalize(expected_texts), atol=1e-6)


def test_a_concept_over_the_token_limit_is_refused_by_name(demo):
    assert demo.of_concepts(["red " * 75], ["{}"])[0].shape == (1, 64)
    error = refusal(demo.of_concepts, ["blue", "red " * 75], ["a {}"])
    assert error.code == "concept_too_long"
    assert "'red red" in error.detail
    assert "blue" not in error.detail


@pytest.mark.parametrize("concept", ["red <end_of_text> dots", "<start_of_text>"])
def test_a_concept_cannot_pose_as_a_special_token(demo, concept):
    assert refusal(demo.of_concepts, ["blue", concept], ["{}"]).code == "concept_unreadable"


@pytest.mark.parametrize(
    ("text", "most"),
    [({}, 14), ({"tokenizer_kwargs": {"strip_sep_token": True}}, 14), ({"tokenizer_mode": "clips"}, 13)],
)
def test_the_limit_is_where_each_tokenizer_starts_to_cut(tmp_path, text, most):
    encoder = embeddings("mine", encoders={"mine": str(clipa(tmp_path, **text))})
    tokenize = open_clip.get_tokenizer(f"local-dir:{tmp_path}")
    longest, too_long = (["red " * (words - 1) + last for last in ("red", "cat")] for words in (most, most + 1))
    assert not torch.equal(*tokenize(longest))
    assert torch.equal(*tokenize(too_long))
    assert encoder.of_concepts(longest, ["{}"])[0].shape == (2, 64)
    assert refusal(encoder.of_concepts, too_long[:1], ["{}"]).code == "concept_too_long"


def test_an_open_clip_folder_without_its_vocabulary_is_refused(tmp_path):
    (clipa(tmp_path) / "tokenizer.json").unlink()
    (tmp_path / "vocab.txt").unlink(missing_ok=True)
    error = refusal(embeddings("mine", encoders={"mine": str(tmp_path)}).reader.load)
    assert error.code == "encoder_unavailable"
    assert "vocabulary file" in error.detail


def test_an_operators_folder_needs_its_weights(tmp_path, demo):
    encoders = {"mine": str(tmp_path)}
    shutil.copy(DEMO_FOLDER / "open_clip_config.json", tmp_path)
    assert refusal(embeddings, "mine", encoders=encoders).code == "encoder_unavailable"
    shutil.copy(DEMO_FOLDER / "open_clip_model.safetensors", tmp_path)
    assert embeddings("mine", encoders=encoders).used.weights_sha256 == demo.used.weights_sha256


@pytest.mark.parametrize("encoders", [{}, {CLIP: "hf-hub:example/clip"}])
def test_weights_that_cannot_be_had_are_never_replaced(monkeypatch, tmp_path, encoders):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    error = refusal(embeddings, CLIP, encoders=encoders)
    assert error.code == "encoder_unavailable"
    assert "could not be fetched" in error.detail
    assert "UACE_ENCODERS" in error.detail
    assert "`options.encoder`: 'siglip-b-16'." in error.detail


def test_a_prompt_ensemble_is_the_normalised_mean(demo):
    picture, concepts = scenes.generate(1, seed=5)[1], ["red", "dots"]
    total = embed(demo, picture, concepts, "{}")[1] + embed(demo, picture, concepts, "square {}")[1]
    expected = total / np.linalg.norm(total, axis=1, keepdims=True)
    np.testing.assert_allclose(embed(demo, picture, concepts, "{}", "square {}")[1], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "custom", "cut"),
    [
        ({}, False, True),
        ({}, True, True),
        ({"no_causal_mask": True}, False, False),
        ({"pool_type": "last"}, False, False),
        ({"no_causal_mask": True, "pool_type": "last"}, True, False),
        ({"embed_cls": True}, True, False),
    ],
)
def test_padding_is_cut_only_where_that_is_exact(tmp_path, text, custom, cut):
    config = json.loads((DEMO_FOLDER / "open_clip_config.json").read_text())
    config["model_cfg"]["text_cfg"] |= text
    torch.manual_seed(0)
    model = (open_clip.CustomTextCLIP if custom else open_clip.CLIP)(**config["model_cfg"]).eval()
    config["model_cfg"]["custom_text"] = custom
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    safetensors.torch.save_model(model, tmp_path / "open_clip_model.safetensors")

    encoder = embeddings("mine", encoders={"mine": str(tmp_path)}, batch_size=1)
    texts, lengths = ["red " * words + "dots" for words in (9, 0, 74, 3, 1, 30, 2)], []
    tower = encoder._encoder._towers.model
    getattr(tower, "text", tower).token_embedding.register_forward_pre_hook(lambda _, x: lengths.append(x[0].shape[1]))
    with torch.no_grad():
        expected = model.encode_text(open_clip.tokenize(texts), normalize=True)
    np.testing.assert_allclose(encoder.of_concepts(texts, ["{}"])[0], expected, atol=1e-6)
    assert lengths == ([6, 77] if cut else [77, 77])


def test_an_encoder_stays_loaded_between_jobs():
    assert embeddings()._encoder is embeddings()._encoder


def test_a_hub_encoder_is_found_in_the_hubs_cache(monkeypatch, tmp_path, demo):
    repository, commit = tmp_path / "models--example--clip", "a" * 40
    shutil.copytree(DEMO_FOLDER, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    encoder = embeddings("mine", encoders={"mine": "hf-hub:example/clip"}, batch_size=5)
    weights = (DEMO_FOLDER / "open_clip_model.safetensors").read_bytes()
    assert encoder.used.weights_sha256 == hashlib.sha256(weights).hexdigest()
    np.testing.assert_allclose(encoder.of_concepts(["red"], ["{}"])[0], demo.of_concepts(["red"], ["{}"])[0])
