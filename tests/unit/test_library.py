"""`uace.explain`: what it takes in memory, and what its result can do."""

import html
import io
import json
import re
from types import SimpleNamespace

import numpy as np
import pandas
import pytest
import timm
import torch
from matplotlib import pyplot
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler, TensorDataset, WeightedRandomSampler
from torchvision import datasets, transforms

import uace
from tests.support.samples import CLASSES, CONCEPTS, TINY_MODEL, parts, planted, refusal

WORDS = ["red", "dots", "watermark"]
TO_TENSOR = transforms.ToTensor()


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))


@pytest.fixture
def images(scene_files):
    return [Image.open(io.BytesIO(file)) for file in scene_files.values()]


def own_model(*ending, logits=3):
    torch.manual_seed(0)
    layers = nn.Flatten(), nn.Linear(3072, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Tanh(), nn.Linear(8, logits)
    return nn.Sequential(*layers, *ending)


def explain(**given):
    return uace.explain(**{"model": own_model(), "concepts": WORDS, "encoder": "demo", "progress": False} | given)


def measured(explanation, tmp_path):
    explanation.save(tmp_path / "out.npz")
    return dict(np.load(tmp_path / "out.npz"))


def test_a_module_gives_its_own_logits_and_is_left_as_it_was(images, tmp_path):
    model = own_model()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    found = measured(explain(model=model, transform=TO_TENSOR, dataset=images), tmp_path)
    assert model.training
    assert all(weight.requires_grad for weight in model.parameters())
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    batch = torch.stack([TO_TENSOR(images[int(name.removesuffix(".png"))]) for name in found["images"]])
    np.testing.assert_allclose(found["logits"], model.eval()(batch).detach(), atol=1e-5)


def test_a_module_and_its_checkpoint_give_the_same_numbers(pictures, tiny_model, tiny_checkpoint, tmp_path):
    (tmp_path / "model").write_bytes(tiny_checkpoint)
    options = {"methods": ["bayes", "tcav"], "model": {"layer": "layer1"}}
    from_file = explain(
        model=tmp_path / "model", dataset=pictures, options=options | {"model": TINY_MODEL | options["model"]}
    )
    recipe = from_file.report.provenance.model.preprocess.model_dump()
    transform = timm.data.create_transform(input_size=recipe.pop("size"), **recipe)
    in_memory = explain(model=tiny_model, transform=transform, dataset=pictures, options=options)
    assert from_file.to_dataframe()["mean"].any()
    pandas.testing.assert_frame_equal(in_memory.to_dataframe(), from_file.to_dataframe())


class Plain(torch.utils.data.Dataset):
    def __init__(self, images, transform=None):
        self.images, self.transform = images, transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, at):
        return (self.transform or (lambda image: image))(self.images[at % len(self)]), 0


class Normalising(Plain):
    def __getitem__(self, at):
        return self.transform(self.images[at]) * 2 - 1


class Flipping(datasets.ImageFolder):
    def __getitem__(self, at):
        return self.transform(self.loader(self.samples[at][0]).rotate(180)), 0


class Split(Subset):
    """A common way to give each part of a random split its own transform."""

    transform = None

    def __getitem__(self, at):
        return self.transform(self.dataset[self.indices[at]][0].rotate(90)), 0

    def __getitems__(self, rows):
        return [self[at] for at in rows]


def with_a_patched_forward():
    model = own_model()
    forward = model.forward
    model.forward = lambda batch: forward(batch)
    return model


def split_of(folder):
    split = Split(datasets.ImageFolder(folder), range(20))
    split.transform = TO_TENSOR
    return split


def with_odd_files(folder):
    turned = Image.Exif()
    turned[0x0112] = 3
    first, second = sorted(folder.rglob("*.png"))[:2]
    Image.open(first).save(first, exif=turned)
    see_through = Image.open(second)
    see_through.putalpha(100)
    see_through.save(second)
    return datasets.ImageFolder(folder, TO_TENSOR)


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: Flipping(folder, TO_TENSOR),
        lambda folder: datasets.ImageFolder(folder, TO_TENSOR, loader=lambda path: Image.open(path).rotate(90)),
        lambda folder: DataLoader(datasets.ImageFolder(folder, TO_TENSOR), sampler=SubsetRandomSampler(range(5, 25))),
        split_of,
        with_odd_files,
    ],
)
def test_the_model_gets_exactly_what_the_dataset_yields(make, pictures, tmp_path):
    dataset = make(pictures)
    loader = dataset if isinstance(dataset, DataLoader) else DataLoader(dataset, 8)
    expected = own_model().eval()(torch.cat([batch for batch, _ in loader])).detach()
    found = measured(explain(dataset=dataset), tmp_path)["logits"]
    np.testing.assert_allclose(np.sort(found, axis=0), np.sort(expected, axis=0), atol=1e-5)


