"""The classifiers of the shortcut studies: heads on pretrained networks whose features are cached on disk."""

import hashlib
import sqlite3
from functools import cache

import numpy as np
import timm
import torch
from platformdirs import user_cache_path
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torchvision import transforms

from benchmarks.shared import picture
from uace.stats.columns import Indices, blocks

RESNET = "resnet18.a1_in1k"
VIT = "vit_small_patch16_224.augreg_in21k_ft_in1k"
SIDE = 224
TRANSFORM = transforms.Compose(
    [
        transforms.Resize((SIDE, SIDE)),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)
_FOLDER = user_cache_path("uace-studies")
_EPOCHS = 4
_BATCH = 20


@cache
def _pretrained(name: str) -> nn.Module:
    return timm.create_model(name, pretrained=True, num_classes=0).eval().to(memory_format=torch.channels_last)


@cache
def _stored_features(name: str) -> sqlite3.Connection:
    _FOLDER.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(_FOLDER / f"{name}.sqlite", timeout=60)
    database.execute("CREATE TABLE IF NOT EXISTS features (picture BLOB PRIMARY KEY, features BLOB)")
    return database


class Backbone(nn.Module):
    """A pretrained network's features. Each picture goes through it once, whatever the head and the study."""

    def __init__(self, name: str = RESNET) -> None:
        super().__init__()
        self.name = name

    @torch.no_grad()
    def forward(self, batch: Tensor) -> Tensor:
        database = _stored_features(self.name)
        keys = [hashlib.sha256(image.contiguous().numpy().data).digest() for image in batch.cpu()]
        known = dict(database.execute(f"SELECT * FROM features WHERE picture IN ({','.join('?' * len(keys))})", keys))
        if new := [at for at, key in enumerate(keys) if key not in known]:
            pixels = batch[new].to("cpu", memory_format=torch.channels_last)
            computed = torch.cat([_pretrained(self.name)(some) for some in pixels.split(4)]).numpy()
            rows = {keys[at]: row.tobytes() for at, row in zip(new, computed, strict=True)}
            with database:
                database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows.items())
            known |= rows
        return torch.tensor(np.stack([np.frombuffer(known[key], np.float32) for key in keys])).to(batch.device)


@torch.no_grad()
def outputs(network: nn.Module, files: list[bytes]) -> Tensor:
    batches = (torch.stack([TRANSFORM(picture(file)) for file in files[some]]) for some in blocks(len(files), 16))
    return torch.cat([network(batch) for batch in batches])


def features(files: list[bytes], backbone: str = RESNET) -> Tensor:
    return outputs(Backbone(backbone), files)


def train(rows: Tensor, labels: Indices, backbone: str = RESNET) -> nn.Sequential:
    """Fit a logistic head on a backbone's features, (N, D)."""
    fit = LogisticRegression(max_iter=2000).fit(rows.numpy(), labels)
    weight = torch.tensor(fit.coef_).float()
    bias = torch.tensor(fit.intercept_).float()
    if len(weight) == 1:
        weight = torch.cat([-weight, weight]) / 2
        bias = torch.cat([-bias, bias]) / 2
    head = nn.Linear(*weight.shape[::-1])
    head.load_state_dict({"weight": weight, "bias": bias})
    return nn.Sequential(Backbone(backbone), head)


def fine_tune(files: list[bytes], labels: Indices) -> nn.Module:
    """Train every layer of a ResNet-18 on these images. The weights are cached on disk."""
    torch.manual_seed(0)
    model = timm.create_model(RESNET, pretrained=True, num_classes=int(labels.max()) + 1)
    path = _FOLDER / f"{hashlib.sha256(b''.join(files) + labels.tobytes()).hexdigest()}.pt"
    if not path.exists():
        pixels = torch.stack([TRANSFORM(picture(file)) for file in files])
        optimiser = torch.optim.AdamW(model.parameters(), lr=5e-4)
        for _ in range(_EPOCHS):
            for rows in torch.randperm(len(files)).split(_BATCH):
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(pixels[rows]), torch.tensor(labels)[rows]).backward()
                optimiser.step()
        _FOLDER.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), path)
    model.load_state_dict(torch.load(path))
    return model.eval()
