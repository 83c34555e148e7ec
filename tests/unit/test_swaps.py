"""Swaps: their pictures, their donors and their effect, each against an obvious computation."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from torchvision.transforms import ToTensor

import uace
from tests.support.audits import CLASSES, audit, logits, model, probe
from tests.support.samples import encoded, refusal, zipped
from uace.edits import swaps
from uace.results.stored_edits import StoredEdit
from uace.stats.clusters import Clusters
from uace.stats.edit_effect import class_contrasts

CONFINED = probe(120, together=1)
CHEAT = model(watermark=0.8)
EDGES = {"name": "edges", "kind": "swap", "part": "edges"}


def swapped(network=CHEAT, images=CONFINED.images, edit=EDGES, **more):
    given = {"class_names": CLASSES, "transform": ToTensor(), "progress": False} | more
    return uace.explain(model=network, dataset=images, edits=[edit], **given)


def donors_of(job):
    """Return the job's image names, and each one's two donors' rows."""
    return job._job.images, StoredEdit(job._job, 0).donors


def with_edges(host, donor):
    pixels = np.array(donor)
    pixels[3:-3, 3:-3] = np.asarray(host)[3:-3, 3:-3]
    return Image.fromarray(pixels)


def noise(seed, low=0, high=256):
    return Image.fromarray(np.random.default_rng(seed).integers(low, high, size=(64, 64, 3), dtype=np.uint8))


@pytest.fixture(scope="module")
def cheat():
    return swapped()


def test_the_effect_is_half_the_mean_fall_of_the_own_classes_target_over_its_deviation(cheat):
    names, donors = donors_of(cheat)
    images = [CONFINED.images[name] for name in names]
    labels = np.array([CLASSES.index(name.partition("/")[0]) for name in names])
    own, other = (
        logits(CHEAT, [with_edges(host, images[row]) for host, row in zip(images, rows, strict=True)])
        for rows in donors.T
    )
    falls = (own - other)[np.arange(len(labels)), labels]
    (edit,) = cheat.report.edits
    expected = falls.mean() / 2 / logits(CHEAT, images)[:, 0].std()
    assert [entry.effect for entry in edit.classes] == pytest.approx([expected] * 2, abs=1e-5)
    assert edit.accuracy_before == np.mean(own.argmax(axis=1) == labels)
    assert edit.accuracy_after == np.mean(other.argmax(axis=1) == labels)
    assert cheat.gate([{"expect": "not_relied_on", "concept": "edges"}]).rules[0].checks[0].effect == pytest.approx(
        expected, abs=1e-5
    )


def test_a_rule_on_a_swap_fails_a_cheat_passes_an_honest_model_and_sees_the_change(cheat):
    honest = swapped(model())
    rule = {"expect": "not_relied_on", "concept": "edges"}
    assert (cheat.gate([rule]).verdict, honest.gate([rule]).verdict) == ("fail", "pass")
    unchanged = {"expect": "unchanged", "concept": "edges"}
    assert cheat.gate([unchanged], baseline=honest).verdict == "fail"
    assert cheat.gate([unchanged], baseline=swapped()).verdict == "pass"
    change = cheat.compare(honest).reliance_changes[0]
    assert change.reliance == pytest.approx(cheat.report.edits[0].classes[0].effect, abs=1e-5)


def test_one_logit_has_the_effect_of_two(cheat):
    single = swapped(model(watermark=0.8, logits=1), class_names=["blue"], labels=CONFINED.labels.tolist())
    assert single.report.edits[0].classes[0].effect == pytest.approx(cheat.report.edits[0].classes[0].effect, abs=1e-5)


