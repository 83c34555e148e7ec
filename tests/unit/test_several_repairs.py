"""A repair against several concepts and against swaps, and the checks on what else it changes."""

from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
import torch

from tests.support import audits
from tests.support.gating import in_memory
from tests.support.repairs import CLASSES, EDGES, cover, repaired, scenes, two_annotations
from tests.support.samples import refusal, run
from uace.contract.reliance import Repair
from uace.methods.repair import INVERSE_PENALTY, PAIRING, Examples, refit
from uace.pipelines.explanation import repair_heads
from uace.stats.worst_group import shortcut_worth


def accuracy_of_the_layer(job, folder, probe):
    job.save(folder / "head.safetensors")
    head = safetensors.numpy.load_file(folder / "head.safetensors")
    scores = probe.features @ head["1.weight"].T + head["1.bias"]
    return np.mean((scores[:, -1] > 0) == probe.labels)


def test_the_fit_on_two_edits_and_an_annotation_minimises_what_the_manual_says():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 90, p=[0.5, 0.3, 0.2])
    plain = 3 * (np.eye(3, 5)[labels] + rng.normal(size=(90, 5)))
    sky = rng.random(90) < 0.2 + 0.3 * labels
    edited = [plain + shift + 0.2 * rng.normal(size=(90, 5)) for shift in ([1, 0, 0, 1, 0], [0, 1, 0, 0, 1])]
    sides = np.repeat([False, True], 90)
    pairs = [Examples(np.vstack([plain, x]), np.tile(np.arange(90), 2), sides, np.ones(180, bool)) for x in edited]
    weight, bias = refit([pairs[0], Examples.unedited(plain, sky), pairs[1]], labels, 3)

    x = torch.tensor(plain)
    edited = [torch.tensor(version) for version in edited]
    w = torch.zeros((3, 5), dtype=torch.float64, requires_grad=True)
    b = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    scale = torch.cat([x, x, x, *edited]).var(0, correction=0).sum()
    groups = [torch.tensor((labels == label) & (sky == has)) for label in range(3) for has in (False, True)]
    optimiser = torch.optim.LBFGS([w, b], max_iter=500, line_search_fn="strong_wolfe")

    def balanced(rows):
        losses = torch.nn.functional.cross_entropy(rows @ w.T + b, torch.tensor(labels), reduction="none")
        return sum(losses[group].mean() for group in groups) / 6

    def loss():
        optimiser.zero_grad()
        fit = (balanced(x) + sum((balanced(x) + balanced(after)) / 2 for after in edited)) / 3
        differences = sum(((after - x) @ w.T).square().sum(1).mean() for after in edited)
        total = 180 * fit + (scale * w.square().sum() + PAIRING * differences) / (2 * INVERSE_PENALTY)
        total.backward()
        return total

    optimiser.step(loss)
    found = torch.tensor(plain @ weight.T + bias).softmax(1)
    torch.testing.assert_close(found, (x @ w.T + b).softmax(1).detach(), atol=0.005, rtol=0)


def test_two_annotated_concepts_are_both_dropped_in_any_order():
    def weights(concept):
        job = in_memory({"methods": ["bayes"], "repair": {"concept": concept}}, **two_annotations())
        weight = safetensors.numpy.load(job.repaired_head())["weight"][1]
        return job.summary.repair, weight[1:] / weight[0]

    both, of_both = weights(["sky", "sea"])
    assert both.concept == ["sky", "sea"]
    assert np.abs(of_both).max() < 0.1
    np.testing.assert_allclose(weights(["sea", "sky"])[1], of_both, atol=1e-5)
    assert both.before.worst_group_accuracy == min(entry.before.worst_group_accuracy for entry in both.concepts)
    assert both.after.reliance == max(entry.after.reliance for entry in both.concepts)

    one, of_one = weights(["sky", " SKY"])
    assert one.concept == "sky"
    assert of_one[1] > 0.3


