"""`deep_lift` and `deep_shap`: pixels' contributions, averaged over reference images (fills) and summed by region."""

from collections.abc import Sequence

import numpy as np
import torch

from uace.errors import UaceError
from uace.pipelines.attribution.masking import MaskedImage, finite, target_weights
from uace.pipelines.attribution.multipliers import Multipliers
from uace.shapley.game import Values
from uace.stats.columns import Floats, blocks

# The allowed gap between the values' sum and the output's change, relative to max(1, the outputs' magnitude).
MOST_UNATTRIBUTED = 1e-3
# A backward pass keeps every layer's output, for both inputs.
_FILLS_AT_ONCE = 4


def deep_lift(image: MaskedImage, classes: Sequence[int]) -> tuple[Values, Floats, Floats]:
    """Return the attributions, (regions, classes), and each class's target with all regions masked and with none."""
    network, fills = image.setup.torch_network, image.fills
    weights = target_weights(classes, len(network.head_weight), image.setup.options.target)
    values = np.zeros((image.players, len(classes)))
    ends = np.zeros((2, len(classes)))
    for some in blocks(len(fills), _FILLS_AT_ONCE):
        references = torch.stack(list(fills[some]))
        inputs = image.pixels.expand_as(references).clone()
        multipliers = Multipliers()
        with torch.enable_grad(), multipliers.naming(network.model):
            before = _run(image, multipliers, references.requires_grad_()).detach()
            multipliers.has_reference = True
            after = _run(image, multipliers, inputs.requires_grad_())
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


def _run(image: MaskedImage, multipliers: Multipliers, batch: torch.Tensor) -> torch.Tensor:
    network = image.setup.torch_network
    on_device = batch.to(network.device, copy=True)  # The model may work in place.
    with multipliers:
        logits = network.forward(on_device)
    image.count(len(batch))
    return logits