def test_a_model_of_one_channel_gets_grey_pictures(images, tmp_path):
    class Rows(nn.Module):
        def forward(self, batch):
            return batch.reshape(-1, 1024)

    grey, model = [image.convert("L") for image in images], nn.Sequential(Rows(), nn.Linear(1024, 2))
    found = measured(explain(model=model, dataset=Plain(grey, TO_TENSOR)), tmp_path)["logits"]
    expected = model(torch.stack(list(map(TO_TENSOR, grey)))).detach()
    np.testing.assert_allclose(np.sort(found, axis=0), np.sort(expected, axis=0), atol=1e-5)


def test_numbers_never_name_the_images_of_a_subset(images, tmp_path):
    subset, table = Subset(Plain(images), range(40)[::-1]), pandas.DataFrame({"red": np.arange(40) / 40})
    given = {"dataset": subset, "transform": TO_TENSOR}
    assert refusal(explain, **given, annotations=table.assign(image=range(40))).code == "image_mismatch"
    found = measured(explain(**given, annotations=table), tmp_path)
    assert found["images"][found["annotations"][:, 0].argmax()] == "39 (item 0).png"


@pytest.mark.parametrize("given", [{"dog": 1, "cat": 0, "ox": 2}, {2: "ox", 1: "dog", 0: "cat"}, None])
def test_class_names_keep_their_indices(images, given):
    model = own_model()
    model.config = None if given else SimpleNamespace(id2label={2: "ox", 1: "dog", 0: "cat"})
    report = explain(model=model, dataset=images, transform=TO_TENSOR, class_names=given).report
    assert [entry.name for entry in report.methods["uace"].classes] == ["cat", "dog", "ox"]


def test_the_callers_autocast_and_random_state_neither_matter_nor_change(images, tmp_path, monkeypatch):
    monkeypatch.setenv("UACE_BATCH_SIZE", "7")  # The encoder is then loaded again, which draws random weights first.
    model = own_model()
    state = torch.get_rng_state()
    with torch.autocast("cpu", torch.bfloat16):
        within = measured(explain(model=model, dataset=images, transform=TO_TENSOR), tmp_path)
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_array_equal(
        within["logits"], measured(explain(dataset=images, transform=TO_TENSOR), tmp_path)["logits"]
    )