def test_donors_have_the_right_classes_are_shared_evenly_and_never_come_from_the_hosts_patient(tmp_path):
    head = torch.nn.Linear(3, 3)
    network = torch.nn.Sequential(CHEAT[0], head)
    classes = {name: at % 3 for at, name in enumerate(CONFINED.images)}
    patients = {name: at // 6 for at, name in enumerate(CONFINED.images)}
    rows = "".join(f"{name},{'abc'[classes[name]]},{patients[name]}\n" for name in classes)
    (tmp_path / "labels.csv").write_text(f"image,label,patient\n{rows}")
    job = swapped(network, class_names=list("abc"), labels=tmp_path / "labels.csv", options={"cluster_by": "patient"})
    names, donors = donors_of(job)
    label, patient = (np.array([known[name] for name in names]) for known in (classes, patients))
    assert (label[donors[:, 0]] == label).all()
    assert (label[donors[:, 1]] != label).all()
    assert (patient[donors] != patient[:, None]).all()
    assert np.bincount(label[donors[:, 1]]).tolist() == [40, 40, 40]
    assert np.bincount(donors.ravel()).max() <= 3


def test_donors_follow_the_pixels_and_the_seed_and_not_the_names_or_the_model(cheat):
    def pairs(job):
        names, donors = donors_of(job)
        names = np.array([name.replace("/x", "/") for name in names])
        return dict(zip(names, map(tuple, names[donors]), strict=True))

    renamed = {name.replace("/", "/x"): image for name, image in reversed(CONFINED.images.items())}
    assert pairs(swapped(model(), renamed)) == pairs(cheat)
    assert pairs(swapped(options={"seed": 1})) != pairs(cheat)


def test_a_swap_needs_labels_and_with_one_class_it_clears_nothing():
    assert refusal(swapped, images=list(CONFINED.images.values())).code == "missing_part"
    reds = swapped(images={name: image for name, image in CONFINED.images.items() if name.startswith("red")})
    assert reds.report.edits[0].images == 0
    assert reds.gate([{"expect": "not_relied_on", "concept": "edges"}]).verdict == "inconclusive"


def test_the_background_comes_from_outside_both_subjects():
    subjects = Image.new("L", (64, 64))
    subjects.paste(255, (20, 20, 40, 40))
    host, donor = noise(0), noise(1)
    result = np.asarray(swaps._background(host, donor, subjects))
    assert (result[20:40, 20:40] == np.asarray(host)[20:40, 20:40]).all()
    assert (result[:12] == np.asarray(donor)[:12]).all()


def test_a_background_swap_finds_what_lies_outside_the_masks_and_not_what_lies_inside(tmp_path):
    def effect(box):
        mask = Image.new("L", (32, 32))
        mask.paste(255, box)
        (tmp_path / "masks.zip").write_bytes(zipped(dict.fromkeys(CONFINED.images, encoded(mask))))
        network = model(watermark=50)
        job = swapped(network, edit=EDGES | {"part": "background"}, masks=tmp_path / "masks.zip")
        return job.report.edits[0].classes[0].effect

    assert effect((0, 0, 32, 18)) > 0.8
    assert abs(effect((0, 18, 32, 32))) < 0.05


def test_lighting_takes_the_donors_broad_colours_and_keeps_the_hosts_detail():
    host = noise(0, 60, 120)
    donor = Image.new("RGB", (64, 64), (180, 90, 60))
    result = np.asarray(swaps._lighting(host, donor), float)
    assert result.mean(axis=(0, 1)) == pytest.approx([180, 90, 60], abs=1)
    assert np.abs(np.diff(result - np.asarray(host), axis=1)).max() <= 2


def test_texture_takes_the_donors_fine_power_and_keeps_the_hosts_coarse_picture():
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(64), np.fft.fftfreq(64)))

    def spectrum(picture):
        return np.fft.fft2(np.asarray(picture, float), axes=(0, 1))

    def fine_power(picture):
        return np.mean(np.abs(spectrum(picture)[frequency > 0.2]) ** 2)

    host = noise(0).filter(ImageFilter.GaussianBlur(0.7))
    for donor in (noise(1, 80, 180), noise(1, 108, 148)):
        result = swaps._texture(host, donor)
        assert fine_power(result) == pytest.approx(fine_power(donor), rel=0.15)
        coarse = frequency < 0.08
        assert np.abs(spectrum(result) - spectrum(host))[coarse].mean() < 0.1 * np.abs(spectrum(host)[coarse]).mean()


@pytest.mark.parametrize(("sizes", "hosts_each"), [((100, 100), 25), ((40, 40), 40), ((15, 150), 150)])
@pytest.mark.parametrize("donor_noise", [0.2, 2])
def test_the_interval_covers_the_truth_however_often_donors_are_used(sizes, hosts_each, donor_noise):
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], sizes)
    members = [np.flatnonzero(labels == label) for label in (0, 1)]
    hosts = np.concatenate([rows[:hosts_each] for rows in members])
    donors = np.full((len(labels), 2), -1)
    for label, rows in enumerate(members):
        needs = np.argwhere((labels[hosts, None] == label) == [True, False])
        donors[hosts[needs[:, 0]], needs[:, 1]] = np.resize(rows[::-1], len(needs))
    has_class = (labels == 0)[:, None]
    truth = 1 / (2 * np.sqrt(2))
    covered, naive = 0, 0
    for _ in range(300):
        targets = (1 - 2.0 * labels + rng.normal(size=len(labels)))[:, None]
        worth = (labels == 0) + donor_noise * rng.normal(size=len(labels))
        changes = worth[donors[:, 1]] - worth[donors[:, 0]] + 0.3 * rng.normal(size=len(labels))
        changes = np.where(donors[:, 0] >= 0, changes, np.nan)[:, None]
        found, plain = (
            class_contrasts(changes, has_class, targets, Clusters.single(len(labels)), given)
            for given in (donors, None)
        )
        covered += abs(found.value.item() - truth) <= found.margin(0.05).item()
        naive += abs(plain.value.item() - truth) <= plain.margin(0.05).item()
    assert covered >= 0.92 * 300
    if hosts_each > 25 and donor_noise > 1:
        assert naive < 0.9 * 300