@pytest.mark.parametrize("logits", [1, 2])
def test_a_shortcut_in_every_image_of_a_class_is_repaired_although_recall_falls(logits, tmp_path):
    probe = scenes(frame=0.6, noise=0.1)
    job = repaired(probe, {"subject": 1, "frame": 2}, "edges", [EDGES], logits=logits)
    told = job.report.repair
    assert told.helps
    assert accuracy_of_the_layer(job, tmp_path, scenes(1000, seed=1, frame=-0.6, noise=0.1)) > 0.85
    assert told.before.worst_group.endswith("swapped with another class in 'edges'")
    for change in told.classes:
        assert change.before == 1
        assert change.change_interval[1] < 0
        assert f"{change.name!r} falls from 100 to {round(100 * change.after)} of 100 images, which" in told.summary

    (change,) = told.edits
    (stored,) = job.report.edits
    assert change.before.effect == pytest.approx(stored.classes[0].effect, abs=1e-5)
    assert change.before.effect_interval == pytest.approx(stored.classes[0].effect_interval, abs=1e-5)
    assert (change.before.flip_rate, change.before.accuracy) == (stored.flip_rate, stored.accuracy_after)
    assert told.after.reliance == change.after.effect < 0.1


@pytest.fixture
def fits(monkeypatch):
    """Record the examples and the layer of every fit."""
    found = []

    def recorded(examples, labels, *arguments, **options):
        layer = refit(examples, labels, *arguments, **options)
        found.append(SimpleNamespace(examples=examples, labels=labels, weight=layer[0], bias=layer[1]))
        return layer

    monkeypatch.setattr(repair_heads, "refit", recorded)
    return found


def test_no_fit_sees_a_held_out_image_or_its_donors(monkeypatch):
    calls = []
    choose = repair_heads.training_examples

    def recorded(targets, measured, held_out):
        calls.append((targets[0].edited.donors, held_out, choose(targets, measured, held_out)))
        return calls[-1][-1]

    monkeypatch.setattr(repair_heads, "training_examples", recorded)
    repaired(scenes(60, frame=0.6), {"frame": 1}, "edges", [EDGES])
    assert np.sum([held_out for _, held_out, _ in calls], axis=0).tolist() == [1] * 60
    for donors, held_out, (swapped, unedited) in calls:
        tested = set(np.flatnonzero(held_out))
        parts = tested | set(donors[held_out].ravel())
        assert set(unedited.images) == set(range(60)) - tested
        assert set(swapped.images) == {row for row in unedited.images if parts.isdisjoint(donors[row])}


def test_a_repair_that_moves_to_another_shortcut_is_blocked_until_it_names_both(fits, tmp_path):
    probe = scenes(frame=0.6, spot=0.6)
    edits = [EDGES, cover("spot")]
    weights = {"subject": 1, "frame": 2}
    job = repaired(probe, weights, "edges", edits)
    told = job.report.repair
    assert told.gain_interval[0] > 0
    assert not told.helps
    assert told.summary.startswith("The repair for 'edges' does harm. The new layer is more sensitive to 'spot': ")
    assert refusal(job.save, tmp_path / "head.safetensors").code == "not_found"

    # The figures again, from each fold's layer.
    labels = fits[-1].labels
    plain = fits[-1].examples[-1].features
    scores = np.full((2, 200), np.nan)
    for fit in fits[:-1]:
        rows = np.setdiff1d(np.arange(200), fit.examples[-1].images)
        versions = np.stack([plain[rows], plain[rows] * [1, 1, 1, 0] + [0, 0, 0, 0.5]])
        scores[:, rows] = versions @ fit.weight[1] + fit.bias[1]
    spot = told.edits[1]
    assert (spot.repaired, spot.blocks, spot.before.flip_rate) == (False, True, 0)
    assert spot.after.effect == pytest.approx(np.mean(scores[1] - scores[0]) / 2 / scores[0].std(), abs=1e-4)
    assert spot.after.flip_rate == np.mean((scores[0] > 0) != (scores[1] > 0))
    assert spot.after.accuracy == np.mean((scores[1] > 0) == labels)

    both = repaired(probe, weights, ["edges", "spot"], edits)
    assert both.report.repair.helps
    assert accuracy_of_the_layer(both, tmp_path, scenes(1000, seed=1, frame=-0.6, spot=-0.6)) > 0.85


def test_a_new_sensitivity_that_a_rule_asks_for_is_stated_and_does_not_block():
    probe = scenes(frame=0.6)
    edits = [EDGES, cover("subject")]
    assert not repaired(probe, {"frame": 1}, "edges", edits).report.repair.helps
    rules = [{"expect": "relied_on", "concept": "subject"}]
    told = repaired(probe, {"frame": 1}, "edges", edits, gates=rules).report.repair
    assert told.helps
    assert "more sensitive to 'subject', which may be correct" in told.summary