FORMS = {
    "list": lambda images, folder: images,
    "generator": lambda images, folder: iter(images),
    "dict": lambda images, folder: {f"no. {at}": image for at, image in enumerate(images)},
    "rows": lambda images, folder: [{"image": image.convert("RGBA"), "label": 0} for image in images],
    "CMYK": lambda images, folder: [image.convert("CMYK") for image in images],
    "paths": lambda images, folder: list(folder.rglob("*.png")),
    "Dataset": lambda images, folder: Plain(images),
    "Dataset with a transform": lambda images, folder: Plain(images, TO_TENSOR),
    "Subset": lambda images, folder: Subset(
        Subset(Plain([Image.new("RGB", (32, 32)), *images]), range(41)[::-1]), range(40)
    ),
    "ImageFolder": lambda images, folder: datasets.ImageFolder(folder, TO_TENSOR),
    "DataLoader": lambda images, folder: DataLoader(datasets.ImageFolder(folder, TO_TENSOR), 8, shuffle=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_dataset_gives_the_folders_numbers(form, images, pictures, tmp_path):
    dataset = FORMS[form](images, pictures)
    has_own = form in ("Dataset with a transform", "ImageFolder", "DataLoader")
    found = measured(explain(dataset=dataset, transform=None if has_own else TO_TENSOR), tmp_path)
    expected = measured(explain(dataset=pictures, transform=TO_TENSOR), tmp_path)
    for name in ("logits", "similarities"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5)
    assert not has_own or getattr(dataset, "dataset", dataset).transform is TO_TENSOR


def test_a_dataframe_is_matched_by_column_index_or_position(images, pictures, scene_files, tmp_path):
    table, names = pandas.DataFrame({"red": np.arange(40) / 40, "dots": np.arange(40) % 2 == 0}), list(scene_files)
    by_position = measured(explain(dataset=images, transform=TO_TENSOR, annotations=table), tmp_path)
    rows = [int(name.removesuffix(".png")) for name in by_position["images"]]
    np.testing.assert_allclose(by_position["annotations"][:, :2], table.to_numpy(float)[rows], rtol=1e-6)
    for named in (table.assign(Image=names).sample(frac=1, random_state=0), table.set_axis(names)[::-1]):
        found = measured(explain(dataset=pictures, transform=TO_TENSOR, annotations=named), tmp_path)
        np.testing.assert_array_equal(found["annotations"], by_position["annotations"])
    for dataset, doubtful in ((images, table[::-1]), (images, table[:39]), (pictures, table)):
        error = refusal(explain, dataset=dataset, transform=TO_TENSOR, annotations=doubtful)
        assert "which image each row belongs to" in error.detail


def test_embeddings_are_kept_and_a_modules_outputs_never_are(images, tmp_path):
    model = own_model()
    first = explain(model=model, dataset=images, transform=TO_TENSOR)
    model.register_forward_pre_hook(lambda _, inputs: 1 - inputs[0])  # Other code, and the same weights.
    second = explain(model=model, dataset=images, transform=TO_TENSOR)
    assert {kind: use.misses for kind, use in second.report.provenance.cache.items()} == {
        "text_embeddings": 0,
        "image_embeddings": 0,
    }
    assert np.abs(measured(first, tmp_path)["logits"].sum(0) - measured(second, tmp_path)["logits"].sum(0)).max() > 0.1
    assert [path.name for path in (tmp_path / "home").iterdir()] == ["uace"]


def test_a_squeezed_logit_in_half_precision_is_one_class(images):
    model = own_model(nn.Flatten(0), logits=1).bfloat16()
    report = explain(model=model, dataset=images, transform=TO_TENSOR, class_names=["ill"]).report
    assert [entry.name for entry in report.methods["uace"].classes] == ["ill"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"transform": None}, "Pass `transform`"),
        ({"transform": transforms.Compose([transforms.RandomHorizontalFlip(), TO_TENSOR])}, "is random"),
        ({"transform": np.asarray}, "returns a ndarray"),
        ({"transform": transforms.Normalize(0, 1)}, "fails on a PIL image"),
        ({"transform": transforms.Compose([transforms.Resize(8), TO_TENSOR])}, "does not run on a batch of (3, 8, 8)"),
        ({"dataset": [Image.new("RGB", (32, side), "red") for side in range(32, 40)]}, "resize or crop"),
        ({"dataset": TensorDataset(torch.zeros(9, 3, 32, 32))}, "yields a Tensor"),
        ({"dataset": pandas.DataFrame()}, "is a DataFrame"),
        ({"dataset": []}, "no images"),
        ({"model": own_model(nn.Softmax(1))}, "softmax"),
        ({"model": own_model().state_dict(), "transform": None}, "is a OrderedDict"),
        ({"model": __file__}, "`transform` is for a model in memory"),
        ({"concepts": pandas.DataFrame({"concept": WORDS})}, "list of strings"),
        ({"class_names": "abc"}, "must be like"),
        ({"class_names": {"a", "b", "c"}}, "must be like"),
        ({"transform": transforms.Compose([transforms.Resize(32), transforms.RandomCrop(32), TO_TENSOR])}, "is random"),
        ({"dataset": [Image.new("I;16", (32, 32))]}, "more than 8 bits"),
        ({"dataset": [Image.new("RGBA", (32, 32))]}, "transparent pixels"),
        ({"dataset": DataLoader(range(9), sampler=WeightedRandomSampler([1] * 9, 9))}, "WeightedRandomSampler"),
        ({"dataset": Normalising([Image.new("RGB", (32, 32))], TO_TENSOR)}, "all of its preparation"),
        ({"model": with_a_patched_forward()}, "would run the original"),
        ({"options": {"model": {"preprocess": {"size": 32}}}}, "`model.preprocess` is for a checkpoint"),
        ({"options": {"webhook": "http://127.0.0.1/"}}, "need a service"),
    ],
)
def test_what_would_give_wrong_numbers_is_refused_with_what_to_do(images, changes, words):
    assert words in refusal(explain, **{"dataset": images, "transform": TO_TENSOR} | changes).detail


def test_a_misspelt_argument_is_a_type_error():
    with pytest.raises(TypeError, match=r"'datset'\. Nearest: 'dataset'"):
        explain(datset=[])


