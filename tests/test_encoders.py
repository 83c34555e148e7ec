import shutil
import zipfile

import numpy as np
import open_clip
import pytest
import torch
from huggingface_hub import constants, try_to_load_from_cache
from PIL import Image
from sklearn.metrics import roc_auc_score

from service.encoders import DEFAULT
from service.settings import Settings
from tests.samples import refusal, shared
from workers.activations.clip import DEMO_FOLDER, Encoder
from workers.demo import scenes

CPU = torch.device("cpu")
DEFAULT_REPOSITORY = "timm/vit_base_patch32_clip_224.openai"


def embed(encoder, images, concepts, *prompts):
    prompts = prompts or ["{}"]
    pixels = torch.stack([encoder.prepare(image) for image in images])
    return encoder.embed_images(pixels).numpy(), encoder.embed_concepts(concepts, prompts, lambda *_: None).numpy()


@pytest.fixture(scope="module")
def demo():
    return Encoder("demo", CPU, Settings())


def test_the_demo_encoder_knows_its_ten_concepts(demo):
    drawn, pictures = scenes.generate(300, seed=5)
    images, texts = embed(demo, pictures, scenes.CONCEPTS)
    assert roc_auc_score([scene.labels() for scene in drawn], images @ texts.T, average=None).min() > 0.99


def test_embeddings_are_open_clips_own(demo):
    model, prepare = open_clip.create_model_from_pretrained(f"local-dir:{DEMO_FOLDER}")
    pictures = scenes.generate(3, seed=5)[1]
    images, texts = embed(demo, pictures, ["red square dots", "{blue}"], "a {} thing")
    with torch.no_grad():
        expected_images = model.eval().encode_image(torch.stack([prepare(picture) for picture in pictures]))
        expected_texts = model.encode_text(open_clip.tokenize(["a red square dots thing", "a {blue} thing"]))
    np.testing.assert_allclose(images, torch.nn.functional.normalize(expected_images), atol=1e-6)
    np.testing.assert_allclose(texts, torch.nn.functional.normalize(expected_texts), atol=1e-6)


def test_a_concept_over_the_token_limit_is_refused_by_name(demo):
    assert demo.embed_concepts(["red " * 75], ["{}"], lambda *_: None).shape == (1, 64)
    error = refusal(demo.embed_concepts, ["blue", "red " * 75], ["a {}"], lambda *_: None)
    assert error.code == "concept_too_long"
    assert "'red red" in error.detail
    assert "blue" not in error.detail


def test_an_operators_folder_needs_its_weights(tmp_path, demo):
    settings = Settings(encoders={"mine": str(tmp_path)})
    shutil.copy(DEMO_FOLDER / "open_clip_config.json", tmp_path)
    assert refusal(Encoder, "mine", CPU, settings).code == "encoder_unavailable"
    shutil.copy(DEMO_FOLDER / "open_clip_model.safetensors", tmp_path)
    assert Encoder("mine", CPU, settings).used.weights_sha256 == demo.used.weights_sha256


@pytest.mark.parametrize("encoders", [{}, {DEFAULT: "hf-hub:example/clip"}])
def test_weights_that_cannot_be_had_are_never_replaced(monkeypatch, tmp_path, encoders):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    error = refusal(Encoder, DEFAULT, CPU, Settings(encoders=encoders))
    assert error.code == "encoder_unavailable"
    assert "UACE_ENCODERS" in error.detail


def test_the_default_encoder_reproduces_the_reference_embeddings():
    if not isinstance(try_to_load_from_cache(DEFAULT_REPOSITORY, "open_clip_model.safetensors"), str):
        pytest.skip(f"pretrained CLIP is not here: `hf download {DEFAULT_REPOSITORY} open_clip_model.safetensors`")
    reference = np.load(shared("cifar10-clip/clip_embeddings.npz"))
    with zipfile.ZipFile(shared("cifar10-clip/images.zip")) as archive:
        pictures = [Image.open(archive.open(name)).convert("RGB") for name in reference["images"][:64]]
    images, texts = embed(Encoder(DEFAULT, CPU, Settings()), pictures, reference["concepts"][:200].tolist(), "a {}")
    assert np.sum(images * reference["image_embeddings"][:64], axis=1).min() >= 0.99
    assert np.median(np.sum(texts * reference["text_embeddings"][:200], axis=1)) >= 0.99


def test_a_prompt_ensemble_is_the_normalised_mean(demo):
    picture, concepts = scenes.generate(1, seed=5)[1], ["red", "dots"]
    total = embed(demo, picture, concepts, "{}")[1] + embed(demo, picture, concepts, "square {}")[1]
    expected = total / np.linalg.norm(total, axis=1, keepdims=True)
    np.testing.assert_allclose(embed(demo, picture, concepts, "{}", "square {}")[1], expected, atol=1e-6)
