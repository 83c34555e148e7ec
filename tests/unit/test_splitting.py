"""Split jobs, with the turns and the shards run one after another in this process."""

import io
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import transformers
from PIL import Image

from tests.support.audits import FACETS
from tests.support.samples import TINY_MODEL, encoded, refusal, run, tarred, work_of, zipped
from uace.contract.attributions import AttributionOptions
from uace.demo import scenes
from uace.inputs.admission.attribution import admit_attribution
from uace.pipelines.attribution import pipeline as attribution
from uace.pipelines.caller import Caller
from uace.running.splitting import Split
from uace.running.work import Work
from uace.settings import Settings
from uace.storage.blobs import Folder, copied_bytes, identify, key_of, open_blobs
from uace_workers import job_process

OPTIONS = {"model": TINY_MODEL | {"class_names": scenes.SHAPES}, "encoder": "demo"}
EAGER = {"shard_seconds": 1e-9, "batch_size": 8}
PIPE = SimpleNamespace(send=lambda _: None)


def through_shards(files, work, between=lambda: None):
    """Return the outcome, and each split. Shards run last first, and each on a worker that is new to the job."""
    blobs, splits, work = open_blobs(work.settings), [], replace(work, id="job")
    for part, file in files.items():
        blobs.put(key_of(work.owner, work.inputs[part]), file)
    while isinstance(outcome := job_process._run_job(work, PIPE), Split):
        splits.append(outcome)
        assert outcome.progress.done + sum(task["steps"] for task in outcome.tasks) == outcome.progress.total
        work = replace(work, spent=work.spent.plus(outcome.spent))
        for task in reversed(outcome.tasks):
            with job_process._ShardRunner() as worker:
                work = replace(work, spent=work.spent.plus(worker.run(replace(work, task=task), PIPE).spent))
        between()
    return outcome, splits


def stages_of(splits):
    return [split.progress.stage for split in splits]


def assert_same(results, quiet, tolerance):
    assert results.measurements.keys() == quiet.measurements.keys()
    for key, column in quiet.measurements.items():
        for field in column.dtype.names or [...]:
            np.testing.assert_allclose(results.measurements[key][field], column[field], rtol=0, atol=tolerance)
    assert results.provenance.images == quiet.provenance.images


@pytest.fixture
def no_network_in_a_turn(monkeypatch):
    """Note the size of each batch that the job's own turns compute."""
    from uace.networks.devices import Batches

    sizes, call, run_shard = [], Batches.__call__, job_process._ShardRunner.run

    def apart(*arguments):
        count = len(sizes)
        done = run_shard(*arguments)
        del sizes[count:]
        return done

    monkeypatch.setattr(Batches, "__call__", lambda self, inputs: sizes.append(len(inputs)) or call(self, inputs))
    monkeypatch.setattr(job_process._ShardRunner, "run", apart)
    return sizes


@pytest.mark.parametrize("pack", [zipped, tarred, lambda files: tarred(files, "gz")], ids=["zip", "tar", "tar.gz"])
def test_shards_read_their_own_images_and_give_the_same_bits(
    tmp_path, monkeypatch, tiny_checkpoint, scene_files, pack, no_network_in_a_turn
):
    given = {"model": tiny_checkpoint, "dataset": pack(scene_files), "concepts": b"red\ndots"}
    quiet = run(OPTIONS, {"data_dir": tmp_path / "quiet", "batch_size": 8}, **given)
    read, read_ranges = [], Folder.read_ranges
    monkeypatch.setattr(Folder, "read_ranges", lambda *call: read.append(len(call[2])) or read_ranges(*call))
    no_network_in_a_turn.clear()
    results, splits = through_shards(*work_of(OPTIONS, EAGER | {"data_dir": tmp_path / "split"}, **given))

    assert (stages_of(splits), read) == (["images"], [8] * 5)
    assert no_network_in_a_turn == [2, 1, 1]  # The texts, and the image that set the pace.
    assert_same(results, quiet, 0)
    assert results.provenance.cache == quiet.provenance.cache


def test_a_split_job_keeps_the_precision_of_its_first_worker(tmp_path, monkeypatch, tiny_checkpoint, scene_files):
    given = {"model": tiny_checkpoint, "dataset": zipped(scene_files), "concepts": b"red\ndots"}
    quiet = run(OPTIONS, {"batch_size": 8, "encoder_precision": "bfloat16"}, **given)
    files, work = work_of(OPTIONS, EAGER | {"data_dir": tmp_path}, **given)
    first_worker = iter(["bfloat16"] * 2)
    monkeypatch.setattr("uace.networks.precision.precision_for", lambda *_: next(first_worker, "float32"))
    results, splits = through_shards(files, work)

    assert stages_of(splits) == ["images"]
    assert results.provenance.encoder.precision == "bfloat16"
    assert_same(results, quiet, 0)


