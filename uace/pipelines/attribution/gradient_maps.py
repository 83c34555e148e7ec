"""The input of the learnt explainer: a few maps on the grid, computed from the frozen model's feature maps.

No map is specific to a channel or a class index. So one small network serves all classes, and trains on few images.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from math import isqrt

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from uace.networks.classifiers.classifier import TorchNetwork
from uace.pipelines.attribution.masking import MaskedImage, finite, target_weights
from uace.stats.columns import Floats

_MOST_DEPTHS = 8


@dataclass(frozen=True)
class GradientMaps:
    shares: Tensor
    """At each depth, gradient × (features − those of the fill), summed in each region: (classes, depths, *grid)."""
    sizes: Tensor
    """The magnitudes of those products and of the differences, over their means: (classes, 2 × depths, *grid)."""
    base_value: Floats
    output: Floats


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the members of the model's outermost lists of layers, which are its blocks or stages."""
    for child in module.children():
        yield from child.children() if isinstance(child, nn.Sequential | nn.ModuleList) else _blocks(child)


def _as_map(value: Tensor, aspect: float) -> Tensor | None:
    """Return a block's output as (1, channels, height, width), or None if it has no spatial layout."""
    if value.ndim == 4:
        first, last = (abs(np.log(value.shape[at] / value.shape[at + 1] / aspect)) for at in (1, 2))
        return value.permute(0, 3, 1, 2) if first < last else value
    if value.ndim == 3 and (height := isqrt(round(value.shape[1] * aspect))) and (width := value.shape[1] // height):
        return value[:, -height * width :].mT.unflatten(2, (height, width))  # The class token comes first.
    return None


def _tapped(network: TorchNetwork, pixels: Tensor) -> tuple[list[Tensor], Tensor]:
    """Run the model. Return a list of its input and some blocks' outputs, and the logits."""
    taps = [pixels[None].to(network.device, copy=True).requires_grad_()]

    def tap(_: nn.Module, __: object, output: object) -> object:
        main = output[0] if type(output) is tuple else output
        if not isinstance(main, Tensor) or main.ndim not in (3, 4) or len(main) != 1:
            return None
        taps.append(main)
        # The next layer may work in place.
        return (main.clone(), *output[1:]) if type(output) is tuple else main.clone()

    with ExitStack() as stack:
        for block in dict.fromkeys(_blocks(network.model)):
            stack.enter_context(block.register_forward_hook(tap))
        logits = network.forward(taps[0].clone())
    return [taps[at] for at in np.unique(np.linspace(0, len(taps) - 1, _MOST_DEPTHS + 1).round().astype(int))], logits


def gradient_maps(image: MaskedImage, classes: Sequence[int]) -> GradientMaps:
    """Compute the explainer's input from the image and its mean reference image, with a backward pass per class."""
    network, options = image.setup.torch_network, image.setup.options
    weights = target_weights(classes, len(network.head_weight), options.target)
    with torch.no_grad():
        olds, empty = _tapped(network, torch.stack(list(image.fills)).mean(dim=0))
    with torch.enable_grad():
        taps, logits = _tapped(network, image.pixels)
    image.count(2)
    aspect = image.pixels.shape[1] / image.pixels.shape[2]
    shares = []
    sizes = []
    changes = [tap.detach() - old.detach() for tap, old in zip(taps, olds, strict=True)]

    def on_grid(values: Sequence[Tensor]) -> Tensor:
        maps = [found.sum(dim=1).cpu() for value in values if (found := _as_map(value, aspect)) is not None]
        return torch.cat([adaptive_avg_pool2d(one, options.grid) * one.numel() / image.players for one in maps])

    moved = on_grid([change.abs() for change in changes])
    for row in torch.from_numpy(weights).to(logits):
        gradients = torch.autograd.grad(logits, taps, row[None], retain_graph=True, materialize_grads=True)
        products = [gradient * change for gradient, change in zip(gradients, changes, strict=True)]
        shares.append(on_grid(products))
        both = torch.cat([on_grid([product.abs() for product in products]), moved])
        sizes.append(both / both.mean(dim=(1, 2), keepdim=True).clamp(min=1e-20))
    ends = torch.cat([empty, logits.detach()]).double().cpu().numpy()
    if options.value != "baseline":
        ends[0] = image.logits(np.zeros((1, image.players), dtype=bool))[0].mean(axis=0)
    finite(torch.stack(shares).numpy())
    return GradientMaps(torch.stack(shares), torch.stack(sizes), *finite(ends) @ weights.T)
