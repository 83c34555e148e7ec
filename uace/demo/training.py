"""The small training loop behind the demo's two networks."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

MEAN = STD = (0.5, 0.5, 0.5)


def as_tensor(images: Sequence[Image.Image]) -> Tensor:
    """Stack the images into one tensor, (N, 3, H, W), normalised with `MEAN` and `STD`."""
    pixels = torch.from_numpy(np.stack([np.asarray(image) for image in images]))
    return pixels.permute(0, 3, 1, 2).float().div(127.5).sub(1)


def train(model: nn.Module, loss_on: Callable[[Tensor], Tensor], examples: int, steps: int, rate: float) -> None:
    """Minimise `loss_on`, which takes the indices of a batch, and leave the model in evaluation mode."""
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps)
    model.train()
    for _ in range(steps):
        optimiser.zero_grad()
        loss_on(torch.randint(examples, (64,))).backward()
        optimiser.step()
        schedule.step()
    model.eval()
