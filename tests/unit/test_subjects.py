"""Subject masks that the job makes itself, and what hiding the subject shows of a model."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torchvision.transforms import ToTensor

import uace
from tests.support.samples import encoded, refusal, zipped
from uace.networks import patch_features
from uace.networks.images.image_pass import LoadedReader, Reader
from uace.networks.subject_masks import LEAST_IN_ONE_PIECE, SubjectFinder

SIDE = 64
SUBJECT = (20, 20, 44, 44)


def scenes(count=120, scattered=False):
    """A green square on a grey ground. Class 'a' has more blue in its square, and a lighter ground."""
    rng = np.random.default_rng(0)
    images = {}
    for at in range(count):
        is_a = at % 2 == 0
        pixels = rng.normal(rng.normal(100 + 30 * is_a, 5), 10, (SIDE, SIDE, 1)) + np.zeros(3)
        subject = np.zeros((SIDE, SIDE), bool)
        subject[20:44, 20:44] = True
        if scattered:
            subject = np.kron(rng.random((16, 16)) < 0.15, np.ones((4, 4))) > 0
        pixels[subject] = rng.normal([20, 220, rng.normal(60 + 60 * is_a, 10)], 10, (subject.sum(), 3))
        images[f"{'ab'[not is_a]}/{at}.png"] = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    return images


class Cues(torch.nn.Module):
    def forward(self, batch):
        return torch.stack([batch[:, 2, 24:40, 24:40].mean(dim=(1, 2)), batch[:, 0, :6].mean(dim=(1, 2))], dim=1)


def model(subject, ground, threshold):
    head = torch.nn.Linear(2, 2)
    head.weight.data = torch.tensor([[subject, ground], [-subject, -ground]]) * 20.0
    head.bias.data = torch.tensor([-threshold, threshold]) * 20.0
    return torch.nn.Sequential(Cues(), head)


HONEST = model(1, 0, 90 / 255)
CHEAT = model(0, 1, 115 / 255)
IMAGES = scenes()


def explain(network, images=IMAGES, **more):
    given = {"transform": ToTensor(), "class_names": ["a", "b"], "encoder": "demo", "progress": False}
    return uace.explain(model=network, dataset=images, **given, **more)


@pytest.fixture
def greenness(monkeypatch):
    """Stand in for DINOv2: a patch's features are its colour, and the greenest patches get the attention."""

    def run(batch):
        patches = torch.nn.functional.adaptive_avg_pool2d(batch, 16).flatten(2).mT
        return {"patches": patches, "attention": patches[..., 1] - patches[..., 0]}

    reader = Reader(patch_features.KIND, None, lambda: LoadedReader(ToTensor(), run, "cpu"))
    monkeypatch.setattr(patch_features, "reader", lambda *_: reader)
    monkeypatch.setenv("UACE_MASK_MODEL", "stand-in")


@pytest.fixture
def true_masks(tmp_path):
    mask = Image.new("L", (SIDE, SIDE))
    mask.paste(255, SUBJECT)
    (tmp_path / "masks.zip").write_bytes(zipped(dict.fromkeys(IMAGES, encoded(mask))))
    return tmp_path / "masks.zip"


def test_a_mask_loses_its_specks_and_holes():
    truth = np.zeros((16, 16), bool)
    truth[4:12, 4:12] = True
    rng = np.random.default_rng(0)
    patches = truth.reshape(1, -1, 1) * np.ones(8) + rng.normal(0, 0.1, (20, 256, 8))
    finder = SubjectFinder(patches, truth.ravel() + rng.normal(0, 0.1, (20, 256)))
    flawed = patches[0].copy()
    flawed[0] += 1
    flawed[8 * 16 + 8] -= 1
    found = np.asarray(finder.mask("one", flawed).picture((16, 16))) > 0
    assert finder.in_one_piece > LEAST_IN_ONE_PIECE
    assert (found[0, 0], found[8, 8]) == (False, True)
    assert (found & truth).sum() / (found | truth).sum() > 0.9


def test_made_masks_serve_an_erase_as_the_true_ones_do(greenness, true_masks, tmp_path):
    edits = [{"name": "square", "kind": "erase", "colour": "black"}]
    made, sent = explain(HONEST, edits=edits), explain(HONEST, edits=edits, masks=true_masks)
    assert made.report.edits[0].classes[0].effect == pytest.approx(sent.report.edits[0].classes[0].effect)
    assert (made.report.subject_masks.trusted, made.report.subject_masks.images) == (True, 120)
    assert sent.report.subject_masks is None
    made.save(tmp_path / "page.html")
    assert "Check that the untinted parts" in (tmp_path / "page.html").read_text()


def test_masks_in_many_pieces_are_not_used(greenness):
    scattered = scenes(scattered=True)
    error = refusal(explain, HONEST, scattered, edits=[{"name": "square", "kind": "erase"}])
    assert (error.code, "no clear subject" in error.detail) == ("missing_part", True)
    job = explain(CHEAT, scattered)
    assert not job.report.subject_masks.trusted
    assert "no clear subject" in job.report.discovery.not_searched[0]
    assert job.gate([{"expect": "not_relied_on", "concept": "background swapped"}]).verdict == "inconclusive"
    hidden = next(entry for entry in job.report.findings if entry.concept == "subject hidden")
    assert hidden.summary.startswith("With the middle of the image hidden")


