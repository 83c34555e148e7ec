"""Refitting the last layer, against a plain optimiser and on planted models."""

import io
from collections import OrderedDict

import numpy as np
import pytest
import safetensors.numpy
import torch

from tests.support import audits
from tests.support.classifiers import load
from tests.support.gating import confounded, in_memory
from tests.support.samples import lines, npz, parts, refusal, run
from uace.methods.repair import INVERSE_PENALTY, PAIRING, Examples, refit

QUICK = {"methods": ["bayes"], "repair": {"concept": "Sky"}}


@pytest.mark.parametrize("has_bias", [True, False])
def test_the_fit_minimises_what_the_manual_says(has_bias):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 60, p=[0.6, 0.3, 0.1])
    before = 5 + 3 * (np.eye(3, 4)[labels] + rng.normal(size=(60, 4)))
    x = np.vstack([before, before + [1, 0, 0, 1] + 0.2 * rng.normal(size=(60, 4))])
    examples = Examples(x, np.tile(np.arange(60), 2), np.repeat([False, True], 60), np.ones(120, bool))
    weight, bias = refit([examples], labels, 3, has_bias=has_bias)

    x, y = torch.tensor(x), torch.tensor(np.tile(labels, 2))
    w, b = (torch.zeros(shape, dtype=torch.float64, requires_grad=True) for shape in ((3, 4), 3))
    scale = (x - x.mean(0) * has_bias).square().sum(1).mean()
    optimiser = torch.optim.LBFGS([w, b], max_iter=500, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        losses = torch.nn.functional.cross_entropy(x @ w.T + b * has_bias, y, reduction="none")
        fit = 120 * sum(losses[y == label].mean() for label in range(3)) / 3
        penalty = scale * w.square().sum() + PAIRING * ((x[60:] - x[:60]) @ w.T).square().sum(1).mean()
        (total := fit + penalty / (2 * INVERSE_PENALTY)).backward()
        return total

    optimiser.step(loss)
    expected = (x @ w.T + b * has_bias).softmax(1).detach()
    torch.testing.assert_close(
        (x @ torch.tensor(weight).T + torch.tensor(bias)).softmax(1), expected, atol=0.01, rtol=0
    )
    assert has_bias or not bias.any()


def planted(cheats, logits=2, n=400, noise=0, seed=0):
    """The first feature shows the class, and the second the sky, which goes with it."""
    rng, labels = np.random.default_rng(seed), np.arange(n) % 2
    sky = (rng.random(n) < 0.85) == labels
    features = np.column_stack([labels - 0.5 + 0.25 * rng.normal(size=n), sky - 0.5, rng.normal(size=(n, noise))])
    logit, names = features[:, :2] @ [[1], [cheats]], [f"{row}.jpg" for row in range(n)]
    arrays = {"features": features, "logits": logit * [-1, 1][-logits:], "labels": labels, "images": names}
    marks = lines(["image,sky", *(f"{name},{int(has)}" for name, has in zip(names, sky, strict=True))])
    return {"activations": npz(**arrays), "concepts": b"sky", "annotations": marks}, features, labels, sky


@pytest.mark.parametrize("logits", [1, 2])
def test_reweighting_helps_a_cheat_on_new_images_and_not_an_honest_model(logits):
    given, features, labels, sky = planted(2, logits)
    job = in_memory(QUICK, **given)
    told, right = job.summary.repair, (features @ [1, 2] > 0) == labels
    assert told.before.worst_group_accuracy == min(right[(labels == c) & (sky != c)].mean() for c in (0, 1))
    assert (told.helps, told.basis, told.before.reliance > 0.5, told.after.reliance < 0.2) == (
        True,
        "within_class",
        True,
        True,
    )

    head, (_, features, labels, sky) = safetensors.numpy.load(job.repaired_head()), planted(0, n=4000, seed=1)
    right = ((features @ head["weight"].T + head["bias"])[:, -1] > 0) == labels
    assert head["weight"].shape == (logits, 2)
    assert right[sky != labels].mean() > 0.9
    honest = run(QUICK, **planted(0, logits)[0]).summary.repair
    assert (honest.helps, "does not clearly help" in honest.summary) == (False, True)


def test_the_figures_are_out_of_sample():
    """With more features than images a fit can be perfect, though here they say nothing of the class."""
    given, features, labels, sky = planted(2, n=100, noise=300)
    arrays = dict(np.load(io.BytesIO(given["activations"]))) | {"features": features[:, 2:]}
    job = in_memory(QUICK, **given | {"activations": npz(**arrays)})
    weight, bias = refit([Examples.unedited(features[:, 2:], sky)], labels, labels.max() + 1)
    assert np.mean((features[:, 2:] @ weight.T + bias).argmax(axis=1) == labels) > 0.95
    assert job.summary.repair.after.accuracy < 0.65
    assert (job.summary.repair.helps, refusal(job.repaired_head).code) == (False, "not_found")


def test_images_that_have_the_edit_already_count_on_its_edited_side(tmp_path):
    def stamped(image):
        (copy := image.copy()).paste("white", (16, 24, 32, 32))
        return copy

    probe, cheat = audits.probe(80), audits.model(watermark=0.8)
    named = zip(probe.images.items(), probe.marked, strict=True)
    images = {name: stamped(image) if has else image for (name, image), has in named}
    edits = [{"name": "stamp", "kind": "cover", "box": [0.5, 0.75, 1, 1], "colour": "white"}]
    job = audits.audit(
        cheat, images, options={"discover": False, "facets": {}, "repair": {"concept": "stamp"}}, edits=edits
    )
    job.save(tmp_path / "head.safetensors")

    bare, already, listed = np.flatnonzero(~probe.marked), np.flatnonzero(probe.marked), list(images.values())
    shown = [*(listed[at] for at in bare), *(stamped(listed[at]) for at in (*bare, *already))]
    at, rows = np.arange(len(shown)), np.concatenate([bare, bare, already])
    examples = Examples(audits.logits(cheat[0], shown), rows, at >= len(bare), at < 2 * len(bare))
    (weight,) = safetensors.numpy.load_file(tmp_path / "head.safetensors").values()
    np.testing.assert_allclose(weight, refit([examples], probe.labels, 2, has_bias=False)[0], atol=1e-3)
    assert job.report.edits[0].images == len(bare)


def test_what_a_repair_lacks_is_named():
    case = confounded(3, n=60)
    for options, given, code, words in [
        ({"repair": {"concept": "skye"}}, case.parts, "unknown_concept", "'sky'"),
        ({}, case.parts, "missing_part", "annotations"),
        ({"repair": {"concept": "road"}}, case.parts | {"annotations": case.marks}, "cannot_repair", "of 'road'"),
        ({}, confounded(3, n=60, labels=None).parts | {"annotations": case.marks}, "cannot_repair", "labels"),
        ({}, confounded(3, n=60, labels=case.labels % 2).parts | {"annotations": case.marks}, "cannot_repair", "'cat'"),
    ]:
        error = refusal(run, QUICK | options, **given)
        assert (error.code, words in error.detail) == (code, True)
    assert refusal(in_memory(**parts()).repaired_head).code == "not_found"
    apart = confounded(3, together=1)
    told = run(QUICK, **apart.parts, annotations=apart.marks).summary.repair
    assert not told.helps
    assert "no image of 'plane' without 'Sky', or of 'car' with 'Sky', or of 'cat' with 'Sky', so" in told.summary


def test_the_keys_are_the_checkpoints_own(tiny_model):
    renamed = OrderedDict(
        (f"model.module.{name}".replace(".fc.", ".fc.1."), tensor) for name, tensor in tiny_model.state_dict().items()
    )
    torch.save({"state_dict": renamed}, file := io.BytesIO())
    classifier = load(file.getvalue())
    classifier.try_out()
    keys = classifier.head_keys()
    assert (keys.weight, keys.bias) == ("model.module.fc.1.weight", "model.module.fc.1.bias")
    assert keys.shape == list(renamed[keys.weight].shape)
