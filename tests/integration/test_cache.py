"""Each image, text and checkpoint is paid for once, and the cache never changes an answer."""

import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import open_clip
import pytest
import safetensors.torch

from tests.support.samples import ROOT, TINY_MODEL, lines, means, refusal, run, tarred, work_of, zipped
from uace.demo import scenes
from uace.networks import cache as shelves
from uace.networks.encoders.sources import DEMO_FOLDER
from uace.pipelines.caller import Caller
from uace.pipelines.explanation.pipeline import run as explain
from uace.storage import cache_upkeep
from uace.storage.blobs import Folder, open_blobs
from uace_service.settings import ServiceSettings

# The `paper` tuning gives every class weights, however little a random model can be explained.
OPTIONS = {"model": TINY_MODEL, "encoder": "demo", "method_options": {"uace": {"tuning": "paper"}}}


@pytest.fixture
def given(scene_files, tiny_checkpoint):
    dataset = zipped(dict(list(scene_files.items())[:30]))
    return {"model": tiny_checkpoint, "dataset": dataset, "concepts": lines(scenes.CONCEPTS)}


@pytest.fixture
def cached(tmp_path, given):
    def job(options=None, settings=None, **changes):
        return run(OPTIONS | (options or {}), {"data_dir": tmp_path} | (settings or {}), **given | changes)

    return job


def computed(results):
    use = results.summary.provenance.cache
    return tuple(use[kind].misses for kind in ("classifier_outputs", "image_embeddings", "text_embeddings"))


def assert_same(one, other):
    assert means(one).any()
    np.testing.assert_allclose(means(one), means(other), atol=1e-3 * np.abs(means(one)).max())


def shards(folder):
    return sorted(path for path in (folder / "files/cache").rglob("*") if path.is_file())


def test_only_what_is_new_is_computed(cached, given, scene_files, tiny_model):
    first = cached()
    assert computed(first) == (30, 30, 10)
    again = cached({"model": TINY_MODEL | {"class_names": list("abc")}})
    assert computed(again) == (0, 0, 0)
    assert again.summary.provenance.cache["image_embeddings"].hits == 30
    assert again.summary.provenance.model == first.summary.provenance.model
    np.testing.assert_array_equal(means(again), means(first))

    retrained = safetensors.torch.save(tiny_model.state_dict() | {"fc.weight": -tiny_model.fc.weight.data})
    renamed = tarred({f"other/{999 - at}.png": content for at, content in enumerate(scene_files.values())})
    for options, changes, expected in [
        ({}, {"model": retrained}, (30, 0, 0)),
        ({"model": TINY_MODEL | {"preprocess": {"size": 32, "mean": [0.1]}}}, {}, (30, 0, 0)),
        ({}, {"concepts": lines(["red dots", *scenes.CONCEPTS[::-1], "a blue square"])}, (0, 0, 2)),
        ({"prompt": ["{}", "a {}"]}, {}, (0, 0, 10)),
        ({}, {"dataset": renamed}, (10, 10, 0)),
    ]:
        results = cached(options, **changes)
        assert computed(results) == expected
        assert_same(results, run(OPTIONS | options, **given | changes))


def test_owners_and_precisions_share_nothing(cached):
    exact = cached()
    assert computed(cached(owner="another")) == (30, 30, 10)
    half = cached(settings={"encoder_precision": "float16"})
    assert computed(half) == (0, 30, 10)
    assert half.summary.provenance.encoder.precision == "float16"
    assert 0 < np.abs(means(half) - means(exact)).max() < 0.05 * np.abs(means(exact)).max()


def test_an_encoder_is_known_by_its_files(cached, tmp_path, monkeypatch):
    folder = shutil.copytree(DEMO_FOLDER, tmp_path / "encoder")
    mine = ({"encoder": "mine"}, {"encoders": {"mine": str(folder)}})
    before = cached()
    assert computed(cached(*mine)) == (0, 0, 0)

    config = json.loads((folder / "open_clip_config.json").read_text())
    config["preprocess_cfg"]["mean"] = [0.3] * 3
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    assert computed(cached(*mine)) == (0, 30, 10)

    # As when loading finds a newer revision on the hub, after the cache has been read under the old one.
    weights, load = folder / "open_clip_model.safetensors", open_clip.create_model_from_pretrained
    negated = {name: -t if name == "text_projection" else t for name, t in safetensors.torch.load_file(weights).items()}

    def fetch_and_load(*arguments):
        safetensors.torch.save_file(negated, weights)
        return load(*arguments)

    cached(concepts=b"a triangle")  # Another encoder is now the warm one.
    monkeypatch.setattr(open_clip, "create_model_from_pretrained", fetch_and_load)
    after = cached(*mine, concepts=lines([*scenes.CONCEPTS, "new"]))
    assert computed(after) == (0, 30, 11)
    assert after.summary.provenance.encoder.weights_sha256 != before.summary.provenance.encoder.weights_sha256