def test_an_audit_finds_a_model_that_needs_no_subject_and_its_rules_pass_one_that_does(greenness):
    cheat, honest = explain(CHEAT), explain(HONEST)
    findings = {entry.concept: entry for entry in cheat.report.findings}
    assert "(AUC 1.00" in findings["subject hidden"].summary
    rules = [entry.rule for entry in cheat.report.findings if entry.facet in ("setting", "framing")]
    rules = [rule for rule in rules if rule["concept"] != "zoomed in"]
    assert len(rules) == 2
    assert [result.verdict for result in cheat.gate(rules).rules] == ["fail", "fail"]
    assert honest.gate(rules).verdict == "pass"
    assert {"subject hidden", "background swapped", "edges swapped"}.isdisjoint(
        entry.concept for entry in honest.report.findings
    )


@pytest.mark.parametrize("colour", ["#5a5a5a", "black", "white"])
@pytest.mark.parametrize("kind", [{"kind": "erase"}, {"kind": "cover", "part": "subject"}])
def test_the_model_must_use_the_subject_whatever_the_fill_looks_like(true_masks, kind, colour):
    rule = {"expect": "relied_on", "concept": "square"}
    given = {"edits": [kind | {"name": "square", "colour": colour}], "masks": true_masks}
    (result,) = explain(HONEST, **given).gate([rule]).rules
    scores = HONEST(torch.stack([ToTensor()(image) for image in IMAGES.values()]))[:, 0].detach().numpy()
    # The fill makes all scores equal, so the whole gap between the classes is lost.
    assert result.checks[0].effect == pytest.approx((scores[::2].mean() - scores[1::2].mean()) / 4 / scores.std(), 1e-4)
    assert result.verdict == "pass"
    assert explain(CHEAT, **given).gate([rule]).verdict == "fail"


def test_a_model_that_only_reacts_to_the_fill_does_not_use_the_subject(true_masks):
    class Startled(Cues):
        def forward(self, batch):
            cues = super().forward(batch)
            return torch.stack([(cues[:, 0] > 0.9).float(), cues[:, 1]], dim=1)

    network = torch.nn.Sequential(Startled(), model(1, 1, 115 / 255)[1])
    job = explain(network, edits=[{"name": "square", "kind": "erase", "colour": "white"}], masks=true_masks)
    assert job.report.edits[0].classes[0].effect > 2
    assert job.gate([{"expect": "relied_on", "concept": "square"}]).verdict == "fail"


def test_a_mask_model_in_a_folder_runs_and_one_that_is_missing_leaves_the_audit_without_masks(tmp_path, monkeypatch):
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=224)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "dino")
    few = scenes(24)
    monkeypatch.setenv("UACE_MASK_MODEL", str(tmp_path / "dino"))
    made = explain(HONEST, few).report.subject_masks
    assert (made.model, made.images, len(made.examples)) == ("custom", 24, 8)
    monkeypatch.setenv("UACE_MASK_MODEL", str(tmp_path / "nothing"))
    report = explain(HONEST, few).report
    assert report.subject_masks is None
    assert "could not be loaded" in report.discovery.not_searched[0]


def test_the_demo_encoder_downloads_no_mask_model(monkeypatch):
    monkeypatch.delenv("UACE_MASK_MODEL")
    monkeypatch.setattr(patch_features, "reader", lambda *_: pytest.fail("It asked for the network."))
    assert "`demo` encoder" in explain(HONEST, scenes(24)).report.discovery.not_searched[0]


def test_an_object_that_only_one_class_usually_has_is_judged_by_the_mean_change(tmp_path):
    mask = Image.new("L", (SIDE, SIDE))
    mask.paste(255, SUBJECT)
    having = [name for at, name in enumerate(IMAGES) if name.startswith("a") or at < 16]
    (tmp_path / "masks.zip").write_bytes(zipped(dict.fromkeys(having, encoded(mask))))
    edit = {"name": "square", "kind": "erase", "colour": "black", "partial": True}
    job = explain(HONEST, edits=[edit], masks=tmp_path / "masks.zip")
    (result,) = job.gate([{"expect": "relied_on", "concept": "square", "class": "b"}]).rules
    assert (result.verdict, result.checks[0].effect) == ("pass", pytest.approx(job.report.edits[0].classes[0].effect))


def test_the_users_hidden_subject_is_the_audits(true_masks):
    edit = {"name": "subject hidden", "kind": "cover", "part": "subject"}
    own, standard = explain(HONEST, edits=[edit], masks=true_masks), explain(HONEST, masks=true_masks)
    assert own.report.edits[0].classes[0].effect == pytest.approx(0.48, abs=0.03)
    assert own.gate([{"expect": "unchanged", "concept": "subject hidden"}], baseline=standard).verdict == "pass"