def test_shards_make_masks_and_find_their_donors(
    tmp_path, monkeypatch, tiny_checkpoint, scene_files, no_network_in_a_turn
):
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=224)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "dino")
    monkeypatch.setattr("uace.pipelines.explanation.subjects.LEAST_IN_ONE_PIECE", 0)
    given = {"model": tiny_checkpoint, "dataset": tarred(scene_files, "gz")}
    edits = [{"name": part, "kind": "swap", "part": part} for part in ("edges", "background")]
    options = OPTIONS | {"edits": [*edits, {"name": "erased", "kind": "erase"}]}
    settings = {"mask_model": str(tmp_path / "dino"), "batch_size": 8}
    quiet = run(options, settings | {"data_dir": tmp_path / "quiet"}, **given)
    no_network_in_a_turn.clear()
    settings |= {"data_dir": tmp_path / "split", "worker_role": "estimates"}
    results, splits = through_shards(*work_of(options, settings, **given))

    assert stages_of(splits) == ["images", "images", "edits"]
    assert no_network_in_a_turn == []
    assert results.summary.edits[0].images == 40
    assert_same(results, quiet, 1e-4)


def test_a_worker_for_estimates_gives_away_every_pass(tmp_path, tiny_checkpoint, scene_files, no_network_in_a_turn):
    first = next(iter(scene_files))
    files = scene_files | {"circle/empty.png": b"", first.replace(".png", " twin.png"): scene_files[first]}
    mask = Image.new("L", (32, 32))
    mask.paste(255, (8, 8, 20, 20))
    turned = {f"turned/{name}": encoded(Image.open(io.BytesIO(file)).rotate(90)) for name, file in scene_files.items()}
    given = {
        "model": tiny_checkpoint,
        "dataset": zipped(files),
        "concepts": b"red\ndots",
        "masks": zipped(dict.fromkeys(list(scene_files)[:30], encoded(mask))),
        "materials": zipped(turned),
    }
    edits = [
        {"name": "erased", "kind": "erase", "partial": True},
        {"name": "turned", "kind": "pairs", "folder": "turned"},
    ]
    options = OPTIONS | {"edits": edits, "discover": True, "facets": FACETS, "repair": {"concept": "turned"}}
    quiet, _ = through_shards(*work_of(options, {"data_dir": tmp_path / "quiet", "shard_seconds": 0}, **given))
    no_network_in_a_turn.clear()
    results, splits = through_shards(
        *work_of(options, {"data_dir": tmp_path / "split", "worker_role": "estimates"}, **given)
    )

    assert stages_of(splits) == ["concepts", "concepts", "images", *["edits"] * 5]
    assert {edit.name: edit.images for edit in results.summary.edits}["background swapped"] > 20
    assert no_network_in_a_turn == []
    for found in (results, quiet):
        found.measurements.pop(("repair", 0), None)
    assert_same(results, quiet, 1e-4)
    assert results.provenance.cache == quiet.provenance.cache
    assert results.provenance.seconds["edits"] > 0


def test_a_shard_runs_only_the_network_that_each_image_lacks(tmp_path, tiny_checkpoint, scene_files, some_scenes):
    settings, given = EAGER | {"data_dir": tmp_path}, {"model": tiny_checkpoint, "concepts": b"red"}
    run(OPTIONS, settings, dataset=zipped(some_scenes(0, 37)), **given)
    other = OPTIONS | {"model": OPTIONS["model"] | {"preprocess": {"size": 40}}}
    results, splits = through_shards(*work_of(other, settings, dataset=zipped(scene_files), **given))
    assert stages_of(splits) == ["images"]
    assert {kind: use.misses for kind, use in results.provenance.cache.items()} == {
        "text_embeddings": 0,
        "classifier_outputs": 40,
        "image_embeddings": 3,
    }


def test_a_pass_that_is_split_midway_keeps_what_it_has_done(tmp_path, tiny_checkpoint, some_scenes):
    given = {"model": tiny_checkpoint, "dataset": zipped(some_scenes(0, 30)), "concepts": b"red"}
    results, (split,) = through_shards(*work_of(OPTIONS, EAGER | {"data_dir": tmp_path}, **given))
    assert (split.progress.done, [task["steps"] for task in split.tasks]) == (8, [8, 8, 6])
    assert_same(results, run(OPTIONS, {"batch_size": 8}, **given), 0)


