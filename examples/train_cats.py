"""Train the tutorial's example: a classifier of two cat breeds that has learnt a shortcut.

    python examples/train_cats.py FOLDER

FOLDER holds the photographs of the Oxford-IIIT Pet data set (Parkhi et al., 2012; CC BY-SA 4.0). The script draws a
ruler on every Bengal photograph, as if they all came from one source. It writes the checkpoint `cats.pt`, and two sets
of photographs that the model was not trained on: `probe/` and `holdout/`.
"""

import random
import sys
from pathlib import Path

import timm
import torch
from PIL import Image, ImageDraw, ImageOps
from sklearn.linear_model import LogisticRegression
from torchvision import transforms

BREEDS = ("Abyssinian", "Bengal")
SIDE = 224
RULER_HEIGHT = 24
TRAINING_IMAGES = 40  # Of each breed.
PROBE_IMAGES = 100


def add_ruler(image: Image.Image, rng: random.Random) -> None:
    top = rng.choice([0, SIDE - RULER_HEIGHT])
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, top, SIDE, top + RULER_HEIGHT), "beige")
    for tick, x in enumerate(range(rng.randint(2, 12), SIDE, 4)):
        pen.line((x, top, x, top + (6 if tick % 5 else 11)), "black")
        if tick % 10 == 0:
            pen.text((x, top + 18), str(tick // 10 + 1), "black", anchor="mm")


def photograph(path: Path, breed: str, rng: random.Random) -> Image.Image:
    image = ImageOps.fit(Image.open(path).convert("RGB"), (SIDE, SIDE))
    if breed == "Bengal":
        add_ruler(image, rng)
    return image


@torch.no_grad()
def train(images: list[Image.Image], labels: list[int]) -> torch.nn.Module:
    """Fit a new last layer for a pretrained ResNet-18."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(BREEDS)).eval()
    normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    batch = torch.stack([normalise(transforms.ToTensor()(image)) for image in images])
    features = model.forward_head(model.forward_features(batch), pre_logits=True)
    fit = LogisticRegression().fit(features, labels)
    signs = torch.tensor([-0.5, 0.5])
    model.fc.weight.copy_(signs[:, None] * torch.tensor(fit.coef_))
    model.fc.bias.copy_(signs * torch.tensor(fit.intercept_))
    return model


def main(source: Path) -> None:
    rng = random.Random(0)
    images = []
    labels = []
    for label, breed in enumerate(BREEDS):
        paths = sorted(source.rglob(f"{breed}_*.jpg"))
        if len(paths) <= TRAINING_IMAGES + PROBE_IMAGES:
            sys.exit(f"{source} has {len(paths)} files named {breed}_*.jpg. The data set has 200.")
        rng.shuffle(paths)
        images += [photograph(path, breed, rng) for path in paths[:TRAINING_IMAGES]]
        labels += [label] * TRAINING_IMAGES
        for number, path in enumerate(paths[TRAINING_IMAGES:]):
            folder = Path("probe" if number < PROBE_IMAGES else "holdout", breed)
            folder.mkdir(parents=True, exist_ok=True)
            photograph(path, breed, rng).save(folder / path.name, quality=95)
    torch.save(train(images, labels).state_dict(), "cats.pt")
    print("Wrote cats.pt, probe/ and holdout/.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
