"""`deep_lift` and `deep_shap`: each pixel's contribution against each fill, averaged, and summed over a region."""

from collections.abc import Sequence

import numpy as np
import torch

from uace.errors import UaceError
from uace.shapley.game import Values
from uace.stats.columns import Floats, blocks
from uace_workers.attribution.hiding import Hiding, finite, read_outs
from uace_workers.attribution.multipliers import Multipliers

# As a share of the outputs' size, or of 1 if that is less.
MOST_UNATTRIBUTED = 1e-3
# A backward pass keeps every layer's output, for both inputs.
_FILLS_AT_ONCE = 4


def deep_lift(image: Hiding, classes: Sequence[int]) -> tuple[Values, Floats, Floats]:
    """Return the values, (regions, classes), and each class's target with no region and with all."""
    network, fills = image.rules.torch_network, image.fills
    weights = read_outs(classes, len(network.head_weight), image.rules.options.target)
    values, ends = np.zeros((image.players, len(classes))), np.zeros((2, len(classes)))
    for some in blocks(len(fills), _FILLS_AT_ONCE):
        references = torch.stack(list(fills[some]))
        inputs, rules = image.pixels.expand_as(references).clone(), Multipliers()
        with torch.enable_grad(), rules.naming(network.model):
            before = _run(image, rules, references.requires_grad_()).detach()
            rules.has_reference = True
            after = _run(image, rules, inputs.requires_grad_())
        for at, row in enumerate(torch.from_numpy(weights).to(after)):
            (slopes,) = torch.autograd.grad(after, inputs, row.expand_as(after), retain_graph=True)
            by_pixel = (slopes.double() * (inputs - references).detach()).sum(dim=(0, 1)).numpy()
            values[:, at] += np.bincount(image.cell.ravel(), by_pixel.ravel()) / len(fills)
        ends += torch.stack([before, after.detach()]).double().sum(dim=1).cpu().numpy() @ weights.T / len(fills)
    base, output = finite(ends)
    if not (np.abs(output - base - values.sum(axis=0)) <= MOST_UNATTRIBUTED * np.abs(ends).max(initial=1)).all():
        detail = "DeepLIFT's values do not add up to the change of this model's output. Use `fast_shap` or `kernel`."
        raise UaceError("invalid_options", detail, "options")
    return Values(values, None, "complete"), base, output


def _run(image: Hiding, rules: Multipliers, batch: torch.Tensor) -> torch.Tensor:
    network = image.rules.torch_network
    on_device = batch.to(network.device, copy=True)  # The model may work in place.
    with rules:
        logits = network.forward(on_device)
    image.count(len(batch))
    return logits