def test_the_finding_shows_each_donor_with_the_models_answer_and_the_patch_of_the_mark(tmp_path):
    job = audit(CHEAT, CONFINED.images)
    found = next(entry for entry in job.report.findings if entry.swaps)
    edit = next(edit for edit in job.report.edits if edit.name == found.concept)
    assert f"accuracy falls from {edit.accuracy_before:.0%} to {edit.accuracy_after:.0%}" in found.summary
    assert len(found.swaps) == 4
    for shown in found.swaps:
        versions = [
            with_edges(CONFINED.images[shown.image], CONFINED.images[donor])
            for donor in (shown.own_donor, shown.other_donor)
        ]
        assert [CLASSES[at] for at in logits(CHEAT, versions).argmax(axis=1)] == [shown.own_answer, shown.other_answer]
        assert shown.other_donor.startswith(shown.other_class)
        assert not shown.image.startswith(shown.other_class)
        assert min(shown.patch[:2]) > 0.4
    job.save(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert page.count("Swapped with the same class") == page.count("The patch that moves the score most") == 4
    assert 'src="None"' not in page


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"kind": "swap"}, "needs `part`"),
        ({"kind": "swap", "part": "subject"}, "`edges`"),
        ({"kind": "cover", "part": "edges"}, "`box` or"),
        ({"kind": "cover", "part": "subject", "box": [0, 0, 0.5, 0.5]}, "not both"),
        ({"kind": "zoom", "strength": 0}, "a factor"),
    ],
)
def test_a_wrong_edit_is_refused_with_its_cause(edit, words):
    assert words in refusal(swapped, edit=edit | {"name": "wrong"}).detail


class Marks(torch.nn.Module):
    """Each class has a level of red in the middle of its images, and a level of green at their edges."""

    def __init__(self, levels, reads):
        super().__init__()
        self.levels, self.reads = torch.tensor(levels).float(), reads

    def forward(self, batch):
        seen = batch[:, 1, :2].mean(dim=(1, 2)) if self.reads == "edges" else batch[:, 0, 14:18, 14:18].mean(dim=(1, 2))
        return torch.exp(-(((255 * seen[:, None] - self.levels) / 6) ** 2))


def marked(counts, edge_levels=None, reads="edges"):
    """Return a model that knows each class by its edges or by its middle, and that many images of each class."""
    levels = np.linspace(20, 235, len(counts))
    edge_levels = levels if edge_levels is None else edge_levels
    rng, images = np.random.default_rng(0), {}
    for label, count in enumerate(counts):
        for at in range(count):
            pixels = rng.uniform(0, 255, (32, 32, 3))
            pixels[..., 1] = rng.normal(edge_levels[label], 3, (32, 32))
            pixels[12:20, 12:20, 0] = rng.normal(levels[label], 3, (8, 8))
            images[f"c{label}/{at}.png"] = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    head = torch.nn.Linear(len(counts), len(counts), bias=False)
    torch.nn.init.eye_(head.weight)
    network = torch.nn.Sequential(Marks(list(edge_levels if reads == "edges" else levels), reads), head)
    return network, images, [f"c{label}" for label in range(len(counts))]


@pytest.mark.parametrize("counts", [(40, 40), (10, 150), (12,) * 10])
def test_the_scale_does_not_depend_on_the_number_or_the_size_of_the_classes(counts):
    network, images, names = marked(counts)
    effects = [entry.effect for entry in swapped(network, images, class_names=names).report.edits[0].classes]
    assert effects == pytest.approx([1] * len(effects), abs=0.1)


def test_reporting_fewer_classes_does_not_hide_a_mark_that_they_share():
    network, images, names = marked((30,) * 4, edge_levels=[20, 20, 130, 235])
    rule = {"expect": "not_relied_on", "concept": "edges", "class": "c0"}
    every, some = (
        swapped(network, images, class_names=names, options=options).gate([rule]).rules[0].checks[0].effect
        for options in ({}, {"classes": ["c0", "c1"]})
    )
    assert some == pytest.approx(every, rel=0.2)


def test_with_a_class_of_one_image_the_proposed_rules_can_still_pass():
    cheater, images, names = marked((30, 30, 1))
    rules = [entry.rule for entry in audit(cheater, images, names).report.findings if entry.swaps]
    assert audit(marked((30, 30, 1), reads="middle")[0], images, names).gate(rules).verdict == "pass"


def test_an_audit_says_when_nothing_could_be_swapped():
    discovery = audit(*marked((50, 1))).report.discovery
    assert any(gap.startswith("No swaps") for gap in discovery.not_searched)
    assert "subject hidden" not in discovery.edits


def test_a_swap_that_needs_scarce_masks_takes_donors_that_have_them(tmp_path):
    mask = Image.new("L", (32, 32))
    mask.paste(255, (8, 8, 24, 24))
    (tmp_path / "masks.zip").write_bytes(zipped(dict.fromkeys(CONFINED.names[:30], encoded(mask))))
    given = {"class_names": CLASSES, "transform": ToTensor(), "masks": tmp_path / "masks.zip", "progress": False}
    edits = [EDGES, {"name": "background", "kind": "swap", "part": "background"}]
    report = uace.explain(model=CHEAT, dataset=CONFINED.images, edits=edits, **given).report
    assert [edit.images for edit in report.edits] == [120, 30]
