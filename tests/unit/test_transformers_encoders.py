"""Encoders in transformers' format give that library's own numbers, or are refused."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from tests.support import tiny_encoders
from tests.support.samples import TINY_MODEL, encoded, lines, refusal, run, zipped
from tests.support.tiny_encoders import embeddings, plain_similarities

TEXTS = ["red", "A Striped Square", "a long text, which takes up nearly all of the places", "U", "dots"]
FAMILIES = ["clip", "siglip2", "siglip2_naflex"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {family: getattr(tiny_encoders, family)(tmp_path_factory.mktemp(family)) for family in FAMILIES}


def mine(folder):
    return embeddings("mine", encoders={"mine": str(folder)})


@pytest.mark.parametrize("family", FAMILIES)
def test_a_jobs_similarities_are_transformers_own(folders, family, tiny_checkpoint):
    rng, shapes = np.random.default_rng(0), [(40, 40), (30, 90), (90, 30), (3, 3), (1, 20), (64, 48), (200, 300)]
    pictures = {
        f"{at}.png": Image.fromarray(rng.integers(256, size=(*shape, 3), dtype="u1")) for at, shape in enumerate(shapes)
    }
    results = run(
        {"model": TINY_MODEL, "encoder": "mine"},
        {"encoders": {"mine": str(folders[family])}, "batch_size": 3},
        model=tiny_checkpoint,
        dataset=zipped({name: encoded(picture) for name, picture in pictures.items()}),
        concepts=lines(TEXTS),
    )
    order = json.loads(results.measurements["images", 0].tobytes())
    found = np.column_stack([results.measurements["similarity", at] for at in range(len(TEXTS))])
    expected = plain_similarities(folders[family], [pictures[name] for name in order], TEXTS)
    assert min(np.ptp(expected, axis=axis).min() for axis in (0, 1)) > 1e-3
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_weights_may_be_shards_or_a_pickle_of_tensors(folders, tmp_path):
    whole = mine(folders["clip"])
    sharded = tiny_encoders.clip(tmp_path / "sharded", max_shard_size="50KB")
    pickled = shutil.copytree(folders["clip"], tmp_path / "pickled")
    torch.save(safetensors.torch.load_file(pickled / "model.safetensors"), pickled / "pytorch_model.bin")
    (pickled / "model.safetensors").unlink()
    for folder in (sharded, pickled):
        np.testing.assert_array_equal(mine(folder).of_concepts(TEXTS, ["{}"])[0], whole.of_concepts(TEXTS, ["{}"])[0])

    before, (_, *_, last) = mine(sharded).used.weights_sha256, sorted(sharded.glob("*.safetensors"))
    safetensors.torch.save_file({name: -t for name, t in safetensors.torch.load_file(last).items()}, last)
    assert mine(sharded).used.weights_sha256 != before


@pytest.mark.parametrize(("family", "most"), [("clip", 62), ("siglip2", 63), ("siglip2_naflex", 63)])
def test_a_text_that_would_be_cut_is_refused(folders, family, most):
    encoder = mine(folders[family])
    one, other = encoder.of_concepts(["x" * (most - 1) + last for last in "ab"], ["{}"])[0]
    assert np.abs(one - other).max() > 1e-4
    error = refusal(encoder.of_concepts, ["x" * (most + 1)], ["{}"])
    assert (error.code, f"limit of {most} tokens" in error.detail) == ("concept_too_long", True)


@pytest.mark.parametrize(
    ("family", "concept"),
    [("clip", "水印"), ("clip", "a <|endoftext|> b"), ("siglip2", "水印"), ("siglip2", "a<eos>b")],
)
def test_a_concept_that_the_vocabulary_lacks_is_refused_by_name(folders, family, concept):
    error = refusal(mine(folders[family]).of_concepts, ["red", concept], ["a photograph of {}"])
    assert (error.code, error.part) == ("concept_unreadable", "concepts")
    assert f"of {concept!r}." in error.detail


def test_a_concept_with_examples_may_have_any_name(folders, tiny_checkpoint, scene_files):
    given = {"model": tiny_checkpoint, "dataset": zipped(scene_files)}
    given["examples"] = zipped({f"水印/{at}.png": file for at, file in enumerate(list(scene_files.values())[:3])})
    job = {"model": TINY_MODEL, "encoder": "mine"}, {"encoders": {"mine": str(folders["clip"])}}
    mixed, alone = (
        run(*job, concepts=lines(names), **given).measurements for names in (["red", "水印", "U"], ["水印"])
    )
    worded = run(
        *job, concepts=lines(["red", "U"]), **given | {"examples": zipped({"red/0.png": scene_files[min(scene_files)]})}
    )
    np.testing.assert_allclose(mixed["similarity", 2], worded.measurements["similarity", 1], atol=1e-6)
    assert np.corrcoef(mixed["similarity", 1], alone["similarity", 0])[0, 1] > 0.9999


def _without(*names):
    return lambda folder, _: [(folder / name).unlink() for name in names]


def _edit(name, change):
    def edit(folder, _):
        settings = json.loads((folder / name).read_text())
        change(settings)
        (folder / name).write_text(json.dumps(settings))

    return edit


def _drop_a_weight(folder, _):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    del weights["text_projection.weight"]
    safetensors.torch.save_file(weights, folder / "model.safetensors")


def _anothers_tokenizer(folder, folders):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(folders["clip"] / name, folder)


@pytest.mark.parametrize(
    ("family", "damage", "cause"),
    [
        *((family, _without("tokenizer.json"), "vocabulary file") for family in FAMILIES),
        ("siglip2_naflex", _without("tokenizer_config.json"), "no tokenizer_config.json"),
        ("clip", _without("processor_config.json"), "no preprocessor_config.json"),
        ("clip", _without("model.safetensors"), "no weights"),
        ("clip", _without("config.json"), "neither open_clip's"),
        ("clip", _drop_a_weight, "missing_keys: 'text_projection.weight'"),
        ("clip", _edit("config.json", lambda c: c["vision_config"].update(num_hidden_layers=1)), "unexpected_keys"),
        ("clip", _edit("config.json", lambda c: c.update(projection_dim=7)), "mismatched_keys"),
        ("clip", _edit("config.json", lambda c: c.update(model_type="blip")), "'blip'"),
        ("clip", _edit("config.json", lambda c: c["text_config"].update(eos_token_id=49407)), "the same embedding"),
        ("siglip2", _anothers_tokenizer, "another model's"),
        ("clip", lambda folder, _: shutil.rmtree(folder), "`hf-hub:`"),
    ],
)
def test_a_folder_that_would_give_nonsense_is_refused(folders, tmp_path, family, damage, cause):
    folder = shutil.copytree(folders[family], tmp_path / "encoder")
    damage(folder, folders)
    error = refusal(lambda: mine(folder).of_concepts(["red"], ["{}"]))
    assert error.code == "encoder_unavailable"
    assert cause in error.detail
    assert str(tmp_path) not in error.detail


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "processor_config.json"])
def test_a_folders_own_code_is_never_run(folders, tmp_path, name):
    folder = shutil.copytree(folders["clip"], tmp_path / "encoder")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoModel": "own.Model", "AutoProcessor": "own.Processor", "AutoTokenizer": ["own.Tokenizer", None]}
    _edit(name, lambda settings: settings.update(auto_map=classes))(folder, None)
    assert "no remote code" in refusal(mine(folder).reader.load).detail
    assert not (tmp_path / "ran").exists()


def test_a_configuration_cannot_ask_for_kernels_from_the_hub(folders, tmp_path):
    folder = shutil.copytree(folders["clip"], tmp_path / "encoder")
    _edit("config.json", lambda c: c.update(attn_implementation="example/kernel"))(folder, None)
    assert mine(folder)._encoder._towers.model.config._attn_implementation == "sdpa"


def test_clips_texts_are_padded_on_the_right_whatever_its_tokenizer_says(folders, tmp_path):
    folder = shutil.copytree(folders["clip"], tmp_path / "encoder")
    _edit("tokenizer_config.json", lambda settings: settings.update(padding_side="left"))(folder, None)
    np.testing.assert_array_equal(*(mine(one).of_concepts(TEXTS, ["{}"])[0] for one in (folder, folders["clip"])))
