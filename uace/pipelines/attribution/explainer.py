"""The explainer of `fast_shap` and `vit_shapley`: a small network from `GradientMaps` to Shapley values."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from uace.pipelines.attribution.gradient_maps import GradientMaps
from uace.stats.columns import Floats

_WIDTH = 16
_STEPS, _BATCH, _RATE, _DECAY = 500, 32, 2e-2, 0.1
_STEPS_BETWEEN_VALIDATIONS = 25


@dataclass(frozen=True)
class TrainingExample:
    """One image's gradient maps, and its `amortised.equations` for the same classes."""

    gradients: GradientMaps
    x: Floats
    y: Floats


def _inputs(gradients: GradientMaps) -> tuple[Tensor, Tensor, Tensor]:
    return gradients.shares, gradients.sizes, torch.from_numpy(gradients.output - gradients.base_value).float()


class Explainer(nn.Module):
    """A network that predicts Shapley values as a gated sum of smoothed gradient maps.

    It smooths `GradientMaps.shares`, and the total change of the output spread out by `GradientMaps.sizes`. The gates
    get `shares` normalised by their magnitude, so the values scale linearly with the logits.
    """

    def __init__(self, depths: int) -> None:
        super().__init__()
        self.smooth = nn.Conv2d(3 * depths + 1, _WIDTH, 3, padding=1, bias=False)
        self.gates = nn.Sequential(
            nn.Conv2d(3 * depths + 1, _WIDTH, 1), nn.GELU(), nn.Conv2d(_WIDTH, _WIDTH, 1), nn.Sigmoid()
        )
        nn.init.zeros_(self.smooth.weight)

    def forward(self, shares: Tensor, sizes: Tensor, total: Tensor) -> Tensor:
        """Return Shapley estimates for a batch, (batch, rows, columns), shifted by a constant to sum to `total`."""
        even = (total / shares[0, 0].numel())[:, None, None]
        signed = torch.cat([shares, even[:, None].expand_as(shares[:, :1])], dim=1)
        size = signed.square().mean(dim=(1, 2, 3), keepdim=True).sqrt().clamp(min=1e-20)
        maps = self.smooth(torch.cat([signed, even[:, None] * (sizes - 1)], dim=1))
        values = (maps * self.gates(torch.cat([signed / size, sizes - 1], dim=1))).mean(dim=1)
        return values - values.mean(dim=(1, 2), keepdim=True) + even

    @torch.no_grad()
    def values(self, gradients: GradientMaps) -> Floats:
        """Return the Shapley estimates, (regions, classes), shifted to sum to `output - base_value`."""
        values = self(*_inputs(gradients)).flatten(1).double().numpy().T
        return values + (gradients.output - gradients.base_value - values.sum(axis=0)) / len(values)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: tensor.numpy() for name, tensor in self.state_dict().items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        explainer = cls(arrays["smooth.weight"].shape[1] // 3)
        explainer.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        return explainer


def _stacked(examples: Sequence[TrainingExample]) -> list[Tensor]:
    """Stack the explainer's three inputs, then the examples' `x` and `y`, with a row for each image and class."""
    x = np.concatenate([example.x[None].repeat(example.y.shape[1], axis=0) for example in examples], dtype=np.float32)
    y = np.concatenate([example.y.T for example in examples], dtype=np.float32)
    inputs = zip(*(_inputs(example.gradients) for example in examples), strict=True)
    return [*map(torch.cat, inputs), torch.from_numpy(x), torch.from_numpy(y)]


def _loss(explainer: Explainer, rows: Sequence[Tensor], mirrored: tuple[int, ...] = ()) -> Tensor:
    shares, sizes, total, x, y = rows
    values = explainer(shares.flip(mirrored), sizes.flip(mirrored), total).flip(mirrored)
    return ((x @ values.flatten(1)[..., None])[..., 0] - y).square().mean()


@torch.enable_grad()
def train(examples: Sequence[TrainingExample], rng: np.random.Generator) -> Explainer:
    """Train on seven eighths of the images, and keep the weights with the lowest validation loss on the rest."""
    held_out = max(1, len(examples) // 8)
    validation = _stacked(examples[:held_out])
    training = _stacked(examples[held_out:])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**31)))
        explainer = Explainer(training[0].shape[1])
    optimiser = torch.optim.AdamW(explainer.parameters(), _RATE, weight_decay=_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=_STEPS)
    unit = training[-1].square().mean().clamp(min=1e-20)
    best = explainer
    least = np.inf
    for step in range(1, _STEPS + 1):
        rows = torch.from_numpy(rng.integers(len(training[0]), size=_BATCH))
        mirrored = tuple(axis for axis in (-2, -1) if rng.random() < 0.5)
        optimiser.zero_grad()
        (_loss(explainer, [part[rows] for part in training], mirrored) / unit).backward()
        optimiser.step()
        schedule.step()
        if step % _STEPS_BETWEEN_VALIDATIONS == 0 and (loss := _loss(explainer, validation).item()) < least:
            best, least = deepcopy(explainer), loss
    return best