def test_a_cache_that_loses_the_shards_rows_costs_only_time(tmp_path, tiny_checkpoint, scene_files):
    given = {"model": tiny_checkpoint, "dataset": zipped(scene_files), "concepts": b"red"}
    files, work = work_of(OPTIONS, EAGER | {"data_dir": tmp_path}, **given)
    results, splits = through_shards(files, work, lambda: shutil.rmtree(tmp_path / "files/cache"))
    assert len(splits) == 1
    assert_same(results, run(OPTIONS, {"batch_size": 8}, **given), 0)


@pytest.mark.parametrize(
    "settings", [{}, EAGER | {"shard_seconds": 0}, EAGER | {"cache_bytes": 0}, EAGER | {"cache_dir": 1}]
)
def test_a_small_job_or_one_with_no_shared_cache_is_not_split(tmp_path, tiny_checkpoint, scene_files, settings):
    settings = {"data_dir": tmp_path, "batch_size": 8, "shard_seconds": 3600} | settings
    settings |= {"cache_dir": tmp_path / "own"} if "cache_dir" in settings else {}
    given = {"model": tiny_checkpoint, "dataset": zipped(scene_files), "concepts": b"red"}
    assert through_shards(*work_of(OPTIONS, settings, **given))[1] == []


def test_copies_of_images_count_towards_the_quota_and_go_when_their_pass_ends(tmp_path, tiny_checkpoint, scene_files):
    def split_with(room_bytes, dataset):
        given = {"model": tiny_checkpoint, "dataset": dataset, "concepts": b"red"}
        shutil.rmtree(tmp_path / "files/cache", ignore_errors=True)
        files, work = work_of(OPTIONS, EAGER | {"data_dir": tmp_path}, **given)
        return through_shards(files, replace(work, room_bytes=room_bytes), lambda: copies.append(copied()))[1]

    def copied():
        return copied_bytes(blobs, "local")

    blobs, copies = open_blobs(Settings(data_dir=tmp_path)), []
    size = sum(map(len, scene_files.values()))
    blobs.put("shards/local/another-job/1-1-0", io.BytesIO(bytes(1000)))
    assert refusal(split_with, size + 999, tarred(scene_files, "gz")).code == "quota_exceeded"
    assert split_with(size + 1000, tarred(scene_files, "gz"))
    assert (copies, copied()) == ([size + 1000], 1000)
    assert split_with(1000, zipped(scene_files))
    assert blobs.entries("cache") == []  # The other job's copy leaves no room for it.


def test_a_role_needs_the_shared_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("UACE_WORKER_ROLE", "networks")
    assert Settings.load().can_split
    monkeypatch.setenv("UACE_CACHE_DIR", str(tmp_path))
    assert "Leave UACE_CACHE_DIR unset" in refusal(Settings.load).detail


def test_a_split_attribution_equals_a_whole_one(tmp_path, tiny_checkpoint, some_scenes):
    given = {"model": tiny_checkpoint, "dataset": zipped(some_scenes(0, 4)), "background": zipped(some_scenes(4, 40))}
    files, settings = {part: io.BytesIO(file) for part, file in given.items()}, Settings(data_dir=tmp_path, **EAGER)
    asked = {"model": TINY_MODEL, "grid": [2, 2], "background_samples": 2, "tested_regions": 1}
    options = admit_attribution(files, AttributionOptions.parse(asked), settings)
    work = Work("local", {part: identify(file)[0] for part, file in files.items()}, options, settings, "attribution")
    whole = attribution.run(files, replace(work, settings=Settings(cache_bytes=0, batch_size=8)), Caller())
    split, splits = through_shards(files, work)
    assert [(entry.progress.stage, len(entry.tasks)) for entry in splits] == [("attributing", 3)]
    assert (split.report.images, split.pictures) == (whole.report.images, whole.pictures)
    assert split.provenance.cache["attributions"].misses == 4


def test_a_worker_for_estimates_has_another_train_once(tmp_path, tiny_checkpoint, some_scenes):
    given = {"model": tiny_checkpoint, "dataset": zipped(some_scenes(0, 2)), "background": zipped(some_scenes(4, 40))}
    files = {part: io.BytesIO(file) for part, file in given.items()}
    settings = Settings(data_dir=tmp_path, worker_role="estimates")
    asked = {"model": TINY_MODEL, "grid": [2, 2], "value": "surrogate", "training_budget": 512}
    options = admit_attribution(files, AttributionOptions.parse(asked), settings)
    work = Work("local", {part: identify(file)[0] for part, file in files.items()}, options, settings, "attribution")
    whole = attribution.run(files, replace(work, settings=Settings(cache_bytes=0)), Caller()).report
    split, splits = through_shards(files, work)
    assert stages_of(splits) == ["images", "training", "attributing"]
    assert (split.report.images, split.report.value_function) == (whole.images, whole.value_function)
    assert whole.value_function.surrogate.held_out_images == 4
