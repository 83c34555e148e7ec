"""The ways in which an edit's mean effect is small though the model relies on the thing. None may pass."""

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import ToTensor

import uace
from tests.support.samples import encoded, zipped

RNG = np.random.default_rng(0)
NOISE = RNG.integers(40, size=(600, 8, 8, 3), dtype=np.uint8)


def explain(folder, weights, pixels, edits, materials=None, **parts):
    """A linear model of (classes, 8, 8, 3) weights, on pictures whose object is their first 40 pixels."""
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, len(weights), bias=False))
    model[1].weight.data = torch.tensor(weights).permute(0, 3, 1, 2).flatten(1).float()
    pictures = {f"{at}.png": Image.fromarray(one) for at, one in enumerate(pixels)}
    mask = encoded(Image.fromarray(np.arange(64).reshape(8, 8) < 40))
    (folder / "masks").write_bytes(zipped(dict.fromkeys(pictures, mask)))
    if materials:
        parts["materials"] = folder / "materials"
        parts["materials"].write_bytes(zipped({name: encoded(image) for name, image in materials.items()}))
    return uace.explain(
        model=model,
        transform=ToTensor(),
        dataset=pictures,
        masks=folder / "masks",
        edits=edits,
        progress=False,
        **parts,
    )


def judged(found, expect, concept, baseline=None, **more):
    measure = {"measure": "reliance"} if baseline else {}
    return found.gate([{"expect": expect, "concept": concept, **measure, **more}], baseline=baseline).rules[0]


def corner(weight):
    """Two classes, told apart by a pixel of the object and, with this weight, by the blue of the last corner."""
    weights = np.zeros((2, 8, 8, 3))
    weights[0, 0, 0], weights[0, 7, 7, 2] = 1, weight
    return weights


def stamp(place=(7, 7)):
    layer = Image.new("RGBA", (8, 8))
    layer.paste((0, 0, 255, 255), (place[0] - 1, place[1], place[0] + 1, place[1] + 1))
    return {"stamp.png": layer}


STAMP = [{"name": "stamp", "kind": "overlay", "file": "stamp.png"}]


def test_many_classes_do_not_hide_that_each_needs_its_object(tmp_path):
    labels, pixels = np.arange(600) % 40, NOISE.copy()
    pixels[np.arange(600), labels // 8, labels % 8] = 255
    weights = np.eye(64)[:40].reshape(40, 8, 8, 1) * np.ones(3)
    for given in ({"labels": labels}, {}):
        found = explain(tmp_path, weights, pixels, [{"name": "object", "kind": "erase"}], **given)
        for expect in ("not_relied_on", "relied_on"):
            result = judged(found, expect, "object")
            if given and expect == "relied_on":  # With labels, this asks whether the classes are still told apart.
                assert result.counts["pass"] == 40
                continue
            assert (result.counts["inconclusive"], abs(result.checks[0].effect) < 0.1) == (40, True)
            assert "this class alone" in result.reason


def test_a_background_without_against_cannot_hide_reliance(tmp_path):
    pixels = NOISE[:300].copy()
    pixels[30:, 5:, :, 2] += 200
    scenes = {f"{name}/0.png": Image.new("RGB", (8, 8), (0, 0, blue)) for name, blue in (("blue", 220), ("black", 20))}
    edits = [{"name": "alone", "kind": "background", "folder": "blue"}]
    edits.append(edits[0] | {"name": "paired", "against": "black"})
    honest, cheat = (explain(tmp_path, corner(weight), pixels, edits, scenes) for weight in (0, 5))
    assert judged(honest, "not_relied_on", "alone").verdict == "pass"
    for expect, baseline in (("not_relied_on", None), ("unchanged", honest)):
        alone, paired = (judged(cheat, expect, name, baseline, tolerance=0.3) for name in ("alone", "paired"))
        assert "entirely within" in alone.reason
        assert (alone.verdict, "`against`" in alone.reason, paired.verdict) == ("inconclusive", True, "fail")


def test_images_that_have_the_stamp_already_do_not_dilute_it(tmp_path):
    pixels = NOISE[:300].copy()
    pixels[60:, 7, 6:] = (3, 2, 250)  # As a JPEG would leave it.
    (edit,) = explain(tmp_path, corner(1), pixels, STAMP, stamp()).report.edits
    logit = pixels[:, 0, 0].sum(axis=1) + 1.0 * pixels[:, 7, 7, 2]
    assert edit.images == 60
    np.testing.assert_allclose(edit.classes[0].effect, np.mean(255 - pixels[:60, 7, 7, 2]) / 2 / logit.std(), rtol=1e-3)


def test_unchanged_needs_the_same_edits_on_the_same_materials(tmp_path):
    dim, pixels = {"name": "dim", "kind": "brightness", "strength": 0.9}, NOISE[:100]
    honest = explain(tmp_path, corner(0), pixels, [*STAMP, dim], stamp())
    assert judged(explain(tmp_path, corner(1), pixels, STAMP, stamp()), "unchanged", "stamp", honest).verdict == "fail"
    elsewhere = judged(explain(tmp_path, corner(1), pixels, STAMP, stamp((4, 4))), "unchanged", "stamp", honest)
    assert (elsewhere.verdict, "materials" in elsewhere.reason) == ("inconclusive", True)
    without = explain(tmp_path, corner(0), pixels, [dim])
    assert [judged(without, "unchanged", name, honest).verdict for name in ("dim", "*")] == ["pass", "inconclusive"]


def test_changes_that_cancel_do_not_pass(tmp_path):
    others = {f"others/{at}.png": Image.fromarray(NOISE[at - 1]) for at in range(600)}
    edits = [{"name": "swap", "kind": "pairs", "folder": "others"}]
    result = judged(
        explain(tmp_path, corner(1), NOISE, edits, others, labels=np.arange(600) % 2), "not_relied_on", "swap"
    )
    assert (result.verdict, "that cancel out" in result.reason) == ("inconclusive", True)
