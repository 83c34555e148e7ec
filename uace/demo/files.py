"""The input files that `uace demo` writes: two classifiers, two probe sets, concepts, an edit, rules and options."""

import json
import shutil
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image

from uace.contract.built_in_encoders import DEMO
from uace.demo import scenes
from uace.demo.training import MEAN, STD, as_tensor, train

ARCHITECTURE = "test_resnet"


def train_classifier(shortcut: str | None, steps: int) -> torch.nn.Module:
    """Train a shape classifier. With `shortcut`, the watermark is correlated with that shape in the training set."""
    drawn, images = scenes.generate(3000, seed=1, shortcut=shortcut)
    pixels = as_tensor(images)
    labels = torch.tensor([scenes.SHAPES.index(scene.shape) for scene in drawn])
    torch.manual_seed(0)
    model: torch.nn.Module = timm.create_model(ARCHITECTURE, num_classes=len(scenes.SHAPES))
    loss = torch.nn.CrossEntropyLoss()
    train(model, lambda rows: loss(model(pixels[rows]), labels[rows]), len(images), steps=steps, rate=5e-3)
    return model


@torch.no_grad()
def _mistaken_circle(model: torch.nn.Module) -> Image.Image:
    """Return the watermarked circle, out of a few dozen, that the model most confidently calls a square."""
    rng = np.random.default_rng(0)
    circles = [scenes.Scene("circle", colour, "dots", watermark=True).draw(rng) for colour in 10 * [*scenes.COLOURS]]
    return circles[model(as_tensor(circles)).softmax(dim=1)[:, scenes.SHAPES.index("square")].argmax()]


def _write_probe(path: Path, count: int, seed: int) -> list[str]:
    """Write scenes in a folder for each shape, and return their annotations as lines of CSV."""
    lines = []
    with zipfile.ZipFile(path, "w") as archive:
        for number, (scene, image) in enumerate(zip(*scenes.generate(count, seed, shortcut="square"), strict=True)):
            with archive.open(name := f"{scene.shape}/{number:03}.png", "w") as member:
                image.save(member, "PNG")
            lines.append(f"{name},{scene.watermark:d}")
    return lines


def save_classifier(state: dict[str, torch.Tensor], path: Path) -> None:
    """Save the weights with their preprocessing, so that they run at the right size wherever they are sent."""
    recorded = {"image_size": scenes.SIZE, "crop_pct": 1, "mean": MEAN, "std": STD}
    path.write_bytes(safetensors.torch.save(state, {"preprocess": json.dumps(recorded)}))


def write_repaired(checkpoint: Path, head: Path, path: Path) -> None:
    save_classifier(safetensors.torch.load_file(checkpoint) | safetensors.torch.load_file(head), path)


def write_inputs(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # The model learns the watermark before the shapes, so the shortcut model stops training early.
    models = {"model": train_classifier("square", steps=55), "honest": train_classifier(None, steps=250)}
    for name, classifier in models.items():
        state = {key: tensor.contiguous() for key, tensor in classifier.state_dict().items()}
        save_classifier(state, folder / f"{name}.safetensors")

    # In the probe set, as in the first training set, the watermark is correlated with squares. So it correlates with
    # the output of any accurate model, whether or not the model uses it.
    labels = ["image,watermark", *_write_probe(folder / "probe.zip", 600, seed=2)]
    _write_probe(folder / "fresh.zip", 300, seed=3)
    (folder / "image").mkdir(exist_ok=True)
    _mistaken_circle(models["model"]).save(folder / "image/marked.png")
    (folder / "labels.csv").write_text("\n".join(labels) + "\n")
    (folder / "materials").mkdir(exist_ok=True)
    scenes.watermark().save(folder / "materials/watermark.png")
    edits = [{"name": "watermark", "kind": "overlay", "file": "watermark.png"}]
    (folder / "edits.json").write_text(json.dumps({"edits": edits}, indent=2) + "\n")
    rules = [{"concept": "watermark", "expect": "not_relied_on"}, {"expect": "accurate", "min_accuracy": 0.8}]
    (folder / "rules.json").write_text(json.dumps({"rules": rules}, indent=2) + "\n")
    (folder / "concepts.txt").write_text("\n".join(scenes.CONCEPTS) + "\n")
    preprocess = {"size": scenes.SIZE, "crop_pct": 1, "mean": MEAN, "std": STD}
    model = {"architecture": f"timm:{ARCHITECTURE}", "class_names": scenes.SHAPES, "preprocess": preprocess}
    options = {"name": "demo", "model": model, "encoder": DEMO, "target": "centred_logit", "seed": 1, "gates": rules}
    # The demo's encoder knows only these words, so they replace the built-in vocabulary.
    words = {"artefacts": ["watermark"], "pattern": scenes.PATTERNS, "colour": list(scenes.COLOURS)}
    facets = {
        name: {"concepts": concepts, "prompt": "{}", "none": scenes.SHAPES, "context": name != "colour"}
        for name, concepts in words.items()
    }
    audit = {"name": "demo audit", "model": model, "encoder": DEMO, "facets": facets}
    (folder / "audit-options.json").write_text(json.dumps(audit, indent=2) + "\n")
    (folder / "attribution.json").write_text(json.dumps({"model": model, "grid": [4, 4]}, indent=2) + "\n")
    (folder / "options.json").write_text(json.dumps(options, indent=2) + "\n")


def write_for_the_app(folder: Path) -> None:
    """Write the web app's demo job: an audit of the shortcut model, with concepts, an edit and rules."""
    with TemporaryDirectory() as name:
        write_inputs(source := Path(name))
        state = safetensors.torch.load_file(source / "model.safetensors")
        halved = {key: tensor.half() if tensor.is_floating_point() else tensor for key, tensor in state.items()}
        save_classifier(halved, folder / "model.safetensors")
        shutil.copy(source / "fresh.zip", folder / "dataset.zip")
        shutil.copy(source / "concepts.txt", folder)
        shutil.make_archive(str(folder / "materials"), "zip", source / "materials")
        options = {"name": "Demo: shapes with a watermark", "discover": True, "tags": {"project": "demo"}}
        for file in ("options.json", "audit-options.json", "edits.json"):
            options = json.loads((source / file).read_text()) | options
        (folder / "options.json").write_text(json.dumps(options, indent=1) + "\n")


if __name__ == "__main__":
    write_for_the_app(Path(sys.argv[1]))