def test_pillows_guard_against_bombs_stays_on(images, monkeypatch):
    assert Image.MAX_IMAGE_PIXELS
    dataset = [*images, Image.new("RGB", (64, 64))]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1024)
    (skipped,) = explain(dataset=dataset, transform=TO_TENSOR).report.provenance.images.skipped
    assert (skipped.name, "MAX_IMAGE_PIXELS" in skipped.reason) == ("40.png", True)


PROBE = planted(n=600)
MARKUP = '"></iframe><b>$\\wing$'


@pytest.fixture
def from_arrays(tmp_path):
    def explained(logits=PROBE.logits, **more):
        (tmp_path / "a.npz").write_bytes(parts(PROBE, logits=logits)["activations"])
        return uace.explain(activations=tmp_path / "a.npz", concepts=[MARKUP, *CONCEPTS[1:]], **more)

    return explained


def test_gates_and_comparisons_become_tables(from_arrays):
    before, after = from_arrays(), from_arrays(PROBE.logits + np.outer(PROBE.similarities[:, 3], [150, 0, 0]))
    rules = [
        uace.Rule(class_="car", concept="wheel", expect="positive"),
        {"concept": "*", "expect": "unchanged", "measure": "effect"},
    ]
    gate = after.gate(rules, baseline=before)
    table = gate.to_dataframe()
    assert ([rule.verdict for rule in gate.rules], len(table)) == (["pass", "fail"], 1 + 18)
    assert tuple(table.loc[0, ["effect_low", "effect_high"]]) == gate.rules[0].checks[0].effect_interval
    assert before.gate(rules[1], baseline=before).verdict == "pass"
    assert "baseline=other" in refusal(after.gate, rules).detail
    assert "Unknown key" in refusal(after.gate, [{"expect": "positive", "concpt": "sky"}]).detail

    largest = after.compare(before).to_dataframe().iloc[0]
    assert (largest.class_name, largest.concept, largest.change_low > 0.2) == ("plane", "sky", True)
    unchanged = before.compare(before).to_dataframe()
    assert (len(unchanged), "change_high" in unchanged) == (0, True)


def test_a_plot_shows_each_effect_with_its_interval(from_arrays):
    explanation = from_arrays(options={"methods": ["uace", "ycbm"]})
    axes = explanation.plot("plane", top=6)
    axes.figure.canvas.draw()
    rows = explanation.to_dataframe().query("method == 'uace' and class_name == 'plane'")
    names = [label.get_text().removesuffix(" (driver)") for label in axes.get_yticklabels()]
    assert (axes.get_yticklabels()[0].get_text(), sorted(names)) == (
        f"{rows.concept[0]} (driver)",
        sorted(rows.concept),
    )
    rows = rows.set_index("concept").loc[names]
    assert [line.get_xdata()[0] for line in axes.lines[1:]] == list(rows.effect)
    np.testing.assert_array_equal(
        [bar.get_segments()[0][:, 0] for bar in axes.collections], rows[["effect_low", "effect_high"]]
    )
    assert explanation.plot(1, method="ycbm").get_xlabel() == "Mean"
    assert refusal(explanation.plot, "plain").code == "unknown_class"
    assert refusal(explanation.plot, "plane", method="tcav").code == "unknown_method"
    pyplot.close("all")


def test_it_is_saved_in_each_format_and_shows_itself(from_arrays, tmp_path, capsys):
    explanation = from_arrays(options={"gates": [{"expect": "faithful", "min_r2": 0.5}]})
    assert re.search(
        r"Ranking the concepts.*Checking the rules.*Warning \(common_logit\)", capsys.readouterr().err, re.DOTALL
    )
    for suffix in ("json", "csv", "html"):
        explanation.save(tmp_path / f"new/report.{suffix}")
    assert json.loads((tmp_path / "new/report.json").read_bytes()) == explanation.report.model_dump(mode="json")
    assert list(pandas.read_csv(tmp_path / "new/report.csv").class_name.unique()) == CLASSES
    (page,) = re.fullmatch(r'<iframe srcdoc="([^"<>]*)"[^<>]*></iframe>', explanation._repr_html_()).groups()
    assert html.unescape(page) == (tmp_path / "new/report.html").read_text()
    assert repr(explanation) == "<Explanation of 3 classes by 6 concepts on 600 images: pass>"
    assert refusal(explanation.save, tmp_path / "report.txt").code == "invalid_parameter"