def test_swapped_lighting_does_not_block_where_the_class_is_a_colour():
    edits = [{"name": "light", "kind": "swap", "part": "lighting"}]
    options = {"discover": True, "repair": {"concept": "watermark"}}
    told = audits.audit(audits.model(watermark=0.8), audits.probe().images, options=options, edits=edits).report.repair
    assert [change.name for change in told.edits if change.more_sensitive][:2] == ["light", "lighting swapped"]
    assert told.helps


def test_an_edit_that_moves_images_both_ways_blocks_by_its_flips():
    probe = scenes(subject=0, frame=0.6, spot=0.6)
    told = repaired(probe, {"frame": 1}, "edges", [EDGES, cover("spot", "grey")]).report.repair
    assert told.edits[1].after.effect < 0.1
    assert told.edits[1].blocks


def test_a_repair_that_takes_away_the_only_cue_is_blocked_by_recall(fits):
    """The worst group rises from 0% to chance, which is a significant gain."""
    probe = scenes(400, subject=0.05, stamp=0.6)
    told = repaired(probe, {"stamp": 1}, "stamp", [cover("stamp")]).report.repair
    assert told.gain_interval[0] > 0
    assert not told.helps

    labels = fits[-1].labels
    plain = fits[-1].examples[0].features[:400]
    answers = np.full(400, -1)
    for fit in fits[:-1]:
        rows = np.setdiff1d(np.arange(400), fit.examples[0].images)
        answers[rows] = (plain[rows] @ fit.weight.T + fit.bias).argmax(axis=1)
    by_name = {change.name: change for change in told.classes}
    for index, name in enumerate(CLASSES):
        assert (by_name[name].before, by_name[name].after) == (1, np.mean(answers[labels == index] == index))
    # The edit turns every 'a' wrong and no 'b', so the stamp is worth half of one's recall, and on average a quarter.
    assert (by_name["a"].explained_fall, by_name["b"].explained_fall) == (0.5, 0.25)
    assert by_name["b"].blocks
    hits = np.sum(answers[labels == 1] == 1)
    assert f"does harm. The recall of 'b' falls from 200 to {hits} of 200 images, which is clearly more" in told.summary


def test_a_class_with_an_empty_group_gets_the_worth_of_the_others():
    classes = np.array([0, 0, 0, 0, 1, 1])
    has = np.array([0, 0, 1, 1, 1, 1], bool)
    right = np.array([1, 0, 1, 1, 0, 1], bool)
    assert shortcut_worth(right, classes, has, 2).tolist() == [0.25, 0.25]
    assert shortcut_worth(right, classes, classes == 1, 2).tolist() == [0, 0]


def test_an_audit_repairs_a_swap_and_runs_its_other_edits_again():
    told = repaired(scenes(120, frame=0.6), {"subject": 1, "frame": 2}, "Edges swapped", None).report
    changes = {change.name: change for change in told.repair.edits}
    regions = [name for name in changes if name.endswith(" covered")]
    assert [name for name in changes if name not in regions] == [edit.name for edit in told.edits if edit.images]
    assert [changes[name].blocks for name in regions] == [False] * 9
    assert [(name, change.images) for name, change in changes.items() if change.repaired] == [("edges swapped", 120)]
    for edit in told.edits:
        if edit.images:
            assert changes[edit.name].before.effect == pytest.approx(abs(edit.classes[0].effect), abs=1e-4)
    assert changes["subject hidden"].more_sensitive
    assert not changes["subject hidden"].blocks


@pytest.mark.parametrize(
    ("concept", "edits", "words"),
    [
        (["edges swapped", "Subject hidden"], None, "'Subject hidden' hides what the label describes"),
        ("gone", [{"name": "gone", "kind": "cover", "part": "subject"}], "'gone' hides what the label describes"),
        (["edges swapped", "background swapped"], None, "'background swapped' changes, and it changed none. It needs"),
    ],
)
def test_what_cannot_be_repaired_is_named(concept, edits, words):
    error = refusal(repaired, scenes(20), {"frame": 1}, concept, edits)
    assert error.code == "cannot_repair"
    assert words in error.detail


def test_an_older_releases_repair_still_opens():
    told = run({"methods": ["bayes"], "repair": {"concept": "sky"}}, **two_annotations(200)).summary.repair
    older = Repair.model_validate(told.model_dump(exclude={"concepts", "classes", "edits"}))
    assert (older.concept, older.classes) == ("sky", [])
