"""The explainer of `fast_shap` and `vit_shapley`: a small head from an image's clues to its Shapley values."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from uace.stats.columns import Floats
from uace_workers.attribution.clues import Clues

_WIDTH = 16
_STEPS, _BATCH, _RATE, _DECAY = 500, 32, 2e-2, 0.1
_STEPS_BETWEEN_LOOKS = 25


@dataclass(frozen=True)
class Lesson:
    """One image's clues, and its `amortised.equations` for the same classes."""

    clues: Clues
    x: Floats
    y: Floats


def _inputs(clues: Clues) -> tuple[Tensor, Tensor, Tensor]:
    return clues.shares, clues.sizes, torch.from_numpy(clues.output - clues.base_value).float()


class Explainer(nn.Module):
    """A sum of smoothed maps, each let through by a gate. The maps are the shares, and the total spread by `sizes`.

    The gates see the shares over their size, so the values grow with the logits, whatever their unit is.
    """

    def __init__(self, depths: int) -> None:
        super().__init__()
        self.smooth = nn.Conv2d(3 * depths + 1, _WIDTH, 3, padding=1, bias=False)
        self.gates = nn.Sequential(
            nn.Conv2d(3 * depths + 1, _WIDTH, 1), nn.GELU(), nn.Conv2d(_WIDTH, _WIDTH, 1), nn.Sigmoid()
        )
        nn.init.zeros_(self.smooth.weight)

    def forward(self, shares: Tensor, sizes: Tensor, total: Tensor) -> Tensor:
        """Return the values, (B, rows, columns). What they lack of `total` is spread evenly, so they add up to it."""
        even = (total / shares[0, 0].numel())[:, None, None]
        signed = torch.cat([shares, even[:, None].expand_as(shares[:, :1])], dim=1)
        size = signed.square().mean(dim=(1, 2, 3), keepdim=True).sqrt().clamp(min=1e-20)
        maps = self.smooth(torch.cat([signed, even[:, None] * (sizes - 1)], dim=1))
        values = (maps * self.gates(torch.cat([signed / size, sizes - 1], dim=1))).mean(dim=1)
        return values - values.mean(dim=(1, 2), keepdim=True) + even

    @torch.no_grad()
    def values(self, clues: Clues) -> Floats:
        """Return the values, (regions, classes)."""
        values = self(*_inputs(clues)).flatten(1).double().numpy().T
        return values + (clues.output - clues.base_value - values.sum(axis=0)) / len(values)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: tensor.numpy() for name, tensor in self.state_dict().items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        explainer = cls(arrays["smooth.weight"].shape[1] // 3)
        explainer.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        return explainer


def _stacked(lessons: Sequence[Lesson]) -> list[Tensor]:
    """Return the explainer's three inputs, x and y, with a row for each image and class."""
    x = np.concatenate([lesson.x[None].repeat(lesson.y.shape[1], axis=0) for lesson in lessons], dtype=np.float32)
    y = np.concatenate([lesson.y.T for lesson in lessons], dtype=np.float32)
    inputs = zip(*(_inputs(lesson.clues) for lesson in lessons), strict=True)
    return [*map(torch.cat, inputs), torch.from_numpy(x), torch.from_numpy(y)]


def _loss(explainer: Explainer, rows: Sequence[Tensor], mirrored: tuple[int, ...] = ()) -> Tensor:
    shares, sizes, total, x, y = rows
    values = explainer(shares.flip(mirrored), sizes.flip(mirrored), total).flip(mirrored)
    return ((x @ values.flatten(1)[..., None])[..., 0] - y).square().mean()


@torch.enable_grad()
def train(lessons: Sequence[Lesson], rng: np.random.Generator) -> Explainer:
    """Learn from all but an eighth of the images, and keep the weights that did best on that eighth."""
    spared = max(1, len(lessons) // 8)
    watched, learnt = _stacked(lessons[:spared]), _stacked(lessons[spared:])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**31)))
        explainer = Explainer(learnt[0].shape[1])
    optimiser = torch.optim.AdamW(explainer.parameters(), _RATE, weight_decay=_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=_STEPS)
    unit, best, least = learnt[-1].square().mean().clamp(min=1e-20), explainer, np.inf
    for step in range(1, _STEPS + 1):
        rows = torch.from_numpy(rng.integers(len(learnt[0]), size=_BATCH))
        mirrored = tuple(axis for axis in (-2, -1) if rng.random() < 0.5)
        optimiser.zero_grad()
        (_loss(explainer, [part[rows] for part in learnt], mirrored) / unit).backward()
        optimiser.step()
        schedule.step()
        if step % _STEPS_BETWEEN_LOOKS == 0 and (loss := _loss(explainer, watched).item()) < least:
            best, least = deepcopy(explainer), loss
    return best