@pytest.mark.parametrize("damage", [lambda b: b[:-500] + bytes(500), lambda b: b[: len(b) // 2], lambda b: b""])
def test_a_damaged_entry_is_computed_again(cached, tmp_path, damage):
    first = cached()
    for path in shards(tmp_path):
        path.write_bytes(damage(path.read_bytes()))
    second = cached()
    assert computed(second) == (30, 30, 10)
    np.testing.assert_array_equal(means(second), means(first))
    assert computed(cached()) == (0, 0, 0)


def test_a_job_that_broke_off_resumes(cached, given, tmp_path, monkeypatch):
    monkeypatch.setattr(shelves, "_FIRST_SAVE_SECONDS", -1)
    monkeypatch.setattr(shelves, "_FILE_BYTES", 0)

    def die(progress):
        if progress.stage == "images" and progress.done >= 16:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        explain(*work_of(OPTIONS, {"data_dir": tmp_path, "batch_size": 8}, **given), Caller(die))
    resumed = cached()
    assert computed(resumed) == (14, 14, 0)
    assert_same(resumed, run(OPTIONS, **given))


def test_skipped_images_are_remembered_and_torch_is_not_imported(cached, given, scene_files, tmp_path):
    first = next(iter(scene_files.values()))
    given["dataset"] = zipped(scene_files | {"z/broken.png": first[:60], "z/copy.png": first + b"trailing bytes"})
    skipped = cached().summary.provenance.images.skipped
    assert [image.name for image in skipped] == ["z/broken.png", "z/copy.png"]
    script = (
        "import pickle, sys; from uace.pipelines.explanation.pipeline import run as explain;"
        "from uace.pipelines.caller import Caller;"
        "results = explain(*pickle.load(sys.stdin.buffer), Caller());"
        "pickle.dump((results.summary.provenance.images.skipped, 'torch' in sys.modules), sys.stdout.buffer)"
    )
    work = pickle.dumps(work_of(OPTIONS, {"data_dir": tmp_path}, **given))
    answer = subprocess.run([sys.executable, "-c", script], input=work, stdout=subprocess.PIPE, cwd=ROOT, check=True)
    assert pickle.loads(answer.stdout) == (skipped, False)
    assert refusal(cached, settings={"max_unreadable_share": 0}).code == "too_many_unreadable"
    assert refusal(cached, settings={"max_pixels": 100}).code == "too_many_unreadable"


def test_the_least_recently_used_goes_first(cached, tmp_path):
    def age(days):
        for path in shards(tmp_path):
            os.utime(path, (0, path.stat().st_mtime - days * 86400))

    cached()
    age(1)
    cached({"prompt": "unused {}"})
    age(1)
    cached()
    room = sum(path.stat().st_size for path in shards(tmp_path)) - 1
    settings = ServiceSettings(data_dir=tmp_path, cache_bytes=room)
    cache_upkeep.trim(open_blobs(settings), settings)
    assert computed(cached()) == (0, 0, 0)
    assert computed(cached({"prompt": "unused {}"}, {"cache_bytes": room})) == (0, 0, 10)
    assert 0 < sum(path.stat().st_size for path in shards(tmp_path)) <= room

    age(2)
    cache_upkeep.trim(open_blobs(settings), ServiceSettings(retention_days=1))
    assert not shards(tmp_path)


def test_a_cache_that_cannot_be_written_fails_no_job(cached, given, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Folder, "put", full)
    assert_same(cached(), run(OPTIONS, **given))


def test_a_warm_child_takes_the_next_job_and_is_replaced_when_it_dies(production, given):
    production.report(production.submit(OPTIONS, **given))
    (child,) = production.children()
    second = production.report(production.submit(OPTIONS | {"prompt": "a {}"}, **given))["provenance"]
    assert production.children() == [child]
    assert second["cache"]["image_embeddings"] == {"hits": 30, "misses": 0}
    child.kill()
    assert production.wait(production.submit(OPTIONS, **given))["attempt"] == 1


def test_many_writes_walk_the_cache_once_and_a_miss_reads_no_shard_twice(tmp_path, monkeypatch):
    calls, read, cache = [], Folder.read, shelves.Cache("local", ServiceSettings(data_dir=tmp_path))
    monkeypatch.setattr(cache_upkeep, "trim", lambda *_: calls.append("trim"))
    monkeypatch.setattr(Folder, "read", lambda *given: calls.append("read") or read(*given))
    for number in range(30):
        rows = cache.lookup("numbers", str(tmp_path), [shelves.digest(bytes([number]))])
        rows.add([0], {"number": np.array([number])})
        rows.save()
    assert (calls.count("trim"), calls.count("read")) == (1, 29)
    assert cache.lookup("numbers", str(tmp_path), [shelves.digest(bytes([7]))]).arrays["number"] == 7
